//! The rules of gathering and scattering, each of which is the other's adjoint.

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::seam::{IndexOp, Primitive, SortOp, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::rules::reduce::aggregate::attains;
use crate::tape::Kept::{In, Out};
use crate::tape::{Gradient, Places, Rule};

// The inputs of a scatter. A gather has the first two, and reads from the target.
const TARGET: usize = 0;
const INDEX: usize = 1;
const SOURCE: usize = 2;

pub(super) fn rule(rule: Rule<'_>, op: IndexOp) -> Rule<'_> {
    match op {
        IndexOp::Gather { dim, sparse: false } => gather(rule, dim),
        IndexOp::Gather { sparse: true, .. } => super::linalg::sparse::look_up(rule),
        IndexOp::Scatter { dim, op } => scatter(rule, dim, op),
    }
}

fn gather(rule: Rule<'_>, dim: usize) -> Rule<'_> {
    let shape = Sizes::from_slice(rule.inputs[TARGET].shape());
    rule.input(TARGET, [In(INDEX)], move |values, [index]| {
        Ok(Gradient::partial(shape.clone(), Places::Indexed { dim, index: index.clone() }, values))
    })
}

fn scatter(rule: Rule<'_>, dim: usize, op: Option<Op>) -> Rule<'_> {
    match op {
        // The target comes last, so that its closure owns `g` and clears the written positions in place.
        None => {
            let rule = rule.input(SOURCE, [In(INDEX)], move |g, [index]| g.gather(dim, index));
            rule.input(TARGET, [In(INDEX)], move |mut g, [index]| {
                g.scatter_(dim, index, 0)?;
                Ok(g)
            })
        }
        Some(Op::Sum) => {
            rule.input(SOURCE, [In(INDEX)], move |g, [index]| g.gather(dim, index)).input(TARGET, [], |g, []| Ok(g))
        }
        Some(Op::Prod) => rule
            .input(TARGET, [In(INDEX), In(SOURCE)], move |g, [index, source]| {
                apply("backward", Primitive::Index(IndexOp::Scatter { dim, op }), [g, index.clone(), source.conj()?])
            })
            .input(SOURCE, [In(TARGET), In(INDEX), In(SOURCE)], move |g, [target, index, source]| {
                g.gather(dim, index)?
                    .mul(product_of_others(target, dim, index, &source.widened()?)?.conj()?)?
                    .to(source)
            }),
        // Tied extremes share the gradient evenly.
        Some(Op::Max | Op::Min) => rule.jointly(&[In(TARGET), In(INDEX), In(SOURCE), Out(0)], move |step, kept| {
            let [target, index, source, y] = kept else { unreachable!("four tensors were kept") };
            let Some(g) = step.grad(0) else { return Ok(()) };
            let target_wins = attains(target, y)?;
            let source_wins = attains(source, &y.gather(dim, index)?)?;
            let winners = target_wins.to(index)?.scatter_add(dim, index, source_wins.to(index)?)?;
            let share = g.widened()?.div(winners)?.to(y)?;
            step.give(SOURCE, source_wins.where_cond(share.gather(dim, index)?, 0)?);
            step.give(TARGET, target_wins.where_cond(share, 0)?);
            Ok(())
        }),
    }
}

/// For each element of the source, the product of the other factors at its position. Nothing is divided, so every
/// derivative holds at zeros too.
fn product_of_others(target: &Tensor, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    let argsort = SortOp::Argsort { dim, descending: false, ranks: 0..index.shape()[dim] };
    let argsort = |x: &Tensor| apply("backward", Primitive::Sort(argsort.clone()), [x.clone()]);
    let order = argsort(index)?;
    let places = index.gather(dim, &order)?;
    let factors = source.gather(dim, &order)?;
    let before = product_before(&factors, &places, dim, false)?;
    let after = product_before(&factors, &places, dim, true)?;
    before.mul(after)?.gather(dim, argsort(&order)?)?.mul(target.gather(dim, index)?)
}

/// For each factor, the product of the earlier ones in its run of equal `places`, or in `reverse` of the later ones.
/// Each pass doubles the reach.
fn product_before(factors: &Tensor, places: &Tensor, dim: usize, reverse: bool) -> Result<Tensor> {
    let earlier = |x: &Tensor, by: i64| {
        let in_run = places.slice(dim, by..)?.eq(places.slice(dim, ..-by)?)?;
        let found = in_run.where_cond(if reverse { x.slice(dim, by..)? } else { x.slice(dim, ..-by)? }, 1)?;
        let ones = x.slice(dim, ..by)?.ones_like()?;
        Tensor::cat(if reverse { [found, ones] } else { [ones, found] }, dim)
    };
    let mut product = earlier(factors, 1)?;
    for pass in 0..factors.size(dim)?.next_power_of_two().ilog2() {
        product = product.mul(earlier(&product, 1 << pass)?)?;
    }
    Ok(product)
}
