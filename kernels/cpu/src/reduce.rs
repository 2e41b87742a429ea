//! Sums, products and extremes over any set of dimensions.
//!
//! The input is read, close to memory order, as `[outer, reduced, inner]`. A pass folds each block of the middle
//! dimension into one value, and passes repeat until one is left. So rounding error grows with the logarithm of
//! the length, and the blocks are what threads share.

use tapegrad_core::ops::reduce::Op;

use crate::combine::{ACCUMULATORS, Combine, Number};
use crate::element::with_wide;
use crate::iterate::{Reader, TILE};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, DType, Layout, Result, Sizes, small};

/// Reduces the dimensions whose bits are set in `dims` to size 1. The result has the dtype of `x`.
pub fn reduce(op: Op, x: &Array, dims: u64) -> Result<Array> {
    reduce_to(op, x, dims, x.dtype)
}

/// The same, as `dtype`: that of `x`, or the one that its arithmetic is done in.
pub(crate) fn reduce_to(op: Op, x: &Array, dims: u64, dtype: DType) -> Result<Array> {
    with_wide!(x.dtype, W => small::reduce::<W>(op, x, dims).unwrap_or_else(|| reduce_as::<W>(op, x, dims)?.into_dtype(dtype)))
}

fn reduce_as<W: Number>(op: Op, x: &Array, dims: u64) -> Result<Array> {
    if let Some(innermost) = long_innermost_part(&x.layout, dims) {
        let total = reduce_as::<W>(op, &reduce_as::<W>(op, x, innermost)?, dims)?;
        return Ok(total.view(Layout::ordered(total.shape(), &x.layout.order())));
    }
    let reader = Reader::<W>::new(x, &x.layout.permute(&reading_order(&x.layout, dims).0));
    of_values(op, &x.layout, dims, &reader)
}

/// The innermost of `dims`, if they hold many elements and a dimension that is kept lies between them and the others.
/// Reducing those first reads memory in order, where one pass over all would jump about in it.
fn long_innermost_part(layout: &Layout, dims: u64) -> Option<u64> {
    /// With fewer elements to each, storing the first pass's totals would cost more than the jumps.
    const FEWEST: usize = 64;

    let order = layout.order();
    let mut outward = order.iter().rev().copied().filter(|&dim| layout.shape[dim] > 1);
    let innermost: Sizes = outward.by_ref().take_while(|&dim| is_reduced(dims, dim)).collect();
    let is_long = innermost.iter().map(|&dim| layout.shape[dim]).product::<usize>() >= FEWEST;
    (is_long && outward.any(|dim| is_reduced(dims, dim))).then(|| innermost.iter().map(|&dim| 1 << dim).sum())
}

/// The elements that are reduced, in the order in which they are read. Each is read once.
pub(crate) trait Values<W>: Sync {
    /// How many of `len` elements from position `start` to read at once.
    fn reach(&self, start: usize, len: usize) -> usize;

    /// As many elements from position `start` as `tile` has room for.
    fn read<'t>(&'t self, start: usize, tile: &'t mut [W]) -> &'t [W];
}

impl<W: Number> Values<W> for Reader<'_, W> {
    fn reach(&self, start: usize, len: usize) -> usize {
        self.reach(start, len)
    }

    fn read<'t>(&'t self, start: usize, tile: &'t mut [W]) -> &'t [W] {
        self.read(start, tile)
    }
}

fn is_reduced(dims: u64, dim: usize) -> bool {
    dim < 64 && dims >> dim & 1 == 1
}

/// The dimensions from outermost to innermost as they are read, and how many come before those of `inner`.
fn reading_order(layout: &Layout, dims: u64) -> (Sizes, usize) {
    let mut order = layout.order();
    // Kept dimensions that lie between reduced ones move outward, so that the reduced ones are neighbours.
    let split =
        order.iter().rposition(|&dim| is_reduced(dims, dim) && layout.shape[dim] > 1).map_or(0, |last| last + 1);
    let (reduced, kept): (Sizes, Sizes) = order[..split].iter().copied().partition(|&dim| is_reduced(dims, dim));
    order[..kept.len()].copy_from_slice(&kept);
    order[kept.len()..split].copy_from_slice(&reduced);
    (order, split)
}

/// Whether [`reduce`] would read an array of this layout by [`of_values`], in the order of its memory.
pub(crate) fn reads_in_order(layout: &Layout, dims: u64) -> bool {
    layout.numel() > small::MOST_REDUCED && layout.is_ordered(&reading_order(layout, dims).0)
}

/// Reduces `values`, which stand for an array of this `layout`.
pub(crate) fn of_values<W: Number>(op: Op, layout: &Layout, dims: u64, values: &dyn Values<W>) -> Result<Array> {
    let shape = &layout.shape;
    let kept: Sizes = (0..shape.len()).map(|dim| if is_reduced(dims, dim) { 1 } else { shape[dim] }).collect();
    let mut out = Array::allocate(W::DTYPE, Layout::ordered(&kept, &layout.order()), false)?;
    let count = out.numel();
    if layout.numel() == 0 {
        out.data_mut()[..count].fill(op.identity::<W>());
        return Ok(out);
    }
    let (order, split) = reading_order(layout, dims);
    let inner = order[split..].iter().map(|&dim| shape[dim]).product();
    Pass { op, len: layout.numel() / count, inner }.run_all(values, out.data_mut())?;
    Ok(out)
}

/// The most tiles that are combined one after another. More would need fewer passes, but round worse.
pub(crate) const DEPTH: usize = 64;
/// The most neighbouring values that are folded at once, which gives each accumulator [`DEPTH`] of them.
const SPAN: usize = ACCUMULATORS * DEPTH;

/// One step from `[outer, len, inner]` to `[outer, blocks, inner]`.
struct Pass {
    op: Op,
    len: usize,
    inner: usize,
}

impl Pass {
    /// How many slices of `inner` elements share a tile.
    fn slices_per_tile(&self) -> usize {
        (TILE / self.inner).max(1)
    }

    /// How many slices are folded into one by this pass.
    fn block(&self) -> usize {
        DEPTH * self.slices_per_tile()
    }

    fn blocks(&self) -> usize {
        self.len.div_ceil(self.block())
    }

    /// Runs this pass, and as many more as leave one value for each element of `out`.
    fn run_all<W: Number>(self, values: &dyn Values<W>, out: &mut [W]) -> Result<()> {
        if self.blocks() <= 1 {
            return self.run(values, out);
        }
        let mut totals = Array::empty(W::DTYPE, &[out.len() * self.blocks()])?;
        self.run(values, totals.data_mut())?;
        Self { len: self.blocks(), ..self }.run_all(&Reader::<W>::new(&totals, &totals.layout), out)
    }

    fn run<W: Number>(&self, reader: &dyn Values<W>, out: &mut [W]) -> Result<()> {
        if self.inner == 1 && self.len <= SPAN { self.short_rows(reader, out) } else { self.blocked(reader, out) }
    }

    /// Whole rows are folded at once.
    fn short_rows<W: Number>(&self, reader: &dyn Values<W>, out: &mut [W]) -> Result<()> {
        let rows_per_task = 2 * GRAIN / self.len;
        threads::try_for_chunks(out, rows_per_task, |task, out| {
            let mut start = task * rows_per_task * self.len;
            let mut tile = Buffer::scratch::<W>(SPAN)?;
            for totals in out.chunks_mut(SPAN / self.len) {
                let values = reader.read(start, &mut tile.as_mut_slice()[..totals.len() * self.len]);
                self.op.fold_rows(totals, values, self.len);
                start += values.len();
            }
            Ok(())
        })
    }

    /// A unit of work is a strip of one block's columns.
    fn blocked<W: Number>(&self, reader: &dyn Values<W>, out: &mut [W]) -> Result<()> {
        let Self { len, inner, .. } = *self;
        let block = self.block();
        let blocks = self.blocks();
        // Wide strips read longer runs of memory, but make fewer tasks. No sum depends on the width.
        let width = if out.len() / inner >= threads::balanced_count() { SPAN } else { TILE };
        let strips = inner.div_ceil(width);
        let slices_per_tile = self.slices_per_tile();
        let units = out.len() / inner * strips;
        let units_per_task = GRAIN.div_ceil(block.min(len) * inner.min(width));
        let out = Disjoint::new(out);
        threads::try_for_each(units.div_ceil(units_per_task), |task| {
            let mut tile = Buffer::scratch::<W>(SPAN)?;
            let mut totals = Buffer::scratch::<W>(width)?;
            let mut folder = Folder { op: self.op, reader, tile: tile.as_mut_slice(), totals: totals.as_mut_slice() };
            for unit in task * units_per_task..units.min((task + 1) * units_per_task) {
                let row = unit / strips;
                let column = unit % strips * width;
                let first_slice = row % blocks * block;
                let slices = block.min(len - first_slice);
                let start = (row / blocks * len + first_slice) * inner + column;
                // SAFETY: each unit has its own row and columns.
                let out = unsafe { out.slice(row * inner + column, width.min(inner - column)) };
                if inner == 1 {
                    folder.fold_run(start, slices, out);
                } else {
                    folder.fold_columns(start, slices, inner, slices_per_tile, out);
                }
            }
            Ok(())
        })
    }
}

/// What a task needs to fold one block after another.
struct Folder<'a, W> {
    op: Op,
    reader: &'a dyn Values<W>,
    /// Room for values that must be gathered or converted.
    tile: &'a mut [W],
    totals: &'a mut [W],
}

impl<W: Number> Folder<'_, W> {
    /// Folds the `len` neighbouring values from `start` on into the one element of `out`.
    #[inline(always)]
    fn fold_run(&mut self, start: usize, len: usize, out: &mut [W]) {
        let mut done = 0;
        let mut spans = 0;
        while done < len {
            let span = self.reader.reach(start + done, SPAN.min(len - done));
            let values = self.reader.read(start + done, &mut self.tile[..span]);
            self.op.fold_rows(&mut self.totals[spans..=spans], values, SPAN);
            done += span;
            spans += 1;
        }
        self.op.fold_rows(out, &self.totals[..spans], SPAN);
    }

    /// Folds `slices` rows, which are as long as `out` and lie `inner` apart, into `out`. Narrow rows are taken
    /// `per_tile` at a time, to fill the vectors, and those totals are then combined in pairs.
    #[inline(always)]
    fn fold_columns(&mut self, start: usize, slices: usize, inner: usize, per_tile: usize, out: &mut [W]) {
        let width = out.len();
        let mut rows = per_tile.min(slices);
        self.totals[..rows * width].fill(self.op.identity());
        for done in (0..slices).step_by(per_tile) {
            let tile = &mut self.tile[..per_tile.min(slices - done) * width];
            self.op.accumulate(self.totals, self.reader.read(start + done * inner, tile));
        }
        while rows > 1 {
            let (low, high) = self.totals[..rows * width].split_at_mut(rows.div_ceil(2) * width);
            self.op.accumulate(low, high);
            rows = rows.div_ceil(2);
        }
        out.copy_from_slice(&self.totals[..width]);
    }
}
