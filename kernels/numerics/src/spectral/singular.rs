//! The singular value decomposition.
//!
//! `faer` has two methods. Its divide and conquer finds the vectors of a large matrix several times as fast as its QR
//! iteration. But in version 0.24, where singular values repeat, as those of a projection or of a matrix of low rank
//! do, it can be wrong in the fourth digit, or leave them out of order. So its result is checked, and the QR iteration
//! runs if that fails.

use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::{Auto, MatRef, Par, Spec};

use super::{Result, Scalar, normalize, real, real_values, scattered, wanted};

/// See [`Spectral::svd`](super::Spectral::svd).
pub(super) fn svd<T: Scalar>(a: &mut [T], rows: usize, s: &mut [f64], u: &mut [T], v: &mut [T]) -> Result {
    let scale = normalize(a)?;
    let dividing: SvdParams = Auto::<T>::auto();
    let may_divide = s.len() >= dividing.recursion_threshold && !u.is_empty() && !v.is_empty();
    let is_done = may_divide
        && decompose(a, rows, s, [u, v], dividing).is_ok()
        && s.iter().rev().is_sorted()
        && multiplies_back(a, rows, s, u, v);
    if !is_done {
        decompose(a, rows, s, [u, v], SvdParams { recursion_threshold: usize::MAX, ..dividing })?;
    }
    s.iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

fn decompose<T: Scalar>(a: &[T], rows: usize, s: &mut [f64], [u, v]: [&mut [T]; 2], params: SvdParams) -> Result {
    let columns = a.len() / rows;
    let extent = |factor: &[T], side: usize| match factor.len() {
        0 => ComputeSvdVectors::No,
        len if len == side * s.len() => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let params = Spec::new(params);
    let need = svd::svd_scratch::<T>(rows, columns, extent(u, rows), extent(v, columns), Par::Seq, params);
    let a = MatRef::from_column_major_slice(a, rows, columns);
    let u = wanted(u, rows);
    let v = wanted(v, columns);
    real_values(s, 1.0, need, |s, stack| svd::svd(a, s, u, v, Par::Seq, stack, params).is_ok())
}

/// Whether `a v x = u diag(s) x` up to rounding, for one vector `x` that has a share of every direction.
fn multiplies_back<T: Scalar>(a: &[T], rows: usize, s: &[f64], u: &[T], v: &[T]) -> bool {
    let columns = a.len() / rows;
    let x: Vec<f64> = (0..s.len()).map(scattered).collect();
    let v_x = times(v, columns, x.iter().map(|&x| real(x)));
    let left = times(a, rows, v_x.into_iter());
    let right = times(u, rows, x.iter().zip(s).map(|(x, s)| real(x * s)));
    // A sound result's elements are off by up to a tenth of this.
    let tolerance = 4.0 * f64::EPSILON * (rows + columns) as f64 * s[0];
    left.into_iter().zip(right).all(|(left, right)| (left - right).l1_norm() <= tolerance)
}

/// The product of a vector and as many columns of a matrix as it has elements.
fn times<T: Scalar>(matrix: &[T], rows: usize, vector: impl Iterator<Item = T>) -> Vec<T> {
    let mut sums = vec![real::<T>(0.0); rows];
    for (column, factor) in matrix.chunks(rows).zip(vector) {
        sums.iter_mut().zip(column).for_each(|(sum, &value)| *sum += value * factor);
    }
    sums
}
