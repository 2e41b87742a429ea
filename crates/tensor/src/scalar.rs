//! A single number of any kind.

use std::ops::Range;

use half::{bf16, f16};
use num_complex::Complex;
use tapegrad_core::Constant;
use tapegrad_cpu::Array;
use tapegrad_cpu::creation::single;

use crate::{DType, Result, Tensor, ensure};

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

    /// Refuses a fill value that would overflow `dtype`. As in PyTorch, a negative integer may stand for the bits of an
    /// unsigned one, so that -1 fills a u8 tensor with 255.
    #[track_caller]
    pub(crate) fn require_fits(self, op: &'static str, dtype: DType) -> Result<()> {
        let fits = match self {
            Self::Int(value) if !dtype.is_signed() => Self::Int(value.saturating_abs()).is_within(dtype),
            _ => self.is_within(dtype),
        };
        ensure!(fits, Argument, op, "the value {} cannot be converted to {dtype} without overflow", self.text());
        Ok(())
    }

    /// Whether this number lies in the range of `dtype`, so that converting it at most rounds it.
    #[inline]
    pub(crate) fn is_within(self, dtype: DType) -> bool {
        let part_is_within = |part: f64| !part.is_finite() || part.abs() <= greatest_float(dtype);
        match self {
            _ if dtype == DType::Bool => true,
            Self::Bool(_) => true,
            Self::Int(value) if dtype.is_integer() => integer_range(dtype).contains(&value.into()),
            Self::Float(value) if dtype.is_integer() => {
                !value.is_nan() && integer_range(dtype).contains(&(value as i128))
            }
            Self::Int(value) => part_is_within(value as f64),
            Self::Float(value) => part_is_within(value),
            Self::Complex(value) if dtype.is_complex() => part_is_within(value.re) && part_is_within(value.im),
            Self::Complex(value) => value.im == 0.0 && Self::Float(value.re).is_within(dtype),
        }
    }

    /// The number as a message shows it.
    pub(crate) fn text(self) -> String {
        match self {
            Self::Bool(value) => value.to_string(),
            Self::Int(value) => value.to_string(),
            Self::Float(value) => format!("{value:?}"),
            Self::Complex(value) => format!("{:?}{:+?}i", value.re, value.im),
        }
    }

    /// A zero-dim array that holds this number exactly.
    pub(crate) fn to_array(self) -> Result<Array> {
        let dtype = self.default_dtype();
        self.to_array_of(if dtype.is_inexact() { dtype.promote(DType::F64) } else { dtype })
    }

    /// This number as a kernel takes it, rounded to `dtype`.
    pub(crate) fn to_constant_of(self, dtype: DType) -> Result<Constant> {
        Ok(Constant::of(&self.to_array_of(dtype)?))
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

impl Tensor {
    /// [`Scalar::require_fits`] for a number or a zero-dim tensor. A value that is on a GPU or under `vmap` is not
    /// read.
    #[track_caller]
    pub(crate) fn require_fits(&self, op: &'static str, dtype: DType) -> Result<()> {
        if self.dim() == 0 && self.dtype() != dtype && self.are_values_on_host() {
            self.to_scalars()?[0].require_fits(op, dtype)?;
        }
        Ok(())
    }
}

/// The largest finite value of an inexact dtype, or of its parts.
#[inline]
pub(crate) fn greatest_float(dtype: DType) -> f64 {
    match dtype.to_real() {
        DType::F16 => f16::MAX.to_f64_const(),
        DType::BF16 => bf16::MAX.to_f64_const(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

/// The values of an integer dtype.
#[inline]
pub(crate) fn integer_range(dtype: DType) -> Range<i128> {
    let count = 1 << (8 * dtype.size());
    if dtype.is_signed() { -count / 2..count / 2 } else { 0..count }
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
