//! Elementary functions of complex numbers. The formulas are Kahan's ("Branch cuts for complex elementary
//! functions", 1987): they keep the sign of zero on the cuts, and stay accurate near zero and for large arguments,
//! where those of `num_complex` do not.

use std::f64::consts::FRAC_PI_2;

use num_complex::Complex64 as C;

const ONE: C = C::ONE;

fn times_i(z: C) -> C {
    C::new(-z.im, z.re)
}

fn over_i(z: C) -> C {
    C::new(z.im, -z.re)
}

/// `a * b`, but zero where `b` is, even if `a` is infinite.
fn scaled(a: f64, b: f64) -> f64 {
    if b == 0.0 { b * a.signum() } else { a * b }
}

/// Smith's division, which does not square the divisor.
pub(super) fn div(a: C, b: C) -> C {
    if b == C::ZERO {
        return a / 0.0;
    }
    let (a, b) = if b.re.abs() >= b.im.abs() { (a, b) } else { (over_i(a), over_i(b)) };
    let ratio = b.im / b.re;
    C::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
}

pub(super) fn sqrt(z: C) -> C {
    if z.im.is_infinite() || z == C::ZERO {
        return C::new(z.im.abs(), z.im);
    }
    let larger = (0.5 * z.re.abs() + 0.5 * z.norm()).sqrt();
    let smaller = 0.5 * z.im.abs() / larger;
    if z.re >= 0.0 { C::new(larger, smaller.copysign(z.im)) } else { C::new(smaller, larger.copysign(z.im)) }
}

pub(super) fn exp(z: C) -> C {
    let radius = z.re.exp();
    let (sin, cos) = z.im.sin_cos();
    if radius == 0.0 { C::ZERO } else { C::new(radius * cos, scaled(radius, sin)) }
}

pub(super) fn expm1(z: C) -> C {
    C::new(z.re.exp_m1() * z.im.cos() - 2.0 * (0.5 * z.im).sin().powi(2), exp(z).im)
}

pub(super) fn log(z: C) -> C {
    C::new(z.norm().ln(), z.arg())
}

pub(super) fn log1p(z: C) -> C {
    let far = log(C::new(1.0 + z.re, z.im));
    if z.norm() < 0.5 { C::new(0.5 * (z.re * (2.0 + z.re) + z.im * z.im).ln_1p(), far.im) } else { far }
}

pub(super) fn pow(base: C, exponent: C) -> C {
    match exponent {
        C { re, im: 0.0 } if re.fract() == 0.0 && (0.0..=64.0).contains(&re) => base.powu(re as u32),
        _ => exp(exponent * log(base)),
    }
}

pub(super) fn sinh(z: C) -> C {
    C::new(z.re.sinh() * z.im.cos(), scaled(z.re.cosh(), z.im.sin()))
}

pub(super) fn cosh(z: C) -> C {
    C::new(z.re.cosh() * z.im.cos(), scaled(z.re.sinh(), z.im.sin()))
}

pub(super) fn tanh(z: C) -> C {
    if z.re.abs() > 40.0 {
        return C::new(z.re.signum(), 2.0 * (2.0 * z.im).sin() * (-2.0 * z.re.abs()).exp());
    }
    let t = z.im.tan();
    let s = z.re.sinh();
    let secant_squared = 1.0 + t * t;
    C::new(secant_squared * s * z.re.cosh(), t) / (1.0 + secant_squared * s * s)
}

pub(super) fn sin(z: C) -> C {
    over_i(sinh(times_i(z)))
}

pub(super) fn cos(z: C) -> C {
    cosh(times_i(z))
}

pub(super) fn tan(z: C) -> C {
    over_i(tanh(times_i(z)))
}

/// √(1 - z) and √(1 + z), with the signs of zero that put their cuts where the inverse functions have them.
fn roots(z: C) -> (C, C) {
    (sqrt(C::new(1.0 - z.re, -z.im)), sqrt(C::new(1.0 + z.re, z.im)))
}

pub(super) fn asin(z: C) -> C {
    let (a, b) = roots(z);
    C::new(z.re.atan2(a.re * b.re - a.im * b.im), libm::asinh(a.re * b.im - a.im * b.re))
}

pub(super) fn acos(z: C) -> C {
    let (a, b) = roots(z);
    C::new(2.0 * a.re.atan2(b.re), libm::asinh(b.re * a.im - b.im * a.re))
}

pub(super) fn asinh(z: C) -> C {
    over_i(asin(times_i(z)))
}

pub(super) fn acosh(z: C) -> C {
    let angle = acos(z);
    C::new(angle.im.abs(), angle.re.copysign(z.im))
}

pub(super) fn atanh(z: C) -> C {
    if z.norm() > 1e150 {
        return C::new(div(ONE, z).re, FRAC_PI_2.copysign(z.im));
    }
    let x = z.re.abs();
    let y = z.im;
    let re = 0.25 * (4.0 * x / ((1.0 - x).powi(2) + y * y)).ln_1p();
    C::new(re.copysign(z.re), 0.5 * (2.0 * y).atan2((1.0 - x) * (1.0 + x) - y * y))
}

pub(super) fn atan(z: C) -> C {
    over_i(atanh(times_i(z)))
}

pub(super) fn sigmoid(z: C) -> C {
    if z.re < 0.0 { div(exp(z), ONE + exp(z)) } else { div(ONE, ONE + exp(-z)) }
}
