//! The rule of the norms.

use tapegrad_tensor::seam::core::ops::norm::Norm;
use tapegrad_tensor::seam::{Inputs, NormOp, Primitive, apply_many};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

// The inputs.
const X: usize = 0;
const WEIGHT: usize = 1;

// The outputs.
const MEAN: usize = 1;
const VARIANCE: usize = 2;

pub(crate) fn rule(rule: Rule<'_>, op: NormOp) -> Rule<'_> {
    match op {
        NormOp::Forward(norm) => forward(rule, norm),
        NormOp::Backward(_) => rule.composite(),
    }
}

fn forward(rule: Rule<'_>, norm: Norm) -> Rule<'_> {
    let with_weight = [Out(MEAN), Out(VARIANCE), In(X), In(WEIGHT)];
    let [without_weight @ .., _] = &with_weight;
    let kept: &[_] = if rule.inputs.len() > WEIGHT { &with_weight } else { without_weight };
    rule.jointly(kept, move |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        let grads: [_; 3] = apply_many("norm_backward", Primitive::Norm(NormOp::Backward(norm)), inputs)?;
        grads.into_iter().enumerate().for_each(|(index, grad)| step.give(index, grad));
        Ok(())
    })
}
