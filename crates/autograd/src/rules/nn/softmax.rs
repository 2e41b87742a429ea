//! The rules of softmax and of cross-entropy.

use tapegrad_tensor::seam::{Inputs, Primitive, apply};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, dim: usize, log: bool) -> Rule<'_> {
    rule.input(0, [Out(0)], move |g, [y]| {
        apply("softmax_backward", Primitive::SoftmaxBackward { dim, log }, [g, y.clone()])
    })
}

pub(crate) fn cross_entropy(rule: Rule<'_>) -> Rule<'_> {
    const LOGITS: usize = 0;
    const TARGETS: usize = 1;
    const STATISTICS: usize = 1;

    rule.jointly(&[Out(STATISTICS), In(LOGITS), In(TARGETS)], |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        step.give(LOGITS, apply("cross_entropy_backward", Primitive::CrossEntropyBackward, inputs)?);
        Ok(())
    })
}
