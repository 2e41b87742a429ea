//! The separable linear resampler behind upsampling, average pooling, padding and flipping.
//!
//! Each resampled dimension is multiplied by its own sparse matrix of [`Taps`]. The backward pass multiplies by
//! the transposes, so it is a gather too and needs no atomics. Dimensions are taken from the outermost in memory
//! inward, a few rows at a time, so that what lies between two of them never leaves the cache.

mod weigh;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tapegrad_core::Recent;
use tapegrad_core::ops::resample::{Axis, Filter, ResampleKernels, Taps};

use crate::buffer::sweeper;
use crate::element::with_bits;
use crate::iterate::copy_run;
use crate::simd::{MOST_LANES, dispatch};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Layout, Result, Sizes};

/// How many elements are handed from one dimension to the next at once. More would need fewer calls, but leave the
/// first-level cache.
const BATCH: usize = 4096;
/// A run of neighbouring sources that is no longer than this is as quick to gather as to copy.
const SHORT_RUN: usize = 8;
/// The terms of a window are added one after another. In f32, the mean of more than these could be off by over 2e-6.
const MOST_SINGLE_PRECISION_TERMS: usize = 256;

/// The table of a dimension this long, such as time in a recording, takes far longer to make than to apply.
const LONG: usize = 4096;
/// The tables that are kept take at most this many bytes: those of a few layers on ten seconds of sound.
const MOST_TABLE_BYTES: usize = 64 << 20;

/// The tables of long dimensions.
pub(crate) static LONG_TABLES: Recent<(Axis, DType), Arc<Taps>> = Recent::new(MOST_TABLE_BYTES, |taps| {
    size_of_val(&taps.starts[..]) + size_of_val(&taps.sources[..]) + size_of_val(&taps.weights[..])
});

impl ResampleKernels<Buffer> for Cpu {
    fn resample(self, x: &Array, axes: &[Axis]) -> Result<Array> {
        let order = working_order(&x.layout);
        let mut shape = x.layout.shape.clone();
        axes.iter().for_each(|axis| shape[axis.dim] = axis.result_size());
        let layout = Layout::ordered(&shape, &order);
        if axes.is_empty() {
            return Ok(x.clone());
        } else if x.numel() == 0 || shape.contains(&0) {
            return Array::allocate(x.dtype, layout, true);
        }
        let selects = axes.iter().all(Axis::selects);
        let dtype = match x.dtype {
            _ if selects => x.dtype,
            DType::F16 | DType::BF16 => DType::F32,
            inexact if inexact.is_inexact() => inexact,
            _ => DType::F64,
        };
        // Tables take time in proportion to the sides, so a result that is too large must be refused first.
        let mut out = Array::allocate(dtype, layout, false)?;
        // The parts of a complex number are weighted as one more dimension.
        let parts = if dtype.is_complex() && !selects { 2 } else { 1 };
        let mut passes = Vec::new();
        for (place, &dim) in order.iter().enumerate() {
            if let Some(axis) = axes.iter().find(|axis| axis.dim == dim) {
                let inside =
                    |shape: &[usize]| parts * order[place + 1..].iter().map(|&dim| shape[dim]).product::<usize>();
                let width = inside(x.shape());
                let final_width = inside(&shape);
                let number = passes.len();
                let reverses = selects && axis.filter == Filter::Reverse;
                let taps = if reverses { Arc::default() } else { taps(axis, dtype)? };
                let inputs = x.shape()[dim];
                let rows = shape[dim];
                let unchanged = if selects { longest_contiguous_run(&taps.sources) } else { 0..0 };
                passes.push(Pass { number, taps, reverses, unchanged, inputs, rows, width, final_width });
            }
        }
        let has_long_sums = passes.iter().any(|pass| pass.taps.weights.len() / pass.rows > MOST_SINGLE_PRECISION_TERMS);
        let dtype = if has_long_sums { dtype.promote(DType::F64) } else { dtype };
        if dtype != out.dtype {
            out = Array::allocate(dtype, out.layout.clone(), false)?;
        }
        let source = x.arranged(dtype, &order)?;
        let from = source.bytes();
        let to = out.bytes_mut();
        match dtype.to_real() {
            _ if selects => with_bits!(dtype, T => run(&passes, cast_slice(from), cast_slice_mut(to), &select::<T>))?,
            DType::F32 => weigh::run::<f32>(&passes, cast_slice(from), cast_slice_mut(to))?,
            _ => weigh::run::<f64>(&passes, cast_slice(from), cast_slice_mut(to))?,
        }
        out.cast(x.dtype)
    }
}

/// The memory order of the result. Images of one pixel, as after global pooling, lie in any order, and are enlarged
/// most quickly with their channels in the lanes.
fn working_order(x: &Layout) -> Sizes {
    match &x.shape[..] {
        [_, channels, pixel @ ..]
            if *channels >= MOST_LANES && !pixel.is_empty() && pixel.iter().all(|&size| size == 1) =>
        {
            Layout::channels_last_order(x.rank())
        }
        _ => x.order(),
    }
}

/// The table of an axis. Those of long ones are kept for the next call.
pub fn taps(axis: &Axis, dtype: DType) -> Result<Arc<Taps>> {
    let make = || axis.taps(dtype).map(Arc::new);
    if axis.inputs.max(axis.outputs) < LONG {
        return make();
    }
    LONG_TABLES.get_or_make((*axis, dtype), make).inspect(|_| sweeper::start())
}

/// One dimension's step, from `[lines, inputs, width]` to `[lines, rows, width]`.
struct Pass {
    /// How many passes come before this one.
    number: usize,
    taps: Arc<Taps>,
    /// A pass that only reverses has no `taps`. For a long line they would take longer to list than to apply.
    reverses: bool,
    /// The longest range of rows whose sources are neighbours, as between the borders of padding.
    unchanged: Range<usize>,
    inputs: usize,
    rows: usize,
    width: usize,
    /// What the later passes make of `width`.
    final_width: usize,
}

/// Computes a pass's rows from the given one on, counted over all lines, until the target is full.
type Step<'a, T> = &'a (dyn Fn(&Pass, &[T], usize, &mut [T]) + Sync);

fn run<T: Pod + Send + Sync>(passes: &[Pass], x: &[T], out: &mut [T], step: Step<T>) -> Result<()> {
    let first = &passes[0];
    let len = out.len();
    let cost = first.final_width.max(first.width * first.taps.sources.len().div_ceil(first.rows));
    let mut rows = (2 * GRAIN).div_ceil(cost);
    if first.width == 1 && rows >= first.rows {
        rows = rows.next_multiple_of(weigh::LINES * first.rows);
    }
    let size = rows * first.final_width;
    let out = Disjoint::new(out);
    threads::try_for_each(len.div_ceil(size), |piece| {
        // SAFETY: the pieces do not overlap.
        let out = unsafe { out.slice(piece * size, size.min(len - piece * size)) };
        let scratch_len = passes[..passes.len() - 1].iter().map(|pass| pass.width.max(BATCH)).sum();
        apply_passes(passes, x, piece * rows, out, Buffer::scratch::<T>(scratch_len)?.as_mut_slice(), step);
        Ok(())
    })
}

/// Fills `out` with the first pass's rows from `first` on, taken through all later passes.
fn apply_passes<T>(passes: &[Pass], x: &[T], first: usize, out: &mut [T], scratch: &mut [T], step: Step<T>) {
    let pass = &passes[0];
    let later = &passes[1..];
    if later.is_empty() {
        return step(pass, x, first, out);
    }
    let rows = (BATCH / pass.width).max(1);
    let (between, scratch) = scratch.split_at_mut(rows * pass.width);
    for (batch, out) in out.chunks_mut(rows * pass.final_width).enumerate() {
        let between = &mut between[..out.len() / pass.final_width * pass.width];
        step(pass, x, first + batch * rows, between);
        apply_passes(later, between, 0, out, scratch, step);
    }
}

impl Pass {
    /// Cuts the rows from `first` on at the ends of lines: each piece's input line, its rows and its target.
    #[inline(always)]
    fn lines<'a, T>(
        &self,
        x: &'a [T],
        first: usize,
        mut out: &'a mut [T],
    ) -> impl Iterator<Item = (&'a [T], Range<usize>, &'a mut [T])> {
        let rows = self.rows;
        let width = self.width;
        let mut remaining = out.len() / self.width;
        let mut start = first % rows;
        x[first / rows * self.inputs * width..].chunks(self.inputs * width).map_while(move |line| {
            let range = start..rows.min(start + remaining);
            start = 0;
            remaining -= range.len();
            out.split_off_mut(..range.len() * width).filter(|out| !out.is_empty()).map(|out| (line, range, out))
        })
    }
}

fn longest_contiguous_run(sources: &[usize]) -> Range<usize> {
    let mut end = 0;
    let runs = sources.chunk_by(|a, b| a + 1 == *b).map(|run| {
        end += run.len();
        end - run.len()..end
    });
    runs.max_by_key(Range::len).unwrap_or_default()
}

fn reverse<T: Copy>(pass: &Pass, x: &[T], first: usize, out: &mut [T]) {
    let width = pass.width;
    for (line, rows, out) in pass.lines(x, first, out) {
        let from = &line[..(pass.rows - rows.start) * width];
        if width == 1 {
            dispatch!(_S => out.iter_mut().zip(from.iter().rev()).for_each(|(to, &from)| *to = from));
        } else {
            out.chunks_exact_mut(width).zip(from.rchunks_exact(width)).for_each(|(to, from)| copy_run(to, from));
        }
    }
}

fn select<T: Copy>(pass: &Pass, x: &[T], first: usize, out: &mut [T]) {
    if pass.reverses {
        return reverse(pass, x, first, out);
    }
    for (line, rows, out) in pass.lines(x, first, out) {
        let sources = &pass.taps.sources[rows];
        let gather = |out: &mut [T], sources: &[usize]| {
            out.iter_mut().zip(sources).for_each(|(to, &source)| *to = line[source]);
        };
        match pass.width {
            1 if sources.len() == pass.rows && pass.unchanged.len() > SHORT_RUN => {
                let Range { start, end } = pass.unchanged;
                copy_run(&mut out[start..end], &line[sources[start]..][..end - start]);
                gather(&mut out[..start], sources);
                gather(&mut out[end..], &sources[end..]);
            }
            1 => gather(out, sources),
            width => {
                let rows = out.chunks_exact_mut(width).zip(sources);
                rows.for_each(|(to, &source)| copy_run(to, &line[source * width..][..width]));
            }
        }
    }
}
