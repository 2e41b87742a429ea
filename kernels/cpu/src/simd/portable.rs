//! 128-bit vectors as plain arrays, which the compiler maps to NEON on Arm and to SSE2 on older x86.

use std::array;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Sub};

use super::{Level, Simd, Vector};
use crate::Real;

macro_rules! instruction_set {
    ($name:ident, $registers:literal) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl $name {
            #[inline(always)]
            pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
                body()
            }
        }

        impl Simd for $name {
            const LEVEL: Level = Level::$name;
            const REGISTERS: usize = $registers;
            type F32 = Lanes<f32, 4, Self>;
            type F64 = Lanes<f64, 2, Self>;
        }
    };
}

instruction_set!(Portable, 16);
#[cfg(target_arch = "aarch64")]
instruction_set!(Neon, 32);

#[derive(Clone, Copy)]
pub(crate) struct Lanes<T, const N: usize, S>([T; N], PhantomData<S>);

impl<T, const N: usize, S> Lanes<T, N, S> {
    #[inline(always)]
    fn from_fn(lane: impl Fn(usize) -> T) -> Self {
        Self(array::from_fn(lane), PhantomData)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<T: Real, const N: usize, S> $operator for Lanes<T, N, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<T: Real, const N: usize, S: Simd> Vector for Lanes<T, N, S> {
    type Element = T;
    const LANES: usize = N;

    #[inline(always)]
    fn splat(value: T) -> Self {
        Self([value; N], PhantomData)
    }

    #[inline(always)]
    unsafe fn read(from: *const T) -> Self {
        // SAFETY: the caller vouches for the memory, and an array is aligned as its elements are.
        Self(unsafe { from.cast::<[T; N]>().read() }, PhantomData)
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut T) {
        // SAFETY: as in `read`.
        unsafe { to.cast::<[T; N]>().write(self.0) }
    }

    #[inline(always)]
    fn load_partial(from: &[T]) -> Self {
        Self::from_fn(|i| from.get(i).copied().unwrap_or_default())
    }

    #[inline(always)]
    fn store_partial(self, to: &mut [T]) {
        to.iter_mut().zip(self.0).for_each(|(to, lane)| *to = lane);
    }

    #[inline(always)]
    fn mul_add(self, b: Self, c: Self) -> Self {
        Self::from_fn(|i| S::mul_add(self.0[i], b.0[i], c.0[i]))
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
