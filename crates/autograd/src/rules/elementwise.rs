//! The derivatives of the element-wise ops, one line each.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, TAU};

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::kernels::elementwise::{GELU_CUBIC, GELU_LINEAR};
use tapegrad_tensor::seam::{elementwise, result_type};
use tapegrad_tensor::{AsTensor, DType, Result, Tensor};

use crate::tape::{Kept, Rule};

/// Multiplies `g` by the derivative with respect to one operand. That serves backward and forward mode alike.
pub(crate) struct Partial {
    pub(crate) kept: &'static [Kept],
    pub(crate) times: fn(Tensor, &[Tensor]) -> Result<Tensor>,
}

/// A [`Partial`] that keeps what its closure names: the operands `a` (or `x`), `b` and `c`, and the output `y`.
macro_rules! d {
    (|$g:ident $(, $name:ident)*| $product:expr) => {
        Some(Partial {
            kept: &[$(d!(@kept $name)),*],
            times: |$g, kept| {
                let [$($name),*] = kept else { unreachable!("as many as were kept") };
                $product
            },
        })
    };
    (@kept x) => { Kept::In(0) };
    (@kept a) => { Kept::In(0) };
    (@kept b) => { Kept::In(1) };
    (@kept c) => { Kept::In(2) };
    (@kept y) => { Kept::Out(0) };
}

const ZERO: Option<Partial> = d!(|g| g.zeros_like());
const ONE: Option<Partial> = d!(|g| Ok(g));

/// The partial derivative for each operand: `None` for one that has none, and no list if the result is discrete.
pub(crate) fn partials(op: Op) -> &'static [Option<Partial>] {
    use Op::*;
    match op {
        // Signs and rounding
        Neg => &[d!(|g| elementwise(Neg, [g]))],
        Conj => &[d!(|g| g.conj())],
        Abs => &[d!(|g, x| g.mul(x.sign()?))],
        CopySign => &[d!(|g, a, y| g.mul(a.sign()?.mul(y.sign()?)?)), ZERO],
        Sign | Floor | Ceil | Trunc | Round => &[ZERO],

        // Arithmetic
        Add => &[ONE, ONE],
        Sub => &[ONE, d!(|g| g.neg())],
        Mul => &[d!(|g, b| elementwise(Mul, [g, b.clone()])), d!(|g, a| elementwise(Mul, [g, a.clone()]))],
        Div => &[d!(|g, b| g.div(b)), d!(|g, b, y| g.mul(y.div(b)?)?.neg())],
        FloorDivide | TruncDivide => &[ZERO, ZERO],
        Remainder => &[ONE, d!(|g, a, b| g.mul(a.floor_divide(b)?)?.neg())],
        Fmod => &[ONE, d!(|g, a, b| g.mul(a.div(b)?.trunc()?)?.neg())],
        AddMul => &[ONE, d!(|g, c| g.mul(c)), d!(|g, b| g.mul(b))],
        Lerp => &[d!(|g, c| g.mul(c.rsub(1)?)), d!(|g, c| g.mul(c)), d!(|g, a, b| g.mul(b.sub(a)?))],
        SquaredError => &[d!(|g, a, b| twice_the_gap(g, a, b)), d!(|g, a, b| twice_the_gap(g, b, a))],
        Huber => {
            &[d!(|g, a, b, c| times_limited_gap(g, a, b, c)), d!(|g, a, b, c| times_limited_gap(g, b, a, c)), None]
        }
        HuberSlope => &[d!(|g, c, y| unless_limited(g, y, c)), d!(|g, c, y| unless_limited(g, y, c)?.neg()), None],
        Maximum => &[d!(|g, a, b| unless_below(g, a, b)), d!(|g, a, b| unless_below(g, b, a))],
        Minimum => &[d!(|g, a, b| unless_below(g, b, a)), d!(|g, a, b| unless_below(g, a, b))],
        ClampMin => &[d!(|g, b, y| within_bound(ClampMinBackward, g, y, b)), None],
        ClampMax => &[d!(|g, b, y| within_bound(ClampMaxBackward, g, y, b)), None],
        Clamp => &[
            d!(|g, b, c, y| within_bound(ClampMaxBackward, within_bound(ClampMinBackward, g, y, b)?, y, c)),
            None,
            None,
        ],
        NanToNum => &[d!(|g, x| x.isfinite()?.where_cond(g, 0)), None, None],

        // Powers and logarithms
        Pow => &[d!(|g, a, b| power_by_base(g, a, b)), d!(|g, a, b, y| g.mul(power_by_exponent(a, b, y)?))],
        Sqrt => &[d!(|g, y| g.div(y.mul(2)?))],
        Rsqrt => &[d!(|g, y| g.mul(-0.5)?.mul(y.pow(3)?))],
        Hypot => &[d!(|g, a, y| g.mul(a.div(y)?)), d!(|g, b, y| g.mul(b.div(y)?))],
        Exp => &[d!(|g, y| elementwise(Mul, [g, y.clone()]))],
        Exp2 => &[d!(|g, y| g.mul(y)?.mul(LN_2))],
        Expm1 => &[d!(|g, x| g.mul(x.exp()?))],
        Log => &[d!(|g, x| g.div(x))],
        Log2 => &[d!(|g, x| g.div(x.mul(LN_2)?))],
        Log10 => &[d!(|g, x| g.div(x.mul(LN_10)?))],
        Log1p => &[d!(|g, x| g.div(x.add(1)?))],
        LogAddExp => &[d!(|g, a, b| share_of_first(g, a, b)), d!(|g, a, b| share_of_first(g, b, a))],
        Xlogy => {
            &[d!(|g, a, b| g.xlogy(b)?.masked_fill(a.eq(0)?.bitwise_and(b.le(0)?)?, 0)), d!(|g, a, b| g.mul(a)?.div(b))]
        }
        Xlog1py => &[
            d!(|g, a, b| g.xlog1py(b)?.masked_fill(a.eq(0)?.bitwise_and(b.le(-1)?)?, 0)),
            d!(|g, a, b| g.mul(a)?.div(b.add(1)?)),
        ],
        Ldexp => &[d!(|g, b| elementwise(Ldexp, [g, b.clone()])), None],

        // Trigonometric and hyperbolic functions
        Sin => &[d!(|g, x| g.mul(x.cos()?))],
        Cos => &[d!(|g, x| g.mul(x.sin()?)?.neg())],
        Tan => &[d!(|g, y| g.mul(y.square()?.add(1)?))],
        Asin => &[d!(|g, x| g.mul(x.square()?.rsub(1)?.rsqrt()?))],
        Acos => &[d!(|g, x| g.mul(x.square()?.rsub(1)?.rsqrt()?)?.neg())],
        Atan => &[d!(|g, x| g.div(x.square()?.add(1)?))],
        Atan2 => {
            &[d!(|g, a, b| g.mul(over_radius_squared(b, a)?)), d!(|g, a, b| g.mul(over_radius_squared(a, b)?)?.neg())]
        }
        Sinh => &[d!(|g, x| g.mul(x.cosh()?))],
        Cosh => &[d!(|g, x| g.mul(x.sinh()?))],
        Tanh => &[d!(|g, y| elementwise(TanhBackward, [g, y.clone()]))],
        Asinh => &[d!(|g, x| g.mul(x.square()?.add(1)?.rsqrt()?))],
        // Two roots, since that of the product is on the wrong branch in the left half-plane.
        Acosh => &[d!(|g, x| g.mul(x.sub(1)?.rsqrt()?)?.mul(x.add(1)?.rsqrt()?))],
        Atanh => &[d!(|g, x| g.div(x.square()?.rsub(1)?))],

        // Special functions
        Erf => &[d!(|g, x| g.mul(x.square()?.neg()?.exp()?)?.mul(FRAC_2_SQRT_PI))],
        Erfc => &[d!(|g, x| g.mul(x.square()?.neg()?.exp()?)?.mul(-FRAC_2_SQRT_PI))],
        Erfcx => &[d!(|g, x, y| g.mul(x.mul(y)?.mul(2)?.sub(FRAC_2_SQRT_PI)?))],
        Erfinv => &[d!(|g, y| g.mul(y.square()?.exp()?)?.div(FRAC_2_SQRT_PI))],
        Ndtri => &[d!(|g, y| g.div(normal_density(y)?))],
        LogNdtr => &[d!(|g, x, y| g.mul(x.square()?.mul(-0.5)?.sub(y)?.exp()?)?.div(TAU.sqrt()))],
        Logit => &[d!(|g, x, y| g.div(x.mul(x.rsub(1)?)?)?.masked_fill(y.isnan()?, f64::NAN))],
        Entr => &[d!(|g, x| g.mul(x.log()?.rsub(-1)?))],
        Lgamma => &[d!(|g, x| g.mul(x.digamma()?))],
        Polygamma => &[d!(|g, x, b| g.mul(elementwise(Polygamma, [x.clone(), b.add(1)?])?)), None],
        Igamma => &[d!(|g, a, b| g.mul(igammac_by_shape(a, b)?)?.neg()), d!(|g, a, b| g.mul(gamma_density(a, b)?))],
        Igammac => &[d!(|g, a, b| g.mul(igammac_by_shape(a, b)?)), d!(|g, a, b| g.mul(gamma_density(a, b)?)?.neg())],
        GammaLogSlope => &[
            d!(|g, a, b| g.mul(gamma_slope_by_shape(a, b)?)),
            d!(|g, a, b, y| g.mul(a.digamma()?.sub(b)?.addcmul(y, b.exp()?.sub(a)?)?)),
        ],
        I0 => &[d!(|g, x| g.mul(x.i1()?))],
        I0e => &[d!(|g, x, y| g.mul(x.i1e()?.sub(x.sign()?.mul(y)?)?))],
        I1 => &[d!(|g, x, y| g.mul(x.i0()?.sub(bessel_ratio(y, x)?)?))],
        I1e => &[d!(|g, x, y| g.mul(x.i0e()?.sub(bessel_ratio(y, x)?.addcmul(x.sign()?, y)?)?))],

        // Activations
        Relu => &[d!(|g, y| elementwise(ReluBackward, [g, y.clone()]))],
        LeakyRelu => &[
            d!(|g, x, b| elementwise(LeakyReluBackward, [g, x.clone(), b.clone()])),
            d!(|g, x| g.mul(x)?.masked_fill(x.gt(0)?, 0)),
        ],
        Elu => &[d!(|g, x, b| elementwise(EluBackward, [g, x.clone(), b.clone()])), None],
        Sigmoid => &[d!(|g, y| elementwise(SigmoidBackward, [g, y.clone()]))],
        Silu => &[d!(|g, x| elementwise(SiluBackward, [g, x.clone()]))],
        Softplus => &[d!(|g, x| share_of_first(g, x, &0.0.to_tensor()?))],
        LogSigmoid => &[d!(|g, x| share_of_first(g, &0.0.to_tensor()?, x))],
        Gelu => &[d!(|g, x| elementwise(GeluBackward, [g, x.clone()]))],
        GeluTanh => &[d!(|g, x| elementwise(GeluTanhBackward, [g, x.clone()]))],
        Relu6 => &[d!(|g, y| elementwise(Relu6Backward, [g, y.clone()]))],
        Hardsigmoid => &[d!(|g, x| elementwise(HardsigmoidBackward, [g, x.clone()]))],
        Hardswish => &[d!(|g, x| elementwise(HardswishBackward, [g, x.clone()]))],
        Mish => &[d!(|g, x| elementwise(MishBackward, [g, x.clone()]))],

        // Fused derivatives: linear in their first operand
        SquaredErrorBackward => {
            &[d!(|g, b, c| twice_the_gap(g, b, c)), d!(|g, a| g.mul(a)?.mul(2)), d!(|g, a| g.mul(a)?.mul(-2))]
        }
        ClampMinBackward => &[d!(|g, b, c| within_bound(ClampMinBackward, g, b, c)), ZERO, None],
        ClampMaxBackward => &[d!(|g, b, c| within_bound(ClampMaxBackward, g, b, c)), ZERO, None],
        LogAddExpBackward => &[
            d!(|g, b, c| share_of_first(g, b, c)),
            d!(|g, b, c, y| share_of_first(g.mul(y)?, c, b)),
            d!(|g, b, c, y| share_of_first(g.mul(y)?, c, b)?.neg()),
        ],
        ReluBackward => &[d!(|g, b| elementwise(ReluBackward, [g, b.clone()])), ZERO],
        LeakyReluBackward => &[
            d!(|g, b, c| elementwise(LeakyReluBackward, [g, b.clone(), c.clone()])),
            ZERO,
            d!(|g, a, b| g.mul(a)?.masked_fill(b.gt(0)?, 0)),
        ],
        EluBackward => &[
            d!(|g, b, c| elementwise(EluBackward, [g, b.clone(), c.clone()])),
            d!(|g, b, y| g.mul(y)?.masked_fill(b.ge(0)?, 0)),
            None,
        ],
        TanhBackward => {
            &[d!(|g, b| elementwise(TanhBackward, [g, b.clone()])), d!(|g, a, b| g.mul(a)?.mul(b)?.mul(-2))]
        }
        SigmoidBackward => {
            &[d!(|g, b| elementwise(SigmoidBackward, [g, b.clone()])), d!(|g, a, b| g.mul(a)?.mul(b.mul(2)?.rsub(1)?))]
        }
        SiluBackward => &[
            d!(|g, b| elementwise(SiluBackward, [g, b.clone()])),
            d!(|g, a, b| g.mul(a)?.mul(gated_curvature(b, 1.0, 0.0)?)),
        ],
        GeluBackward => &[
            d!(|g, b| elementwise(GeluBackward, [g, b.clone()])),
            d!(|g, a, b| g.mul(a)?.mul(normal_density(b)?.mul(b.square()?.rsub(2)?)?)),
        ],
        Relu6Backward => &[d!(|g, b| elementwise(Relu6Backward, [g, b.clone()])), ZERO],
        HardsigmoidBackward => &[d!(|g, b| elementwise(HardsigmoidBackward, [g, b.clone()])), ZERO],
        HardswishBackward => &[
            d!(|g, b| elementwise(HardswishBackward, [g, b.clone()])),
            d!(|g, a, b| elementwise(HardsigmoidBackward, [g.mul(a)?.mul(2)?, b.clone()])),
        ],
        MishBackward => {
            &[d!(|g, b| elementwise(MishBackward, [g, b.clone()])), d!(|g, a, b| g.mul(a)?.mul(mish_curvature(b)?))]
        }
        GeluTanhBackward => &[
            d!(|g, b| elementwise(GeluTanhBackward, [g, b.clone()])),
            d!(|g, a, b| g.mul(a)?.mul(gated_curvature(b, GELU_LINEAR, GELU_CUBIC)?)),
        ],

        Where => &[None, d!(|g, a| a.where_cond(g, 0)), d!(|g, a| a.where_cond(0, g))],
        Eq | Ne | Lt | Le | Gt | Ge | SignBit | Exponent | BitAnd | BitOr | BitXor | Shl | Shr | Gcd | Lcm => &[],
    }
}

/// `2 g (a - b)`.
fn twice_the_gap(g: Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    elementwise(Op::SquaredErrorBackward, [g, a.clone(), b.clone()])
}

/// `g (a - b)`, with the difference limited to `±delta`.
fn times_limited_gap(g: Tensor, a: &Tensor, b: &Tensor, delta: &Tensor) -> Result<Tensor> {
    elementwise(Op::Mul, [elementwise(Op::HuberSlope, [a.clone(), b.clone(), delta.clone()])?, g])
}

/// `g` where that limit has left the difference `y` as it was.
fn unless_limited(g: Tensor, y: &Tensor, delta: &Tensor) -> Result<Tensor> {
    within_bound(Op::ClampMaxBackward, g, &y.abs()?, delta)
}

/// `g eᵃ / (eᵃ + eᵇ)`.
fn share_of_first(g: Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    elementwise(Op::LogAddExpBackward, [g, a.clone(), b.clone()])
}

/// The derivative `op` of a clamp. The bound is rounded as it was when it became a result `y`.
fn within_bound(op: Op, g: Tensor, y: &Tensor, bound: &Tensor) -> Result<Tensor> {
    elementwise(op, [g, y.clone(), bound.to(y.dtype())?])
}

/// `g b aᵇ⁻¹`, and zero where `b` is. The base is replaced there too, or the next derivative would be `0 × ∞`.
fn power_by_base(g: Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let is_constant = b.eq(0)?;
    let base = is_constant.where_cond(1, a)?;
    g.mul(base.pow(b.sub(1)?)?.mul(b)?)?.masked_fill(is_constant, 0)
}

/// `y ln(a)` for `y = aᵇ`. It is zero for a base of zero and an exponent that is not negative.
fn power_by_exponent(a: &Tensor, b: &Tensor, y: &Tensor) -> Result<Tensor> {
    let is_zero = a.eq(0)?;
    // A number keeps its own precision, since rounding one near 1 would leave little of its logarithm.
    let logarithm = a.to(a.dtype().promote(y.dtype()))?.masked_fill(&is_zero, 1)?.log()?;
    y.mul(logarithm)?.to(y)?.masked_fill(is_zero.bitwise_and(b.real()?.lt(0)?)?, f64::NEG_INFINITY)
}

/// `g`, but zero where `a < b` and half where they tie.
fn unless_below(g: Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.eq(b)?.where_cond(g.mul(0.5)?, g)?.masked_fill(a.lt(b)?, 0)
}

/// `a / (a² + b²)`, and zero at the origin.
fn over_radius_squared(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let squared = a.square()?.addcmul(b, b)?;
    a.div(squared.masked_fill(squared.eq(0)?, f64::INFINITY)?)
}

fn normal_density(x: &Tensor) -> Result<Tensor> {
    x.square()?.mul(-0.5)?.exp()?.div(TAU.sqrt())
}

fn gamma_density(shape: &Tensor, x: &Tensor) -> Result<Tensor> {
    shape.sub(1)?.xlogy(x)?.sub(x)?.sub(shape.lgamma()?)?.exp()
}

/// The derivative of `igammac` in its first argument. It is zero where `x` is zero or infinite.
fn igammac_by_shape(shape: &Tensor, x: &Tensor) -> Result<Tensor> {
    let is_flat = x.eq(0)?.bitwise_or(x.isposinf()?)?;
    let wide_shape = shape.to(DType::F64)?;
    let wide_x = is_flat.where_cond(1, x.to(DType::F64)?)?;
    let log_x = wide_x.log()?;
    // The terms of this exponent are large and nearly cancel, which is why it is f64.
    let log_density = wide_shape.mul(&log_x)?.sub(wide_x)?.sub(wide_shape.lgamma()?)?;
    let derivative = elementwise(Op::GammaLogSlope, [wide_shape, log_x])?.mul(log_density.exp()?)?;
    derivative.masked_fill(is_flat, 0)?.to(result_type(&[shape.clone(), x.clone()]))
}

/// The derivative of `GammaLogSlope` in its first operand, which has no closed form. The slope is smooth on the scale
/// of `shape`, so central differences of fourth order give about ten digits.
fn gamma_slope_by_shape(shape: &Tensor, log_x: &Tensor) -> Result<Tensor> {
    /// A relative step, at which the errors of truncation and of rounding are about equal.
    const STEP: f64 = 1.0 / 1024.0;
    let wide_shape = shape.to(DType::F64)?;
    let slope =
        |steps: f64| elementwise(Op::GammaLogSlope, [wide_shape.mul(1.0 + steps * STEP)?, log_x.to(DType::F64)?]);
    let near = slope(1.0)?.sub(slope(-1.0)?)?;
    let far = slope(2.0)?.sub(slope(-2.0)?)?;
    near.mul(8)?.sub(far)?.div(wide_shape.mul(12.0 * STEP)?)?.to(result_type(&[shape.clone(), log_x.clone()]))
}

/// `y / x` for a Bessel function `y` of order 1, whose limit at zero is a half.
fn bessel_ratio(y: &Tensor, x: &Tensor) -> Result<Tensor> {
    let zero = x.eq(0)?;
    y.div(x.masked_fill(&zero, 1)?)?.masked_fill(zero, 0.5)
}

/// The second derivative of `x * sigmoid(u)`, where `u = linear * x + cubic * x³`.
fn gated_curvature(x: &Tensor, linear: f64, cubic: f64) -> Result<Tensor> {
    let cubic_part = x.square()?.mul(cubic)?;
    let gate = cubic_part.add(linear)?.mul(x)?.sigmoid()?;
    let slope = cubic_part.mul(3)?.add(linear)?;
    let bend = slope.square()?.mul(x)?.mul(gate.mul(2)?.rsub(1)?)?;
    elementwise(Op::SigmoidBackward, [bend.addcmul(slope, 2)?.addcmul(cubic_part, 6)?, gate])
}

/// The second derivative of `x t`, for `t = tanh(softplus(x))`. With `s = sigmoid(x)`, that of `t` is `s (1 - t²)`.
fn mish_curvature(x: &Tensor) -> Result<Tensor> {
    let s = x.sigmoid()?;
    let t = elementwise(Op::Softplus, [x.clone()])?.tanh()?;
    let slope = (1.0 - t.square()?).mul(&s)?;
    slope.mul(x.mul(1.0 - s.mul(t.mul(2)?.add(1)?)?)?.add(2)?)
}

pub(super) fn rule(mut rule: Rule<'_>, op: Op, dtype: DType) -> Rule<'_> {
    if partials(op).is_empty() {
        return rule.constant();
    }
    for (index, partial) in partials(op).iter().enumerate() {
        if let Some(Partial { kept, times }) = partial.as_ref().filter(|_| rule.tracks(index)) {
            let shape = Sizes::from_slice(rule.inputs[index].shape());
            rule = rule.input_keeping(index, kept, move |g, kept| {
                let grad = match kept {
                    // A derivative that keeps nothing is real, and that of a product is the other factor.
                    _ if !dtype.is_complex() || kept.is_empty() => times(g, kept)?,
                    [factor] if op == Op::Mul => times(g, &[factor.conj()?])?,
                    _ => times(g.conj()?, kept)?.conj()?,
                };
                if grad.shape().iter().eq(&shape) { Ok(grad) } else { grad.sum_to_size(&shape) }
            });
        }
    }
    rule
}
