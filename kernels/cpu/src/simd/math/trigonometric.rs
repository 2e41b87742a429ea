//! The trigonometric functions and their inverses.

use super::{ROUNDER_32, ROUNDER_64, is_single, polynomial, round, within};
use crate::Real;
use crate::simd::Simd;

/// sin(πr) / r and cos(πr) in r², for |r| ≤ ¼.
#[allow(clippy::approx_constant, reason = "the fit moves it")]
const SIN_32: [f64; 4] = [3.141592644, -5.167707829, 2.549767298, -5.890786553e-1];
const COS_32: [f64; 5] = [1.0, -4.934802163, 4.058707263, -1.335044564, 2.313297159e-1];
/// (sin(r) / r - 1) / r² and (cos(r) - 1) / r² in r², for |r| ≤ π / 4.
#[rustfmt::skip]
const SIN_64: [f64; 6] = [
    -0.16666666666666666, 0.008333333333330925, -0.00019841269836722418, 2.755731608381636e-6, -2.5051127944014188e-8,
    1.5917848524808262e-10,
];
#[rustfmt::skip]
const COS_64: [f64; 7] = [
    -0.5, 0.04166666666666664, -0.0013888888888880693, 2.4801587293630193e-5, -2.7557315544387844e-7,
    2.087588326175103e-9, -1.1367793938832811e-11,
];
/// (atan(t) / t - 1) / t² in t², for |t| ≤ tan(π / 8).
const ATAN_32: [f64; 5] = [-3.333333176e-1, 1.999954022e-1, -1.426394636e-1, 1.074363163e-1, -6.451597259e-2];
#[rustfmt::skip]
const ATAN_64: [f64; 11] = [
    -0.3333333333333333, 0.19999999999995513, -0.1428571428466518, 0.11111111015146714, -0.0909090457366906,
    0.07692183087342026, -0.06664509989818045, 0.058581362519061465, -0.05085383488842831, 0.03922974453661223,
    -0.019174543572021332,
];

/// 1 / 2π in pieces of 29 bits, whose products with an `f32` are exact, and then the rest.
const INVERSE_TAU: [f64; 5] =
    [0.15915494272485375, 3.6704158115630214e-10, 5.690025167992954e-19, 1.4703036846932608e-27, 2.586717176154868e-36];
/// π / 2 in pieces of 33 bits, whose products with whole numbers below 2²⁰ are exact, and then the rest.
const HALF_PI: [f64; 4] = [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// The sine and cosine of an angle that is `quarters` right angles further on. Only the last two bits count.
#[inline(always)]
fn rotated<T: Real>((sin, cos): (T, T), quarters: u32) -> (T, T) {
    let (sin, cos) = if quarters & 1 == 0 { (sin, cos) } else { (cos, -sin) };
    if quarters & 2 == 0 { (sin, cos) } else { (-sin, -cos) }
}

/// The sine and cosine, in single precision, of an angle given as a few whole circles at most.
#[inline(always)]
pub fn sin_cos_turns<S: Simd, A: Real>(turns: A) -> (f32, f32) {
    let quarters = round(turns * A::of(4.0));
    let r = (turns * A::of(2.0) - quarters * A::of(0.5)).to_single();
    let sin = r * polynomial::<S, f32, _>(r * r, SIN_32);
    let cos = polynomial::<S, f32, _>(r * r, COS_32);
    rotated((sin, cos), (quarters.to_single() + ROUNDER_32 as f32).to_bits())
}

/// An angle that `f32` holds, in circles, less some whole number of them.
#[inline(always)]
fn turns(angle: f64) -> f64 {
    let mut sum = 0.0;
    let mut index = 0;
    while index < INVERSE_TAU.len() {
        sum += angle * INVERSE_TAU[index] - round(angle * INVERSE_TAU[index]);
        index += 1;
    }
    sum
}

/// The sine and cosine. Partial: an `f64` must be below a million in size.
#[inline(always)]
pub fn sin_cos<S: Simd, T: Real>(x: T) -> (T, T) {
    let angle = x.to_double();
    let (sin, cos) = if is_single::<T>() {
        let (sin, cos) = sin_cos_turns::<S, f64>(turns(angle));
        (T::narrow(sin), T::narrow(cos))
    } else {
        let shifted = angle * std::f64::consts::FRAC_2_PI + ROUNDER_64;
        let [a, b, c, d] = HALF_PI;
        let k = shifted - ROUNDER_64;
        let r = within(angle.abs() < 1e6, angle - k * a - k * b - k * c - k * d);
        let sin = S::mul_add(r * r * r, polynomial::<S, f64, _>(r * r, SIN_64), r);
        let cos = S::mul_add(r * r, polynomial::<S, f64, _>(r * r, COS_64), 1.0);
        rotated((T::of(sin), T::of(cos)), shifted.to_bits() as u32)
    };
    (if x * x < T::epsilon() * T::of(0.125) { x } else { sin }, cos)
}

/// The tangent. Partial, as [`sin_cos`] is.
#[inline(always)]
pub fn tan<S: Simd, T: Real>(x: T) -> T {
    let (sin, cos) = sin_cos::<S, T>(x);
    sin / cos
}

/// The angle of the point `(x, y)`. Partial: the point is not the origin, and `|x| + |y|` is finite.
#[inline(always)]
pub fn atan2<S: Simd, T: Real>(y: T, x: T) -> T {
    let steep = y.abs() > x.abs();
    let (low, high) = if steep { (x.abs(), y.abs()) } else { (y.abs(), x.abs()) };
    // Within the first octant, the angle is measured from the nearer edge.
    let upper = low > high * T::of(std::f64::consts::SQRT_2 - 1.0);
    let t = if upper { low - high } else { low } / if upper { low + high } else { high };
    let tail =
        if is_single::<T>() { polynomial::<S, T, _>(t * t, ATAN_32) } else { polynomial::<S, T, _>(t * t, ATAN_64) };
    let angle = S::mul_add(t * (t * t), tail, t) + if upper { T::FRAC_PI_4() } else { T::zero() };
    let angle = if steep { T::FRAC_PI_2() - angle } else { angle };
    let angle = if x < T::zero() { T::PI() - angle } else { angle };
    within(low + high < T::infinity(), angle.copysign(y))
}

/// The inverse sine.
#[inline(always)]
pub fn asin<S: Simd, T: Real>(x: T) -> T {
    atan2::<S, T>(x, ((T::one() - x) * (T::one() + x)).sqrt())
}

/// The inverse cosine.
#[inline(always)]
pub fn acos<S: Simd, T: Real>(x: T) -> T {
    atan2::<S, T>(((T::one() - x) * (T::one() + x)).sqrt(), x)
}
