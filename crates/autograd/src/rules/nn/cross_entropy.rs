//! The rules of cross-entropy.

use tapegrad_tensor::seam::{CrossEntropyOp, Inputs, Primitive, apply};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: CrossEntropyOp) -> Rule<'_> {
    match op {
        CrossEntropyOp::Forward => forward(rule),
        CrossEntropyOp::Backward => rule.composite(),
    }
}

fn forward(rule: Rule<'_>) -> Rule<'_> {
    const LOGITS: usize = 0;
    const TARGETS: usize = 1;
    const STATISTICS: usize = 1;

    rule.jointly(&[Out(STATISTICS), In(LOGITS), In(TARGETS)], |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        step.give(LOGITS, apply("cross_entropy_backward", Primitive::CrossEntropy(CrossEntropyOp::Backward), inputs)?);
        Ok(())
    })
}
