//! Exponentials, logarithms and the hyperbolic functions.

use std::f64::consts::{FRAC_1_SQRT_2, LOG10_2};

use super::{ROUNDER_32, ROUNDER_64, by_precision, clamp, is_single, polynomial, round, within};
use crate::Real;
use crate::simd::Simd;

/// (eʳ - 1 - r) / r² for |r| ≤ ln(2) / 2.
const EXP_32: [f64; 5] = [5.000000027e-1, 1.666657687e-1, 4.166637483e-2, 8.363197185e-3, 1.39411513e-3];
#[rustfmt::skip]
const EXP_64: [f64; 10] = [
    5.000000000000001e-1, 1.6666666666666675e-1, 4.166666666662404e-2, 8.333333333322185e-3, 1.3888888917257648e-3,
    1.9841269886657984e-4, 2.4801521227692695e-5, 2.7557242261017467e-6, 2.762012092842911e-7, 2.5110078405237542e-8,
];
/// (2 atanh(s) / s - 2) / s² in s², for |s| ≤ (√2 - 1) / (√2 + 1).
const LOG_32: [f64; 3] = [6.666668527e-1, 3.998871673e-1, 2.958214287e-1];
#[rustfmt::skip]
const LOG_64: [f64; 7] = [
    6.66666666666667e-1, 0.39999999999898445, 0.2857142862639633, 0.22222211073426246, 1.8182893172804e-1,
    1.5331598526736513e-1, 1.461785323339431e-1,
];

/// ln(2) as a sum whose first part has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f64 = 0.693145751953125;
const LN_2_LOW: f64 = 1.4286068203094173e-6;

/// eˣ as `(1 + q) * a * b`, where `a` and `b` are powers of two: one could not reach both ends of the range.
#[inline(always)]
fn exp_parts<S: Simd, T: Real>(x: T) -> (T, T, T) {
    let (shifted, r) = reduce_argument::<S, T>(x);
    scaled_exp::<S, T>(shifted, r)
}

/// Writes x as k ln(2) + r, and gives k plus the rounder, and r.
#[inline(always)]
fn reduce_argument<S: Simd, T: Real>(x: T) -> (T, T) {
    let rounder = by_precision::<T>(ROUNDER_32, ROUNDER_64);
    let shifted = S::mul_add(x, T::LOG2_E(), rounder);
    let k = shifted - rounder;
    (shifted, S::mul_add(k, T::of(-LN_2_LOW), S::mul_add(k, T::of(-LN_2_HIGH), x)))
}

/// The parts of 2ᵏeʳ, where `shifted` is k plus the rounder.
#[inline(always)]
fn scaled_exp<S: Simd, T: Real>(shifted: T, r: T) -> (T, T, T) {
    if is_single::<T>() {
        let twice_biased = shifted.to_single().to_bits().wrapping_add(2 * 127);
        let a = twice_biased >> 1;
        let b = twice_biased.wrapping_sub(twice_biased >> 1);
        let q = S::mul_add(r * r, polynomial::<S, T, _>(r, EXP_32), r);
        (q, T::narrow(f32::from_bits(a << 23)), T::narrow(f32::from_bits(b << 23)))
    } else {
        let twice_biased = shifted.to_double().to_bits().wrapping_add(2 * 1023);
        let a = twice_biased >> 1;
        let b = twice_biased.wrapping_sub(twice_biased >> 1);
        let q = S::mul_add(r * r, polynomial::<S, T, _>(r, EXP_64), r);
        (q, T::narrow(f64::from_bits(a << 52)), T::narrow(f64::from_bits(b << 52)))
    }
}

/// eˣ.
#[inline(always)]
pub fn exp<S: Simd, T: Real>(x: T) -> T {
    let low = by_precision(-104.0, -746.0);
    let (q, a, b) = exp_parts::<S, T>(clamp(x, low, by_precision(89.0, 710.0)));
    // Masked logits are common, and a product that underflows is far slower than one with zero.
    S::mul_add(q, a, a) * if x < low { T::zero() } else { b }
}

/// eˣ as `(1 + q) * power`, where that is a normal number, so that one power of two is enough.
#[inline(always)]
fn normal_exp_parts<S: Simd, T: Real>(x: T) -> (T, T) {
    let (shifted, r) = reduce_argument::<S, T>(x);
    let power = match is_single::<T>() {
        true => T::narrow(f32::from_bits(shifted.to_single().to_bits().wrapping_add(127) << 23)),
        false => T::narrow(f64::from_bits(shifted.to_double().to_bits().wrapping_add(1023) << 52)),
    };
    (scaled_exp::<S, T>(shifted, r).0, power)
}

/// [`exp`] in fewer steps, for NaN or an `x` at which the result is a normal number. For any other it is arbitrary.
#[inline(always)]
pub fn normal_exp<S: Simd, T: Real>(x: T) -> T {
    let (q, power) = normal_exp_parts::<S, T>(x);
    S::mul_add(q, power, power)
}

/// 2ˣ, exact at whole numbers.
#[inline(always)]
pub fn exp2<S: Simd, T: Real>(x: T) -> T {
    let x = clamp(x, by_precision(-151.0, -1076.0), by_precision(129.0, 1025.0));
    let rounder = by_precision::<T>(ROUNDER_32, ROUNDER_64);
    let (q, a, b) = scaled_exp::<S, T>(x + rounder, (x - (x + rounder - rounder)) * T::LN_2());
    S::mul_add(q, a, a) * b
}

/// `base` to the power `exponent`, with the edge values of C's `pow`. Only `f32` is vectorised.
#[inline(always)]
pub fn pow<S: Simd, T: Real>(base: T, exponent: T) -> T {
    if !is_single::<T>() {
        return base.powf(exponent);
    }
    // The logarithm's rounding error grows with the exponent, so it is taken in double precision.
    let magnitude = T::of(exp2::<S, f64>(exponent.to_double() * log2::<S, f64>(base.abs().to_double())));
    let magnitude = if (base.abs() == T::one()) | exponent.is_zero() { T::one() } else { magnitude };
    let half = exponent * T::of(0.5);
    let whole = round(exponent) == exponent;
    let signed = if whole & (round(half) != half) { magnitude.copysign(base) } else { magnitude };
    if !whole & (base < T::zero()) & (base > T::neg_infinity()) { T::nan() } else { signed }
}

/// eˣ - 1, accurate near zero.
#[inline(always)]
pub fn expm1<S: Simd, T: Real>(x: T) -> T {
    let (q, a, b) = exp_parts::<S, T>(clamp(x, T::of(-40.0), by_precision(89.0, 710.0)));
    let near = S::mul_add(q, a * b, a * b - T::one());
    let far = S::mul_add(q, a, a) * b;
    (if x > T::of(40.0) { far } else { near }).copysign(x)
}

/// The natural logarithm.
#[inline(always)]
pub fn log<S: Simd, T: Real>(x: T) -> T {
    let (k, f, rest) = log_parts::<S, T>(x);
    log_edges(x, S::mul_add(k, T::of(LN_2_HIGH), f + S::mul_add(k, T::of(LN_2_LOW), rest)))
}

/// The logarithm to base 2, exact at powers of two.
#[inline(always)]
pub fn log2<S: Simd, T: Real>(x: T) -> T {
    let (k, f, rest) = log_parts::<S, T>(x);
    log_edges(x, S::mul_add(f + rest, T::LOG2_E(), k))
}

/// ln(x) as `k * ln(2) + f + rest`, for a positive and finite `x`.
#[inline(always)]
fn log_parts<S: Simd, T: Real>(x: T) -> (T, T, T) {
    let subnormal = x < T::min_positive_value();
    let normal = x * if subnormal { T::of((1u64 << 54) as f64) } else { T::one() };
    // x = m × 2ᵏ with m in [√½, √2).
    let (m, k) = if is_single::<T>() {
        let bits = normal.to_single().to_bits();
        let k = bits.wrapping_sub((FRAC_1_SQRT_2 as f32).to_bits()) as i32 >> 23;
        (T::narrow(f32::from_bits(bits.wrapping_sub((k as u32) << 23))), T::narrow(k as f32))
    } else {
        let bits = normal.to_double().to_bits();
        let k = (bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) >> 32) as i32 >> 20;
        (T::narrow(f64::from_bits(bits.wrapping_sub((k as u64) << 52))), T::narrow(k as f64))
    };
    let k = k - if subnormal { T::of(54.0) } else { T::zero() };
    // ln(1 + f) = 2 atanh(s), where 2s = f - sf.
    let f = m - T::one();
    let s = f / (m + T::one());
    let z = s * s;
    let tail = if is_single::<T>() { polynomial::<S, T, _>(z, LOG_32) } else { polynomial::<S, T, _>(z, LOG_64) };
    (k, f, s * S::mul_add(z, tail, -f))
}

/// `value`, or a logarithm's own where `x` is not positive and finite.
#[inline(always)]
fn log_edges<T: Real>(x: T, value: T) -> T {
    let outside = if x == T::zero() { T::neg_infinity() } else { T::nan() };
    let inside = if x == T::infinity() { x } else { value };
    if x > T::zero() { inside } else { outside }
}

/// ln(1 + x), accurate near zero.
#[inline(always)]
pub fn log1p<S: Simd, T: Real>(x: T) -> T {
    let sum = T::one() + x;
    // What rounding took from the sum, times the slope there. It is NaN at -1 and at infinity.
    let lost = (x - (sum - T::one())) / sum;
    (log::<S, T>(sum) + if lost.is_nan() { T::zero() } else { lost }).copysign(x)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd, T: Real>(x: T) -> T {
    let limit = by_precision(10.0, 20.0);
    let magnitude = if x.abs() > limit { limit } else { x.abs() };
    let (q, power) = normal_exp_parts::<S, T>(magnitude + magnitude);
    let grown = S::mul_add(q, power, power - T::one());
    (grown / (grown + T::of(2.0))).copysign(x)
}

/// 1 / (1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<S: Simd, T: Real>(x: T) -> T {
    (T::one() + exp::<S, T>(-x)).recip()
}

/// The logarithm to base 10, exact at powers of ten. Partial: it is for `f32` alone.
#[inline(always)]
pub fn log10<S: Simd, T: Real>(x: T) -> T {
    /// log₁₀ 2 in so few bits that its product with any exponent is exact.
    const LOG10_2_HIGH: f64 = 19728.0 / 65536.0;

    let (k, f, rest) = log_parts::<S, T>(x);
    let small = S::mul_add(f, T::LOG10_E(), S::mul_add(rest, T::LOG10_E(), k * T::of(LOG10_2 - LOG10_2_HIGH)));
    if is_single::<T>() { log_edges(x, S::mul_add(k, T::of(LOG10_2_HIGH), small)) } else { T::nan() }
}

/// The hyperbolic sine. Partial: eˣ must be finite.
#[inline(always)]
pub fn sinh<S: Simd, T: Real>(x: T) -> T {
    let grown = expm1::<S, T>(x.abs());
    (T::of(0.5) * (grown + grown / (grown + T::one()))).copysign(x)
}

/// The hyperbolic cosine. Partial: eˣ must be finite.
#[inline(always)]
pub fn cosh<S: Simd, T: Real>(x: T) -> T {
    let power = exp::<S, T>(x.abs());
    within(power < T::infinity(), T::of(0.5) * (power + power.recip()))
}

/// The inverse hyperbolic sine. Partial: x² must be finite.
#[inline(always)]
pub fn asinh<S: Simd, T: Real>(x: T) -> T {
    log1p::<S, T>(x.abs() + x * x / (T::one() + (T::one() + x * x).sqrt())).copysign(x)
}

/// The inverse hyperbolic cosine. Partial: x² must be finite.
#[inline(always)]
pub fn acosh<S: Simd, T: Real>(x: T) -> T {
    let above = x - T::one();
    let square = (x - T::one()) * (x + T::one());
    within((above >= T::zero()) & (square < T::infinity()), log1p::<S, T>(above + square.sqrt()))
}

/// The inverse hyperbolic tangent.
#[inline(always)]
pub fn atanh<S: Simd, T: Real>(x: T) -> T {
    let size = x.abs();
    (T::of(0.5) * log1p::<S, T>((size + size) / (T::one() - size))).copysign(x)
}
