//! A few rows times a large matrix of `f16` or `bf16`, as in decoding one token.
//!
//! Such a product takes as long as reading the matrix, and a wide copy of it would take several times as long. So each
//! task widens one tile at a time, and multiplies by that while it is in the cache.

use std::ops::Range;

use super::blocked::FEW_ROWS;
use super::{Matrix, Pieces, add_product, last_two, pairs};
use crate::iterate::widener;
use crate::simd::MOST_LANES;
use crate::threads::{self, Disjoint, GRAIN};
use crate::vectors::fetch;
use crate::{Array, Buffer, DType, Result};

/// The lines of a tile, each of which is a contiguous part of a row or of a column.
const LINES: usize = MOST_LANES;
/// The most elements of a line. The tile then fills a first-level cache.
const LINE_LEN: usize = 512;

/// Whether `a` has few rows, and `b` is one large matrix of halves that the micro-kernel cannot read in place.
pub(super) fn suit(a: &Array, b: &Array) -> bool {
    let steps = last_two(&b.layout.strides);
    let is_read_as_pairs = pairs::applies(b.dtype) && steps[0] == 1;
    // Pairs halve the arithmetic, which repays a copy of the matrix sooner.
    let most_rows = if pairs::applies(b.dtype) { FEW_ROWS / 2 } else { FEW_ROWS };
    let is_large_matrix = b.layout.rank() == 2 && b.numel() >= GRAIN && steps.contains(&1);
    matches!(b.dtype, DType::F16 | DType::BF16)
        && is_large_matrix
        && !is_read_as_pairs
        && (1..=most_rows).contains(&(a.numel() / b.shape()[0]))
}

/// `a @ b + bias` in `f32`, of factors that [`suit`]. The bias is `f32` already.
pub(super) fn matmul(a: &Array, b: &Array, bias: Option<&Array>) -> Result<Array> {
    let [terms, cols] = last_two(b.shape());
    let rows = a.numel() / terms;
    let wide = a.cast(DType::F32)?.contiguous()?;
    let left = Matrix::dense(wide.data::<f32>(), rows, terms);
    let mut shape = a.layout.shape.clone();
    shape[a.layout.rank() - 1] = cols;
    let mut out = Array::empty(DType::F32, &shape)?;
    let target = Disjoint::new(out.data_mut::<f32>());

    let lines_are_columns = b.layout.strides[0] == 1;
    let depth = if lines_are_columns { LINE_LEN } else { LINES };
    let strip_count = match lines_are_columns {
        true => cols / LINES,
        false => cols.div_ceil(LINE_LEN).max(threads::count().min(b.numel() / GRAIN)),
    };
    let strips = Pieces::counted(cols, strip_count, LINES);
    threads::try_for_each(strips.count, |task| {
        let strip = strips.get(task);
        let mut tile = Buffer::scratch::<f32>(depth * strip.len())?;
        let mut sums = Buffer::scratch::<f32>(rows * strip.len())?;
        let sums = sums.as_mut_slice::<f32>();
        for sums in sums.chunks_mut(strip.len()) {
            match bias {
                Some(bias) => sums.copy_from_slice(&bias.data()[strip.clone()]),
                None => sums.fill(0.0),
            }
        }
        for block in Pieces::new(terms, depth, 1).iter() {
            let right = match lines_are_columns {
                true => widen(tile.as_mut_slice(), b, 1, strip.clone(), block.clone(), [0, LINE_LEN]).t(),
                false => widen(tile.as_mut_slice(), b, 0, block.clone(), strip.clone(), [LINES, 0]),
            };
            add_product(sums, strip.len(), 1.0, left.block(0..rows, block), right);
        }
        for (row, sums) in sums.chunks(strip.len()).enumerate() {
            // SAFETY: each task has its own columns.
            unsafe { target.slice(row * cols + strip.start, strip.len()) }.copy_from_slice(sums);
        }
        Ok(())
    })?;
    Ok(out)
}

/// Widens a `part` of some `lines`, which are indices of `dim`. It prefetches the tile that lies so many lines and
/// elements `ahead`, since the processor does not foresee such short runs.
fn widen<'a>(
    tile: &'a mut [f32],
    b: &Array,
    dim: usize,
    lines: Range<usize>,
    part: Range<usize>,
    ahead: [usize; 2],
) -> Matrix<'a, f32> {
    let step = b.layout.strides[dim];
    let widen_line = widener::<f32>(b.dtype);
    for (line, wide) in lines.clone().zip(tile.chunks_mut(part.len())) {
        let halves = &b.data::<u16>()[line * step..][part.clone()];
        fetch(halves.as_ptr().wrapping_add(ahead[0] * step + ahead[1]), halves.len());
        widen_line(bytemuck::cast_slice(halves), wide);
    }
    Matrix::dense(tile, lines.len(), part.len())
}
