//! The Cholesky factorization, with and without pivoting. Only the lower triangle is read.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::columns::{Sweep, conj, copy_rows, divide, for_groups, subtract, transposed};
use super::{Stack, not_finite, with_field};
use crate::matmul::{Matrix, add_product};
use crate::{Array, DType, Element, Error, Result, Wide};

/// The lower triangular `l` with `a = l lᴴ`.
pub fn cholesky(a: &Array) -> Result<Array> {
    let stack = Stack::of(a);
    let n = stack.rows;
    with_field!(a.dtype, T => {
        let mut factor = stack.copy(a, T::DTYPE)?;
        stack.for_each([&mut factor], &|[a]| Cholesky { n }.run(cast_slice_mut::<u8, T>(a), n, 0..n))?;
        factor.cast(a.dtype)
    })
}

struct Cholesky {
    n: usize,
}

impl<T: Wide> Sweep<T> for Cholesky {
    const BLOCK: usize = 128;

    fn leaf(&mut self, a: &mut [T], columns: Range<usize>) -> Result<()> {
        let n = self.n;
        for j in columns.clone() {
            let (earlier, column) = a[columns.start * n..(j + 1) * n].split_at_mut((j - columns.start) * n);
            earlier.chunks(n).for_each(|earlier| subtract(&mut column[j..], conj(earlier[j]), &earlier[j..]));
            let pivot = column[j].to_double();
            if pivot <= 0.0 || pivot.is_nan() {
                let cause = format!("the matrix is not positive-definite: its leading minor of order {} is not", j + 1);
                return Err(Error::Numerical(cause));
            }
            finish(column, j, pivot);
        }
        Ok(())
    }

    fn apply(&self, panel: &[T], columns: Range<usize>, rest: &mut [T]) -> Result<()> {
        let n = self.n;
        for_groups(rest, n, columns.len() * (n - columns.end), &|first, group| {
            let start = columns.end + first;
            let width = group.len() / n;
            let weights = copy_rows(panel, n, start..start + width, |x| T::zero() - conj(x))?;
            let weights = Matrix::dense(weights.as_slice(), columns.len(), width).t();
            add_product(&mut group[start..], n, T::one(), weights, transposed(panel, n, start..n));
            Ok(())
        })
    }
}

/// Turns column `j` of the Schur complement into that of the factor.
fn finish<T: Wide>(column: &mut [T], j: usize, pivot: f64) {
    let root = T::narrow(pivot.sqrt());
    column[..j].fill(T::zero());
    column[j] = root;
    divide(&mut column[j + 1..], root);
}

/// A lower triangular `l`, an i64 permutation `p` and an i64 rank, with `a[p][:, p] = l lᴴ` for a semidefinite `a`.
/// It stops at a pivot of `tolerance` or less: by default, the side times epsilon times the largest diagonal element.
pub fn cholesky_pivoted(a: &Array, tolerance: Option<f64>) -> Result<[Array; 3]> {
    let stack = Stack::of(a);
    let n = stack.rows;
    let epsilon = if a.dtype.to_real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let mut order = stack.vectors(DType::I64, n)?;
    let mut rank = Array::zeros(DType::I64, stack.batch)?;
    let factor = with_field!(a.dtype, T => {
        let mut matrices = stack.copy(a, T::DTYPE)?;
        let mut factor = stack.matrices(T::DTYPE, n, n)?;
        stack.for_each([&mut matrices, &mut factor, &mut order, &mut rank], &|[a, factor, order, rank]| {
            let stop = |largest: f64| tolerance.unwrap_or(n as f64 * epsilon * largest);
            let found = pivoted::<T>(cast_slice_mut(a), cast_slice_mut(factor), cast_slice_mut(order), &stop)?;
            cast_slice_mut(rank)[0] = found as i64;
            Ok(())
        })?;
        factor
    });
    Ok([factor.cast(a.dtype)?, order, rank])
}

fn pivoted<T: Wide>(a: &[T], factor: &mut [T], order: &mut [i64], stop: &dyn Fn(f64) -> f64) -> Result<usize> {
    let n = order.len();
    if !(0..n).all(|j| a[j * n..][j..n].iter().all(|x| x.to_complex().is_finite())) {
        return Err(not_finite());
    }
    order.iter_mut().zip(0..).for_each(|(to, index)| *to = index);
    let element = |i: usize, j: usize| if i >= j { a[j * n + i] } else { conj(a[i * n + j]) };
    let mut diagonal: Vec<f64> = (0..n).map(|i| element(i, i).to_double()).collect();
    let stop = stop(diagonal.iter().copied().fold(0.0, f64::max));
    for j in 0..n {
        let best = (j..n).fold(j, |best, i| if diagonal[i] > diagonal[best] { i } else { best });
        if diagonal[best] <= stop {
            return Ok(j);
        }
        order.swap(j, best);
        diagonal.swap(j, best);
        let (earlier, column) = factor[..(j + 1) * n].split_at_mut(j * n);
        (j..n).for_each(|i| column[i] = element(order[i] as usize, order[j] as usize));
        for earlier in earlier.chunks_mut(n) {
            earlier.swap(j, best);
            subtract(&mut column[j..], conj(earlier[j]), &earlier[j..]);
        }
        finish(column, j, diagonal[j]);
        (j + 1..n).for_each(|i| diagonal[i] -= column[i].to_complex().norm_sqr());
    }
    Ok(n)
}
