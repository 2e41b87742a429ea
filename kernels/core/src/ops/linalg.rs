//! The decompositions. Each maps a stack of matrices `[.., m, n]` of one of the four dtypes that LAPACK has.

use super::matmul::matrices;
use crate::family::Holder;
use crate::signature::{gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// A decomposition, and what it returns. `k` is the smaller of `m` and `n`. A tape may compute vectors that were not
/// asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum Linalg {
    /// `[l]`: lower triangular, from the lower triangle.
    Cholesky,
    /// `[l, permutation, rank]`: the same with pivoting, up to the first pivot of `tolerance` or less.
    PivotedCholesky { tolerance: Option<f64> },
    /// `[lu, pivots]`, packed as by LAPACK. A singular matrix is an error if `invertible`.
    Lu { pivot: bool, invertible: bool },
    /// `[order]`: from pivots `[.., k]` and not from matrices, the i64 `[.., rows]` with `a[order] = l u`.
    Permutation { rows: usize },
    /// `[reflectors, tau]`, packed as by LAPACK.
    Geqrf,
    /// `[q, r]`: `q` has `m` columns if `complete`, and otherwise `k`.
    Qr { complete: bool },
    /// `[u, s, v]`: the factors have these numbers of columns, which are zeros, `[k, k]` or `[m, n]`.
    Svd { columns: [usize; 2] },
    /// `[values, vectors]` of the Hermitian matrix with this lower triangle. There are no columns unless `vectors`.
    Eigh { vectors: bool },
    /// `[values, vectors]`, both complex. There are no columns unless `vectors`.
    Eig { vectors: bool },
}

/// The kernel of [`Linalg`].
pub trait LinalgKernels<M> {
    /// The factors of each matrix.
    fn decompose(self, op: Linalg, a: &Array<M>) -> Result<Vec<Array<M>>>;
}

impl Family for Linalg {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let a = single(inputs)?;
        let dtype = a.dtype;
        if let Self::Permutation { rows } = *self {
            require(dtype.is_integer() && *a.shape.last()? <= rows)?;
            return gives([a.with_dtype(DType::I64).with_last(1, &[rows])?]);
        }
        let (batch, [rows, columns]) = matrices(&a.shape, false)?;
        let side = rows.min(columns);
        let is_square = rows == columns;
        let each = |sizes: &[usize], dtype| Signature { shape: batch.iter().chain(sizes).copied().collect(), dtype };
        let eigenvectors = |wanted: bool, dtype| each(&[side, if wanted { side } else { 0 }], dtype);
        require(matches!(dtype.to_real(), DType::F32 | DType::F64))?;
        match *self {
            Self::Cholesky if is_square => gives([a.clone()]),
            Self::PivotedCholesky { .. } if is_square => {
                gives([a.clone(), each(&[side], DType::I64), each(&[], DType::I64)])
            }
            Self::Lu { .. } => gives([a.clone(), each(&[side], DType::I32)]),
            Self::Geqrf => gives([a.clone(), each(&[side], dtype)]),
            Self::Qr { complete } => {
                let depth = if complete { rows } else { side };
                gives([each(&[rows, depth], dtype), each(&[depth, columns], dtype)])
            }
            Self::Svd { columns: kept @ [left, right] } if [[0, 0], [side, side], [rows, columns]].contains(&kept) => {
                gives([each(&[rows, left], dtype), each(&[side], dtype.to_real()), each(&[columns, right], dtype)])
            }
            Self::Eigh { vectors } if is_square => {
                gives([each(&[side], dtype.to_real()), eigenvectors(vectors, dtype)])
            }
            Self::Eig { vectors } if is_square => {
                gives([each(&[side], dtype.to_complex()), eigenvectors(vectors, dtype.to_complex())])
            }
            _ => None,
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        backend.decompose(*self, inputs[0].array())
    }
}
