//! Copies between layouts and dtypes.
//!
//! The target is written in its memory order, a run at a time. If the source's innermost dimension is another one,
//! squares are transposed, so that both arrays are used by whole cache lines. A change of dtype goes through tiles of
//! a wide type.

use std::slice;

use bytemuck::{Pod, cast_slice_mut};

use crate::element::{with_bits, with_wide};
use crate::iterate::{Reader, TILE, Walk, copy_run, narrower};
use crate::matmul::pack::copy_rows;
use crate::matmul::{Matrix, Pieces};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, DType, Element, Layout, Real, Result, Span, Wide};

/// A dense copy of `x` as `dtype`, with its dimensions nested in `order`, outermost first.
pub fn copy(x: &Array, dtype: DType, order: &[usize]) -> Result<Array> {
    let mut out = Array::allocate(dtype, Layout::ordered(x.shape(), order), false)?;
    if dtype == x.dtype {
        let whole = out.layout.clone();
        write(out.bytes_mut(), &whole, x);
    } else {
        // Values go straight to a dtype that is its own wide type, and to any other by way of their own.
        let through = if with_wide!(dtype, W => W::DTYPE == dtype) { dtype } else { x.dtype };
        with_wide!(through, W => convert::<W>(x, &x.layout.permute(order), &mut out))?;
    }
    Ok(out)
}

/// Joins arrays of one dtype along `dim`. The result has the memory order of the largest.
pub fn concat(parts: &[&Array], dim: usize) -> Result<Array> {
    /// Parts interleave if each has fewer neighbouring elements than this, on average.
    const SHORT_RUN: usize = 256;
    /// The fewest elements of a band for each part, to repay setting up the part's copy.
    const BAND_PER_PART: usize = 512;

    let model = parts.iter().rev().max_by_key(|part| part.numel()).expect("at least one part");
    let mut shape = model.layout.shape.clone();
    shape[dim] = parts.iter().map(|part| part.shape()[dim]).sum();
    let order = model.layout.order();
    let mut out = Array::allocate(model.dtype, Layout::ordered(&shape, &order), false)?;
    let layout = out.layout.clone();
    // Parts that interleave in memory are written a band of the result at a time, while that is in the cache.
    let outer = order.iter().copied().find(|&other| other == dim || shape[other] > 1).unwrap_or(dim);
    let step = layout.strides[outer];
    let size = model.dtype.size();
    let banded = outer != dim && step < SHORT_RUN * parts.len();
    let band = if banded { (GRAIN.max(BAND_PER_PART * parts.len()) / step).max(1) * step * size } else { usize::MAX };
    threads::for_chunks(out.bytes_mut(), band, |index, bytes| {
        let mut start = 0;
        for part in parts {
            let mut region = layout.clone().narrow(dim, Span::new(start, part.shape()[dim]));
            let mut source = (*part).clone();
            if banded {
                let rows = Span::new(index * band / size / step, bytes.len() / size / step);
                region.shape[outer] = rows.len;
                source.layout = source.layout.narrow(outer, rows);
            }
            write(bytes, &region, &source);
            start += part.shape()[dim];
        }
    });
    Ok(out)
}

/// Overwrites a slice of `target` with `source`, which has the slice's shape and the target's dtype.
pub fn assign(target: &mut Array, spans: &[Span], source: &Array) -> Result<()> {
    target.make_writable()?;
    let region = Layout { offset: 0, ..target.layout.clone() }.slice(spans);
    write(target.bytes_mut(), &region, source);
    Ok(())
}

/// Writes `source` to `region`, which is a slice of a dense layout of `target`.
fn write(target: &mut [u8], region: &Layout, source: &Array) {
    if region.numel() > 0 {
        let order = region.order();
        let to = region.permute(&order);
        let from = source.layout.permute(&order);
        with_bits!(source.dtype, T => {
            move_elements::<T>(&mut cast_slice_mut(target)[region.offset..], &to, source.data(), &from);
        });
    }
}

/// `to` must not visit an element twice.
fn move_elements<T: Pod + Send + Sync>(target: &mut [T], to: &Layout, source: &[T], from: &Layout) {
    /// Copying is the cheapest work, so it takes more elements than usual to repay a task.
    const PER_TASK: usize = 2 * GRAIN;
    /// Shorter runs would leave most of a transposed square empty.
    const SHORTEST_TRANSPOSED: usize = BLOCK / 4;

    let walk = Walk::new(&to.shape, [&to.strides, &from.strides]);
    let [to_step, from_step] = walk.strides;
    let across = (0..from.rank()).find(|&dim| from.strides[dim] == 1 && from.shape[dim] > 1);
    // Elements of four bytes are moved as the matrices of `f32` are, whose narrow ones have a loop of their own.
    let is_long_enough = walk.run >= SHORTEST_TRANSPOSED || size_of::<T>() == size_of::<f32>();
    if let Some(across) = across.filter(|_| to_step == 1 && from_step > 1 && is_long_enough) {
        return transpose(target, to, source, from, across);
    }
    let target = Disjoint::new(target);
    let count = walk.numel();
    threads::for_each(count.div_ceil(PER_TASK), |piece| {
        walk.for_runs(
            piece * PER_TASK..count.min((piece + 1) * PER_TASK),
            #[inline(always)]
            |[to, from], len| {
                // SAFETY: the target is walked in memory order, so its runs do not interleave.
                let run = unsafe { target.slice(to, (len - 1) * to_step + 1) };
                match walk.strides {
                    [1, 1] => copy_run(run, &source[from..][..len]),
                    [1, 0] => dispatch!(_S => run.fill(source[from])),
                    _ => {
                        let to = run.as_mut_ptr();
                        let from = source[from..=from + (len - 1) * from_step].as_ptr();
                        // SAFETY: both slices end with the last element.
                        (0..len).for_each(|i| unsafe { *to.add(i * to_step) = *from.add(i * from_step) });
                    }
                }
            },
        );
    });
}

/// The side of a square that is transposed at once: it uses whole cache lines of both arrays.
const BLOCK: usize = 16;

/// Copies when the target's innermost dimension is not the source's, which is `across`.
fn transpose<T: Pod + Send + Sync>(target: &mut [T], to: &Layout, source: &[T], from: &Layout, across: usize) {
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

/// Fills the fresh array `out`, in memory order, with `x` read through `layout`.
fn convert<W: Wide>(x: &Array, layout: &Layout, out: &mut Array) -> Result<()> {
    let reader = Reader::<W>::new(x, layout);
    let narrow = narrower::<W>(out.dtype);
    let size = out.dtype.size();
    if out.dtype == W::DTYPE {
        threads::for_chunks(out.data_mut(), GRAIN, |piece, values| reader.fill(piece * GRAIN, values));
        return Ok(());
    }
    threads::try_for_chunks(out.bytes_mut(), GRAIN * size, |piece, bytes| {
        if let Some(values) = reader.borrow(piece * GRAIN, bytes.len() / size) {
            narrow(values, bytes);
            return Ok(());
        }
        let mut tile = Buffer::scratch::<W>(TILE)?;
        for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
            narrow(reader.read(piece * GRAIN + index * TILE, &mut tile.as_mut_slice()[..bytes.len() / size]), bytes);
        }
        Ok(())
    })
}
