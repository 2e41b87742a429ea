//! The two ways to find the distances between all pairs of rows: from their differences, or from one matrix product.

use tapegrad_core::Sizes;
use tapegrad_core::ops::distance::Metric;
use tapegrad_core::ops::elementwise::Op;

use crate::call::apply;
use crate::ops::elementwise::promotion::elementwise;
use crate::primitive::{DistanceOp, Outputs, list};
use crate::{Keep, Result, Tensor};

/// From `|a - b|² = |a|² - 2 a·b + |b|²`. Two more columns on each side bring the norms into the one product.
#[track_caller]
pub(super) fn by_product(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let a_norms = a.square()?.sum(Keep(-1))?;
    let b_norms = b.square()?.sum(Keep(-1))?;
    let left = Tensor::cat([&a.mul(-2)?, &a_norms, &a_norms.ones_like()?], -1)?;
    let right = Tensor::cat([b, &b_norms.ones_like()?, &b_norms], -1)?;
    let squares = left.matmul(right.matrix_transpose()?)?;
    if squares.trace.is_none() {
        return elementwise(Op::Sqrt, [elementwise(Op::Relu, [squares])?]);
    }
    // The root's infinite slope at zero must not reach the inputs.
    let is_zero = squares.le(0)?;
    squares.masked_fill(&is_zero, 1)?.sqrt()?.masked_fill(is_zero, 0)
}

/// The norms of order `p` of the differences. The leading dimensions of `a` and `b` broadcast to `batch`.
#[track_caller]
pub(super) fn by_differences(op: &'static str, [a, b]: [&Tensor; 2], batch: &[usize], p: f64) -> Result<Tensor> {
    let stacked =
        |x: &Tensor| x.broadcast_to(batch.iter().chain(&x.shape()[x.dim() - 2..]).copied().collect::<Sizes>());
    let [a, b] = [stacked(a)?, stacked(b)?];
    match p {
        _ if a.is_empty() || b.is_empty() => norms(&a, &b, p),
        1.0 => apply(op, DistanceOp::Forward(Metric::Manhattan), [a, b]),
        2.0 => apply(op, DistanceOp::Forward(Metric::Euclidean), [a, b]),
        _ => norms(&a, &b, p),
    }
}

/// The composite forms of [`DistanceOp`].
pub(crate) fn composite(op: &DistanceOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(list([match (op, inputs) {
        (DistanceOp::Forward(Metric::Manhattan), [a, b]) => norms(a, b, 1.0)?,
        (DistanceOp::Forward(Metric::Euclidean), [a, b]) => norms(a, b, 2.0)?,
        (DistanceOp::Backward(Metric::Manhattan), [grad, _, a, b]) => weighted_sums(grad, [a, b], Tensor::sign)?,
        (DistanceOp::Backward(Metric::Euclidean), [grad, distances, a, b]) => {
            let is_zero = distances.eq(0)?;
            let factors = grad.div(distances.masked_fill(&is_zero, 1)?)?.masked_fill(is_zero, 0)?;
            weighted_sums(&factors, [a, b], |differences| Ok(differences.clone()))?
        }
        _ => unreachable!("{op:?} has other inputs"),
    }]))
}

/// How many rows of `a` meet all of `b` at once.
fn rows_at_once(b: &Tensor) -> usize {
    /// 4 MiB of f32. Fewer differences would save memory, but take more ops.
    const MOST_DIFFERENCES: usize = 1 << 20;

    MOST_DIFFERENCES.div_ceil(b.numel().max(1))
}

#[track_caller]
fn differences(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.unsqueeze(-2)?.sub(b.unsqueeze(-3)?)
}

#[track_caller]
fn norms(a: &Tensor, b: &Tensor, p: f64) -> Result<Tensor> {
    let mut parts = Vec::new();
    for rows in a.split(rows_at_once(b), -2)? {
        parts.push(differences(&rows, b)?.norm_with(-1, |o| o.p(p))?);
    }
    Tensor::cat(parts, -2)
}

/// For each row of `a`, the sum over the rows of `b` of a weight times a `term` of their difference.
fn weighted_sums(weights: &Tensor, [a, b]: [&Tensor; 2], term: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let mut parts = Vec::new();
    for (rows, weights) in a.split(rows_at_once(b), -2)?.into_iter().zip(weights.split(rows_at_once(b), -2)?) {
        parts.push(term(&differences(&rows, b)?)?.mul(weights.unsqueeze(-1)?)?.sum(-2)?);
    }
    Tensor::cat(parts, -2)
}
