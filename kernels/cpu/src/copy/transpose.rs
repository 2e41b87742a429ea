//! Copies whose source and target have different innermost dimensions. They go by squares, so that both arrays are used
//! by whole cache lines.

use std::slice;

use bytemuck::Pod;

use crate::iterate::Walk;
use crate::matmul::pack::copy_rows;
use crate::matmul::{Matrix, Pieces};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Layout, Real};

/// The side of a square that is transposed at once: it uses whole cache lines of both arrays.
pub(super) const BLOCK: usize = 16;

/// Copies when the target's innermost dimension is not the source's, which is `across`.
pub(super) fn transpose<T: Pod + Send + Sync>(
    target: &mut [T],
    to: &Layout,
    source: &[T],
    from: &Layout,
    across: usize,
) {
    /// A task writes runs of at least this many elements, since memory is slow to take single cache lines.
    const NARROWEST_TASK: usize = 4 * BLOCK;
    /// The rows that are written together. Rows a power of two apart share few cache sets, and more would evict each
    /// other while they are half written.
    const BAND: usize = 2 * BLOCK;

    let row_step = to.strides[across];
    let mut rest = to.shape.clone();
    rest[across] = 1;
    let walk = Walk::new(&rest, [&to.strides, &from.strides]);
    let target = Disjoint::new(target);
    let steps = [walk.strides[1], row_step];
    let row_pieces = Pieces::new(to.shape[across], GRAIN / NARROWEST_TASK, BAND);
    let width = (GRAIN / to.shape[across]).next_multiple_of(BLOCK).max(NARROWEST_TASK);
    let column_pieces = walk.numel().div_ceil(width);
    threads::for_each(row_pieces.count * column_pieces, |task| {
        let rows = row_pieces.get(task / column_pieces);
        let first = task % column_pieces * width;
        for top in rows.clone().step_by(BAND) {
            let height = BAND.min(rows.end - top);
            let band = target.as_ptr().wrapping_add(top * row_step);
            let source = &source[top..];
            walk.for_runs(first..walk.numel().min(first + width), |[to, from], len| {
                let corner = band.wrapping_add(to);
                let source = &source[from..];
                // SAFETY: each task has its own block of the target.
                unsafe {
                    let is_done = as_floats::<T, f32>(corner, source, [height, len], steps)
                        || as_floats::<T, f64>(corner, source, [height, len], steps);
                    if !is_done {
                        by_squares(corner, source, [height, len], steps);
                    }
                }
            });
        }
    });
}

/// Copies a column-major matrix to a row-major one. `steps` are those of the source's columns and of the target's rows.
///
/// # Safety
///
/// The target's rows must be writable.
unsafe fn by_squares<T: Pod>(target: *mut T, source: &[T], [rows, columns]: [usize; 2], steps: [usize; 2]) {
    let [column_step, row_step] = steps;
    let mut square = [[T::zeroed(); BLOCK]; BLOCK];
    for (column, row) in (0..columns).step_by(BLOCK).flat_map(|c| (0..rows).step_by(BLOCK).map(move |r| (c, r))) {
        let wide = BLOCK.min(columns - column);
        let high = BLOCK.min(rows - row);
        for j in 0..wide {
            let line = &source[(column + j) * column_step + row..][..high];
            square.iter_mut().zip(line).for_each(|(square_row, &value)| square_row[j] = value);
        }
        for (i, square_row) in square[..high].iter().enumerate() {
            // SAFETY: the caller's promise.
            let line = unsafe { slice::from_raw_parts_mut(target.add((row + i) * row_step + column), wide) };
            match <&mut [T; BLOCK]>::try_from(&mut *line) {
                Ok(whole) => *whole = *square_row,
                Err(_) => line.copy_from_slice(&square_row[..wide]),
            }
        }
    }
}

/// [`by_squares`] in vectors of `F`, whose shuffles move any bits unchanged. It returns false, having done nothing,
/// unless the elements have that type's size and alignment.
#[inline(always)]
unsafe fn as_floats<T: Pod, F: Real>(target: *mut T, source: &[T], shape: [usize; 2], steps: [usize; 2]) -> bool {
    let [column_step, row_step] = steps;
    let suits = const { size_of::<T>() == size_of::<F>() }
        && source.as_ptr().cast::<F>().is_aligned()
        && target.cast::<F>().is_aligned();
    if suits {
        let matrix = Matrix::<F>::new(bytemuck::cast_slice(source), shape, [1, column_step]);
        // SAFETY: the caller's promise.
        unsafe { copy_rows(target.cast(), row_step, matrix, shape[1]) };
    }
    suits
}
