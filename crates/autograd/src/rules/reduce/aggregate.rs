//! The rules of reductions.

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::seam::{Axes, Primitive, View, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: Op, dims: u64, dropped: u64, divisor: Option<usize>) -> Rule<'_> {
    let shape = Sizes::from_slice(rule.inputs[0].shape());
    let axes = Axes { mask: dims, keep: true };
    // Broadcasting puts leading dimensions back by itself.
    let are_leading = dropped.trailing_ones() == dropped.count_ones();
    let aligned = move |y: Tensor, shape: &[usize]| if are_leading { Ok(y) } else { y.reshape(axes.reduced(shape)) };
    match op {
        Op::Sum => rule.input(0, [], move |g, []| {
            let share = if let Some(divisor) = divisor { g.div(divisor)? } else { g };
            apply("expand", Primitive::View(View::Expand(shape.clone())), [aligned(share, &shape)?])
        }),
        Op::Prod => rule.input(0, [In(0)], move |g, [x]| {
            aligned(g, &shape)?.mul(product_of_others(&x.widened()?, axes)?.conj()?)?.to(x)
        }),
        // Tied extremes share the gradient evenly.
        Op::Max | Op::Min => rule.input(0, [In(0), Out(0)], move |g, [x, y]| {
            let chosen = attains(x, &aligned(y.clone(), &shape)?)?;
            let share = aligned(g, &shape)?.widened()?.div(chosen.sum(axes)?)?.to(x)?;
            chosen.where_cond(share, 0)
        }),
    }
}

/// Where `x` is the extreme that it was a candidate for. A NaN always is.
pub(crate) fn attains(x: &Tensor, extreme: &Tensor) -> Result<Tensor> {
    x.eq(extreme)?.logical_or(x.isnan()?)
}

/// For each element, the product of those before it and those after it. Nothing is divided, so zeros do no harm.
fn product_of_others(x: &Tensor, axes: Axes) -> Result<Tensor> {
    let lanes = x.merged_last(axes)?;
    let order = axes.moved_last(x.dim());
    let before = super::scan::product_before(&lanes, lanes.dim() - 1, false)?;
    let after = super::scan::product_before(&lanes, lanes.dim() - 1, true)?;
    let moved: Sizes = order.iter().map(|&dim| x.shape()[dim]).collect();
    before.mul(after)?.reshape(moved)?.movedim((0..x.dim()).collect::<Sizes>(), order)
}
