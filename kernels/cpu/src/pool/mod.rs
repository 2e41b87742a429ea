//! Max pooling over the last dimensions, and its backward pass.
//!
//! Memory is seen as `[outer, pooled.., inner]`, which covers row-major and channels-last input without a copy.
//! This file cuts the windows into tasks and runs, and `search` finds their maxima.

mod search;

use tapegrad_core::ops::pool::{PoolKernels, Windows, shape_of_indices};

use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Layout, Result, Sizes, Wide, try_reserve, try_with_capacity};
use search::{Found, LANES, Row, Run};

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
                        let out = unsafe {
                            let indices = with_indices.then(|| indices.slice(to, len));
                            Found { values: values.slice(to, len), indices }
                        };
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
