//! Gradient clipping.

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::{DType, Result, Tensor, ensure, options};

use crate::check::distinct;

options! {
    /// The options of [`clip_grad_norm_with`].
    ClipGradNormOptions {
        /// The order of the norm: positive, and perhaps infinite.
        norm_type: f64 = 2.0,
        /// Whether a norm that is NaN or infinite is an error, which leaves the gradients as they were.
        error_if_nonfinite: bool = false,
        /// Clips only these parameters' gradients, as one vector.
        parameters: Option<Vec<Param>>,
    }
}

/// What [`clip_grad_norm`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Clipped {
    /// The joint norm that the gradients had. It stays on their device, so that clipping does not wait for it.
    pub total_norm: Tensor,
}

/// Scales all gradients alike, so that their joint L2 norm is at most `max_norm`.
#[doc(alias("clip_grad_norm_"))]
#[track_caller]
pub fn clip_grad_norm(gradients: &mut Gradients, max_norm: f64) -> Result<Clipped> {
    clip_grad_norm_with(gradients, max_norm, |o| o)
}

/// [`clip_grad_norm`] with another norm, or for some parameters only.
#[track_caller]
pub fn clip_grad_norm_with(
    gradients: &mut Gradients,
    max_norm: f64,
    options: impl FnOnce(ClipGradNormOptions) -> ClipGradNormOptions,
) -> Result<Clipped> {
    clip(gradients, max_norm, options(Default::default()))
}

#[track_caller]
fn clip(gradients: &mut Gradients, max_norm: f64, options: ClipGradNormOptions) -> Result<Clipped> {
    let (op, order) = ("clip_grad_norm", options.norm_type);
    ensure!(max_norm >= 0.0, Argument, op, "max_norm must not be negative, but is {max_norm}");
    ensure!(order > 0.0, Argument, op, "norm_type must be positive, but is {order}");
    let chosen = options.parameters.map(|params| distinct(op, params)).transpose()?;

    let mut norms: Vec<Tensor> = Vec::new();
    for_each(gradients, &chosen, |grad| {
        let norm = grad.detach().to(grad.dtype().promote(DType::F32))?.norm_with(.., |o| o.p(order))?;
        norms.push(norm.to(norms.first().unwrap_or(&norm).device())?);
        Ok(())
    })?;
    if norms.is_empty() {
        return Ok(Clipped { total_norm: Tensor::zeros(())? });
    }
    let total_norm = Tensor::stack(norms, 0)?.norm_with(.., |o| o.p(order))?;
    if options.error_if_nonfinite {
        let value = total_norm.item::<f64>()?;
        ensure!(value.is_finite(), Numerical, op, "the gradients' norm of order {order} is {value}");
    }
    let scale = total_norm.add(1e-6)?.reciprocal()?.mul(max_norm)?.clamp_max(1)?;
    for_each(gradients, &chosen, |grad| grad.mul_(scale.to(grad.device())?))?;
    Ok(Clipped { total_norm })
}

/// Visits the gradients that have elements: those of the `chosen` parameters, or else all. Sparse ones stay sparse.
fn for_each(
    gradients: &mut Gradients,
    chosen: &Option<Vec<Param>>,
    mut visit: impl FnMut(&mut Tensor) -> Result<()>,
) -> Result<()> {
    let mut visit = |grad: &mut Tensor| if grad.is_empty() { Ok(()) } else { visit(grad) };
    match chosen {
        Some(params) => params.iter().try_for_each(|param| gradients.get_mut(param).map_or(Ok(()), &mut visit)),
        None => gradients.values_mut().try_for_each(visit),
    }
}

/// Limits each element of each gradient to `±clip_value`.
#[doc(alias("clip_grad_value_"))]
#[track_caller]
pub fn clip_grad_value(gradients: &mut Gradients, clip_value: f64) -> Result<()> {
    ensure!(clip_value >= 0.0, Argument, "clip_grad_value", "the limit must not be negative, but is {clip_value}");
    for grad in gradients.values_mut() {
        grad.clamp_(-clip_value, clip_value)?;
    }
    Ok(())
}
