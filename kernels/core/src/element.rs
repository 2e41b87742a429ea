//! The Rust types behind [`DType`], and the four types that arithmetic is done in.
//!
//! Kernels are compiled only for the [`Wide`] types. The others are widened as they are read and narrowed as
//! they are written, which keeps builds short and makes f16 and bf16 accumulate in f32.

use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use num_traits::NumAssign;

use crate::{DType, halves};

/// A stored boolean: 0 or 1. Unlike `bool`, it is sound to read from a recycled buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

/// A type that arrays store.
pub trait Element: Pod + Debug + Default + PartialEq + Send + Sync {
    /// The run-time name of this type.
    const DTYPE: DType;
    /// The type that arithmetic on this one is done in. It holds every value exactly.
    type Wide: Wide;

    /// The same value in the wide type.
    fn widen(self) -> Self::Wide;

    /// Converts as PyTorch casts: integers wrap, floats truncate toward zero, an imaginary part is dropped.
    fn narrow<W: Wide>(wide: W) -> Self;

    /// Converts to any other element type.
    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        T::narrow(self.widen())
    }
}

/// A type that arithmetic is done in: `i64`, `f32`, `f64` or a pair of `f64`.
pub trait Wide: Element<Wide = Self> + NumAssign {
    /// The real part, truncated.
    fn to_int(self) -> i64;
    /// The real part, in single precision.
    fn to_single(self) -> f32;
    /// The real part, in double precision.
    fn to_double(self) -> f64;
    /// The whole value.
    fn to_complex(self) -> Complex64;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $wide:ty, |$x:ident| $widen:expr, |$w:ident| $narrow:expr;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                let $x = self;
                $widen
            }

            #[inline(always)]
            fn narrow<W: Wide>($w: W) -> Self {
                $narrow
            }
        }
    )*};
}

elements! {
    Bool: Bool, i64, |x| (x.0 != 0).into(), |w| Bool((w != W::zero()).into());
    u8: U8, i64, |x| x.into(), |w| w.to_int() as u8;
    u16: U16, i64, |x| x.into(), |w| w.to_int() as u16;
    u32: U32, i64, |x| x.into(), |w| w.to_int() as u32;
    i8: I8, i64, |x| x.into(), |w| w.to_int() as i8;
    i16: I16, i64, |x| x.into(), |w| w.to_int() as i16;
    i32: I32, i64, |x| x.into(), |w| w.to_int() as i32;
    i64: I64, i64, |x| x, |w| w.to_int();
    f16: F16, f32, |x| halves::from_f16(x), |w| halves::to_f16(w.to_single());
    bf16: BF16, f32, |x| f32::from_bits(u32::from(x.to_bits()) << 16), |w| halves::to_bf16(w.to_single());
    f32: F32, f32, |x| x, |w| w.to_single();
    f64: F64, f64, |x| x, |w| w.to_double();
    Complex32: Complex64, Complex64, |x| Complex64::new(x.re.into(), x.im.into()),
        |w| Complex32::new(w.to_single(), w.to_complex().im as f32);
    Complex64: Complex128, Complex64, |x| x, |w| w.to_complex();
}

macro_rules! wide {
    ($($type:ty: |$x:ident| $real:expr, $imaginary:expr;)*) => {$(
        impl Wide for $type {
            #[inline(always)]
            fn to_int(self) -> i64 {
                let $x = self;
                $real as i64
            }

            #[inline(always)]
            fn to_single(self) -> f32 {
                let $x = self;
                $real as f32
            }

            #[inline(always)]
            fn to_double(self) -> f64 {
                let $x = self;
                $real as f64
            }

            #[inline(always)]
            fn to_complex(self) -> Complex64 {
                let $x = self;
                Complex64::new($real as f64, $imaginary)
            }
        }
    )*};
}

wide! {
    i64: |x| x, 0.0;
    f32: |x| x, 0.0;
    f64: |x| x, 0.0;
    Complex64: |x| x.re, x.im;
}
