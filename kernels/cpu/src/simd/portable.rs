//! 128-bit vectors as plain arrays, for any processor. On older x86 the compiler maps them to SSE2.

use std::array;
use std::ops::{Add, Div, Mul, Sub};

use super::{Level, Simd, Vector};
use crate::Real;

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Portable {
    #[inline(always)]
    #[allow(dead_code, reason = "some architectures always have a better level")]
    pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }
}

impl Simd for Portable {
    const LEVEL: Level = Level::Portable;
    const REGISTERS: usize = 16;
    type F32 = Lanes<f32, 4>;
    type F64 = Lanes<f64, 2>;
}

#[derive(Clone, Copy)]
pub(crate) struct Lanes<T, const N: usize>([T; N]);

impl<T, const N: usize> Lanes<T, N> {
    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> T) -> Self {
        Self(array::from_fn(lane))
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Real, const N: usize> $operator for Lanes<T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Real, const N: usize> Vector for Lanes<T, N> {
    type Element = T;
    const LANES: usize = N;

    #[inline(always)]
    fn splat(value: T) -> Self {
        Self([value; N])
    }

    #[inline(always)]
    unsafe fn read(from: *const T) -> Self {
        // SAFETY: the caller vouches for the memory, and an array is aligned as its elements are.
        Self(unsafe { from.cast::<[T; N]>().read() })
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut T) {
        // SAFETY: as in `read`.
        unsafe { to.cast::<[T; N]>().write(self.0) }
    }

    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self::from_fn(|i| self.0[i] * b.0[i] + c.0[i])
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::from_fn(|i| if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] })
    }

    #[inline(always)]
    fn sum(self) -> T {
        self.0.into_iter().sum()
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> [Self; 2] {
        let from = |start| Self::from_fn(|i| [self, other][i % 2].0[start + i / 2]);
        [from(0), from(N / 2)]
    }
}
