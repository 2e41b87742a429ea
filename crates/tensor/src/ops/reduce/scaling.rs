//! Keeps sums of powers within the range of floats. The square of 1e20 overflows f32 and that of 1e-23 vanishes, though
//! a norm or a standard deviation of such values is an ordinary number.

use tapegrad_core::ops::reduce::Op;
use tapegrad_cpu::reduce::reduce;

use crate::args::Axes;
use crate::ops::elementwise::promotion::epsilon;
use crate::scalar::greatest_float;
use crate::{DType, Result, Tensor};

/// Magnitudes from the reciprocal of this up to this are left as they are, and others are brought to the nearer of the
/// two. Then no sum of squares leaves the range of f32, and gradients are scaled no more than they must be.
const ORDINARY: f64 = (1 << 20) as f64;

/// The least positive value of f32 or f64 that has all its digits.
fn least_normal(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The least sum of f32 or f64 terms beside which those that underflowed are negligible.
pub(crate) fn least_accurate_sum(dtype: DType) -> f64 {
    least_normal(dtype) / epsilon(dtype)
}

/// The result of `plain` if all of it is finite and at least `least`, which spares the usual case the passes that
/// scaling takes. It is not tried where `x` cannot be read at once: on a GPU, or under `vmap`. On the meta
/// device it is always taken, so an exported model holds the plain formula, as one of PyTorch's does.
#[track_caller]
pub(crate) fn try_unscaled(x: &Tensor, least: f64, plain: impl FnOnce() -> Result<Tensor>) -> Result<Option<Tensor>> {
    if x.is_empty() || x.device().is_meta() {
        return plain().map(Some);
    }
    if !x.are_values_on_host() {
        return Ok(None);
    }
    let result = plain()?;
    let Some(values) = result.host_values() else { return Ok(None) };
    let all_dims = Axes::of(0..result.dim()).mask;
    let extreme = |op| -> Result<f64> {
        let extreme = if values.numel() == 1 { values.clone() } else { reduce(op, &values, all_dims)? };
        Ok(extreme.to_vec()?[0])
    };
    let is_in_range = extreme(Op::Min)? >= least && extreme(Op::Max)?.is_finite();
    Ok(is_in_range.then_some(result))
}

/// `magnitudes` without a gradient, and with zeros and infinities moved to the nearest values that can divide.
#[track_caller]
pub(crate) fn as_divisor(magnitudes: &Tensor) -> Result<Tensor> {
    let dtype = magnitudes.dtype();
    magnitudes.detach().clamp(least_normal(dtype), greatest_float(dtype))
}

/// For each set of elements over `axes`, which are kept, the power of two that brings the largest to an ordinary size.
/// Multiplying by it is exact. `x` is not empty, and its parts are f32 or f64.
#[track_caller]
pub(crate) fn balancing_scale(x: &Tensor, axes: Axes) -> Result<Tensor> {
    let largest = as_divisor(&x.detach().abs()?.amax(axes.kept())?)?;
    let (bits, exponent_mask) = match largest.dtype() {
        DType::F64 => (DType::I64, f64::INFINITY.to_bits() as i64),
        _ => (DType::I32, f32::INFINITY.to_bits().into()),
    };
    let power_of_two = largest.view_dtype(bits)?.bitwise_and(exponent_mask)?.view_dtype(largest.dtype())?;
    power_of_two.clamp(1.0 / ORDINARY, ORDINARY)?.div(power_of_two)
}

/// `x` times a real `scale`. The parts of a complex number are scaled apart, so that an infinite one makes no NaN.
#[track_caller]
pub(crate) fn scaled(x: &Tensor, scale: &Tensor) -> Result<Tensor> {
    if x.is_complex() { x.view_as_real()?.mul(scale.unsqueeze(-1)?)?.view_as_complex() } else { x.mul(scale) }
}
