//! The rules of max pooling.

use tapegrad_tensor::seam::kernels::pool::Windows;
use tapegrad_tensor::seam::{Primitive, apply};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(super) fn max<'a>(rule: Rule<'a>, windows: &[Windows]) -> Rule<'a> {
    let shape = rule.inputs[0].shape();
    let inputs = shape[shape.len() - windows.len()..].into();
    let backward = Primitive::MaxPoolBackward { windows: windows.to_vec(), inputs };
    rule.input(0, [Out(1)], move |g, [indices]| apply("max_pool_backward", backward.clone(), [g, indices.clone()]))
}

/// Reads back from where the gradients went. Those of empty windows, whose index is -1, went nowhere.
pub(super) fn max_backward(rule: Rule<'_>, spatial: usize) -> Rule<'_> {
    rule.input(0, [In(1)], move |g, [indices]| {
        let first = g.dim() - spatial;
        let g = g.flatten(first, -1)?;
        let positions = tapegrad_tensor::Tensor::new((0..g.size(-1)? as i64).collect::<Vec<_>>())?.to(indices)?;
        let hits = indices.flatten(first, -1)?.unsqueeze(-1)?.eq(positions)?;
        hits.where_cond(g.unsqueeze(-2)?, 0)?.sum(-1)?.reshape(indices.shape())
    })
}
