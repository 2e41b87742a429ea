//! Choosing the Rust type for a dtype, and the two types that have SIMD vectors.

use num_traits::{Float, FloatConst};

use crate::Wide;
use crate::simd::{Simd, Vector};

/// `f32` or `f64`: a type that has SIMD vectors.
pub trait Real: Wide + Float + FloatConst + std::iter::Sum {
    /// The vector of this type in the instruction set `S`.
    type Vector<S: Simd>: Vector<Element = Self>;

    /// A constant, rounded to this type.
    #[inline(always)]
    fn of(value: f64) -> Self {
        Self::narrow(value)
    }
}

impl Real for f32 {
    type Vector<S: Simd> = S::F32;
}

impl Real for f64 {
    type Vector<S: Simd> = S::F64;
}

/// Evaluates `$body` with `$T` naming the [`Element`](crate::Element) type of a dtype. It compiles fourteen copies: prefer
/// `with_wide!` for arithmetic and `with_bits!` for moving data.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::element::with_types!($dtype, $T => $body;
            Bool => $crate::Bool, U8 => u8, U16 => u16, U32 => u32, I8 => i8, I16 => i16, I32 => i32, I64 => i64,
            F16 => half::f16, BF16 => half::bf16, F32 => f32, F64 => f64,
            Complex64 => num_complex::Complex32, Complex128 => num_complex::Complex64)
    };
}

/// Evaluates `$body` with `$T` naming the [`Wide`] type of a dtype.
macro_rules! with_wide {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::element::with_types!($dtype, $T => $body;
            Bool | U8 | U16 | U32 | I8 | I16 | I32 | I64 => i64, F16 | BF16 | F32 => f32, F64 => f64,
            Complex64 | Complex128 => num_complex::Complex64)
    };
}

/// Evaluates `$body` with `$T` naming a plain type as large as a dtype's elements.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::element::with_types!($dtype, $T => $body;
            Bool | U8 | I8 => u8, U16 | I16 | F16 | BF16 => u16, U32 | I32 | F32 => u32,
            I64 | F64 | Complex64 => [u32; 2], Complex128 => [u64; 2])
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($($variant:ident)|+ => $type:ty),*) => {
        match $dtype {
            $($($crate::DType::$variant)|+ => {
                type $T = $type;
                $body
            })*
            #[allow(unreachable_patterns, reason = "only some lists name every dtype")]
            other => unreachable!("no kernel is compiled for {other}"),
        }
    };
}

pub(crate) use {with_bits, with_element, with_types, with_wide};
