//! The triangles of matrices, and triangular systems of equations.

use super::matmul::{matrices, product};
use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// Which part of a matrix counts. The rest is never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangle {
    /// The part above the diagonal, rather than below.
    pub upper: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit: bool,
}

/// The primitives of triangular matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum TriangularOp {
    /// `[x] -> [y]`: a stack of matrices with zeros above a `diagonal`, or below it if the `upper` triangle is kept.
    /// The main diagonal is 0, and those above it are positive.
    Keep { upper: bool, diagonal: i64 },
    /// `[a, b] -> [x]`: the solution of `a @ x == b`, for `[.., n, n]` and `[.., n, k]`. Leading dimensions broadcast.
    Solve(Triangle),
}

/// The kernels of [`TriangularOp`].
pub trait TriangularKernels<M> {
    /// The elements of `x` on a `diagonal`, and on its `upper` side or its lower one. The others become zero.
    fn keep_triangle(self, x: &Array<M>, upper: bool, diagonal: i64) -> Result<Array<M>>;

    /// The `x` with `a @ x == b`. A zero on the diagonal gives infinities or NaNs.
    fn triangular_solve(self, a: &Array<M>, b: &Array<M>, triangle: Triangle) -> Result<Array<M>>;
}

impl Family for TriangularOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Keep { .. } => {
                let x = single(inputs)?;
                matrices(&x.shape, false)?;
                gives([x.clone()])
            }
            Self::Solve(_) => {
                let [a, _] = exactly(inputs)?;
                let (_, [rows, columns]) = matrices(&a.shape, false)?;
                require(rows == columns && a.dtype.is_inexact())?;
                gives([product(inputs, [false; 2])?])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::Keep { .. } => true,
            Self::Solve(_) => false,
        }
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Keep { upper, diagonal } => backend.keep_triangle(inputs[0].array(), upper, diagonal)?,
            Self::Solve(triangle) => {
                let [a, b] = arrays(inputs);
                backend.triangular_solve(a, b, triangle)?
            }
        }])
    }
}
