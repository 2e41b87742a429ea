//! Decompositions of stacks of matrices, with LAPACK's conventions. Every matrix in a result is column-major.
//!
//! Cholesky, LU and QR are ours: they run on our product and our threads, and `faer`'s LU and QR treat singular
//! matrices differently from LAPACK. The spectral decompositions are `faer`'s.
//!
//! Ours work in place on a column-major copy. They are recursive, blocked and right-looking: see `columns::Sweep`.

mod cholesky;
mod columns;
mod lu;
mod qr;
#[cfg(feature = "spectral")]
mod spectral;

use tapegrad_core::ops::linalg::{Linalg, LinalgKernels};

pub use cholesky::{cholesky, cholesky_pivoted};
pub(crate) use columns::divide;
pub use lu::{lu, permutation};
pub use qr::{geqrf, qr};
#[cfg(feature = "spectral")]
pub use spectral::{eig, eigh, svd};

use crate::matmul::{TASK, last_two};
use crate::threads::{self, Disjoint};
use crate::{Array, Buffer, Cpu, DType, Error, Layout, Result, Sizes};

/// Evaluates `$body` with `$T` naming the wide type of a floating-point or complex dtype.
macro_rules! with_field {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::element::with_types!($dtype, $T => $body;
            Bool | U8 | U16 | U32 | I8 | I16 | I32 | I64 | F16 | BF16 | F32 => f32, F64 => f64,
            Complex64 | Complex128 => num_complex::Complex64)
    };
}

use with_field;

impl LinalgKernels<Buffer> for Cpu {
    fn decompose(self, op: Linalg, a: &Array) -> Result<Vec<Array>> {
        Ok(match op {
            Linalg::Cholesky => vec![cholesky(a)?],
            Linalg::PivotedCholesky { tolerance } => cholesky_pivoted(a, tolerance)?.into(),
            Linalg::Lu { pivot, invertible } => lu(a, pivot, invertible)?.into(),
            Linalg::Permutation { rows } => vec![permutation(a, rows)?],
            Linalg::Geqrf => geqrf(a)?.into(),
            Linalg::Qr { complete } => qr(a, complete)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Svd { columns } => svd(a, columns)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Eigh { vectors } => eigh(a, vectors)?.into(),
            #[cfg(feature = "spectral")]
            Linalg::Eig { vectors } => eig(a, vectors)?.into(),
            #[cfg(not(feature = "spectral"))]
            Linalg::Svd { .. } | Linalg::Eigh { .. } | Linalg::Eig { .. } => {
                return Err(crate::without_spectral::error());
            }
        })
    }
}

/// The shape of a stack of matrices.
struct Stack<'a> {
    batch: &'a [usize],
    rows: usize,
    cols: usize,
}

impl<'a> Stack<'a> {
    fn of(a: &'a Array) -> Self {
        let [rows, cols] = last_two(a.shape());
        Self { batch: &a.shape()[..a.layout.rank() - 2], rows, cols }
    }

    /// The length of the diagonal.
    fn side(&self) -> usize {
        self.rows.min(self.cols)
    }

    /// The time of decomposing one matrix, in the multiply-adds of a product.
    fn cost(&self) -> usize {
        /// Small decompositions run far below the speed of a product.
        const SLOWDOWN: usize = 16;
        /// Even the smallest matrix costs as much as one with this many elements.
        const SET_UP: usize = 16;

        (self.rows * self.cols + SET_UP).saturating_mul(SLOWDOWN * (self.side() + 1))
    }

    /// The batch dimensions, then the columns, then the rows.
    fn order(&self) -> Sizes {
        let rank = self.batch.len();
        (0..rank).chain([rank + 1, rank]).collect()
    }

    /// A column-major copy of `a`, to be decomposed in place.
    fn copy(&self, a: &Array, dtype: DType) -> Result<Array> {
        crate::copy::copy(a, dtype, &self.order())
    }

    /// A column-major matrix of zeros for each batch element.
    fn matrices(&self, dtype: DType, rows: usize, cols: usize) -> Result<Array> {
        Array::allocate(dtype, Layout::ordered(&[self.batch, &[rows, cols]].concat(), &self.order()), true)
    }

    /// A vector of zeros for each batch element.
    fn vectors(&self, dtype: DType, len: usize) -> Result<Array> {
        Array::zeros(dtype, &[self.batch, &[len]].concat())
    }

    /// Runs `task` on each batch element's share of the bytes of `arrays`, unless all are empty. Small matrices
    /// share a thread's task. An error names the first element that failed.
    fn for_each<const N: usize>(&self, arrays: [&mut Array; N], task: &Task<'_, N>) -> Result<()> {
        if arrays.iter().all(|array| array.numel() == 0) {
            return Ok(());
        }
        let count: usize = self.batch.iter().product();
        let shares = arrays.map(|array| (array.bytes().len() / count, Disjoint::new(array.bytes_mut())));
        let per_task = TASK.div_ceil(self.cost());
        threads::try_for_each(count.div_ceil(per_task), |piece| {
            (piece * per_task..count.min((piece + 1) * per_task)).try_for_each(|index| {
                // SAFETY: each batch element has its own share, and is visited once.
                let bytes = shares.each_ref().map(|(len, bytes)| unsafe { bytes.slice(index * len, *len) });
                task(bytes).map_err(|error| self.blame(index, error))
            })
        })
    }

    fn blame(&self, index: usize, error: Error) -> Error {
        match error {
            Error::Numerical(cause) if !self.batch.is_empty() => {
                let strides = Layout::contiguous(self.batch).strides;
                let place: Vec<_> = self.batch.iter().zip(strides).map(|(size, step)| index / step % size).collect();
                Error::Numerical(format!("batch element {place:?}: {cause}"))
            }
            other => other,
        }
    }
}

type Task<'a, const N: usize> = dyn Fn([&mut [u8]; N]) -> Result<()> + Sync + 'a;

fn not_finite() -> Error {
    Error::Numerical("the matrix holds a NaN or an infinity".into())
}
