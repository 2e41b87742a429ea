//! Convolution with one channel per group. It follows the micro-kernel's loops, but column `j` of the panel meets
//! the value that lies `j` after each element of the left factor, so nothing is broadcast.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::slice;

use crate::Real;
use crate::matmul::tile::{Left, Panel, Target, finish};
use crate::simd::{Simd, Vector, dispatch, opaque};

/// A depthwise multiply-add loads an operand of its own, so in cutting tasks it counts as this many of a product's.
pub(super) const COST: usize = 8;
/// The rows of accumulators: enough to hide the latency of a multiply-add, and all the taps of a 3 by 3 filter.
const ROWS: usize = 9;

/// # Safety
///
/// As for [`crate::matmul::tile::multiply`], with `panel.cols` valid values at each element of `left`.
pub(super) unsafe fn multiply<T: Real>(left: &Left<'_, T>, panel: Panel<T>, target: &Target<'_, T>) {
    dispatch!(S => for first in (0..left.rows).step_by(ROWS) {
        let mut rows = [left.data; ROWS];
        let mut col = 0;
        let lanes = <T::Vector<S>>::LANES;
        for i in 0..ROWS {
            rows[i] = left.data.wrapping_add(left.starts.of((first + i).min(left.rows - 1)));
        }
        while col < panel.cols {
            // SAFETY: the caller's promise.
            col += unsafe {
                if const { S::REGISTERS >= 32 } && panel.cols - col >= 2 * lanes {
                    tile::<T, T::Vector<S>, 2, true>(left, &rows, [first, col], panel, target)
                } else if panel.cols - col >= lanes {
                    tile::<T, T::Vector<S>, 1, true>(left, &rows, [first, col], panel, target)
                } else {
                    tile::<T, T::Vector<S>, 1, false>(left, &rows, [first, col], panel, target)
                }
            };
        }
    });
}

/// Computes `ROWS` rows from `first` on, from column `col` on, and returns how many columns that was.
#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const VECTORS: usize, const WHOLE: bool>(
    left: &Left<'_, T>,
    rows: &[*const T; ROWS],
    [first, col]: [usize; 2],
    panel: Panel<T>,
    target: &Target<'_, T>,
) -> usize {
    let cols = if WHOLE { VECTORS * V::LANES } else { panel.cols - col };
    let mut accumulators = [[V::zero(); VECTORS]; ROWS];
    for &[offset, start] in left.runs {
        for term in 0..left.run {
            let offset = opaque(offset + term * left.step + col);
            for j in 0..VECTORS {
                // SAFETY: the caller vouches for both factors.
                unsafe {
                    let right = V::read(panel.data.add(start + term * panel.step + col + j * V::LANES));
                    for i in 0..ROWS {
                        let from = rows[i].add(offset + j * V::LANES);
                        let value =
                            if WHOLE { V::read(from) } else { V::load_partial(slice::from_raw_parts(from, cols)) };
                        accumulators[i][j] = value.mul_add(right, accumulators[i][j]);
                    }
                }
            }
        }
    }
    // SAFETY: the caller vouches for the target.
    unsafe { finish(accumulators, first..left.rows, cols, &target.right(col)) };
    cols
}
