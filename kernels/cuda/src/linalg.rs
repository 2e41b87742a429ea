//! Decompositions of stacks of matrices, by cuSOLVER and cuBLAS, with the results of the CPU's kernels of these names.
//!
//! Each waits for the device, and gives `None` where the CPU must take over: if cuSOLVER is missing, if an array is
//! empty or too large for it, if an element is not finite, or if a routine fails on any matrix. So singular matrices
//! get the same factors on every device, and errors the same words.

use tapegrad_core::ops::linalg::{Linalg, LinalgKernels};
use tapegrad_core::{DType, Layout, Result, Sizes, Span};
use tapegrad_cpu::Cpu;

use crate::catalog::wide;
use crate::lapack::{Routine, all_zero, in_range, is_jacobi_batch};
use crate::launch::Work;
use crate::matmul::last_two;
use crate::triangular::write_triangle;
use crate::{Array, Buffer, Context, OnDevice, copy, creation};

impl LinalgKernels<Buffer> for &'static Context {
    /// These are the only primitives that may run on the host: those that cuSOLVER lacks, or declines.
    fn decompose(self, op: Linalg, a: &Array) -> Result<Vec<Array>> {
        let factors = match op {
            Linalg::Cholesky => cholesky(a)?.map(Vec::from),
            Linalg::Lu { pivot, invertible: _ } => lu(a, pivot)?.map(Vec::from),
            Linalg::Permutation { rows } => Some(vec![permutation(a, rows)?]),
            Linalg::Geqrf => geqrf(a)?.map(Vec::from),
            Linalg::Qr { complete } => qr(a, complete)?.map(Vec::from),
            Linalg::Svd { columns } => svd(a, columns)?.map(Vec::from),
            Linalg::Eigh { vectors } => eigh(a, vectors)?.map(Vec::from),
            Linalg::PivotedCholesky { .. } | Linalg::Eig { .. } => None,
        };
        match factors {
            Some(factors) => Ok(factors),
            None => Cpu.decompose(op, &a.download()?)?.iter().map(|factor| self.upload(factor)).collect(),
        }
    }
}

/// The lower triangular `l` with `a = l lᴴ`.
pub fn cholesky(a: &Array) -> Result<Option<[Array; 1]>> {
    decompose(a, |stack| {
        let solved = stack.run(Routine::Potrf)?;
        keep_triangle(&stack.a, false)?;
        Ok(solved.then(|| [stack.a.clone()]))
    })
}

/// `l` below the diagonal with `u` on and above it, and the i32 pivots. Rows stay in place unless `pivot`.
pub fn lu(a: &Array, pivot: bool) -> Result<Option<[Array; 2]>> {
    decompose(a, |stack| {
        let pivots = stack.vectors(DType::I32)?;
        let side = stack.side();
        if !pivot {
            let rows = creation::count(a.context(), DType::I32, &[side + 1])?;
            copy::write(&pivots, &narrow(&rows, 0, Span::new(1, side)))?;
        }
        Ok(stack.run(Routine::Getrf { pivots: pivot.then(|| pivots.clone()) })?.then(|| [stack.a.clone(), pivots]))
    })
}

/// The i64 `p` of length `rows` with `a[p] = l u`, from the pivots of [`lu`], which may be no more than `rows`. This
/// needs no library, and does not wait.
pub fn permutation(pivots: &Array, rows: usize) -> Result<Array> {
    let (len, batch) = pivots.shape().split_last().expect("pivots have a dimension");
    let order = pivots.context().empty(DType::I64, &[batch, &[rows]].concat())?;
    let work = Work::threads(order.numel() / rows.max(1));
    pivots.context().launch("permutation", DType::I64, work, &[&pivots.contiguous()?, len, &order, &rows])?;
    Ok(order)
}

/// `r` with the reflectors below its diagonal, and `tau`.
pub fn geqrf(a: &Array) -> Result<Option<[Array; 2]>> {
    decompose(a, |stack| {
        let tau = stack.vectors(stack.a.dtype)?;
        Ok(stack.run(Routine::Geqrf { tau: tau.clone() })?.then(|| [stack.a.clone(), tau]))
    })
}

/// `q` and `r`. The first is square if `complete`, and otherwise has no more columns than `a`.
pub fn qr(a: &Array, complete: bool) -> Result<Option<[Array; 2]>> {
    decompose(a, |stack| {
        let [rows, columns] = last_two(a);
        let side = stack.side();
        let last = a.layout.rank() - 1;
        let inner = if complete { rows } else { side };
        let q = stack.matrices(rows, inner)?;
        let r = stack.matrices(inner, columns)?;
        let tau = stack.vectors(stack.a.dtype)?;
        if !in_range(&q) || !stack.run(Routine::Geqrf { tau: tau.clone() })? {
            return Ok(None);
        }
        copy::write(&r, &narrow(&stack.a, last - 1, Span::new(0, inner)))?;
        keep_triangle(&r, true)?;
        copy::fill(&q, 0)?;
        let [to, reflectors] = [&q, &stack.a].map(|x| narrow(x, last, Span::new(0, side)));
        copy::write(&to, &reflectors)?;
        Ok(Routine::Orgqr { tau, reflectors: side as i32 }.run(&q)?.then_some([q, r]))
    })
}

/// `u`, the descending `s` and `v` (not its adjoint). The factors have as many columns as `columns` says: none,
/// the length of `s`, or their own height.
pub fn svd(a: &Array, columns: [usize; 2]) -> Result<Option<[Array; 3]>> {
    decompose(a, |stack| {
        let thin = columns.iter().all(|&count| count <= stack.side()) && !is_jacobi_batch(a);
        let [u, v] = last_two(a).map(|rows| stack.matrices(rows, if thin { stack.side() } else { rows }));
        let u = u?;
        let s = stack.vectors(stack.a.dtype.to_real())?;
        let v = v?;
        let routine = Routine::Gesvd { s: s.clone(), u: u.clone(), v: v.clone(), vectors: columns != [0, 0], thin };
        let solved = in_range(&u) && in_range(&v) && stack.run(routine)?;
        Ok(solved.then(|| [first_columns(&u, columns[0]), s, first_columns(&v, columns[1])]))
    })
}

/// The ascending eigenvalues and the eigenvectors of the Hermitian matrix with the lower triangle of `a`.
pub fn eigh(a: &Array, with_vectors: bool) -> Result<Option<[Array; 2]>> {
    decompose(a, |stack| {
        let values = stack.vectors(stack.a.dtype.to_real())?;
        let solved = stack.run(Routine::Syev { values: values.clone(), vectors: with_vectors })?;
        Ok(solved.then(|| [values, first_columns(&stack.a, if with_vectors { stack.side() } else { 0 })]))
    })
}

/// Hands `work` a copy of `a`, if the libraries can take it, and brings the results to the precision of `a`.
fn decompose<const N: usize>(
    a: &Array,
    work: impl FnOnce(&Stack) -> Result<Option<[Array; N]>>,
) -> Result<Option<[Array; N]>> {
    let context = a.context();
    if !(context.has_solver() && in_range(a)) {
        return Ok(None);
    }
    let stack = Stack { a: copy::copy(a, wide(a.dtype), &column_major(a))? };
    // The libraries promise nothing for a NaN, not even to stop.
    let flag = context.zeros(DType::I32, &[])?;
    context.launch("flag_not_finite", a.dtype, Work::threads(a.numel()), &[&stack.a, &flag])?;
    if !all_zero(&flag)? {
        return Ok(None);
    }
    let Some(mut parts) = work(&stack)? else { return Ok(None) };
    for part in parts.iter_mut().filter(|part| part.dtype.is_inexact()) {
        *part = part.cast(if part.dtype.is_complex() { a.dtype } else { a.dtype.to_real() })?;
    }
    Ok(Some(parts))
}

/// Finite, column-major matrices in the type that arithmetic is done in, to be decomposed in place.
struct Stack {
    a: Array,
}

impl Stack {
    fn run(&self, routine: Routine<Array>) -> Result<bool> {
        routine.run(&self.a)
    }

    /// The length of the diagonal.
    fn side(&self) -> usize {
        let [rows, columns] = last_two(&self.a);
        rows.min(columns)
    }

    fn shape(&self, each: &[usize]) -> Vec<usize> {
        [&self.a.shape()[..self.a.layout.rank() - 2], each].concat()
    }

    /// Room for a vector as long as the diagonal, for each matrix.
    fn vectors(&self, dtype: DType) -> Result<Array> {
        self.a.context().empty(dtype, &self.shape(&[self.side()]))
    }

    /// Room for another column-major matrix, for each matrix.
    fn matrices(&self, rows: usize, columns: usize) -> Result<Array> {
        let layout = Layout::ordered(&self.shape(&[rows, columns]), &column_major(&self.a));
        self.a.context().allocate(self.a.dtype, layout)
    }
}

/// The batch dimensions, then the columns, then the rows.
fn column_major(a: &Array) -> Sizes {
    let rank = a.layout.rank();
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}

fn narrow(x: &Array, dim: usize, span: Span) -> Array {
    x.view(x.layout.clone().narrow(dim, span))
}

fn first_columns(x: &Array, count: usize) -> Array {
    narrow(x, x.layout.rank() - 1, Span::new(0, count))
}

/// Zeroes what lies outside a triangle of the column-major `a`.
fn keep_triangle(a: &Array, upper: bool) -> Result<()> {
    let transposed = a.transpose_if(true);
    write_triangle(&transposed, &transposed, !upper, 0)
}
