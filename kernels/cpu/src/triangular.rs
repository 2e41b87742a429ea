//! The triangles of matrices, and triangular systems.
//!
//! A system is solved by halving it, so that nearly all the arithmetic is matrix products. The columns of the
//! right-hand side are independent. A task copies some into a row-major buffer and solves there.

use bytemuck::cast_slice_mut;
use num_complex::Complex64;
use tapegrad_core::ops::triangular::{Triangle, TriangularKernels};

use crate::linalg::divide;
use crate::matmul::{Matrix, Pieces, TASK, add_product, copy_matrix, last_two, pair_up, widened};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Result, Wide};

/// Systems of up to this many rows are solved by plain substitution, as a product would not repay its set-up.
const SMALLEST: usize = 8;
/// The columns that one task solves for. They fill the micro-kernel's widest panel, and more would make fewer tasks.
const COLUMNS: usize = 64;
/// Columns are cut at multiples of the widest vector.
const COLUMN_UNIT: usize = 16;
/// The multiply-adds that repay a task. Small systems run well below the speed of a product, so it takes fewer.
const PER_TASK: usize = TASK / 8;

impl TriangularKernels<Buffer> for Cpu {
    fn keep_triangle(self, x: &Array, upper: bool, diagonal: i64) -> Result<Array> {
        // Decompositions give column-major matrices, whose transposes need no copy.
        if x.transpose_if(true).layout.is_contiguous() && !x.layout.is_contiguous() {
            return Ok(triangle_by_rows(&x.transpose_if(true), !upper, diagonal.saturating_neg())?.transpose_if(true));
        }
        triangle_by_rows(&x.contiguous()?, upper, diagonal)
    }

    fn triangular_solve(self, a: &Array, b: &Array, triangle: Triangle) -> Result<Array> {
        let solve = match a.dtype {
            DType::F64 => batched::<f64>,
            DType::Complex64 | DType::Complex128 => batched::<Complex64>,
            _ => batched::<f32>,
        };
        solve(a, b, triangle)?.cast(a.dtype)
    }
}

/// Each row of the row-major `x` is cut in two, of which one part is copied and the other cleared.
fn triangle_by_rows(x: &Array, upper: bool, diagonal: i64) -> Result<Array> {
    let mut out = Array::empty(x.dtype, x.shape())?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let [rows, columns] = last_two(x.shape());
    let size = x.dtype.size();
    let row_bytes = columns * size;
    let rows_per_task = GRAIN.div_ceil(columns);
    threads::for_chunks(out.bytes_mut(), rows_per_task * row_bytes, |task, out| {
        let first = task * rows_per_task;
        let pairs = out.chunks_mut(row_bytes).zip(x.bytes()[first * row_bytes..].chunks(row_bytes));
        for ((to, from), row) in pairs.zip((first % rows..rows).chain((0..rows).cycle())) {
            let edge = diagonal.saturating_add(row as i64 + i64::from(!upper)).clamp(0, columns as i64) as usize * size;
            let (kept, cleared) = if upper { (edge..row_bytes, 0..edge) } else { (0..edge, edge..row_bytes) };
            to[kept.clone()].copy_from_slice(&from[kept]);
            to[cleared].fill(0);
        }
    });
    Ok(out)
}

fn batched<T: Wide>(a: &Array, b: &Array, triangle: Triangle) -> Result<Array> {
    let a = widened::<T>(a)?;
    let b = widened::<T>(b)?;
    let [n, k] = last_two(b.shape());
    let (mut shape, pairs) = pair_up(&a.layout, &b.layout)?;
    shape.extend([n, k]);
    let mut out = Array::empty(T::DTYPE, &shape)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let columns = Pieces::new(k, COLUMNS, COLUMN_UNIT);
    let batches = Pieces::new(pairs.numel(), PER_TASK.div_ceil(n * n * k.min(COLUMNS)), 1);
    let target = Disjoint::new(out.data_mut::<T>());
    threads::try_for_each(batches.count * columns.count, |task| {
        let cols = columns.get(task % columns.count);
        let mut scratch = Buffer::scratch::<T>(n * cols.len())?;
        let x = scratch.as_mut_slice::<T>();
        for batch in batches.get(task / columns.count) {
            let [i, j] = pairs.offsets(batch);
            let a = Matrix::new(&a.data()[i..], [n, n], last_two(&a.layout.strides));
            let b = Matrix::new(&b.data()[j..], [n, k], last_two(&b.layout.strides));
            gather(x, b.block(0..n, cols.clone()));
            solve_in_place(a, x, cols.len(), triangle);
            for (row, values) in x.chunks_exact(cols.len()).enumerate() {
                // SAFETY: each task has its own matrices or columns.
                unsafe { target.slice((batch * n + row) * k + cols.start, cols.len()) }.copy_from_slice(values);
            }
        }
        Ok(())
    })?;
    Ok(out)
}

/// Copies `from` into the row-major `to`.
fn gather<T: Wide>(to: &mut [T], from: Matrix<'_, T>) {
    let [_, cols] = from.shape();
    match T::DTYPE {
        DType::F32 => copy_matrix::<f32>(cast_slice_mut(to), cols, from.cast()),
        DType::F64 => copy_matrix::<f64>(cast_slice_mut(to), cols, from.cast()),
        _ => to.iter_mut().enumerate().for_each(|(index, value)| *value = from.at(index / cols, index % cols)),
    }
}

/// Replaces the row-major `x`, which has `cols` columns, with the solution of `a @ solution == x`, on this thread.
pub(crate) fn solve_in_place<T: Wide>(a: Matrix<'_, T>, x: &mut [T], cols: usize, triangle: Triangle) {
    let n = x.len() / cols;
    if n <= SMALLEST {
        return substitute(a, x, cols, triangle);
    }
    let half = (n / 2).next_multiple_of(SMALLEST);
    let (top, bottom) = x.split_at_mut(half * cols);
    let top = (top, 0..half);
    let bottom = (bottom, half..n);
    let ((known, before), (rest, after)) = if triangle.upper { (bottom, top) } else { (top, bottom) };
    solve_in_place(a.block(before.clone(), before.clone()), known, cols, triangle);
    let known = Matrix::dense(known, before.len(), cols);
    add_product(rest, cols, T::zero() - T::one(), a.block(after.clone(), before), known);
    solve_in_place(a.block(after.clone(), after), rest, cols, triangle);
}

fn substitute<T: Wide>(a: Matrix<'_, T>, x: &mut [T], cols: usize, triangle: Triangle) {
    let n = x.len() / cols;
    dispatch!(_S => for step in 0..n {
        let row = if triangle.upper { n - 1 - step } else { step };
        let (above, rest) = x.split_at_mut(row * cols);
        let (values, below) = rest.split_at_mut(cols);
        let (solved, first) = if triangle.upper { (below, row + 1) } else { (above, 0) };
        for (col, known) in (first..).zip(solved.chunks_exact(cols)) {
            let factor = a.at(row, col);
            values.iter_mut().zip(known).for_each(|(value, &known)| *value -= factor * known);
        }
        if !triangle.unit {
            divide(values, a.at(row, row));
        }
    });
}
