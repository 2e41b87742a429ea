//! The rules of gathering and scattering, each of which is the other's adjoint.

use tapegrad_tensor::seam::kernels::Sizes;
use tapegrad_tensor::seam::kernels::reduce::Op;
use tapegrad_tensor::{Combine, Result, Tensor};

use super::reduce::attains;
use crate::tape::Kept::{In, Out};
use crate::tape::{Gradient, Rule};

pub(super) fn gather(rule: Rule<'_>, dim: usize) -> Rule<'_> {
    let shape = Sizes::from_slice(rule.inputs[0].shape());
    rule.input(0, [In(1)], move |values, [index]| {
        Ok(Gradient::Rows { shape: shape.clone(), dim, index: index.clone(), values })
    })
}

pub(super) fn scatter(rule: Rule<'_>, dim: usize, op: Option<Op>) -> Rule<'_> {
    match op {
        // The target comes last, so that its closure owns `g` and clears the written positions in place.
        None => {
            rule.input(2, [In(1)], move |g, [index]| g.gather(dim, index)).input(0, [In(1)], move |mut g, [index]| {
                g.scatter_(dim, index, 0)?;
                Ok(g)
            })
        }
        Some(Op::Sum) => rule.input(2, [In(1)], move |g, [index]| g.gather(dim, index)).input(0, [], |g, []| Ok(g)),
        Some(Op::Prod) => rule
            .input(0, [In(1), In(2)], move |g, [index, source]| {
                g.scatter_reduce(dim, index, source.conj()?, Combine::Prod)
            })
            .input(2, [In(0), In(1), In(2)], move |g, [target, index, source]| {
                g.gather(dim, index)?.mul(product_of_others(target, dim, index, source)?.conj()?)
            }),
        Some(Op::Max | Op::Min) => rule.jointly(&[In(0), In(1), In(2), Out(0)], move |step, kept| {
            let (Some(g), [target, index, source, y]) = (step.grad(0), kept) else { return Ok(()) };
            let (stays, wins) = (attains(target, y)?, attains(source, &y.gather(dim, index)?)?);
            let share = g.div(stays.to(index)?.scatter_add(dim, index, wins.to(index)?)?)?;
            step.give(2, wins.where_cond(share.gather(dim, index)?, 0)?);
            step.give(0, stays.where_cond(share, 0)?);
            Ok(())
        }),
    }
}

/// For each element of the source, the product of the other factors at its position.
fn product_of_others(target: &Tensor, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    let total = |values: &Tensor| values.new_zeros(target.shape())?.scatter_add(dim, index, values)?.gather(dim, index);
    let is_zero = source.eq(0)?;
    let (nonzero, zeros) = (source.masked_fill(&is_zero, 1)?, is_zero.where_cond(source, 0)?);
    let product = target.scatter_reduce(dim, index, &nonzero, Combine::Prod)?.gather(dim, index)?.div(nonzero)?;
    // A lone other zero stays a factor, which has a derivative. With more, the first two derivatives vanish.
    let other_zeros = total(&is_zero.to(index)?)?.sub(is_zero.to(index)?)?;
    let lone = other_zeros.eq(1)?.where_cond(total(&zeros)?.sub(zeros)?, 0)?;
    product.mul(other_zeros.eq(0)?.where_cond(1, lone)?)
}
