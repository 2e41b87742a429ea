//! The derivative of the incomplete gamma function `P(a, x)` in its first argument.
//!
//! It is computed as a slope, `-(∂P/∂a) / (∂P/∂log x)`. The factor `xᵃ e⁻ˣ / Γ(a)` cancels in that quotient, so nothing
//! underflows in the tails. Each method is the derivative, term by term, of one of the usual methods for `P`.

/// Near `x = a` the series and the fraction both take about `9 √a` steps. From this `a` on, the asymptotic form has
/// eleven digits as long as `x` is within [`NEAR`] of it.
const LARGE: f64 = 1e5;
/// A relative distance. Beyond it, the series takes at most about a thousand steps.
const NEAR: f64 = 0.03;
/// The continued fraction converges long before this many steps. The bound only rules out an endless loop.
const MOST_STEPS: u32 = 100_000;

/// How `log x` must move with `a` for `P(a, x)` to stay as it is.
pub(super) fn log_slope(a: f64, log_x: f64) -> f64 {
    let x = log_x.exp();
    let offset = x / a - 1.0;
    if a < 0.0 || offset.is_nan() {
        f64::NAN
    } else if x.is_infinite() || a.is_infinite() {
        0.0
    } else if a > LARGE && offset.abs() < NEAR {
        asymptotic(a, offset)
    } else if x < a + 1.0 {
        series(a, x, log_x)
    } else {
        continued_fraction(a, x, log_x)
    }
}

/// The first two terms in powers of `1 / a`, where `x = a (1 + offset)`.
fn asymptotic(a: f64, offset: f64) -> f64 {
    let leading = if offset == 0.0 { 1.0 } else { offset.ln_1p() / offset };
    let correction = 1.0 / 6.0 - offset / 12.0 + offset * offset / 20.0;
    (leading + correction / a) / a
}

/// From `P = Σ xᵃ⁺ᵏ e⁻ˣ / Γ(a + k + 1)`.
fn series(a: f64, x: f64, log_x: f64) -> f64 {
    let mut shape = a + 1.0;
    let mut weight = xsf::polygamma(0, shape) - log_x;
    let mut term = 1.0;
    let mut sum = 0.0;
    while term > f64::EPSILON / 8.0 {
        sum += term * weight;
        term *= x / shape;
        weight += shape.recip();
        shape += 1.0;
    }
    sum / a
}

/// From `1 - P = xᵃ e⁻ˣ F / Γ(a)`, where `F` is Legendre's continued fraction. Lentz's method gives `F` as a product of
/// factors `c d`. Each `_rate` is the derivative of a logarithm with respect to `a`.
fn continued_fraction(a: f64, x: f64, log_x: f64) -> f64 {
    let mut b = x + 1.0 - a;
    let mut c = f64::INFINITY;
    let mut c_rate = 0.0;
    let mut d = b.recip();
    let mut d_rate = d;
    let mut fraction = d;
    let mut rate = d_rate;
    for k in (1..MOST_STEPS).map(f64::from) {
        let numerator = k * (a - k);
        b += 2.0;
        let next_d = (b + numerator * d).recip();
        d_rate = (1.0 - (k + numerator * d_rate) * d) * next_d;
        d = next_d;
        let next_c = b + numerator / c;
        c_rate = ((k - numerator * c_rate) / c - 1.0) / next_c;
        c = next_c;
        fraction *= c * d;
        rate += c_rate + d_rate;
        if (c * d - 1.0).abs() + (c_rate + d_rate).abs() < 4.0 * f64::EPSILON {
            break;
        }
    }
    fraction * (log_x - xsf::polygamma(0, a) + rate)
}
