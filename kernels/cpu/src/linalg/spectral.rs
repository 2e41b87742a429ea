//! Singular values and eigenvalues, computed in double precision. Vectors that are not wanted come back empty.

use bytemuck::cast_slice_mut as cast;
use num_complex::Complex64;
use tapegrad_numerics::spectral::{Failure, Spectral, eigh_in_single_precision};

use super::{Stack, not_finite};
use crate::matmul::{Matrix, product};
use crate::{Array, Buffer, DType, Error, Result, Wide};

/// `u`, the descending `s` and `v` (not its adjoint). The factors have as many columns as `columns` says: none,
/// the length of `s`, or their own height.
pub fn svd(a: &Array, columns: [usize; 2]) -> Result<[Array; 3]> {
    fn run<T: Wide + Spectral>(a: &Array, [left, right]: [usize; 2]) -> Result<[Array; 3]> {
        let stack = Stack::of(a);
        let is_single = a.dtype == DType::F32;
        let mut work = stack.copy(a, T::DTYPE)?;
        let mut s = stack.vectors(DType::F64, stack.side())?;
        let mut u = stack.matrices(T::DTYPE, stack.rows, left)?;
        let mut v = stack.matrices(T::DTYPE, stack.cols, right)?;
        stack.for_each([&mut work, &mut s, &mut u, &mut v], &|[a, s, u, v]| {
            if a.is_empty() {
                // Only the longer side has a factor, and any basis will do.
                let side = stack.rows.max(stack.cols);
                cast(if u.is_empty() { v } else { u }).iter_mut().step_by(side + 1).for_each(|x| *x = T::one());
                return Ok(());
            }
            if is_single && u.is_empty() && v.is_empty() && by_gram_matrix(cast(a), stack.rows, cast(s))? {
                return Ok(());
            }
            T::svd(cast(a), stack.rows, cast(s), cast(u), cast(v)).map_err(explain)
        })?;
        Ok([u.cast(a.dtype)?, s.cast(a.dtype.to_real())?, v.cast(a.dtype)?])
    }
    if a.dtype.is_complex() { run::<Complex64>(a, columns) } else { run::<f64>(a, columns) }
}

/// Finds the singular values of a matrix in single precision as the roots of the eigenvalues of `aᵀ a` or `a aᵀ`, in
/// less than half the time. That squares the condition number, so it returns false unless f64 has the digits to spare.
/// A matrix of low rank then takes a third longer than it would without the attempt.
fn by_gram_matrix(a: &[f64], rows: usize, values: &mut [f64]) -> Result<bool> {
    /// An eigenvalue's error is about 1e-16 of the largest. Down to this share of that, it is below f32's rounding.
    const LEAST_EIGENVALUE: f64 = 1e-8;

    let side = values.len();
    let a = Matrix::new(a, [rows, a.len() / rows], [1, rows]);
    let wide = if rows == side { a } else { a.t() };
    let mut gram = Buffer::scratch::<f64>(side * side)?;
    product(gram.as_mut_slice(), side, wide, wide.t());
    eigh_in_single_precision(gram.as_mut_slice(), values, &mut []).map_err(explain)?;
    let is_accurate = values[0] >= LEAST_EIGENVALUE * values[side - 1];
    values.reverse();
    values.iter_mut().for_each(|value| *value = value.sqrt());
    Ok(is_accurate)
}

/// The ascending eigenvalues and the eigenvectors of the Hermitian matrix with the lower triangle of `a`.
pub fn eigh(a: &Array, with_vectors: bool) -> Result<[Array; 2]> {
    type Routine<T> = fn(&mut [T], &mut [f64], &mut [T]) -> std::result::Result<(), Failure>;

    fn run<T: Wide>(a: &Array, with_vectors: bool, routine: Routine<T>) -> Result<[Array; 2]> {
        let [values, vectors] = eigen(a, [T::DTYPE, DType::F64, T::DTYPE], with_vectors, &|[a, values, vectors]| {
            routine(cast(a), cast(values), cast(vectors)).map_err(explain)
        })?;
        Ok([values.cast(a.dtype.to_real())?, vectors.cast(a.dtype)?])
    }
    match a.dtype {
        DType::Complex64 | DType::Complex128 => run(a, with_vectors, Complex64::eigh),
        DType::F32 => run(a, with_vectors, eigh_in_single_precision),
        _ => run(a, with_vectors, f64::eigh),
    }
}

/// The complex eigenvalues, and eigenvectors of unit length whose largest component is real.
pub fn eig(a: &Array, with_vectors: bool) -> Result<[Array; 2]> {
    fn run<T: Wide + Spectral>(a: &Array, with_vectors: bool) -> Result<[Array; 2]> {
        eigen(a, [T::DTYPE, DType::Complex128, DType::Complex128], with_vectors, &|[a, values, vectors]| {
            T::eig(cast(a), cast(values), cast(vectors)).map_err(explain)
        })
    }
    let [values, vectors] = if a.dtype.is_complex() { run::<Complex64> } else { run::<f64> }(a, with_vectors)?;
    Ok([values.cast(a.dtype.to_complex())?, vectors.cast(a.dtype.to_complex())?])
}

/// Runs `task` on a matrix, its values and its vectors, which have the given dtypes.
fn eigen(a: &Array, dtypes: [DType; 3], with_vectors: bool, task: &super::Task<'_, 3>) -> Result<[Array; 2]> {
    let stack = Stack::of(a);
    let mut work = stack.copy(a, dtypes[0])?;
    let mut values = stack.vectors(dtypes[1], stack.rows)?;
    let mut vectors = stack.matrices(dtypes[2], stack.rows, if with_vectors { stack.rows } else { 0 })?;
    stack.for_each([&mut work, &mut values, &mut vectors], task)?;
    Ok([values, vectors])
}

fn explain(failure: Failure) -> Error {
    match failure {
        Failure::NotFinite => not_finite(),
        Failure::NoConvergence => Error::Numerical("the decomposition did not converge".into()),
        Failure::OutOfMemory(bytes) => Error::OutOfMemory(bytes),
    }
}
