//! Singular values and eigenvalues, computed in double precision. Vectors that are not wanted come back empty.

use bytemuck::cast_slice_mut as cast;
use num_complex::Complex64;
use tapegrad_numerics::spectral::{Failure, Spectral};

use super::{Stack, not_finite};
use crate::{Array, DType, Error, Result, Wide};

/// `u`, the descending `s` and `v` (not its adjoint). The factors have as many columns as `columns` says: none,
/// the length of `s`, or their own height.
pub fn svd(a: &Array, columns: [usize; 2]) -> Result<[Array; 3]> {
    fn run<T: Wide + Spectral>(a: &Array, [left, right]: [usize; 2]) -> Result<[Array; 3]> {
        let stack = Stack::of(a);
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
            T::svd(cast(a), stack.rows, cast(s), cast(u), cast(v)).map_err(explain)
        })?;
        Ok([u.cast(a.dtype)?, s.cast(a.dtype.to_real())?, v.cast(a.dtype)?])
    }
    if a.dtype.is_complex() { run::<Complex64>(a, columns) } else { run::<f64>(a, columns) }
}

/// The ascending eigenvalues and the eigenvectors of the Hermitian matrix with the lower triangle of `a`.
pub fn eigh(a: &Array, with_vectors: bool) -> Result<[Array; 2]> {
    fn run<T: Wide + Spectral>(a: &Array, with_vectors: bool) -> Result<[Array; 2]> {
        let [values, vectors] = eigen(a, [T::DTYPE, DType::F64, T::DTYPE], with_vectors, &|[a, values, vectors]| {
            T::eigh(cast(a), cast(values), cast(vectors)).map_err(explain)
        })?;
        Ok([values.cast(a.dtype.to_real())?, vectors.cast(a.dtype)?])
    }
    if a.dtype.is_complex() { run::<Complex64>(a, with_vectors) } else { run::<f64>(a, with_vectors) }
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
