//! The rules of sorting. Its kernels give positions, and the values are then gathered.

use tapegrad_tensor::seam::SortOp;

use crate::tape::Rule;

pub(crate) fn rule<'a>(rule: Rule<'a>, op: &SortOp) -> Rule<'a> {
    match op {
        SortOp::Argsort { .. } | SortOp::SearchSorted { .. } => rule.constant(),
    }
}
