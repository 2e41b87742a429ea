//! Finding the positions of elements in arrays that are not sorted.

use crate::family::{Holder, arrays};
use crate::signature::{gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// The primitives of searching.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum SearchOp {
    /// `[x] -> [i]`: the position of the first extreme along `dim`, which is left with size 1.
    ArgExtreme { dim: usize, largest: bool },
    /// `[x] -> [i]`: a vector of the row-major positions of the elements that are not zero.
    Nonzero,
}

/// The kernels of [`SearchOp`].
pub trait SearchKernels<M> {
    /// The position of the first extreme along `dim`, which is left with size 1. NaN beats every number.
    fn arg_extreme(self, x: &Array<M>, dim: usize, largest: bool) -> Result<Array<M>>;

    /// The row-major positions of the elements that are not zero.
    fn nonzero(self, x: &Array<M>) -> Result<Array<M>>;
}

impl Family for SearchOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::ArgExtreme { dim, .. } => {
                let x = single(inputs)?;
                require(*x.shape.get(dim)? > 0)?;
                gives([x.with_dtype(DType::I64).with_size(dim, 1)?])
            }
            Self::Nonzero => None,
        }
    }

    fn shape_depends_on_values(&self) -> bool {
        *self == Self::Nonzero
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::ArgExtreme { dim, .. } => *dim += 1,
            Self::Nonzero => return false,
        }
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        let [x] = arrays(inputs);
        Ok(vec![match *self {
            Self::ArgExtreme { dim, largest } => backend.arg_extreme(x, dim, largest)?,
            Self::Nonzero => backend.nonzero(x)?,
        }])
    }
}
