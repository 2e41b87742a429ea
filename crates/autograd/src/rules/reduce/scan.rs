//! The rules of scans. Each gradient obeys a linear recurrence that runs the other way, and so do that one's own.

use tapegrad_tensor::seam::core::ops::scan::Op;
use tapegrad_tensor::seam::{Link, Primitive, ScanOp, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, op: ScanOp) -> Rule<'_> {
    match op {
        ScanOp::Running { op, dim, reverse } => running(rule, op, dim, reverse),
        ScanOp::Recurrence { dim, reverse } => recurrence(rule, dim, reverse),
    }
}

fn running(rule: Rule<'_>, op: Op, dim: usize, reverse: bool) -> Rule<'_> {
    match op {
        Op::Sum => rule.input(0, [], move |g, []| {
            apply("backward", Primitive::Scan(ScanOp::Running { op, dim, reverse: !reverse }), [g])
        }),
        Op::Prod => rule.input(0, [In(0)], move |g, [x]| {
            let x = x.conj()?;
            let [_, factors] = neighbours(&x, dim, reverse)?;
            solve(factors, g, dim, !reverse)?.mul(product_before(&x, dim, reverse)?)
        }),
        Op::LogSumExp => rule.input(0, [In(0), Out(0)], move |g, [x, y]| {
            // The differences of results that are rounded to halves would be mostly rounding.
            let wide = x.widened()?;
            let again = || apply("backward", Primitive::Scan(ScanOp::Running { op, dim, reverse }), [wide.clone()]);
            let y = if wide.dtype() == x.dtype() { y.clone() } else { again()? };
            let [earlier, later] = neighbours(&y, dim, reverse)?;
            let decay = earlier.sub(later)?.exp()?.conj()?;
            solve(decay, g.widened()?, dim, !reverse)?.mul(wide.sub(y)?.exp()?.conj()?)?.to(x)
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

/// Of each two neighbours along `dim`, the one that a scan meets first, and the other.
fn neighbours(x: &Tensor, dim: usize, reverse: bool) -> Result<[Tensor; 2]> {
    let low = x.slice(dim, ..-1)?;
    let high = x.slice(dim, 1..)?;
    Ok(if reverse { [high, low] } else { [low, high] })
}

/// The running product that leaves out each position's own element.
pub(crate) fn product_before(x: &Tensor, dim: usize, reverse: bool) -> Result<Tensor> {
    let one = x.slice(dim, ..1)?.ones_like()?;
    let [earlier, _] = neighbours(x, dim, reverse)?;
    let shifted = Tensor::cat(if reverse { [earlier, one] } else { [one, earlier] }, dim)?;
    // The rule of `prod` comes here too, in a program that may have no scan of its own.
    apply("backward", ScanOp::Running { op: Op::Prod, dim, reverse }.link(), [shifted])
}
