//! The rules of softmax.

use tapegrad_tensor::seam::{Primitive, SoftmaxOp, apply};

use crate::tape::Kept::Out;
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: SoftmaxOp) -> Rule<'_> {
    match op {
        SoftmaxOp::Forward { dim, log } => rule.input(0, [Out(0)], move |g, [y]| {
            apply("softmax_backward", Primitive::Softmax(SoftmaxOp::Backward { dim, log }), [g, y.clone()])
        }),
        SoftmaxOp::Backward { .. } => rule.composite(),
    }
}
