//! The composite forms of the fused cross-entropy. The op is among the losses.

use crate::primitive::{CrossEntropyOp, Outputs, list};
use crate::{Keep, Result, Tensor};

/// The composite forms of [`CrossEntropyOp`].
pub(crate) fn composite(op: &CrossEntropyOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(match (op, inputs) {
        (CrossEntropyOp::Forward, [logits, targets]) => list(forward(logits, targets)?),
        (CrossEntropyOp::Backward, [grad, _statistics, logits, targets]) => list(backward(grad, logits, targets)?),
        _ => unreachable!("{op:?} has other inputs"),
    })
}

fn forward(logits: &Tensor, targets: &Tensor) -> Result<[Tensor; 2]> {
    let logits = logits.widened()?;
    let peaks = logits.detach().amax(Keep(1))?;
    let shifted = logits.sub(&peaks)?;
    let log_sums = shifted.exp()?.sum(Keep(1))?.log()?;
    let losses = log_sums.sub(shifted.gather(1, targets.unsqueeze(1)?)?)?.squeeze(1)?;
    Ok([losses, Tensor::cat([peaks, log_sums.detach()], 1)?])
}

fn backward(grad: &Tensor, logits: &Tensor, targets: &Tensor) -> Result<[Tensor; 1]> {
    let [probabilities] = super::softmax::forward(&logits.widened()?, 1, false)?;
    let is_target = Tensor::arange_with(logits.size(1)?, |o| o.like(targets))?.eq(targets.unsqueeze(1)?)?;
    Ok([probabilities.sub(is_target.to(probabilities.dtype())?)?.mul(grad.unsqueeze(1)?)?.to(logits.dtype())?])
}
