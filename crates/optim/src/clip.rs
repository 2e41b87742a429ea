//! Gradient clipping.

use std::collections::HashSet;
use std::ptr;

use tapegrad_autograd::{Gradients, placement_of};
use tapegrad_tensor::{AsTensor, Result, Tensor, ensure, options};

use crate::precision::working_dtype;
use crate::slices::{Measures, over_all_ranks};

options! {
    /// The options of [`clip_grad_norm_with`].
    ClipGradNormOptions {
        /// The order of the norm: positive, and perhaps infinite.
        norm_type: f64 = 2.0,
        /// Whether a norm that is NaN or infinite is an error, which leaves the gradients as they were.
        error_if_nonfinite: bool = false,
    }
}

/// What [`clip_grad_norm`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Clipped {
    /// The joint norm that the gradients had. It stays on their device, so that clipping does not wait for it.
    pub total_norm: Tensor,
}

/// Scales the gradients of `params` alike, so that their joint L2 norm is at most `max_norm`. Other gradients, such as
/// those of a tracked input or of a second model, neither count nor change. If the parameters are sharded, the norm is
/// that of the whole gradients, and all ranks must call this.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(100f32)?)?;
/// let input = Tensor::new(4f32)?.requires_grad()?;
/// let mut gradients = input.mul(&weight)?.backward()?;
/// let clipped = clip_grad_norm(&mut gradients, [&weight], 1.0)?;
/// assert!(clipped.total_norm.allclose(4)? && gradients.wrt(&weight)?.allclose(1)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("clip_grad_norm_"))]
#[track_caller]
pub fn clip_grad_norm(
    gradients: &mut Gradients,
    params: impl IntoIterator<Item = impl AsTensor>,
    max_norm: f64,
) -> Result<Clipped> {
    clip_grad_norm_with(gradients, params, max_norm, |o| o)
}

/// [`clip_grad_norm`] with options.
#[track_caller]
pub fn clip_grad_norm_with(
    gradients: &mut Gradients,
    params: impl IntoIterator<Item = impl AsTensor>,
    max_norm: f64,
    options: impl FnOnce(ClipGradNormOptions) -> ClipGradNormOptions,
) -> Result<Clipped> {
    clip_norm(gradients, &tensors("clip_grad_norm", params)?, max_norm, options(Default::default()))
}

#[track_caller]
fn clip_norm(
    gradients: &mut Gradients,
    params: &[Tensor],
    max_norm: f64,
    options: ClipGradNormOptions,
) -> Result<Clipped> {
    let op = "clip_grad_norm";
    let order = options.norm_type;
    ensure!(max_norm >= 0.0, Argument, op, "max_norm must not be negative, but is {max_norm}");
    ensure!(order > 0.0, Argument, op, "norm_type must be positive, but is {order}");

    let mut norms = Measures::new();
    for_each(gradients, params, |param, grad| {
        let grad = grad.detach().to(working_dtype(grad.dtype()))?;
        // An empty slice has no largest element, but must take part in the exchange.
        let grad = if grad.is_empty() { grad.new_zeros(1)? } else { grad };
        norms.push((placement_of(param), grad.norm_with(.., |o| o.p(order))?));
        Ok(())
    })?;
    if norms.is_empty() {
        return Ok(Clipped { total_norm: Tensor::zeros(())? });
    }
    let total_norm = over_all_ranks(op, norms)?.norm_with(.., |o| o.p(order))?;
    if options.error_if_nonfinite {
        let value = total_norm.item::<f64>()?;
        ensure!(value.is_finite(), Numerical, op, "the gradients' norm of order {order} is {value}");
    }
    let scale = total_norm.add(1e-6)?.reciprocal()?.mul(max_norm)?.clamp_max(1)?;
    for_each(gradients, params, |_, grad| grad.mul_(scale.to(grad.device())?))?;
    Ok(Clipped { total_norm })
}

/// Limits each element of the gradients of `params` to `±clip_value`. Other gradients do not change.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new([0.25f32, -3.0])?)?;
/// let mut gradients = weight.tensor()?.square()?.sum(..)?.backward()?;
/// clip_grad_value(&mut gradients, [&weight], 1.0)?;
/// assert_eq!(gradients.wrt(&weight)?.to_vec::<f32>()?, [0.5, -1.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("clip_grad_value_"))]
#[track_caller]
pub fn clip_grad_value(
    gradients: &mut Gradients,
    params: impl IntoIterator<Item = impl AsTensor>,
    clip_value: f64,
) -> Result<()> {
    let op = "clip_grad_value";
    ensure!(clip_value >= 0.0, Argument, op, "the limit must not be negative, but is {clip_value}");
    for_each(gradients, &tensors(op, params)?, |_, grad| grad.clamp_(-clip_value, clip_value))
}

#[track_caller]
fn tensors(op: &'static str, params: impl IntoIterator<Item = impl AsTensor>) -> Result<Vec<Tensor>> {
    let tensors = params.into_iter().map(|param| param.to_tensor()).collect::<Result<Vec<_>>>()?;
    ensure!(!tensors.is_empty(), Argument, op, "the list of parameters is empty");
    Ok(tensors)
}

/// Visits each of `params` that has a gradient, and a tied one only once. Sparse ones stay sparse.
fn for_each(
    gradients: &mut Gradients,
    params: &[Tensor],
    mut visit: impl FnMut(&Tensor, &mut Tensor) -> Result<()>,
) -> Result<()> {
    let mut visited = HashSet::with_capacity(params.len());
    for param in params {
        if let Some(grad) = gradients.get_mut(param)
            && visited.insert(ptr::from_mut(grad))
        {
            visit(param, grad)?;
        }
    }
    Ok(())
}
