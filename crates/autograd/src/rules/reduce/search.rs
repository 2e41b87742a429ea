//! The rules of searching. Its kernels give positions, which have no derivative.

use tapegrad_tensor::seam::SearchOp;

use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: SearchOp) -> Rule<'_> {
    match op {
        SearchOp::ArgExtreme { .. } | SearchOp::Nonzero => rule.constant(),
    }
}
