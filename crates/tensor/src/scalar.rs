//! A single number of any kind.

use half::{bf16, f16};
use num_complex::Complex;
use tapegrad_cpu::Array;
use tapegrad_cpu::creation::single;

use crate::{DType, Result};

/// A number as Python has them: it has a kind, but takes its precision from the tensor that it meets.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(Complex<f64>),
}

impl Scalar {
    /// The dtype of a tensor made from this number alone: bool, i64, f32 or complex64.
    pub(crate) fn default_dtype(self) -> DType {
        match self {
            Self::Bool(_) => DType::Bool,
            Self::Int(_) => DType::I64,
            Self::Float(_) => DType::F32,
            Self::Complex(_) => DType::Complex64,
        }
    }

    /// A zero-dim array that holds this number exactly.
    pub(crate) fn to_array(self) -> Result<Array> {
        let dtype = self.default_dtype();
        self.to_array_of(if dtype.is_inexact() { dtype.promote(DType::F64) } else { dtype })
    }

    /// A zero-dim array that holds this number, converted to `dtype`.
    pub(crate) fn to_array_of(self, dtype: DType) -> Result<Array> {
        Ok(match self {
            Self::Bool(value) => single(dtype, i64::from(value)),
            Self::Int(value) => single(dtype, value),
            Self::Float(value) => single(dtype, value),
            Self::Complex(value) => single(dtype, value),
        }?)
    }
}

/// Calls `$each!` with the Rust types that are scalars.
macro_rules! for_scalar_types {
    ($each:ident) => {
        $each!(bool, u8, u16, u32, usize, i8, i16, i32, i64, isize, half::f16, half::bf16, f32, f64);
        $each!(num_complex::Complex<f32>, num_complex::Complex<f64>);
    };
}

pub(crate) use for_scalar_types;

macro_rules! conversions {
    ($($($type:ty),* => |$value:ident| $scalar:expr;)*) => {$($(
        impl From<$type> for Scalar {
            fn from($value: $type) -> Self {
                $scalar
            }
        }
    )*)*};
}

conversions! {
    bool => |value| Self::Bool(value);
    u8, u16, u32, i8, i16, i32 => |value| Self::Int(value.into());
    i64 => |value| Self::Int(value);
    usize, isize => |value| Self::Int(value.try_into().unwrap_or(i64::MAX));
    f16, bf16, f32 => |value| Self::Float(value.into());
    f64 => |value| Self::Float(value);
    Complex<f32> => |value| Self::Complex(Complex::new(value.re.into(), value.im.into()));
    Complex<f64> => |value| Self::Complex(value);
}
