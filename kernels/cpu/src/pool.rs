//! Max pooling over the last dimensions, and its backward pass.
//!
//! Memory is seen as `[outer, pooled.., inner]`, which covers row-major and channels-last input without a copy.
//! A window is searched along with its neighbours in memory: those in other channels if there is an `inner`, and
//! otherwise the next windows of the same line.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use tapegrad_core::ops::pool::{PoolKernels, Windows, shape_of_indices};

use crate::iterate::copy_run;
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Layout, Result, Sizes, Span, Wide, try_reserve, try_with_capacity};

impl PoolKernels<Buffer> for Cpu {
    fn max_pool(self, x: &Array, windows: &[Windows], outputs: &[usize], with_indices: bool) -> Result<[Array; 2]> {
        let leading = x.layout.rank() - windows.len();
        let (order, inner) = arrangement(&x.layout, leading);
        let layout = Layout::ordered(&[&x.shape()[..leading], outputs].concat(), &order);
        let dtype = wide(x.dtype);
        let indices_shape = shape_of_indices(&layout.shape, windows.len(), with_indices);
        let mut indices = Array::allocate(DType::I64, Layout::ordered(&indices_shape, &order), false)?;
        let mut values = Array::allocate(dtype, layout, false)?;
        if values.numel() > 0 {
            let source = x.arranged(dtype, &order)?;
            let pool = Pool { windows, inputs: &x.shape()[leading..], outputs, inner };
            let lowest = if x.dtype.is_signed() { -1 << (8 * x.dtype.size() - 1) } else { 0i64 };
            match dtype {
                DType::F32 => pool.run(source.data(), f32::NEG_INFINITY, values.data_mut(), indices.data_mut()),
                DType::F64 => pool.run(source.data(), f64::NEG_INFINITY, values.data_mut(), indices.data_mut()),
                _ => pool.run(source.data(), lowest, values.data_mut(), indices.data_mut()),
            }?;
        }
        Ok([values.cast(x.dtype)?, indices])
    }

    fn max_pool_backward(self, grad: &Array, indices: &Array, _: &[Windows], inputs: &[usize]) -> Result<Array> {
        let leading = grad.layout.rank() - inputs.len();
        let (order, inner) = arrangement(&indices.layout, leading);
        let layout = Layout::ordered(&[&grad.shape()[..leading], inputs].concat(), &order);
        let dtype = wide(grad.dtype);
        let mut out = Array::allocate(dtype, layout, grad.numel() == 0)?;
        if grad.numel() > 0 && out.numel() > 0 {
            let source = grad.arranged(dtype, &order)?;
            let indices = indices.arranged(DType::I64, &order)?;
            let indices = &indices.data()[..grad.numel()];
            let plane = inputs.iter().product();
            match dtype {
                DType::F32 => scatter_add::<f32>(source.data(), indices, plane, inner, out.data_mut()),
                DType::F64 => scatter_add::<f64>(source.data(), indices, plane, inner, out.data_mut()),
                _ => scatter_add::<i64>(source.data(), indices, plane, inner, out.data_mut()),
            }
        }
        out.cast(grad.dtype)
    }
}

fn wide(dtype: DType) -> DType {
    if dtype.is_floating_point() { dtype.promote(DType::F32) } else { DType::I64 }
}

/// The order `[outer, pooled.., inner]` that is nearest to `layout`, and the number of elements in `inner`.
fn arrangement(layout: &Layout, leading: usize) -> (Sizes, usize) {
    let pooled = leading..layout.rank();
    let finest = pooled.clone().filter(|&dim| layout.shape[dim] > 1).map(|dim| layout.strides[dim]).min();
    let is_inner = |&dim: &usize| layout.shape[dim] > 1 && (1..finest.unwrap_or(0)).contains(&layout.strides[dim]);
    let (inner, outer): (Sizes, Sizes) = layout.order().into_iter().filter(|&dim| dim < leading).partition(is_inner);
    let count = inner.iter().map(|&dim| layout.shape[dim]).product();
    (outer.into_iter().chain(pooled).chain(inner).collect(), count)
}

/// Adds each gradient at its index. A task takes whole planes, so no two add to the same element.
fn scatter_add<T: Wide>(grad: &[T], indices: &[i64], plane: usize, inner: usize, out: &mut [T]) {
    let block = plane * inner;
    let source_block = indices.len() / (out.len() / block);
    let blocks = GRAIN.div_ceil(block);
    threads::for_chunks(out, blocks * block, |piece, out| {
        let start = piece * blocks * source_block;
        let sources = grad[start..].chunks(source_block).zip(indices[start..].chunks(source_block));
        for (out, (grad, indices)) in out.chunks_mut(block).zip(sources) {
            out.fill(T::zero());
            if inner == 1 {
                for (&value, &index) in grad.iter().zip(indices) {
                    if let Some(total) = out.get_mut(index as usize) {
                        *total += value;
                    }
                }
                continue;
            }
            for (grad, indices) in grad.chunks(inner).zip(indices.chunks(inner)) {
                for (lane, (&value, &index)) in grad.iter().zip(indices).enumerate() {
                    if (index as usize) < plane {
                        out[index as usize * inner + lane] += value;
                    }
                }
            }
        }
    });
}

/// How many windows are searched together: the lanes of the widest vector. More would waste searches at a line's end.
const LANES: usize = 16;
/// Fewer windows than this are searched more quickly one by one.
const FEWEST_LANES: usize = 4;

/// One call's geometry. `inputs` and `outputs` are the sizes of the pooled dimensions.
struct Pool<'a> {
    windows: &'a [Windows],
    inputs: &'a [usize],
    outputs: &'a [usize],
    inner: usize,
}

impl Pool<'_> {
    /// The `indices` are empty if they are not wanted.
    fn run<T: Wide + PartialOrd>(&self, x: &[T], lowest: T, values: &mut [T], indices: &mut [i64]) -> Result<()> {
        let inner = self.inner;
        let plane: usize = self.inputs.iter().product();
        let pooled: usize = self.outputs.iter().product();
        let outer = values.len() / (pooled * inner);
        let columns = self.outputs[self.outputs.len() - 1];
        let runs = self.runs()?;
        // A task takes some outputs of some planes. Small planes come in numbers, to share the work on windows.
        let cost = inner * plane.div_ceil(pooled);
        let planes_per_task = GRAIN.div_ceil(cost * pooled);
        let outputs_per_task = GRAIN.div_ceil(cost).next_multiple_of(LANES);
        let with_indices = !indices.is_empty();
        let values = Disjoint::new(values);
        let indices = Disjoint::new(indices);
        let tasks_per_plane = pooled.div_ceil(outputs_per_task);
        threads::try_for_each(outer.div_ceil(planes_per_task) * tasks_per_plane, |task| {
            let first = task / tasks_per_plane * planes_per_task;
            let start = task % tasks_per_plane * outputs_per_task;
            let blocks = first..outer.min(first + planes_per_task);
            let end = pooled.min(start + outputs_per_task);
            let describe = |row: usize| {
                let own = start.saturating_sub(row * columns)..columns.min(end - row * columns);
                Ok((row * columns, own, self.lines(row)?))
            };
            let rows = (start / columns..end.div_ceil(columns)).map(describe).collect::<Result<Vec<_>>>()?;
            dispatch!(S => for block in blocks {
                for (row_start, own, lines) in &rows {
                    let row = Row { x: &x[block * plane * inner..], lines, lowest };
                    for run in Run::within(&runs, own) {
                        let to = (block * pooled + row_start + run.columns.start) * inner;
                        let len = run.columns.len() * inner;
                        // SAFETY: each output position of each plane belongs to one task.
                        let out = unsafe { Found { values: values.slice(to, len), indices: with_indices.then(|| indices.slice(to, len)) } };
                        if inner == 1 { row.pool_line(&run, out) } else { row.pool_channels(&run, inner, out) }
                    }
                }
            });
            Ok(())
        })
    }

    /// The windows of the last dimension. Usually all but those at its ends make one run.
    fn runs(&self) -> Result<Vec<Run>> {
        let last = self.windows.len() - 1;
        let inputs = self.inputs[last];
        let outputs = self.outputs[last];
        let mut runs = Vec::new();
        let mut at = 0;
        while at < outputs {
            let first = self.windows[last].span(at, inputs, outputs);
            let (count, spacing) = match self.windows[last] {
                Windows::Sliding { size, stride, .. } if first.len == size => {
                    let room = inputs - 1 - (first.start + (size - 1) * first.step);
                    ((room / stride + 1).min(outputs - at), stride)
                }
                Windows::Adaptive if inputs.is_multiple_of(outputs) => (outputs - at, inputs / outputs),
                _ => (1, 1),
            };
            try_reserve(&mut runs, 1)?;
            runs.push(Run { columns: at..at + count, first, spacing });
            at += count;
        }
        Ok(runs)
    }

    /// Where the lines begin that the windows of one row of outputs cover, in row-major order.
    fn lines(&self, mut row: usize) -> Result<Vec<usize>> {
        let mut lines = vec![0];
        let mut stride = 1;
        for dim in (0..self.windows.len() - 1).rev() {
            stride *= self.inputs[dim + 1];
            let span = self.windows[dim].span(row % self.outputs[dim], self.inputs[dim], self.outputs[dim]);
            let starts = (0..span.len).map(|k| (span.start + k * span.step) * stride);
            let mut covered = try_with_capacity(span.len * lines.len())?;
            starts.for_each(|start| covered.extend(lines.iter().map(|line| start + line)));
            lines = covered;
            row /= self.outputs[dim];
        }
        Ok(lines)
    }
}

/// Neighbouring windows of a line that are equally long and evenly spaced.
struct Run {
    /// Their positions in a row of the output.
    columns: Range<usize>,
    first: Span,
    /// From the start of one to the start of the next.
    spacing: usize,
}

impl Run {
    /// The parts of a line's `runs` that lie in `columns`.
    #[inline(always)]
    fn within<'a>(runs: &'a [Self], columns: &'a Range<usize>) -> impl Iterator<Item = Self> {
        let passed = runs.partition_point(|run| run.columns.end <= columns.start);
        runs[passed..].iter().take_while(|run| run.columns.start < columns.end).map(|run| {
            let part = run.columns.start.max(columns.start)..run.columns.end.min(columns.end);
            Self { first: run.window(part.start - run.columns.start), columns: part, spacing: run.spacing }
        })
    }

    #[inline(always)]
    fn window(&self, index: usize) -> Span {
        Span { start: self.first.start + index * self.spacing, ..self.first }
    }
}

/// What one row of outputs is taken from: some lines of the plane that begins `x`.
struct Row<'a, T> {
    x: &'a [T],
    lines: &'a [usize],
    lowest: T,
}

/// Where the maxima of some windows go, and their positions if those are wanted.
struct Found<'a, T> {
    values: &'a mut [T],
    indices: Option<&'a mut [i64]>,
}

impl<T: Copy> Found<'_, T> {
    #[inline(always)]
    fn put_one(&mut self, at: usize, (value, position): (T, i64)) {
        self.values[at] = value;
        if let Some(indices) = &mut self.indices {
            indices[at] = position;
        }
    }

    /// Stores the first lanes in `places`. Each lane's position counts from `spacing` further on than the one before.
    #[inline(always)]
    fn put_lanes(&mut self, places: Range<usize>, (values, positions): (Lanes<T>, Lanes<u32>), spacing: usize) {
        values.copy_to(&mut self.values[places.clone()]);
        if let Some(indices) = &mut self.indices {
            // Hidden from the optimiser, which would otherwise choose among 64-bit positions in the search.
            let mut positions = black_box(positions).0.map(i64::from);
            positions.iter_mut().enumerate().for_each(|(lane, position)| *position += (lane * spacing) as i64);
            Lanes(positions).copy_to(&mut indices[places]);
        }
    }
}

impl<T: Copy + PartialOrd> Row<'_, T> {
    /// A lane is a window.
    #[inline(always)]
    fn pool_line(&self, run: &Run, mut out: Found<'_, T>) {
        for first in (0..run.columns.len()).step_by(LANES) {
            let places = first..run.columns.len().min(first + LANES);
            let span = run.window(first);
            if places.len() < FEWEST_LANES || !self.fits_lanes(span, 1, LANES * run.spacing) {
                for at in places {
                    out.put_one(at, self.search_one(run.window(at), 0, 1));
                }
                continue;
            }
            // With a constant spacing, the lanes are loaded together and not one by one.
            let found = match run.spacing {
                1 => self.search_lanes(span, 0, 1, 1),
                2 => self.search_lanes(span, 0, 1, 2),
                4 if size_of::<T>() == 4 => self.search_lanes(span, 0, 1, 4),
                spacing => self.search_lanes(span, 0, 1, spacing),
            };
            out.put_lanes(places, found, run.spacing);
        }
    }

    /// A lane is a channel.
    #[inline(always)]
    fn pool_channels(&self, run: &Run, inner: usize, mut out: Found<'_, T>) {
        for at in 0..run.columns.len() {
            let span = run.window(at);
            let pixel = at * inner;
            if !self.fits_lanes(span, inner, inner.max(LANES)) {
                (0..inner).for_each(|lane| out.put_one(pixel + lane, self.search_one(span, lane, inner)));
                continue;
            }
            // The last group overlaps the one before it rather than being short. If there is none, the spare lanes
            // search the next pixels' channels, and are dropped.
            for lane in (0..inner.div_ceil(LANES)).map(|group| (group * LANES).min(inner.saturating_sub(LANES))) {
                out.put_lanes(pixel + lane..pixel + inner, self.search_lanes(span, lane, inner, 1), 0);
            }
        }
    }

    /// Whether a window has positions, each fits 32 bits, and `len` elements can be read at each.
    #[inline(always)]
    fn fits_lanes(&self, span: Span, inner: usize, len: usize) -> bool {
        let last = self.lines.last().zip(span.len.checked_sub(1)).map(|(line, k)| line + span.start + k * span.step);
        last.is_some_and(|last| u32::try_from(last).is_ok() && last * inner + len <= self.x.len())
    }

    /// The maximum of `x[lane + position * inner]` over a window, and its position.
    #[inline(always)]
    fn search_one(&self, span: Span, lane: usize, inner: usize) -> (T, i64) {
        let first = self.lines.first().filter(|_| span.len > 0).map_or(-1, |line| (line + span.start) as i64);
        let mut best = (self.lowest, first);
        for line in self.lines {
            for at in (0..span.len).map(|k| line + span.start + k * span.step) {
                let value = self.x[lane + at * inner];
                best = select_unpredictable(wins(value, best.0), (value, at as i64), best);
            }
        }
        best
    }

    /// The same for [`LANES`] lanes that lie `spacing` apart, in a window that [fits](Self::fits_lanes) them.
    #[inline(always)]
    fn search_lanes(&self, span: Span, lane: usize, inner: usize, spacing: usize) -> (Lanes<T>, Lanes<u32>) {
        let mut best = [self.lowest; LANES];
        // Being as wide as an `f32`, a position is chosen by the same mask.
        let mut positions = [(self.lines[0] + span.start) as u32; LANES];
        for line in self.lines {
            for at in (0..span.len).map(|k| line + span.start + k * span.step) {
                let values = self.x[lane + at * inner..][..LANES * spacing].as_ptr();
                for i in 0..LANES {
                    // SAFETY: the slicing checked the last lane.
                    let value = unsafe { *values.add(i * spacing) };
                    let wins = wins(value, best[i]);
                    best[i] = select_unpredictable(wins, value, best[i]);
                    positions[i] = select_unpredictable(wins, at as u32, positions[i]);
                }
            }
        }
        (Lanes(best), Lanes(positions))
    }
}

/// Whether `value` replaces the `best` so far, as a NaN always does.
#[inline(always)]
#[allow(clippy::eq_op)]
fn wins<T: PartialOrd>(value: T, best: T) -> bool {
    (value > best) | (value != value)
}

/// One value for each lane. It may pass through the stack, where a load that spans two cache lines would stall.
#[repr(align(64))]
struct Lanes<T>([T; LANES]);

impl<T: Copy> Lanes<T> {
    /// Copies as many as `to` has room for.
    #[inline(always)]
    fn copy_to(self, to: &mut [T]) {
        match to.first_chunk_mut() {
            Some(to) => *to = self.0,
            None => copy_run(to, &self.0[..to.len()]),
        }
    }
}
