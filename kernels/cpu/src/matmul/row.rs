//! One row times a matrix that is read where it lies, as in inference on one sample.
//!
//! A tile of one row and one panel has too few accumulators to hide the latency of a multiply-add. So this kernel is
//! wider than a panel. It adds the terms in the micro-kernel's order, and so gives the same bits.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use super::Matrix;
use super::tile::{self, Target};
use crate::Real;
use crate::simd::{Vector, dispatch, opaque};

/// The accumulators: two units with a latency of four cycles need as many.
const VECTORS: usize = 8;

/// Whether `a` is one row, and each row of `b` is contiguous and fills a vector.
#[inline]
pub(super) fn suits<T: Real>(a: Matrix<'_, T>, b: Matrix<'_, T>) -> bool {
    a.rows == 1 && !a.paired && b.col_step == 1 && b.cols >= tile::lanes::<T>()
}

/// # Safety
///
/// The factors must [suit](suits) this kernel. The target must have `b.cols` valid elements, which nothing else uses.
#[inline(never)]
pub(super) unsafe fn multiply<T: Real>(target: Target<'_, T>, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    dispatch!(S => {
        let lanes = <T::Vector<S>>::LANES;
        let mut first = 0;
        while first < b.cols {
            // No part may be left narrower than a vector.
            let rest = b.cols - first;
            let width = if rest <= VECTORS * lanes { rest } else { (VECTORS * lanes).min(rest - lanes) };
            // SAFETY: the caller's promise.
            unsafe {
                match width > VECTORS / 2 * lanes {
                    true => part::<T, T::Vector<S>, VECTORS>(&target, a, b, first, width),
                    false => part::<T, T::Vector<S>, { VECTORS / 2 }>(&target, a, b, first, width),
                }
            }
            first += width;
        }
    });
}

/// Computes `width` columns from the `first` on. The vectors that would pass their end move back, and repeat some.
#[inline(always)]
unsafe fn part<T: Real, V: Vector<Element = T>, const VECTORS: usize>(
    target: &Target<'_, T>,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    first: usize,
    width: usize,
) {
    let mut cols = [first; VECTORS];
    for j in 0..VECTORS {
        cols[j] += (j * V::LANES).min(width - V::LANES);
    }
    let mut sums = [V::zero(); VECTORS];
    let scale = V::splat(target.scale);
    // SAFETY: all columns lie within `b` and the target.
    unsafe {
        for term in 0..a.cols {
            let value = *a.data.as_ptr().add(term * a.col_step);
            let row = b.data.as_ptr().add(opaque(term * b.row_step));
            for j in 0..VECTORS {
                sums[j] = V::read(row.add(cols[j])).add_scaled(value, sums[j]);
            }
        }
        // The base may be the target itself, so all of it is read before a repeated column is written.
        for j in 0..VECTORS {
            let place = target.right(cols[j]);
            sums[j] = sums[j].mul_add(scale, V::read(place.base.of(place.data)));
        }
        for j in 0..VECTORS {
            sums[j].write(target.data.add(cols[j]));
        }
    }
}
