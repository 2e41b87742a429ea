//! The symmetric eigenproblem where the results will be rounded to f32.
//!
//! Computing in f64 then leaves eight digits to spare. They allow methods that are about twice as quick as `faer`'s.

use faer::diag::{DiagMut, DiagRef};
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, tridiag};
use faer::linalg::householder::apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect;
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{Conj, MatMut, Par};

use super::tridiagonal::Tridiagonal;
use super::{Failure, Result, asked, keep_lower_triangle, normalize, wanted, workspace};

/// [`Spectral::eigh`](super::Spectral::eigh), but the vectors are accurate only to f32's rounding.
pub fn eigh_in_single_precision(a: &mut [f64], values: &mut [f64], vectors: &mut [f64]) -> Result {
    let n = values.len();
    keep_lower_triangle(a, n);
    let scale = normalize(a)?;
    let mut room = workspace(evd::self_adjoint_evd_scratch::<f64>(n, asked(vectors), Par::Seq, Default::default()))?;
    let stack = MemStack::new(&mut room);

    // The reflections that make `a` tridiagonal are left below its off-diagonal, and their factors in `factors`.
    let mut a = MatMut::from_column_major_slice_mut(a, n, n);
    let block = recommended_block_size::<f64>(n, n);
    let (mut factors, stack) = stack.make_with(block * (n - 1), |_| 0.0);
    let mut factors = MatMut::from_column_major_slice_mut(&mut factors, block, n - 1);
    tridiag::tridiag_in_place(a.as_mut(), factors.as_mut(), Par::Seq, stack, Default::default());
    let tridiagonal = Tridiagonal {
        diagonal: (0..n).map(|i| a[(i, i)]).collect(),
        off_diagonal: (1..n).map(|i| a[(i, i - 1)]).chain([0.0]).collect(),
    };

    decompose(&tridiagonal, values, vectors, stack)?;
    if let Some(vectors) = wanted(vectors, n) {
        let reflections = a.as_ref().submatrix(1, 0, n - 1, n - 1);
        reflect(reflections, factors.as_ref(), Conj::No, vectors.subrows_mut(1, n - 1), Par::Seq, stack);
    }
    values.iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

/// Finds each vector by itself if the values lie far enough apart, and otherwise leaves the matrix to `faer`.
fn decompose(matrix: &Tridiagonal, values: &mut [f64], vectors: &mut [f64], stack: &mut MemStack) -> Result {
    let n = values.len();
    if matrix.eigenvalues(values) && (vectors.is_empty() || are_apart(values)) {
        matrix.eigenvectors(values, vectors);
        return Ok(());
    }
    let diagonal = DiagRef::from_slice(&matrix.diagonal);
    let off_diagonal = DiagRef::from_slice(&matrix.off_diagonal);
    let values = DiagMut::from_slice_mut(values);
    let vectors = wanted(vectors, n);
    evd::tridiagonal_self_adjoint_evd(diagonal, off_diagonal, values, vectors, Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoConvergence)
}

/// Whether the vectors of the ascending `values` come out orthogonal without being made so.
fn are_apart(values: &[f64]) -> bool {
    /// A value's error is about 1e-15 of the norm. Divided by this share of the norm, it is below f32's rounding.
    const LEAST_GAP: f64 = 1e-7;

    let norm = values[0].abs().max(values[values.len() - 1].abs());
    values.windows(2).all(|pair| pair[1] - pair[0] > LEAST_GAP * norm)
}
