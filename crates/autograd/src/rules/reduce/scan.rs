//! The rules of scans. Each gradient obeys a linear recurrence that runs the other way, and so do that one's own.

use tapegrad_tensor::seam::core::ops::scan::Op;
use tapegrad_tensor::seam::{Primitive, ScanOp, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: ScanOp) -> Rule<'_> {
    match op {
        ScanOp::Running { op, dim } => running(rule, op, dim),
        ScanOp::Recurrence { dim, reverse } => recurrence(rule, dim, reverse),
    }
}

fn running(rule: Rule<'_>, op: Op, dim: usize) -> Rule<'_> {
    match op {
        Op::Sum => rule.input(0, [], move |g, []| g.flip(dim)?.cumsum(dim)?.flip(dim)),
        Op::Prod => rule.input(0, [In(0)], move |g, [x]| {
            let x = x.conj()?;
            solve(x.slice(dim, 1..)?, g, dim, true)?.mul(product_before(&x, dim)?)
        }),
        Op::LogSumExp => rule.input(0, [In(0), Out(0)], move |g, [x, y]| {
            let decay = y.diff(dim)?.neg()?.exp()?.conj()?;
            solve(decay, g, dim, true)?.mul(x.sub(y)?.exp()?.conj()?)
        }),
        Op::ArgMax | Op::ArgMin => rule.constant(),
    }
}

fn recurrence(rule: Rule<'_>, dim: usize, reverse: bool) -> Rule<'_> {
    const FACTORS: usize = 0;
    const TERMS: usize = 1;
    rule.jointly(&[In(FACTORS), Out(0)], move |step, kept| {
        let [factors, y] = kept else { unreachable!("two tensors were kept") };
        let Some(g) = step.grad(0) else { return Ok(()) };
        let of_terms = solve(factors.conj()?, g, dim, !reverse)?;
        if step.wants(FACTORS) {
            let (earlier, later) = if reverse { (&of_terms, &y.conj()?) } else { (&y.conj()?, &of_terms) };
            step.give(FACTORS, earlier.slice(dim, ..-1)?.mul(later.slice(dim, 1..)?)?);
        }
        step.give(TERMS, of_terms);
        Ok(())
    })
}

fn solve(factors: Tensor, terms: Tensor, dim: usize, reverse: bool) -> Result<Tensor> {
    apply("backward", Primitive::Scan(ScanOp::Recurrence { dim, reverse }), [factors, terms])
}

/// The running product that leaves out each position's own element.
pub(crate) fn product_before(x: &Tensor, dim: usize) -> Result<Tensor> {
    Tensor::cat([x.slice(dim, ..1)?.ones_like()?, x.slice(dim, ..-1)?], dim)?.cumprod(dim)
}
