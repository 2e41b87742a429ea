//! Transcendental functions without branches or calls, so that a plain loop over them inside `dispatch!` is
//! vectorised. They are within a few units in the last place, and right at NaN, infinities and subnormals.
//!
//! Every `if` here picks between two values that are already computed, or tests a constant. The polynomials are
//! minimax fits, lowest power first, to the function and interval named above each.
//!
//! A *partial* function gives NaN for rare arguments that would need more work. Its caller asks a library about those.

mod exponential;
mod special;
mod trigonometric;

pub use exponential::*;
pub use special::*;
pub use trigonometric::*;

use super::Simd;
use crate::Real;

/// 1.5 × 2^(mantissa bits): adding it rounds to an integer, and leaves that integer in the low bits.
const ROUNDER_32: f64 = (3u64 << 22) as f64;
const ROUNDER_64: f64 = (3u64 << 51) as f64;

#[inline(always)]
const fn is_single<T>() -> bool {
    size_of::<T>() == 4
}

#[inline(always)]
fn by_precision<T: Real>(single: f64, double: f64) -> T {
    T::of(if is_single::<T>() { single } else { double })
}

/// The polynomial with these coefficients, lowest power first.
#[inline(always)]
pub fn polynomial<S: Simd, T: Real, const N: usize>(x: T, coefficients: [f64; N]) -> T {
    // Horner's rule on the even and the odd powers side by side, which halves the chain of dependent steps.
    let square = x * x;
    let mut sums = [T::zero(); 2];
    let mut power = N;
    while power > 0 {
        power -= 1;
        let coefficient = T::of(coefficients[power]);
        sums[power % 2] = if power + 2 < N { S::mul_add(sums[power % 2], square, coefficient) } else { coefficient };
    }
    S::mul_add(sums[1], x, sums[0])
}

/// `x` limited to `low..=high`. NaN stays NaN.
#[inline(always)]
pub fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

/// `value` where a partial function's argument is `inside` its domain.
#[inline(always)]
fn within<T: Real>(inside: bool, value: T) -> T {
    if inside { value } else { T::nan() }
}

/// The nearest whole number; the even one at a half.
#[inline(always)]
pub fn round<T: Real>(x: T) -> T {
    if is_single::<T>() { T::narrow(x.to_single().round_ties_even()) } else { T::of(x.to_double().round_ties_even()) }
}

/// `a % b`, exactly. Partial: both are finite, and the quotient is below a million in size.
#[inline(always)]
pub fn fmod<T: Real>(a: T, b: T) -> T {
    let size = a.abs();
    let unit = b.abs();
    let quotient = (size / unit).trunc();
    // The quotient may have been rounded up to a whole number. Only a fused product leaves the rest exact.
    let rest = (-quotient).mul_add(unit, size);
    within(quotient < T::of(1e6), (rest + if rest < T::zero() { unit } else { T::zero() }).copysign(a))
}
