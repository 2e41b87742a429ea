//! Gradient clipping.

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::{DType, Result, Tensor, ensure, options};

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

/// Scales all gradients alike, so that their joint L2 norm is at most `max_norm`. Returns the norm that they had.
#[doc(alias("clip_grad_norm_"))]
#[track_caller]
pub fn clip_grad_norm(gradients: &mut Gradients, max_norm: f64) -> Result<Tensor> {
    clip_grad_norm_with(gradients, max_norm, |o| o)
}

/// [`clip_grad_norm`] with another norm, or for some parameters only.
#[track_caller]
pub fn clip_grad_norm_with(
    gradients: &mut Gradients,
    max_norm: f64,
    options: impl FnOnce(ClipGradNormOptions) -> ClipGradNormOptions,
) -> Result<Tensor> {
    let options = options(Default::default());
    let Some(params) = &options.parameters else { return clip(gradients.values_mut().collect(), max_norm, &options) };
    let mut chosen: Vec<_> = params.iter().filter_map(|param| Some((param, gradients.remove(param)?))).collect();
    let norm = clip(chosen.iter_mut().map(|(_, grad)| grad).collect(), max_norm, &options);
    for (param, grad) in chosen {
        gradients.insert(param, grad)?;
    }
    norm
}

#[track_caller]
fn clip(grads: Vec<&mut Tensor>, max_norm: f64, options: &ClipGradNormOptions) -> Result<Tensor> {
    let (op, order) = ("clip_grad_norm", options.norm_type);
    ensure!(max_norm >= 0.0, Argument, op, "max_norm must not be negative, but is {max_norm}");
    ensure!(order > 0.0, Argument, op, "norm_type must be positive, but is {order}");
    let mut norms: Vec<Tensor> = Vec::new();
    for grad in grads.iter().filter(|grad| !grad.is_empty()) {
        let norm = grad.detach().to(grad.dtype().promote(DType::F32))?.norm_with(.., |o| o.p(order))?;
        norms.push(norm.to(norms.first().unwrap_or(&norm).device())?);
    }
    if norms.is_empty() {
        return Tensor::zeros(());
    }
    let norm = Tensor::stack(norms, 0)?.norm_with(.., |o| o.p(order))?;
    if options.error_if_nonfinite {
        let value = norm.item::<f64>()?;
        ensure!(value.is_finite(), Numerical, op, "the gradients' norm of order {order} is {value}");
    }
    let scale = norm.add(1e-6)?.reciprocal()?.mul(max_norm)?.clamp_max(1)?;
    for grad in grads {
        grad.mul_(scale.to(grad.device())?)?;
    }
    Ok(norm)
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
