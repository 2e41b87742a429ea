//! Element types as run-time values, and how they promote.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, one byte each.
    Bool,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`, the type of indices.
    I64,
    /// IEEE half precision.
    F16,
    /// Brain floating point: the range of `f32` with 8 bits of precision.
    BF16,
    /// `f32`, the default.
    F32,
    /// `f64`.
    F64,
    /// A pair of `f32`.
    Complex64,
    /// A pair of `f64`.
    Complex128,
}

use DType::*;

impl DType {
    /// Every dtype.
    pub const ALL: &[DType] = &[Bool, U8, U16, U32, I8, I16, I32, I64, F16, BF16, F32, F64, Complex64, Complex128];

    /// The bytes that one element takes.
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            I64 | F64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Whether this is a real floating-point type.
    pub const fn is_floating_point(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, Complex64 | Complex128)
    }

    /// Whether this is an integer type. `Bool` is not.
    pub const fn is_integer(self) -> bool {
        matches!(self, U8 | U16 | U32 | I8 | I16 | I32 | I64)
    }

    /// Whether this is a floating-point or complex type, and so can have a gradient.
    pub const fn is_inexact(self) -> bool {
        self.is_floating_point() || self.is_complex()
    }

    /// Whether values can be negative.
    pub const fn is_signed(self) -> bool {
        !matches!(self, Bool | U8 | U16 | U32)
    }

    /// The type of a complex type's parts; any other type is returned as it is.
    pub const fn to_real(self) -> DType {
        match self {
            Complex64 => F32,
            Complex128 => F64,
            real => real,
        }
    }

    /// The smallest complex type that this one promotes to.
    pub const fn to_complex(self) -> DType {
        if matches!(self, F64 | Complex128) { Complex128 } else { Complex64 }
    }

    /// The type of a result computed from both types, as in `torch.promote_types`.
    #[inline]
    pub fn promote(self, other: DType) -> DType {
        if self == other {
            return self;
        }
        let (low, high) = if (self.category(), self.size()) <= (other.category(), other.size()) {
            (self, other)
        } else {
            (other, self)
        };
        match (low, high) {
            (F64, Complex64) => Complex128,
            (F16, BF16) | (BF16, F16) => F32,
            _ if low.is_integer() && high.is_integer() && low.is_signed() != high.is_signed() => {
                let (signed, unsigned) = if low.is_signed() { (low, high) } else { (high, low) };
                match signed.size().max(2 * unsigned.size()) {
                    2 => I16,
                    4 => I32,
                    _ => I64,
                }
            }
            _ => high,
        }
    }

    /// Whether a result of this type may be written into a tensor of type `to`, as in `torch.can_cast`.
    #[inline]
    pub fn can_cast(self, to: DType) -> bool {
        self.category() <= to.category()
    }

    /// Orders bool below integers, those below floats, and those below complex numbers.
    const fn category(self) -> u8 {
        self.is_integer() as u8 + 2 * self.is_floating_point() as u8 + 3 * self.is_complex() as u8
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
