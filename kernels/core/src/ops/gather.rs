//! Reading and writing the elements that an index names.

use super::reduce::Op;
use crate::family::{Holder, arrays, target_and_arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// The primitives of indexing. An index is i64, and has the indexed array's size in every dimension but `dim`.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum IndexOp {
    /// `[x, index] -> [y]`: elements of `x` along `dim`. `sparse` is for a lookup of whole rows of a matrix, and asks
    /// that its gradient keep only those.
    Gather { dim: usize, sparse: bool },
    /// `[target, index, source] -> [y]`: the target with elements along `dim` combined with the source's, or without
    /// an `op` replaced. The source has the index's shape.
    Scatter { dim: usize, op: Option<Op> },
}

/// The kernels of [`IndexOp`].
pub trait IndexKernels<M> {
    /// `out[i, j] = x[index[i, j], j]`, for `dim` 0. A negative index is out of range.
    fn gather(self, x: &Array<M>, dim: usize, index: &Array<M>) -> Result<Array<M>>;

    /// Combines `target[index[i, j], j]` with `source[i, j]`, for `dim` 0, or without an `op` overwrites it. Of
    /// several assignments to one position, the last in the index's order stands.
    fn scatter(
        self,
        target: &mut Array<M>,
        dim: usize,
        index: &Array<M>,
        source: &Array<M>,
        op: Option<Op>,
    ) -> Result<()>;
}

impl Family for IndexOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Gather { dim, .. } => {
                let [x, index] = exactly(inputs)?;
                gives([gathered(x, dim, index)?])
            }
            Self::Scatter { dim, .. } => {
                let [target, index, source] = exactly(inputs)?;
                require(gathered(target, dim, index)? == *source)?;
                gives([target.clone()])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        *self = match *self {
            Self::Gather { dim, .. } => Self::Gather { dim: dim + 1, sparse: false },
            Self::Scatter { dim, op } => Self::Scatter { dim: dim + 1, op },
        };
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Gather { dim, .. } => {
                let [x, index] = arrays(inputs);
                backend.gather(x, dim, index)?
            }
            Self::Scatter { dim, op } => {
                let (target, [index, source]) = target_and_arrays(inputs);
                backend.scatter(target, dim, index, source, op)?;
                target.clone()
            }
        }])
    }
}

fn gathered(x: &Signature, dim: usize, index: &Signature) -> Option<Signature> {
    let output = x.with_size(dim, *index.shape.get(dim)?)?;
    (output.with_dtype(DType::I64) == *index).then_some(output)
}
