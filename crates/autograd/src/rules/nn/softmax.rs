//! The rule of softmax.

use tapegrad_tensor::seam::{Primitive, apply};

use crate::tape::Kept::Out;
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, dim: usize, log: bool) -> Rule<'_> {
    rule.input(0, [Out(0)], move |g, [y]| {
        apply("softmax_backward", Primitive::SoftmaxBackward { dim, log }, [g, y.clone()])
    })
}
