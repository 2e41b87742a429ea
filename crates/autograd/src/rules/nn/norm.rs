//! The rule of the norms.

use tapegrad_tensor::seam::core::ops::norm::Norm;
use tapegrad_tensor::seam::{Inputs, Primitive, apply_many};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, norm: Norm) -> Rule<'_> {
    let kept = &[Out(1), Out(2), In(0), In(1)][..2 + rule.inputs.len().min(2)];
    rule.jointly(kept, move |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        let grads: [_; 3] = apply_many("norm_backward", Primitive::NormBackward(norm), inputs)?;
        grads.into_iter().enumerate().for_each(|(index, grad)| step.give(index, grad));
        Ok(())
    })
}
