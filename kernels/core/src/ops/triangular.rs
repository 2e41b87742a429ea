//! Triangular systems of equations.

use super::matmul::{matrices, product};
use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// Which part of a matrix counts. The rest is never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Triangle {
    /// The part above the diagonal, rather than below.
    pub upper: bool,
    /// Whether the diagonal is taken to be ones.
    pub unit: bool,
}

/// `[a, b] -> [x]`: the solution of `a @ x == b`, for `[.., n, n]` and `[.., n, k]`. Leading dimensions broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TriangularSolve(pub Triangle);

/// The kernel of [`TriangularSolve`].
pub trait TriangularKernels<M> {
    /// The `x` with `a @ x == b`. A zero on the diagonal gives infinities or NaNs.
    fn triangular_solve(self, a: &Array<M>, b: &Array<M>, triangle: Triangle) -> Result<Array<M>>;
}

impl Family for TriangularSolve {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let [a, _] = exactly(inputs)?;
        let (_, [rows, columns]) = matrices(&a.shape, false)?;
        require(rows == columns && a.dtype.is_inexact())?;
        gives([product(inputs, [false; 2])?])
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        let [a, b] = arrays(inputs);
        Ok(vec![backend.triangular_solve(a, b, self.0)?])
    }
}
