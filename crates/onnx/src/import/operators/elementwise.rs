//! Arithmetic, comparisons, activations and casts.

use tapegrad_autograd::Autograd;
use tapegrad_tensor::ops::{Approximate, RoundingMode};
use tapegrad_tensor::{DType, Result, Tensor};

use super::{operators, widened};
use crate::format::require;
use crate::import::call::{Call, given};

operators! {
    "Abs" => |call| call.input(0)?.abs();
    "Neg" => |call| call.input(0)?.neg();
    "Sign" => |call| call.input(0)?.sign();
    "Ceil" => |call| call.input(0)?.ceil();
    "Floor" => |call| call.input(0)?.floor();
    "Round" => |call| call.input(0)?.round();
    "Reciprocal" => |call| call.input(0)?.reciprocal();
    "Sqrt" => |call| call.input(0)?.sqrt();
    "Exp" => |call| call.input(0)?.exp();
    "Expm1" => |call| call.input(0)?.expm1();
    "Log" => |call| call.input(0)?.log();
    "Log1p" => |call| call.input(0)?.log1p();
    "Erf" => |call| call.input(0)?.erf();
    "Sin" => |call| call.input(0)?.sin();
    "Cos" => |call| call.input(0)?.cos();
    "Tan" => |call| call.input(0)?.tan();
    "Asin" => |call| call.input(0)?.asin();
    "Acos" => |call| call.input(0)?.acos();
    "Atan" => |call| call.input(0)?.atan();
    "Sinh" => |call| call.input(0)?.sinh();
    "Cosh" => |call| call.input(0)?.cosh();
    "Tanh" => |call| call.input(0)?.tanh();
    "Asinh" => |call| call.input(0)?.asinh();
    "Acosh" => |call| call.input(0)?.acosh();
    "Atanh" => |call| call.input(0)?.atanh();

    "Add" => |call| fold(call, |a, b| a.add(b));
    "Sum" => |call| fold(call, |a, b| a.add(b));
    "Sub" => |call| fold(call, |a, b| a.sub(b));
    "Mul" => |call| fold(call, |a, b| a.mul(b));
    "Div" => |call| fold(call, |a, b| a.div_with(b, |o| o.rounding_mode(a.is_integer().then_some(RoundingMode::Trunc))));
    "Mod" ("fmod") => |call| modulo(call);
    "Pow" fixed [1] => |call| power(call);
    "Max" => |call| fold(call, |a, b| a.maximum(b));
    "Min" => |call| fold(call, |a, b| a.minimum(b));
    "Mean" => |call| fold(call, |a, b| widened(a)?.add(b))?.div(call.inputs_from(0)?.len())?.to(call.input(0)?.dtype());
    "Clip" ("min max") fixed [1, 2] => |call| clip(call);

    "Equal" => |call| call.input(0)?.eq(call.input(1)?);
    "Less" => |call| call.input(0)?.lt(call.input(1)?);
    "LessOrEqual" => |call| call.input(0)?.le(call.input(1)?);
    "Greater" => |call| call.input(0)?.gt(call.input(1)?);
    "GreaterOrEqual" => |call| call.input(0)?.ge(call.input(1)?);
    "IsNaN" => |call| call.input(0)?.isnan();
    "IsInf" ("detect_negative detect_positive") => |call| is_infinite(call);
    "Where" => |call| call.input(0)?.where_cond(call.input(1)?, call.input(2)?);
    "Not" => |call| call.input(0)?.logical_not();
    "And" => |call| fold(call, |a, b| a.bitwise_and(b));
    "Or" => |call| fold(call, |a, b| a.bitwise_or(b));
    "Xor" => |call| fold(call, |a, b| a.bitwise_xor(b));
    "BitwiseNot" => |call| call.input(0)?.bitwise_not();
    "BitwiseAnd" => |call| fold(call, |a, b| a.bitwise_and(b));
    "BitwiseOr" => |call| fold(call, |a, b| a.bitwise_or(b));
    "BitwiseXor" => |call| fold(call, |a, b| a.bitwise_xor(b));
    "BitShift" ("direction") => |call| shift(call);

    "Relu" => |call| call.input(0)?.relu();
    "Sigmoid" => |call| call.input(0)?.sigmoid();
    "Softplus" => |call| call.input(0)?.softplus();
    "Softsign" => |call| call.input(0)?.softsign();
    "Mish" => |call| call.input(0)?.mish();
    "HardSwish" => |call| call.input(0)?.hardswish();
    "HardSigmoid" ("alpha beta") => |call| {
        rounded_once(call, |x| x.mul(call.float("alpha", 0.2)?)?.add(call.float("beta", 0.5)?)?.clamp(0, 1))
    };
    "LeakyRelu" ("alpha") => |call| leaky_relu(&call.input(0)?, call.float("alpha", 0.01)?);
    "PRelu" => |call| fold(call, |x, slope| x.lt(0)?.where_cond(x.mul(slope)?, x));
    "ThresholdedRelu" ("alpha") => |call| call.input(0)?.threshold(call.float("alpha", 1.0)?, 0);
    "Elu" ("alpha") => |call| elu(&call.input(0)?, call.float("alpha", 1.0)?);
    "Selu" ("alpha gamma") => |call| {
        rounded_once(call, |x| elu(x, call.float("alpha", SELU_ALPHA)?)?.mul(call.float("gamma", SELU_GAMMA)?))
    };
    "Celu" ("alpha") => |call| celu(&call.input(0)?, call.float("alpha", 1.0)?);
    "Shrink" ("bias lambd") => |call| shrink(call);
    "Gelu" ("approximate") => |call| gelu(call, &call.input(0)?);
    "GeGLU" ("approximate") => |call| rounded_once(call, |gate| gelu(call, gate)?.mul(call.input(1)?));
    "Swish" ("alpha") => |call| rounded_once(call, |x| swish(call, x));
    "SwiGLU" ("alpha") => |call| rounded_once(call, |gate| swish(call, gate)?.mul(call.input(1)?));
    "Dropout" ("ratio seed") fixed [1] => |call| dropout(call);

    "Identity" => |call| call.input(0);
    // The other attributes concern only dtypes that tapegrad lacks.
    "Cast" ("to saturate round_mode") => |call| call.input(0)?.to(given(call.dtype("to")?, "to")?);
    "CastLike" ("saturate round_mode") => |call| call.input(0)?.to(given(call.unmoved(1), "second input")?.dtype());
    "BitCast" ("to") => |call| bit_cast(call);
}

const SELU_ALPHA: f64 = 1.673_263_192_176_818_8;
const SELU_GAMMA: f64 = 1.050_701_022_148_132_3;

fn fold(call: &Call<'_>, combine: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    call.inputs_from(1)?.iter().try_fold(call.input(0)?, |total, next| combine(&total, next))
}

/// A formula of the first input, which gives that one's dtype.
fn rounded_once(call: &Call<'_>, formula: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    formula(&widened(&x)?)?.to(x.dtype())
}

fn modulo(call: &Call<'_>) -> Result<Tensor> {
    let [a, b] = call.inputs()?;
    match call.flag("fmod", false)? {
        true => a.fmod(b),
        // Here even a zero has the divisor's sign.
        false if a.is_floating_point() => a.remainder(&b)?.copysign(b),
        false => a.remainder(b),
    }
}

fn power(call: &Call<'_>) -> Result<Tensor> {
    let [base, exponent] = call.inputs()?;
    // Squares and roots have kernels of their own, which `pow` takes if it is given a number.
    let is_number = |x: &&Tensor| x.numel() == 1 && x.dim() <= base.dim() && x.device().is_cpu() && !x.is_tracked();
    match call.unmoved(1).filter(is_number) {
        Some(number) if base.is_floating_point() => base.pow(number.item::<f64>()?),
        _ if base.is_integer() && exponent.is_floating_point() => base.to(DType::F64)?.pow(exponent)?.to(base.dtype()),
        _ => base.pow(exponent)?.to(base.dtype()),
    }
}

fn clip(call: &Call<'_>) -> Result<Tensor> {
    let bound = |name, index| {
        call.optional_float(name)?.map_or_else(|| call.optional(index), |bound| Tensor::new(bound).map(Some))
    };
    let x = call.input(0)?;
    let raised = bound("min", 1)?.map_or(Ok(x.clone()), |min| x.maximum(min))?;
    bound("max", 2)?.map_or(Ok(raised.clone()), |max| raised.minimum(max))?.to(x.dtype())
}

fn is_infinite(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let below = x.isneginf()?.bitwise_and(call.flag("detect_negative", true)?)?;
    x.isposinf()?.bitwise_and(call.flag("detect_positive", true)?)?.bitwise_or(below)
}

fn shift(call: &Call<'_>) -> Result<Tensor> {
    let [x, bits] = call.inputs()?;
    let is_left = call.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    if is_left { x.bitwise_left_shift(bits) } else { x.bitwise_right_shift(bits) }
}

pub(super) fn leaky_relu(x: &Tensor, slope: f64) -> Result<Tensor> {
    x.leaky_relu_with(|o| o.negative_slope(slope))
}

pub(super) fn elu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    x.elu_with(|o| o.alpha(alpha))
}

fn celu(x: &Tensor, alpha: f64) -> Result<Tensor> {
    x.celu_with(|o| o.alpha(alpha))
}

fn shrink(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let threshold = call.float("lambd", 0.5)?;
    let bias = call.float("bias", 0.0)?;
    x.lt(-threshold)?.where_cond(x.add(bias)?, x.gt(threshold)?.where_cond(x.sub(bias)?, 0)?)?.to(x.dtype())
}

fn gelu(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    let approximate = call.choice("approximate", &[("none", Approximate::None), ("tanh", Approximate::Tanh)])?;
    x.gelu_with(|o| o.approximate(approximate))
}

fn swish(call: &Call<'_>, x: &Tensor) -> Result<Tensor> {
    x.mul(call.float("alpha", 1.0)?)?.sigmoid()?.mul(x)
}

/// Its draws come from tapegrad's generator, and not from its `seed`.
fn dropout(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let ratio = if call.value(2)?.unwrap_or(false) { call.value(1)?.unwrap_or(0.5) } else { 0.0 };
    if ratio == 0.0 {
        let mask =
            call.wants(1).then(|| Tensor::ones_with(x.shape(), |o| o.like(&x).dtype(DType::Bool))).transpose()?;
        return Ok([x].into_iter().chain(mask).collect());
    }
    let factors = x.ones_like()?.dropout(ratio)?;
    Ok(vec![x.mul(&factors)?, factors.ne(0)?])
}

fn bit_cast(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let dtype = given(call.dtype("to")?, "to")?;
    require!(dtype.size() == x.element_size(), "{} and {dtype} differ in size", x.dtype());
    x.view_dtype(dtype)
}
