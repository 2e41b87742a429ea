//! Convolution with one channel per group. It follows the micro-kernel's loops, but column `j` of the panel meets
//! the value that lies `j` after each element of the left factor, so nothing is broadcast.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::slice;

use crate::Real;
use crate::matmul::tile::{Left, Panel, Target, finish, opaque};
use crate::simd::{Vector, dispatch};

/// Sums in flight at once: enough to hide the latency of a multiply-add, and all the taps of a 3 by 3 filter.
const ROWS: usize = 9;

/// # Safety
///
/// As for [`crate::matmul::tile::multiply`], with `panel.cols` valid values at each element of `left`.
pub(super) unsafe fn multiply<T: Real>(left: &Left<'_, T>, panel: Panel<T>, target: &Target<'_, T>) {
    dispatch!(S => for first in (0..left.rows).step_by(ROWS) {
        for col in (0..panel.cols).step_by(<T::Vector<S>>::LANES) {
            // SAFETY: the caller's promise.
            unsafe {
                if panel.cols - col >= <T::Vector<S>>::LANES {
                    tile::<T, T::Vector<S>, true>(left, [first, col], panel, target);
                } else {
                    tile::<T, T::Vector<S>, false>(left, [first, col], panel, target);
                }
            }
        }
    });
}

#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const WHOLE: bool>(
    left: &Left<'_, T>,
    [first, col]: [usize; 2],
    panel: Panel<T>,
    target: &Target<'_, T>,
) {
    let cols = if WHOLE { V::LANES } else { panel.cols - col };
    let mut rows = [left.data; ROWS];
    for i in 0..ROWS {
        rows[i] = left.data.wrapping_add(left.starts.of((first + i).min(left.rows - 1)) + col);
    }
    let mut sums = [[V::zero()]; ROWS];
    for &[offset, start] in left.runs {
        for term in 0..left.run {
            let offset = opaque(offset + term * left.step);
            // SAFETY: the caller vouches for both factors.
            unsafe {
                let right = V::read(panel.data.add(start + term * panel.step + col));
                for i in 0..ROWS {
                    let from = rows[i].add(offset);
                    let value = if WHOLE { V::read(from) } else { V::load_partial(slice::from_raw_parts(from, cols)) };
                    sums[i][0] = value.mul_add(right, sums[i][0]);
                }
            }
        }
    }
    // SAFETY: the caller vouches for the target.
    unsafe { finish(sums, first..left.rows, cols, &target.right(col)) }
}
