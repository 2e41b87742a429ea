//! The rules of reductions.

use tapegrad_tensor::seam::Axes;
use tapegrad_tensor::seam::kernels::Sizes;
use tapegrad_tensor::seam::kernels::reduce::Op;

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(super) fn rule(rule: Rule<'_>, op: Op, dims: u64) -> Rule<'_> {
    let (shape, axes) = (Sizes::from_slice(rule.inputs[0].shape()), Axes { mask: dims, keep: true });
    match op {
        Op::Sum => rule.input(0, [], move |g, []| g.expand(&shape)),
        // Tied extremes share the gradient evenly.
        Op::Max | Op::Min => rule.input(0, [In(0), Out(0)], move |g, [x, y]| {
            let chosen = x.eq(y)?;
            g.div(chosen.sum(axes)?)?.mul(chosen)
        }),
        _ => rule,
    }
}
