//! Products with a sparse matrix, which is given as three vectors: the rows, columns and values of its entries.

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// The primitives of sparse matrices.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum SparseOp {
    /// `[rows, columns, values, dense] -> [y]`: a sparse matrix of `height` rows times a dense one.
    Product { height: usize },
    /// `[rows, columns, a, b] -> [values]`: the elements of `a bᵀ` at these places.
    SampledProduct,
}

/// The kernels of [`SparseOp`].
pub trait SparseKernels<M> {
    /// The sparse matrix of `height` rows that has these entries, times `dense`. Repeated entries add up.
    fn sparse_product(
        self,
        rows: &Array<M>,
        columns: &Array<M>,
        values: &Array<M>,
        dense: &Array<M>,
        height: usize,
    ) -> Result<Array<M>>;

    /// The elements of `a bᵀ` at these rows and columns.
    fn sampled_product(self, rows: &Array<M>, columns: &Array<M>, a: &Array<M>, b: &Array<M>) -> Result<Array<M>>;
}

impl Family for SparseOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let [rows, columns, first, second] = exactly(inputs)?;
        let [count] = rows.shape[..] else { return None };
        require(rows.dtype == DType::I64 && columns == rows && second.shape.len() == 2)?;
        let entries = Signature::new(&[count], second.dtype);
        match *self {
            Self::Product { height } => {
                require(*first == entries)?;
                gives([second.with_size(0, height)?])
            }
            Self::SampledProduct => {
                require(first.with_size(0, second.shape[0])? == *second)?;
                gives([entries])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        let [rows, columns, first, second] = arrays(inputs);
        Ok(vec![match *self {
            Self::Product { height } => backend.sparse_product(rows, columns, first, second, height)?,
            Self::SampledProduct => backend.sampled_product(rows, columns, first, second)?,
        }])
    }
}
