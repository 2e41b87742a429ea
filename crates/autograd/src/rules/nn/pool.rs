//! The rules of max pooling.

use tapegrad_tensor::seam::core::ops::pool::Windows;
use tapegrad_tensor::seam::{PoolOp, Primitive, apply};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule<'a>(rule: Rule<'a>, op: &PoolOp) -> Rule<'a> {
    match op {
        // The gradient needs the indices, and whoever asks for the maxima alone ignores them.
        PoolOp::Max { windows, outputs, with_indices: false } => rule.instead(Primitive::Pool(PoolOp::Max {
            windows: windows.clone(),
            outputs: outputs.clone(),
            with_indices: true,
        })),
        PoolOp::Max { windows, .. } => max(rule, windows),
        PoolOp::MaxBackward { windows, .. } => max_backward(rule, windows.len()),
    }
}

fn max<'a>(rule: Rule<'a>, windows: &[Windows]) -> Rule<'a> {
    let shape = rule.inputs[0].shape();
    let inputs = shape[shape.len() - windows.len()..].into();
    let backward = Primitive::Pool(PoolOp::MaxBackward { windows: windows.to_vec(), inputs });
    rule.input(0, [Out(1)], move |g, [indices]| apply("max_pool_backward", backward.clone(), [g, indices.clone()]))
}

/// Reads back from where the gradients went. Those of empty windows, whose index is -1, went nowhere.
fn max_backward(rule: Rule<'_>, spatial: usize) -> Rule<'_> {
    rule.input(0, [In(1)], move |g, [indices]| {
        let first = g.dim() - spatial;
        let picked = g.flatten(first, -1)?.gather(first, indices.relu()?.flatten(first, -1)?)?;
        picked.reshape(indices.shape())?.masked_fill(indices.lt(0)?, 0)
    })
}
