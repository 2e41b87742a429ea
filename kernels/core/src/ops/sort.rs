//! Sorting, and searching what is sorted. NaN follows infinity, the two zeros are equal, and complex numbers have no
//! order.

use std::ops::Range;

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// The primitives of sorting.
#[derive(Clone, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum SortOp {
    /// `[x] -> [i]`: the positions of the elements that a stable sort along `dim` would put at `ranks`.
    Argsort { dim: usize, descending: bool, ranks: Range<usize> },
    /// `[sorted, values] -> [i]`: where each value belongs in its row. They share all dimensions but the last.
    SearchSorted { right: bool },
}

/// The kernels of [`SortOp`].
pub trait SortKernels<M> {
    /// The positions of the elements that a stable sort along `dim` would put at `ranks`.
    fn argsort(self, x: &Array<M>, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array<M>>;

    /// For each of `values`, how many elements of its row of `sorted` are less, or with `right` not greater.
    fn searchsorted(self, sorted: &Array<M>, values: &Array<M>, right: bool) -> Result<Array<M>>;
}

impl Family for SortOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match self {
            Self::Argsort { dim, ranks, .. } => {
                let x = single(inputs)?;
                require(ranks.start <= ranks.end && ranks.end <= *x.shape.get(*dim)?)?;
                gives([x.with_dtype(DType::I64).with_size(*dim, ranks.len())?])
            }
            Self::SearchSorted { .. } => {
                let [sorted, values] = exactly(inputs)?;
                require(sorted.with_last(1, &[*values.shape.last()?])? == *values)?;
                gives([values.with_dtype(DType::I64)])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        match self {
            Self::Argsort { dim, .. } => *dim += 1,
            Self::SearchSorted { .. } => {}
        }
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match self {
            Self::Argsort { dim, descending, ranks } => {
                backend.argsort(inputs[0].array(), *dim, *descending, ranks.clone())?
            }
            Self::SearchSorted { right } => {
                let [sorted, values] = arrays(inputs);
                backend.searchsorted(sorted, values, *right)?
            }
        }])
    }
}
