//! Copies a strided matrix into adjacent rows, transposing in registers where it must.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::slice;

use super::Matrix;
use super::matrix::extent;
use crate::Real;
use crate::simd::{MOST_LANES, Vector, dispatch, opaque, prefetch};

/// A matrix with so few rows or columns, such as the three colours of some pixels, is transposed more quickly one
/// element at a time than in vectors that are mostly empty.
const NARROW: usize = 3;
/// The rows of a row-major matrix that are packed into several panels side by side. The prefetcher would not follow
/// more.
pub(super) const ROWS_AT_ONCE: usize = 16;
/// How many bytes of the coming rows are prefetched. Rows lie far apart, so the processor does not foresee the next
/// one. This is about what is in flight when one core reads from memory at its full speed.
const PREFETCH_BYTES: usize = 2 << 10;

/// Copies `from` into rows that start `step` apart, and writes nothing between them.
#[inline]
pub fn copy_matrix<T: Real>(to: &mut [T], step: usize, from: Matrix<'_, T>) {
    assert!(extent([from.rows, from.cols], [step, 1]) <= to.len());
    // SAFETY: checked above.
    unsafe { copy_rows(to.as_mut_ptr(), step, from, from.cols) }
}

/// Copies `from` into rows that start `step` apart, and fills the last vector of each with zeros.
#[inline]
pub(crate) fn pack<T: Real>(to: &mut [T], step: usize, from: Matrix<'_, T>) {
    let width = from.cols.next_multiple_of(super::tile::lanes::<T>());
    assert!(extent([from.rows, width], [step, 1]) <= to.len());
    // SAFETY: checked above.
    unsafe { copy_rows(to.as_mut_ptr(), step, from, width) }
}

/// Packs `from` as panels of `width` columns that start `panel_len` apart, and reads it in the order of its memory.
pub(crate) fn pack_panels<T: Real>(to: &mut [T], [panel_len, width]: [usize; 2], from: Matrix<'_, T>) {
    let rows_at_once = if from.col_step == 1 { ROWS_AT_ONCE } else { from.rows.max(1) };
    for first in (0..from.rows).step_by(rows_at_once) {
        for (panel, col) in (0..from.cols).step_by(width).enumerate() {
            let part = from.block(first..from.rows.min(first + rows_at_once), col..from.cols.min(col + width));
            pack(&mut to[panel * panel_len + first * width..], width, part);
        }
    }
}

/// # Safety
///
/// `width` elements of each row must be writable. It is `from.cols`, or that rounded up to whole vectors.
#[inline(never)]
pub(crate) unsafe fn copy_rows<T: Real>(to: *mut T, step: usize, from: Matrix<'_, T>, width: usize) {
    // SAFETY: the caller's promise, and the invariant of `Matrix`.
    unsafe {
        if from.rows.min(width) <= NARROW && width == from.cols && from.col_step != 1 {
            // Of the rows and of the columns: their number, and their steps in the source and in the copy.
            let sides = [[from.rows, from.row_step, step], [width, from.col_step, 1]];
            let [short, long] = if from.rows < width { sides } else { [sides[1], sides[0]] };
            for line in 0..short[0] {
                let source = from.data.as_ptr().wrapping_add(line * short[1]);
                let to = to.wrapping_add(line * short[2]);
                (0..long[0]).for_each(|index| *to.add(index * long[2]) = *source.add(index * long[1]));
            }
        } else if from.col_step == 1 && (from.cols > 1 || from.row_step != 1 || step != 1) {
            dispatch!(S => straight::<T, T::Vector<S>>(to, step, from, width));
        } else if from.row_step == 1 {
            dispatch!(S => transposed::<T, T::Vector<S>>(to, step, from, width));
        } else {
            for row in 0..from.rows {
                for (col, to) in slice::from_raw_parts_mut(to.add(row * step), width).iter_mut().enumerate() {
                    *to = if col < from.cols { from.at(row, col) } else { T::zero() };
                }
            }
        }
    }
}

/// For a source whose rows are contiguous.
#[inline(always)]
unsafe fn straight<T: Real, V: Vector<Element = T>>(to: *mut T, step: usize, from: Matrix<'_, T>, width: usize) {
    let whole = from.cols / V::LANES * V::LANES;
    // A shift spares a division, and no row is fetched in less than a cache line.
    let rows_ahead = (PREFETCH_BYTES >> (from.cols * size_of::<T>()).max(64).ilog2()).max(1);
    for row in 0..from.rows {
        // SAFETY: see `copy_rows`.
        unsafe {
            let source = from.data.as_ptr().wrapping_add(row * from.row_step);
            let to = to.wrapping_add(row * step);
            for col in (0..whole).step_by(V::LANES) {
                prefetch(source.wrapping_add(rows_ahead * from.row_step + col));
                V::read(source.add(col)).write(to.add(col));
            }
            if whole < from.cols {
                V::load_partial(slice::from_raw_parts(source.add(whole), from.cols - whole))
                    .store_up_to(slice::from_raw_parts_mut(to.add(whole), width - whole));
            }
        }
    }
}

/// For a source whose columns are contiguous. It goes by squares of `LANES` vectors.
#[inline(always)]
unsafe fn transposed<T: Real, V: Vector<Element = T>>(to: *mut T, step: usize, from: Matrix<'_, T>, width: usize) {
    let whole_rows = from.rows / V::LANES * V::LANES;
    for col in (0..from.cols).step_by(V::LANES) {
        let cols = V::LANES.min(from.cols - col);
        let source = from.data.as_ptr().wrapping_add(col * from.col_step);
        let to = to.wrapping_add(col);
        let mut square = [V::zero(); MOST_LANES];
        let mut row = 0;
        // SAFETY: see `copy_rows`.
        unsafe {
            while cols == V::LANES && row < whole_rows {
                // One pointer that moves on takes fewer registers than one for each column.
                let mut column = source.add(row);
                for j in 0..V::LANES {
                    prefetch(column.wrapping_add(V::LANES * from.col_step));
                    square[j] = V::read(column);
                    column = column.wrapping_add(opaque(from.col_step));
                }
                square = V::transpose(square);
                let mut line = to.add(row * step);
                for i in 0..V::LANES {
                    square[i].write(line);
                    line = line.wrapping_add(opaque(step));
                }
                row += V::LANES;
            }
            for row in (row..from.rows).step_by(V::LANES) {
                let rows = V::LANES.min(from.rows - row);
                square = [V::zero(); MOST_LANES];
                for j in 0..V::LANES {
                    if j < cols {
                        square[j] = V::load_partial(slice::from_raw_parts(source.add(j * from.col_step + row), rows));
                    }
                }
                square = V::transpose(square);
                for i in 0..V::LANES {
                    if i < rows {
                        square[i].store_up_to(slice::from_raw_parts_mut(to.add((row + i) * step), width - col));
                    }
                }
            }
        }
    }
}
