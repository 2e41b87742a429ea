//! Softmax and log-softmax along one dimension, and their gradients.
//!
//! The maximum is subtracted before the exponential, so that nothing overflows. If the dimension is the innermost, each
//! row is normalised by itself. Otherwise a strip of neighbouring columns is, with one column in each lane of a vector.
//! Either way a piece of work crosses memory once, and its further passes stay in the cache.

pub(crate) mod short_rows;

use tapegrad_core::ops::softmax::SoftmaxKernels;

use crate::simd::{Simd, Vector, dispatch, math};
use crate::threads::{self, Disjoint, GRAIN};
use crate::vectors::{SUM_BLOCK, each_vector, fetch, largest, sums, with_real};
use crate::{Array, Buffer, Cpu, Layout, Real, Result, Sizes};
use short_rows::ShortRows;

/// How many neighbouring columns are normalised together, when the dimension is not the innermost. A wider strip would
/// read longer runs of memory, but leave the cache sooner.
const WIDTH: usize = 128;
/// Fewer columns than this would leave vectors mostly empty, so the dimension is made the innermost.
const NARROWEST: usize = 8;
/// An exponential costs more than the cheap work that [`GRAIN`] counts, so fewer elements repay a task.
pub(crate) const PER_TASK: usize = GRAIN / 2;
/// The terms of a column that are summed in their own precision: as many as a row gives each of 16 lanes.
const COLUMN_BLOCK: usize = SUM_BLOCK / 16;

impl SoftmaxKernels<Buffer> for Cpu {
    /// The result usually has the layout of `x`.
    fn softmax(self, x: &Array, dim: usize, log: bool) -> Result<Array> {
        with_real!(x.dtype, T => run::<T>(x, None, dim, log))
    }

    fn softmax_backward(self, grad: &Array, output: &Array, dim: usize, log: bool) -> Result<Array> {
        with_real!(output.dtype, T => run::<T>(output, Some(grad), dim, log))
    }
}

/// Forward on `x`, or backward if there is a `grad`, in which case `x` is the output.
fn run<T: Real>(x: &Array, grad: Option<&Array>, dim: usize, log: bool) -> Result<Array> {
    let (order, inner) = arrangement(&x.layout, dim);
    let mut result = Array::allocate(T::DTYPE, Layout::ordered(x.shape(), &order), false)?;
    let len = x.shape()[dim];
    let total = x.numel();
    if total == 0 {
        return result.cast(x.dtype);
    }
    let input = x.arranged(T::DTYPE, &order)?;
    let grad = grad.map(|grad| grad.arranged(T::DTYPE, &order)).transpose()?;
    let input = input.data::<T>();
    let grad = grad.as_ref().map(Array::data::<T>);
    if inner == 1 {
        let piece = PER_TASK.next_multiple_of(len);
        threads::for_chunks(&mut result.data_mut()[..total], piece, |index, out| {
            let input = &input[index * piece..][..out.len()];
            match grad {
                None if len <= short_rows::LONGEST => dispatch!(S => short_rows::<S, T>(input, out, len, log)),
                None => dispatch!(S => long_rows::<S, T>(input, out, len, log)),
                Some(grad) => dispatch!(S => rows_backward::<S, T>(&grad[index * piece..], input, out, len, log)),
            }
        });
    } else {
        let out = Disjoint::new(result.data_mut());
        let strips_per_row = inner.div_ceil(WIDTH);
        let strips = total / (len * inner) * strips_per_row;
        let strips_per_task = PER_TASK.div_ceil(len * inner.min(WIDTH));
        threads::for_each(strips.div_ceil(strips_per_task), |piece| {
            for index in piece * strips_per_task..strips.min((piece + 1) * strips_per_task) {
                let column = index % strips_per_row * WIDTH;
                let start = index / strips_per_row * len * inner + column;
                let strip = Strip { out: &out, start, len, step: inner, width: WIDTH.min(inner - column) };
                match grad {
                    None => dispatch!(S => strip.forward::<S>(input, log)),
                    Some(grad) => dispatch!(S => strip.backward::<S>(grad, input, log)),
                }
            }
        });
    }
    result.cast(x.dtype)
}

/// The memory order to work in, and how many elements then lie inside `dim`.
fn arrangement(layout: &Layout, dim: usize) -> (Sizes, usize) {
    let mut order = layout.order();
    let inner = order.iter().rev().take_while(|&&other| other != dim).map(|&other| layout.shape[other]).product();
    if inner >= NARROWEST {
        return (order, inner);
    }
    order.retain(|other| *other != dim);
    order.push(dim);
    (order, 1)
}

#[inline(always)]
fn long_rows<S: Simd, T: Real>(x: &[T], out: &mut [T], len: usize, log: bool) {
    for (x, out) in x.chunks(len).zip(out.chunks_mut(len)) {
        let peak = largest::<S, T>(x);
        for (out, &x) in out.iter_mut().zip(x) {
            *out = math::exp::<S, T>(x - peak);
        }
        let sum = T::of(sums!(T::Vector<S>, len, 1, |at| [at.load(out)])[0]);
        if log {
            write_logarithms::<S, T>(x, peak, math::log::<S, T>(sum), out);
        } else {
            let scale = Vector::splat(sum.recip());
            each_vector!(T::Vector<S>, len, |at| at.store(out, at.load(out) * scale));
        }
    }
}

#[inline(always)]
fn short_rows<S: Simd, T: Real>(x: &[T], out: &mut [T], len: usize, log: bool) {
    let mut batch = ShortRows::new(len);
    let rows = x.len() / len;
    for first in (0..rows).step_by(batch.capacity()) {
        let count = batch.capacity().min(rows - first);
        batch.fill::<S>(&x[first * len..], count, log);
        if log {
            for (row, start) in (first * len..).step_by(len).take(count).enumerate() {
                let out = &mut out[start..][..batch.with_spill::<S>(x.len() - start)];
                write_logarithms::<S, T>(&x[start..], batch.peaks[row], batch.normalisers[row], out);
            }
        } else {
            batch.write_scaled::<S>(&batch.normalisers[..count], &mut out[first * len..]);
        }
    }
}

/// Subtracting in two steps keeps the digits of the logarithm when the peak is large.
#[inline(always)]
fn write_logarithms<S: Simd, T: Real>(x: &[T], peak: T, log_sum: T, out: &mut [T]) {
    let peak = Vector::splat(peak);
    let log_sum = Vector::splat(log_sum);
    each_vector!(T::Vector<S>, out.len(), |at| at.store(out, at.load(x) - peak - log_sum));
}

/// `y (g - Σ g y)`, or `g - exp(y) Σ g` for the logarithm.
#[inline(always)]
fn rows_backward<S: Simd, T: Real>(grad: &[T], y: &[T], out: &mut [T], len: usize, log: bool) {
    if log {
        for (out, &y) in out.iter_mut().zip(y) {
            *out = math::exp::<S, T>(y);
        }
        for (grad, out) in grad.chunks(len).zip(out.chunks_mut(len)) {
            let sum = Vector::splat(T::of(sums!(T::Vector<S>, len, 1, |at| [at.load(grad)])[0]));
            each_vector!(T::Vector<S>, len, |at| at.store(out, at.load(grad) - at.load(out) * sum));
        }
        return;
    }
    // As in `ShortRows`, a row spills into the next.
    let whole_vectors = len.next_multiple_of(T::Vector::<S>::LANES);
    for start in (0..out.len()).step_by(len) {
        let grad = &grad[start..];
        let y = &y[start..];
        let out = &mut out[start..];
        let dot = Vector::splat(T::of(sums!(T::Vector<S>, len, 1, |at| [at.load(grad) * at.load(y)])[0]));
        let written = whole_vectors.min(out.len());
        each_vector!(T::Vector<S>, written, |at| at.store(out, at.load(y) * (at.load(grad) - dot)));
    }
}

/// `width` neighbouring columns of `len` rows that lie `step` apart. No two strips overlap.
struct Strip<'a, T> {
    out: &'a Disjoint<'a, T>,
    start: usize,
    len: usize,
    step: usize,
    width: usize,
}

impl<T: Real> Strip<'_, T> {
    #[inline(always)]
    fn row<'v>(&self, values: &'v [T], row: usize) -> &'v [T] {
        &values[self.start + row * self.step..][..self.width]
    }

    #[inline(always)]
    fn out(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the strip owns these elements, and is borrowed for as long as they are.
        unsafe { self.out.slice(self.start + row * self.step, self.width) }
    }

    /// The sum of each column of the output.
    #[inline(always)]
    fn column_sums<S: Simd>(&mut self) -> [T; WIDTH] {
        let mut totals = [0.0; WIDTH];
        for first in (0..self.len).step_by(COLUMN_BLOCK) {
            let mut sums = [T::zero(); WIDTH];
            for row in first..self.len.min(first + COLUMN_BLOCK) {
                let out = self.out(row);
                each_vector!(T::Vector<S>, out.len(), |at| {
                    let sum = at.load(&sums) + at.load(out);
                    at.store(&mut sums, sum);
                });
            }
            totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum.to_double());
        }
        totals.map(T::of)
    }

    #[inline(always)]
    fn forward<S: Simd>(mut self, x: &[T], log: bool) {
        let mut maxima = [T::neg_infinity(); WIDTH];
        let width = self.width;
        for row in 0..self.len {
            let x = self.row(x, row);
            each_vector!(T::Vector<S>, width, |at| {
                let maximum = at.load(&maxima).max(at.load(x));
                at.store(&mut maxima, maximum);
            });
        }
        for row in 0..self.len {
            for ((&x, out), &maximum) in self.row(x, row).iter().zip(self.out(row)).zip(&maxima) {
                *out = math::exp::<S, T>(x - maximum);
            }
        }
        let mut normalisers = self.column_sums::<S>();
        for normaliser in &mut normalisers[..width] {
            *normaliser = if log { math::log::<S, T>(*normaliser) } else { normaliser.recip() };
        }
        for row in 0..self.len {
            let x = self.row(x, row);
            let out = self.out(row);
            each_vector!(T::Vector<S>, width, |at| {
                let normaliser = at.load(&normalisers);
                at.store(out, if log { at.load(x) - at.load(&maxima) - normaliser } else { at.load(out) * normaliser });
            });
        }
    }

    #[inline(always)]
    fn backward<S: Simd>(mut self, grad: &[T], y: &[T], log: bool) {
        for row in 0..self.len {
            let grad = self.row(grad, row);
            let y = self.row(y, row);
            let out = self.out(row);
            fetch(y.as_ptr(), y.len());
            each_vector!(T::Vector<S>, y.len(), |at| {
                at.store(out, if log { at.load(grad) } else { at.load(grad) * at.load(y) });
            });
        }
        let sums = self.column_sums::<S>();
        for row in 0..self.len {
            let grad = self.row(grad, row);
            let y = self.row(y, row);
            let out = self.out(row);
            if log {
                for (out, &y) in out.iter_mut().zip(y) {
                    *out = math::exp::<S, T>(y);
                }
            }
            each_vector!(T::Vector<S>, y.len(), |at| {
                let grad = at.load(grad);
                let sum = at.load(&sums);
                at.store(out, if log { grad - at.load(out) * sum } else { at.load(y) * (grad - sum) });
            });
        }
    }
}
