//! Transcendental functions without branches or calls, so that a plain loop over them inside `dispatch!` is
//! vectorised. They are within a few units in the last place, and right at NaN, infinities and subnormals.
//!
//! Every `if` here picks between two values that are already computed, or tests a constant. The polynomials are
//! minimax fits, lowest power first, to the function and interval named above each.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::Simd;
use crate::Real;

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
/// erf(x) / x - 1 in x², for |x| ≤ 1.
const ERF_32: [f64; 6] =
    [1.283791286e-1, -3.761235565e-1, 1.128041142e-1, -2.671770281e-2, 4.924784914e-3, -5.660139016e-4];
/// exp(x²) erfc(x) / t in t = 3 / (3 + x), for 0 ≤ x ≤ 10.1.
#[rustfmt::skip]
const ERFCX_32: [f64; 8] = [
    1.881564682e-1, 1.861638606e-1, 1.938466329e-1, 8.077079509e-2, 3.392367817e-1, -2.661369807e-1, 4.030520385e-1,
    -1.250897262e-1,
];
/// log₂ of the normal tail beyond x, weighted by that tail, for 0 ≤ x ≤ 6. It goes on falling up to 11.
#[rustfmt::skip]
const TAIL_32: [f64; 9] = [
    -9.999997908e-1, -1.151115204, -4.591269404e-1, -5.274348706e-2, 7.423120032e-3, -4.123781276e-4, -7.306944555e-5,
    1.598023424e-5, -9.335770627e-7,
];
/// 2ʳ for |r| ≤ ½.
#[allow(clippy::approx_constant, reason = "the fit moves it")]
const EXP2_32: [f64; 6] = [1.0, 6.931472117e-1, 2.402224833e-1, 5.550311979e-2, 9.671239914e-3, 1.340633106e-3];
/// sin(πr) / r and cos(πr) in r², for |r| ≤ ¼.
#[allow(clippy::approx_constant, reason = "the fit moves it")]
const SIN_32: [f64; 4] = [3.141592644, -5.167707829, 2.549767298, -5.890786553e-1];
const COS_32: [f64; 5] = [1.0, -4.934802163, 4.058707263, -1.335044564, 2.313297159e-1];

/// 1 / 2π in pieces of 29 bits, whose products with an `f32` are exact, and then the rest.
const INVERSE_TAU: [f64; 5] =
    [0.15915494272485375, 3.6704158115630214e-10, 5.690025167992954e-19, 1.4703036846932608e-27, 2.586717176154868e-36];

/// 1.5 × 2^(mantissa bits): adding it rounds to an integer, and leaves that integer in the low bits.
const ROUNDER_32: f64 = (3u64 << 22) as f64;
const ROUNDER_64: f64 = (3u64 << 51) as f64;

/// ln(2) as a sum whose first part has so few bits that its product with any exponent is exact.
const LN_2_HIGH: f64 = 0.693145751953125;
const LN_2_LOW: f64 = 1.4286068203094173e-6;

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
    let (square, mut sums, mut power) = (x * x, [T::zero(); 2], N);
    while power > 0 {
        power -= 1;
        let coefficient = T::of(coefficients[power]);
        sums[power % 2] = if power + 2 < N { S::mul_add(sums[power % 2], square, coefficient) } else { coefficient };
    }
    S::mul_add(sums[1], x, sums[0])
}

/// `x` limited to `low..=high`. NaN stays NaN.
#[inline(always)]
fn clamp<T: Real>(x: T, low: T, high: T) -> T {
    let x = if x < low { low } else { x };
    if x > high { high } else { x }
}

/// eˣ as `(1 + q) * a * b`, where `a` and `b` are powers of two: one could not reach both ends of the range.
#[inline(always)]
fn exp_parts<S: Simd, T: Real>(x: T) -> (T, T, T) {
    let rounder = by_precision::<T>(ROUNDER_32, ROUNDER_64);
    let shifted = S::mul_add(x, T::LOG2_E(), rounder);
    let k = shifted - rounder;
    scaled_exp::<S, T>(shifted, S::mul_add(k, T::of(-LN_2_LOW), S::mul_add(k, T::of(-LN_2_HIGH), x)))
}

/// The parts of 2ᵏeʳ, where `shifted` is k plus the rounder.
#[inline(always)]
fn scaled_exp<S: Simd, T: Real>(shifted: T, r: T) -> (T, T, T) {
    if is_single::<T>() {
        let twice_biased = shifted.to_single().to_bits().wrapping_add(2 * 127);
        let (a, b) = (twice_biased >> 1, twice_biased.wrapping_sub(twice_biased >> 1));
        let q = S::mul_add(r * r, polynomial::<S, T, _>(r, EXP_32), r);
        (q, T::narrow(f32::from_bits(a << 23)), T::narrow(f32::from_bits(b << 23)))
    } else {
        let twice_biased = shifted.to_double().to_bits().wrapping_add(2 * 1023);
        let (a, b) = (twice_biased >> 1, twice_biased.wrapping_sub(twice_biased >> 1));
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
    let (half, whole) = (exponent * T::of(0.5), round(exponent) == exponent);
    let signed = if whole & (round(half) != half) { magnitude.copysign(base) } else { magnitude };
    if !whole & (base < T::zero()) & (base > T::neg_infinity()) { T::nan() } else { signed }
}

/// eˣ - 1, accurate near zero.
#[inline(always)]
pub fn expm1<S: Simd, T: Real>(x: T) -> T {
    let (q, a, b) = exp_parts::<S, T>(clamp(x, T::of(-40.0), by_precision(89.0, 710.0)));
    let (near, far) = (S::mul_add(q, a * b, a * b - T::one()), S::mul_add(q, a, a) * b);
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
    let (q, a, b) = exp_parts::<S, T>(magnitude + magnitude);
    let grown = S::mul_add(q, a * b, a * b - T::one());
    (grown / (grown + T::of(2.0))).copysign(x)
}

/// 1 / (1 + e⁻ˣ).
#[inline(always)]
pub fn sigmoid<S: Simd, T: Real>(x: T) -> T {
    (T::one() + exp::<S, T>(-x)).recip()
}

/// exp(x²) erfc(x) in single precision, for x ≥ 0.
#[inline(always)]
fn scaled_erfc<S: Simd, T: Real>(x: T) -> T {
    let t = T::of(3.0) / (T::of(3.0) + x);
    t * polynomial::<S, T, _>(t, ERFCX_32)
}

/// The error function. Only `f32` is vectorised.
#[inline(always)]
pub fn erf<S: Simd, T: Real>(x: T) -> T {
    if !is_single::<T>() {
        return T::of(libm::erf(x.to_double()));
    }
    let near = S::mul_add(x, polynomial::<S, T, _>(x * x, ERF_32), x);
    let magnitude = clamp(x.abs(), T::one(), T::of(4.0));
    let far = T::one() - exp::<S, T>(-magnitude * magnitude) * scaled_erfc::<S, T>(magnitude);
    if x.abs() < T::one() { near } else { far.copysign(x) }
}

/// The standard normal distribution function and density, which share one exponential. GELU's derivative is
/// `cdf + x * pdf`. Only `f32` is vectorised.
#[inline(always)]
pub fn normal_cdf_pdf<S: Simd, T: Real>(x: T) -> (T, T) {
    let bell = exp::<S, T>(T::of(-0.5) * x * x);
    let pdf = bell * T::of(0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI);
    if !is_single::<T>() {
        return (T::of(0.5 * libm::erfc(-x.to_double() * FRAC_1_SQRT_2)), pdf);
    }
    let tail = T::of(0.5) * bell * scaled_erfc::<S, T>(x.abs() * T::FRAC_1_SQRT_2());
    (if x < T::zero() { tail } else { T::one() - tail }, pdf)
}

/// `x` times the standard normal distribution function. In `f32` it is vectorised, and its error is a few units in
/// the last place of `x`, not of the result.
#[inline(always)]
pub fn gelu<S: Simd, T: Real>(x: T) -> T {
    if !is_single::<T>() {
        return x * normal_cdf_pdf::<S, T>(x).0;
    }
    let (x, limit) = (x.to_single(), 11.0);
    let power = polynomial::<S, f32, _>(if x.abs() < limit { x.abs() } else { limit }, TAIL_32);
    let shifted = power + (ROUNDER_32 + 127.0) as f32;
    let fraction = power - (shifted - (ROUNDER_32 + 127.0) as f32);
    let scale = if x.abs() < limit { x.abs() * f32::from_bits(shifted.to_bits() << 23) } else { 0.0 };
    T::narrow(S::mul_add(polynomial::<S, f32, _>(fraction, EXP2_32), -scale, if x < 0.0 { -0.0 } else { x }))
}

/// The nearest whole number; the even one at a half.
#[inline(always)]
pub fn round<T: Real>(x: T) -> T {
    if is_single::<T>() { T::narrow(x.to_single().round_ties_even()) } else { T::of(x.to_double().round_ties_even()) }
}

/// The sine and cosine, in single precision, of an angle given as a few whole circles at most.
#[inline(always)]
pub fn sin_cos_turns<S: Simd, A: Real>(turns: A) -> (f32, f32) {
    let quarters = round(turns * A::of(4.0));
    let r = (turns * A::of(2.0) - quarters * A::of(0.5)).to_single();
    let (sin, cos) = (r * polynomial::<S, f32, _>(r * r, SIN_32), polynomial::<S, f32, _>(r * r, COS_32));
    let quadrant = (quarters.to_single() + ROUNDER_32 as f32).to_bits();
    let (sin, cos) = if quadrant & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    if quadrant & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

/// An angle that `f32` holds, in circles, less some whole number of them.
#[inline(always)]
fn turns(angle: f64) -> f64 {
    let (mut sum, mut index) = (0.0, 0);
    while index < INVERSE_TAU.len() {
        sum += angle * INVERSE_TAU[index] - round(angle * INVERSE_TAU[index]);
        index += 1;
    }
    sum
}

/// The sine. Only `f32` is vectorised.
#[inline(always)]
pub fn sin<S: Simd, T: Real>(x: T) -> T {
    if !is_single::<T>() {
        return x.sin();
    }
    let value = T::narrow(sin_cos_turns::<S, f64>(turns(x.to_double())).0);
    if x.abs() < T::of(1e-4) { x } else { value }
}

/// The cosine. Only `f32` is vectorised.
#[inline(always)]
pub fn cos<S: Simd, T: Real>(x: T) -> T {
    if is_single::<T>() { T::narrow(sin_cos_turns::<S, f64>(turns(x.to_double())).1) } else { x.cos() }
}
