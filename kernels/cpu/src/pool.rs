//! Max pooling over the last dimensions, and its backward pass.
//!
//! Memory is seen as `[outer, pooled.., inner]`, which covers row-major and channels-last input without a copy.
//! A window is searched along with its neighbours in memory: those in other channels if there is an `inner`, and
//! otherwise those that start just after it on the same line.

use std::hint::select_unpredictable;

use tapegrad_core::ops::pool::{PoolKernels, Windows};

use crate::iterate::copy_run;
use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Layout, Result, Sizes, Span, Wide, try_collect, try_with_capacity};

impl PoolKernels<Buffer> for Cpu {
    fn max_pool(self, x: &Array, windows: &[Windows], outputs: &[usize]) -> Result<[Array; 2]> {
        let leading = x.layout.rank() - windows.len();
        let (order, inner) = arrangement(&x.layout, leading);
        let layout = Layout::ordered(&[&x.shape()[..leading], outputs].concat(), &order);
        let dtype = wide(x.dtype);
        let mut values = Array::allocate(dtype, layout.clone(), false)?;
        let mut indices = Array::allocate(DType::I64, layout, false)?;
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
            let mut add = |lane: usize, value: T, index: i64| {
                if (index as usize) < plane {
                    out[index as usize * inner + lane] += value;
                }
            };
            if inner == 1 {
                grad.iter().zip(indices).for_each(|(&value, &index)| add(0, value, index));
                continue;
            }
            for (grad, indices) in grad.chunks(inner).zip(indices.chunks(inner)) {
                grad.iter().zip(indices).enumerate().for_each(|(lane, (&value, &index))| add(lane, value, index));
            }
        }
    });
}

/// How many windows are searched together: the lanes of the widest vector. More would waste searches at a line's end.
const LANES: usize = 16;

/// One call's geometry. `inputs` and `outputs` are the sizes of the pooled dimensions.
struct Pool<'a> {
    windows: &'a [Windows],
    inputs: &'a [usize],
    outputs: &'a [usize],
    inner: usize,
}

impl Pool<'_> {
    fn run<T: Wide + PartialOrd>(&self, x: &[T], lowest: T, values: &mut [T], indices: &mut [i64]) -> Result<()> {
        let last = self.windows.len() - 1;
        let inner = self.inner;
        let plane: usize = self.inputs.iter().product();
        let pooled: usize = self.outputs.iter().product();
        let outer = values.len() / (pooled * inner);
        let columns = self.outputs[last];
        // A task takes some outputs of some planes. Small planes come in numbers, to share the work on windows.
        let cost = inner * plane.div_ceil(pooled);
        let planes_per_task = GRAIN.div_ceil(cost * pooled);
        let outputs_per_task = GRAIN.div_ceil(cost).next_multiple_of(LANES);
        let values = Disjoint::new(values);
        let indices = Disjoint::new(indices);
        let tasks_per_plane = pooled.div_ceil(outputs_per_task);
        threads::try_for_each(outer.div_ceil(planes_per_task) * tasks_per_plane, |task| {
            let first = task / tasks_per_plane * planes_per_task;
            let start = task % tasks_per_plane * outputs_per_task;
            let blocks = first..outer.min(first + planes_per_task);
            let end = pooled.min(start + outputs_per_task);
            let listed = if start / columns == (end - 1) / columns { start..end } else { 0..columns };
            let span = |at| self.windows[last].span(at % columns, self.inputs[last], columns);
            let spans = try_collect(listed.clone().map(span))?;
            let describe = |row: usize| {
                let outputs = start.max(row * columns)..end.min((row + 1) * columns);
                let spans = &spans[outputs.start % columns - listed.start % columns..][..outputs.len()];
                Ok((outputs.start, self.lines(row)?, spans))
            };
            let rows = (start / columns..end.div_ceil(columns)).map(describe).collect::<Result<Vec<_>>>()?;
            dispatch!(S => for block in blocks {
                for (start, lines, spans) in &rows {
                    let to = (block * pooled + start) * inner;
                    let len = spans.len() * inner;
                    // SAFETY: each output position of each plane belongs to one task.
                    let out = unsafe { (values.slice(to, len), indices.slice(to, len)) };
                    let row = Row { x: &x[block * plane * inner..], lines, lowest };
                    if inner == 1 { row.pool_line(spans, out) } else { row.pool_channels(spans, inner, out) }
                }
            });
            Ok(())
        })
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

/// What one row of outputs is taken from: some lines of the plane that begins `x`.
struct Row<'a, T> {
    x: &'a [T],
    lines: &'a [usize],
    lowest: T,
}

impl<T: Copy + PartialOrd> Row<'_, T> {
    /// Searches at every start, whatever the stride, and keeps the results that are wanted.
    #[inline(always)]
    fn pool_line(&self, spans: &[Span], (values, indices): (&mut [T], &mut [i64])) {
        let mut at = 0;
        while let Some(&first) = spans.get(at) {
            if !self.has_room_for_lanes(first, 1) {
                ([values[at]], [indices[at]]) = self.search(first, 0, 1);
                at += 1;
                continue;
            }
            let (found, positions) = self.search::<LANES>(first, 0, 1);
            while let Some(span) = spans.get(at).filter(|span| span.len == first.len)
                && let lane @ 0..LANES = span.start.wrapping_sub(first.start)
            {
                values[at] = found[lane];
                indices[at] = positions[lane] + lane as i64;
                at += 1;
            }
        }
    }

    #[inline(always)]
    fn pool_channels(&self, spans: &[Span], inner: usize, (values, indices): (&mut [T], &mut [i64])) {
        for (at, &span) in spans.iter().enumerate() {
            let values = &mut values[at * inner..][..inner];
            let indices = &mut indices[at * inner..][..inner];
            if inner < LANES && self.has_room_for_lanes(span, inner) {
                // The spare lanes search the next pixels' channels, and are dropped.
                let (found, positions) = self.search::<LANES>(span, 0, inner);
                copy_run(values, &found[..inner]);
                copy_run(indices, &positions[..inner]);
                continue;
            }
            if inner < LANES {
                (0..inner).for_each(|lane| ([values[lane]], [indices[lane]]) = self.search(span, lane, inner));
                continue;
            }
            // The last group overlaps the one before it rather than being short.
            for lane in (0..inner.div_ceil(LANES)).map(|group| (group * LANES).min(inner - LANES)) {
                let (found, positions) = self.search::<LANES>(span, lane, inner);
                values[lane..][..LANES].copy_from_slice(&found);
                indices[lane..][..LANES].copy_from_slice(&positions);
            }
        }
    }

    /// Whether [`LANES`] neighbours can be read at every position of a window.
    #[inline(always)]
    fn has_room_for_lanes(&self, span: Span, inner: usize) -> bool {
        let last = self.lines.last().zip(span.len.checked_sub(1)).map(|(line, k)| line + span.start + k * span.step);
        last.is_some_and(|last| last * inner + LANES <= self.x.len())
    }

    /// The maximum over a window, and its position, for each of `N` neighbours from `x[lane + position * inner]`.
    #[inline(always)]
    #[allow(clippy::eq_op)]
    fn search<const N: usize>(&self, span: Span, lane: usize, inner: usize) -> ([T; N], [i64; N]) {
        let first = self.lines.first().filter(|_| span.len > 0).map_or(-1, |line| (line + span.start) as i64);
        let mut best = [self.lowest; N];
        let mut positions = [first; N];
        for line in self.lines {
            for k in 0..span.len {
                let at = line + span.start + k * span.step;
                let values = &self.x[lane + at * inner..][..N];
                for i in 0..N {
                    let wins = (values[i] > best[i]) | (values[i] != values[i]);
                    best[i] = select_unpredictable(wins, values[i], best[i]);
                    positions[i] = select_unpredictable(wins, at as i64, positions[i]);
                }
            }
        }
        (best, positions)
    }
}
