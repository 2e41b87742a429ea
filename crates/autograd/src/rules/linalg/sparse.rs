//! The rules of the sparse products, each of which is the other's derivative. Both take rows and columns first.

use tapegrad_tensor::seam::{Primitive, SparseOp, apply};
use tapegrad_tensor::{Result, SparseTensor, Tensor};

use crate::tape::Kept::In;
use crate::tape::{Gradient, Rule};

// The first inputs of both products.
const ROWS: usize = 0;
const COLUMNS: usize = 1;

pub(crate) fn rule(rule: Rule<'_>, op: SparseOp) -> Rule<'_> {
    match op {
        SparseOp::Product { .. } => product(rule),
        SparseOp::SampledProduct => sampled_product(rule),
    }
}

fn product(rule: Rule<'_>) -> Rule<'_> {
    const VALUES: usize = 2;
    const DENSE: usize = 3;
    let depth = rule.inputs[DENSE].shape()[0];
    rule.input(VALUES, [In(ROWS), In(COLUMNS), In(DENSE)], |g, [rows, columns, dense]| {
        apply("matmul", Primitive::Sparse(SparseOp::SampledProduct), [rows.clone(), columns.clone(), g, dense.conj()?])
    })
    .input(DENSE, [In(ROWS), In(COLUMNS), In(VALUES)], move |g, [rows, columns, values]| {
        multiply(depth, columns, rows, values.conj()?, g)
    })
}

fn sampled_product(rule: Rule<'_>) -> Rule<'_> {
    const A: usize = 2;
    const B: usize = 3;
    let height = rule.inputs[A].shape()[0];
    let width = rule.inputs[B].shape()[0];
    rule.input(A, [In(ROWS), In(COLUMNS), In(B)], move |g, [rows, columns, b]| {
        multiply(height, rows, columns, g, b.conj()?)
    })
    .input(B, [In(ROWS), In(COLUMNS), In(A)], move |g, [rows, columns, a]| multiply(width, columns, rows, g, a.conj()?))
}

/// A lookup of rows, whose index repeats each id across the columns.
pub(crate) fn look_up(rule: Rule<'_>) -> Rule<'_> {
    let shape = rule.inputs[0].shape().to_vec();
    rule.input(0, [In(1)], move |g, [index]| {
        let ids = if index.is_empty() { index.new_zeros(g.size(0)?)? } else { index.select(1, 0)? };
        Ok(Gradient::from(SparseTensor::coo(ids.unsqueeze(0)?, g, &shape)?))
    })
}

fn multiply(height: usize, rows: &Tensor, columns: &Tensor, values: Tensor, dense: Tensor) -> Result<Tensor> {
    apply("matmul", Primitive::Sparse(SparseOp::Product { height }), [rows.clone(), columns.clone(), values, dense])
}
