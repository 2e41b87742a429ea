//! Running totals and extremes along one dimension.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// What each position holds of the elements up to and including it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// The logarithm of the sum of their exponentials. Not for integers.
    LogSumExp,
    /// The position of the largest, as `i64`: the last of equals, and NaN beats every number.
    ArgMax,
    /// The position of the smallest, likewise.
    ArgMin,
}

/// The primitives of scans.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum ScanOp {
    /// `[x] -> [y]`: the running total, or position of the extreme, along `dim`. A total can also run in `reverse`,
    /// from the last element to the first.
    Running { op: Op, dim: usize, reverse: bool },
    /// `[a, b] -> [y]`: `y[i] = b[i] + a[i - 1] * y[i - 1]` along `dim`, or in `reverse` `b[i] + a[i] * y[i + 1]`.
    /// The dtype is inexact, and `a` has one element fewer.
    Recurrence { dim: usize, reverse: bool },
}

/// The kernels of [`ScanOp`].
pub trait ScanKernels<M> {
    /// The running total, or position of the extreme, along `dim`. Inexact totals are carried in double precision.
    fn scan(self, op: Op, x: &Array<M>, dim: usize, reverse: bool) -> Result<Array<M>>;

    /// `y[i] = terms[i] + factors[i - 1] * y[i - 1]` along `dim`, or in `reverse` `terms[i] + factors[i] * y[i + 1]`.
    fn recurrence(self, factors: &Array<M>, terms: &Array<M>, dim: usize, reverse: bool) -> Result<Array<M>>;
}

impl Family for ScanOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Running { op: Op::ArgMax | Op::ArgMin, dim, reverse } => {
                require(!reverse)?;
                gives([single(inputs)?.along(dim)?.with_dtype(DType::I64)])
            }
            Self::Running { dim, .. } => gives([single(inputs)?.along(dim)?]),
            Self::Recurrence { dim, .. } => {
                let [factors, terms] = exactly(inputs)?;
                let steps = terms.shape.get(dim)?.saturating_sub(1);
                require(terms.dtype.is_inexact() && terms.with_size(dim, steps)? == *factors)?;
                gives([terms.clone()])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::Running { dim, .. } | Self::Recurrence { dim, .. } => *dim += 1,
        }
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Running { op, dim, reverse } => backend.scan(op, inputs[0].array(), dim, reverse)?,
            Self::Recurrence { dim, reverse } => {
                let [factors, terms] = arrays(inputs);
                backend.recurrence(factors, terms, dim, reverse)?
            }
        }])
    }
}
