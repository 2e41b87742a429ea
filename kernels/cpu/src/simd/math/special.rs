//! The error function, its relatives, and the gamma function.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use super::{ROUNDER_32, by_precision, clamp, exp, is_single, log, polynomial, within};
use crate::Real;
use crate::simd::Simd;

/// erf(x) / x - 1 in x², for |x| ≤ 1.
const ERF_32: [f64; 6] =
    [1.283791286e-1, -3.761235565e-1, 1.128041142e-1, -2.671770281e-2, 4.924784914e-3, -5.660139016e-4];
#[rustfmt::skip]
const ERF_64: [f64; 12] = [
    0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777, 0.0052239776071164225,
    -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-5, 1.6447424703317362e-6,
    -1.6208483801871705e-7, 1.3720064546777686e-8, -7.795898827002142e-10,
];
/// exp(x²) erfc(x) / t in t = 3 / (3 + x), for 0 ≤ x ≤ 10.1.
#[rustfmt::skip]
const ERFCX_32: [f64; 8] = [
    1.881564682e-1, 1.861638606e-1, 1.938466329e-1, 8.077079509e-2, 3.392367817e-1, -2.661369807e-1, 4.030520385e-1,
    -1.250897262e-1,
];
/// (1 + 2x) exp(x²) erfc(x) in (x - 3) / (x + 3), for 0 ≤ x ≤ 28.
#[rustfmt::skip]
const ERFCX_64: [f64; 24] = [
    1.2530080582697296, -0.1356211061245811, -0.04756229435345306, 0.12964515870275026, -0.11927366341516857,
    0.06830802734440604, -0.023770514921937647, 0.002529391807900063, 0.0018886903981696801, -0.000779832185525928,
    -0.00010516006241299548, 0.0001250987929274765, 4.950552349634667e-6, -2.0098253837625926e-5, -7.34163165466839e-7,
    3.4661596712796173e-6, 3.6066863475424126e-7, -6.056586389337659e-7, -1.4410354379681688e-7, 8.977480611608504e-8,
    4.1134756392158016e-8, -5.756503996147508e-9, -6.467844455782987e-9, -1.0672595214976916e-9,
];
/// erfinv(x) / x in w - 2.5, for w = -ln(1 - x²) ≤ 5.
#[rustfmt::skip]
const ERFINV_32: [f64; 11] = [
    1.501409351, 2.466402894e-1, -4.177320041e-3, -1.252748503e-3, 2.182577240e-4, -4.959691794e-6, -3.423414274e-6,
    4.654174105e-7, 1.598430613e-8, -8.739010703e-9, 4.671932509e-10,
];
/// log₂ of the normal tail beyond x, weighted by that tail, for 0 ≤ x ≤ 6. It goes on falling up to 11.
#[rustfmt::skip]
const TAIL_32: [f64; 9] = [
    -9.999997908e-1, -1.151115204, -4.591269404e-1, -5.274348706e-2, 7.423120032e-3, -4.123781276e-4, -7.306944555e-5,
    1.598023424e-5, -9.335770627e-7,
];
/// The normal tail beyond x over exp(-x² / 2), weighted by that exponential, for 0 ≤ x ≤ 6.
#[rustfmt::skip]
const MILLS_32: [f64; 12] = [
    0.5, -3.989399280e-1, 2.499569840e-1, -1.327086800e-1, 6.164435898e-2, -2.502780720e-2, 8.581545531e-3,
    -2.340602984e-3, 4.717522742e-4, -6.432682260e-5, 5.205908047e-6, -1.865871861e-7,
];
/// 2ʳ for |r| ≤ ½.
#[allow(clippy::approx_constant, reason = "the fit moves it")]
const EXP2_32: [f64; 6] = [1.0, 6.931472117e-1, 2.402224833e-1, 5.550311979e-2, 9.671239914e-3, 1.340633106e-3];
/// Stirling's series for x (ln Γ(x) - (x - ½) ln x + x - ½ ln 2π), in 1 / x².
const STIRLING: [f64; 6] = [1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0, -1.0 / 1680.0, 1.0 / 1188.0, -691.0 / 360_360.0];
/// The normal density at zero, 1 / √2π.
const NORMAL_PEAK: f64 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;
const HALF_LN_TAU: f64 = 0.9189385332046728;

/// `|x|`, or if that is less the point at which erfc underflows.
#[inline(always)]
fn limited<T: Real>(x: T) -> T {
    clamp(x.abs(), T::zero(), by_precision(10.1, 28.0))
}

/// exp(x²) erfc(x), for a [`limited`] x.
#[inline(always)]
fn scaled_erfc<S: Simd, T: Real>(x: T) -> T {
    let three = T::of(3.0);
    if is_single::<T>() {
        three / (three + x) * polynomial::<S, T, _>(three / (three + x), ERFCX_32)
    } else {
        polynomial::<S, T, _>((x - three) / (x + three), ERFCX_64) / (T::one() + x + x)
    }
}

/// exp(`factor` x²) for a power of two as `factor`. Rounding x² would cost as many digits as it has before the point.
#[inline(always)]
fn exp_of_square<S: Simd, T: Real>(x: T, factor: f64) -> T {
    // The square of the leading half of the digits is exact.
    let high = match is_single::<T>() {
        true => T::narrow(f32::from_bits(x.to_single().to_bits() & !0 << 12)),
        false => T::of(f64::from_bits(x.to_double().to_bits() & !0 << 27)),
    };
    let rest = T::of(factor) * (x - high) * (x + high);
    let series = polynomial::<S, T, _>(rest, [1.0, 1.0, 0.5, 1.0 / 6.0, 1.0 / 24.0]);
    exp::<S, T>(T::of(factor) * high * high) * series
}

/// The error function.
#[inline(always)]
pub fn erf<S: Simd, T: Real>(x: T) -> T {
    let tail =
        if is_single::<T>() { polynomial::<S, T, _>(x * x, ERF_32) } else { polynomial::<S, T, _>(x * x, ERF_64) };
    let size = clamp(x.abs(), T::one(), T::of(6.0));
    let far = T::one() - exp::<S, T>(-size * size) * scaled_erfc::<S, T>(size);
    if x.abs() < T::one() { S::mul_add(x, tail, x) } else { far.copysign(x) }
}

/// 1 - erf(x), accurate far into the tail.
#[inline(always)]
pub fn erfc<S: Simd, T: Real>(x: T) -> T {
    let tail = exp_of_square::<S, T>(limited(x), -1.0) * scaled_erfc::<S, T>(limited(x));
    let tail = if x == T::zero() { T::one() } else { tail };
    if x < T::zero() { T::of(2.0) - tail } else { tail }
}

/// The inverse of the error function. Partial: it is for `f32` up to 0.9966 in size.
#[inline(always)]
pub fn erfinv<S: Simd, T: Real>(x: T) -> T {
    let w = -log::<S, T>((T::one() - x) * (T::one() + x));
    within(is_single::<T>() & (w <= T::of(5.0)), x * polynomial::<S, T, _>(w - T::of(2.5), ERFINV_32))
}

/// ln |Γ(x)|. Partial: it is for positive `f32` that are not next to the zeros at 1 and 2.
#[inline(always)]
pub fn lgamma<S: Simd, T: Real>(x: T) -> T {
    // Γ(x) = Γ(x + 6) / x(x + 1)..(x + 5), and the series converges quickly from 6 on.
    let x = x.to_double();
    let far = x + 6.0;
    let rising = x * (x + 5.0) * ((x + 1.0) * (x + 4.0)) * ((x + 2.0) * (x + 3.0));
    let series = polynomial::<S, f64, _>(far.recip() * far.recip(), STIRLING) * far.recip();
    let value = (far - 0.5) * log::<S, f64>(far) - far + HALF_LN_TAU + series - log::<S, f64>(rising);
    within(is_single::<T>() & (x > 0.0) & (value.abs() > 1e-4), T::of(value))
}

/// The standard normal distribution function and density, which share one exponential.
#[inline(always)]
fn normal_cdf_pdf<S: Simd, T: Real>(x: T) -> (T, T) {
    let bell = exp::<S, T>(T::of(-0.5) * x * x);
    let tail = T::of(0.5) * bell * scaled_erfc::<S, T>(limited(x * T::FRAC_1_SQRT_2()));
    (if x < T::zero() { tail } else { T::one() - tail }, bell * T::of(NORMAL_PEAK))
}

/// `x` times the standard normal distribution function. In `f32` its error is a few units in the last
/// place of `x`, not of the result.
#[inline(always)]
pub fn gelu<S: Simd, T: Real>(x: T) -> T {
    if !is_single::<T>() {
        return x * normal_cdf_pdf::<S, T>(x).0;
    }
    let x = x.to_single();
    let limit = 11.0;
    let [fraction, whole] = power_of_two::<S>(polynomial::<S, f32, _>(at_most(x.abs(), limit), TAIL_32));
    let scale = if x.abs() < limit { x.abs() * whole } else { 0.0 };
    // The product is NaN at minus infinity, as in `f64` and in PyTorch.
    let rectified = if x < 0.0 { x * 0.0 } else { x };
    T::narrow(S::mul_add(fraction, -scale, rectified))
}

/// The derivative of [`gelu`]. In `f32` its error is a few units in the last place of one, not of the result.
#[inline(always)]
pub fn gelu_slope<S: Simd, T: Real>(x: T) -> T {
    if !is_single::<T>() {
        let (cdf, pdf) = normal_cdf_pdf::<S, T>(x);
        return cdf + x * pdf;
    }
    let x = x.to_single();
    // Beyond this, exp(-x² / 2) is no longer a normal number.
    let limit = 13.0;
    let size = at_most(x.abs(), limit);
    let [fraction, whole] = power_of_two::<S>(size * size * (-0.5 * LOG2_E) as f32);
    let over_bell = S::mul_add(x.abs(), -NORMAL_PEAK as f32, polynomial::<S, f32, _>(at_most(size, 6.0), MILLS_32));
    // The product is NaN at the infinities, as in `f64` and in PyTorch.
    let at_negative = fraction * (over_bell * if size < limit { whole } else { 0.0 });
    T::narrow(if x < 0.0 { at_negative } else { 1.0 - at_negative })
}

/// It is `limit` for NaN too.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x < limit { x } else { limit }
}

/// Two factors of 2ˣ, for -126 ≤ x ≤ 127: the powers of its fraction and of its whole part.
#[inline(always)]
fn power_of_two<S: Simd>(x: f32) -> [f32; 2] {
    let biased_rounder = (ROUNDER_32 + 127.0) as f32;
    let shifted = x + biased_rounder;
    [polynomial::<S, f32, _>(x - (shifted - biased_rounder), EXP2_32), f32::from_bits(shifted.to_bits() << 23)]
}
