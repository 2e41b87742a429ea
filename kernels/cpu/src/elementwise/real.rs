//! The table's longer functions of floats.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use crate::simd::{Simd, math};
use crate::{DType, Real};

/// The approximate GELU is `x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x³)`, since (1 + tanh(u)) / 2 is sigmoid(2u).
pub const GELU_LINEAR: f64 = SQRT_2 * FRAC_2_SQRT_PI;
/// See [`GELU_LINEAR`].
pub const GELU_CUBIC: f64 = 0.044715 * GELU_LINEAR;

/// The larger value; NaN if either is.
#[inline(always)]
pub(super) fn maximum<T: Real>(a: T, b: T) -> T {
    if (a < b) | b.is_nan() { b } else { a }
}

/// The smaller value; NaN if either is.
#[inline(always)]
pub(super) fn minimum<T: Real>(a: T, b: T) -> T {
    if (a > b) | b.is_nan() { b } else { a }
}

/// The squares of `f32` cannot overflow in `f64`, so it needs no call.
#[inline(always)]
pub(super) fn hypot<T: Real>(a: T, b: T) -> T {
    if T::DTYPE == DType::F64 {
        return a.hypot(b);
    }
    let length = T::of((a.to_double() * a.to_double() + b.to_double() * b.to_double()).sqrt());
    if a.is_infinite() | b.is_infinite() { T::infinity() } else { length }
}

/// Python's `//`. It starts from the exact `rest`, since `1 / 0.1` rounds up to 10 although 0.1 fits only 9 times.
#[inline(always)]
pub(super) fn floor_divide<T: Real>(a: T, b: T, rest: T) -> T {
    let borrows = !rest.is_zero() & ((rest < T::zero()) != (b < T::zero()));
    let whole = math::round((a - rest) / b - if borrows { T::one() } else { T::zero() });
    if b.is_zero() { a / b } else { whole.copysign(a / b) }
}

/// `x * logarithm`, where the logarithm is of `y`. A zero weight gives zero unless `y` is NaN.
#[inline(always)]
pub(super) fn weighted<T: Real>(x: T, y: T, logarithm: T) -> T {
    if x.is_zero() & !y.is_nan() { T::zero() } else { x * logarithm }
}

#[inline(always)]
pub(super) fn entropy<S: Simd, T: Real>(x: T) -> T {
    let inside = weighted(-x, x, math::log::<S, T>(x));
    if x < T::zero() { T::neg_infinity() } else { inside }
}

#[inline(always)]
pub(super) fn elu<S: Simd, T: Real>(x: T, alpha: T) -> T {
    let below = alpha * math::expm1::<S, T>(x);
    if x > T::zero() { x } else { below }
}

#[inline(always)]
pub(super) fn elu_slope<S: Simd, T: Real>(x: T, alpha: T) -> T {
    let below = alpha * math::exp::<S, T>(x);
    if x > T::zero() { T::one() } else { below }
}

/// The derivative of `x * gate(x)`, from the gate's value and derivative.
#[inline(always)]
pub(super) fn gated_slope<T: Real>(x: T, (gate, slope): (T, T)) -> T {
    gate + x * slope
}

#[inline(always)]
pub(super) fn silu_slope<S: Simd, T: Real>(x: T) -> T {
    let gate = math::sigmoid::<S, T>(x);
    gated_slope(x, (gate, gate * (T::one() - gate)))
}

/// The gate of the approximate GELU and its derivative.
#[inline(always)]
pub(super) fn gelu_gate<S: Simd, T: Real>(x: T) -> (T, T) {
    let gate = math::sigmoid::<S, T>(x * math::polynomial::<S, T, _>(x * x, [GELU_LINEAR, GELU_CUBIC]));
    (gate, gate * (T::one() - gate) * math::polynomial::<S, T, _>(x * x, [GELU_LINEAR, 3.0 * GELU_CUBIC]))
}

/// Derivative `order + 1` of `lgamma`.
pub(super) fn polygamma(order: u32, x: f64) -> f64 {
    if order == 0 || x >= 0.0 || x.fract() == 0.0 {
        return xsf::polygamma(order, x);
    }
    // `xsf` would step from `x` to the positive axis one unit at a time. The terms that it would add are the
    // difference of two sums over positive arguments.
    let part = x - x.floor();
    let sign = if order % 2 == 1 { 1.0 } else { -1.0 };
    xsf::polygamma(order, part) + sign * (xsf::polygamma(order, -x - (-x).floor()) - xsf::polygamma(order, 1.0 - x))
}

#[inline(always)]
pub(super) fn hardsigmoid<T: Real>(x: T) -> T {
    (math::clamp(x, T::of(-3.0), T::of(3.0)) + T::of(3.0)) / T::of(6.0)
}

#[inline(always)]
pub(super) fn hardswish_backward<T: Real>(g: T, x: T) -> T {
    let between = g * (x * T::of(1.0 / 3.0) + T::of(0.5));
    let above_lower_kink = if x < T::of(3.0) { between } else { g };
    if x <= T::of(-3.0) { T::zero() } else { above_lower_kink }
}

/// `tanh(softplus(x))` and its derivative. With `n = eˣ (eˣ + 2)`, it is `n / (n + 2)`.
#[inline(always)]
pub(super) fn mish_gate<S: Simd, T: Real>(x: T) -> (T, T) {
    /// From here on the gate is 1 even in `f64`, and its square does not yet overflow `f32`.
    const SATURATED: f64 = 21.0;

    let two = T::of(2.0);
    let exponential = math::exp::<S, T>(minimum(x, T::of(SATURATED)));
    let n = exponential * (exponential + two);
    let inverse = (n + two).recip();
    let slope = T::of(4.0) * exponential * inverse * ((exponential + T::one()) * inverse);
    (n / (n + two), if x > T::of(SATURATED) { T::zero() } else { slope })
}

#[inline(always)]
pub(super) fn huber<T: Real>(error: T, delta: T) -> T {
    let limited = math::clamp(error, -delta, delta);
    (error - limited * T::of(0.5)) * limited
}

/// `a - b`, which is zero for equal infinities too.
#[inline(always)]
pub(super) fn gap<T: Real>(a: T, b: T) -> T {
    if a == b { T::zero() } else { a - b }
}

/// `softplus(x) - max(x, 0)`, which never overflows.
#[inline(always)]
pub(super) fn softplus_excess<S: Simd, T: Real>(x: T) -> T {
    math::log1p::<S, T>(math::exp::<S, T>(-x.abs()))
}

#[inline(always)]
pub(super) fn nan_to_num<T: Real>(x: T, nan: T, bound: T) -> T {
    let extreme = if x < T::zero() { -bound } else { bound };
    let replacement = if x.is_nan() { nan } else { extreme };
    if x.abs() < T::infinity() { x } else { replacement }
}
