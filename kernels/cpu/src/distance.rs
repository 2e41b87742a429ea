//! The distances between all pairs of rows.
//!
//! A task takes some rows of `a`, and each meets all rows of `b`. The forward pass reads `b` transposed, so that a lane
//! is a pair, and rows of few coordinates still fill vectors. In the backward pass a lane is a coordinate.

use tapegrad_core::ops::distance::{DistanceKernels, Metric};

use crate::elementwise::sign;
use crate::matmul::last_two;
use crate::simd::dispatch;
use crate::threads::{self, GRAIN};
use crate::vectors::with_real;
use crate::{Array, Buffer, Cpu, Real, Result};

/// A difference is never stored, so it takes more of them than usual to repay a task.
const PER_TASK: usize = 8 * GRAIN;

impl DistanceKernels<Buffer> for Cpu {
    fn distances(self, metric: Metric, a: &Array, b: &Array) -> Result<Array> {
        let [count, _] = last_two(b.shape());
        let mut out = Array::empty(a.dtype, &[&a.shape()[..a.layout.rank() - 1], &[count]].concat())?;
        let a = a.contiguous()?;
        let b_transposed = b.transpose_if(true).contiguous()?;
        with_real!(a.dtype, T => forward::<T>(metric, &a, &b_transposed, out.data_mut()));
        Ok(out)
    }

    fn distances_backward(self, metric: Metric, grad: &Array, distances: &Array, [a, b]: [&Array; 2]) -> Result<Array> {
        let mut out = Array::zeros(a.dtype, a.shape())?;
        let inputs = [grad.contiguous()?, distances.contiguous()?, a.contiguous()?, b.contiguous()?];
        with_real!(a.dtype, T => backward::<T>(metric, &inputs, out.data_mut()));
        Ok(out)
    }
}

fn forward<T: Real>(metric: Metric, a: &Array, b_transposed: &Array, out: &mut [T]) {
    let [rows, width] = last_two(a.shape());
    let [_, count] = last_two(b_transposed.shape());
    let rows_per_task = PER_TASK.div_ceil(count * width);
    threads::for_chunks(out, rows_per_task * count, |task, out| {
        for (row, totals) in (task * rows_per_task..).zip(out.chunks_mut(count)) {
            let point = &a.data::<T>()[row * width..][..width];
            let others = &b_transposed.data::<T>()[row / rows * width * count..][..width * count];
            totals.fill(T::zero());
            dispatch!(_S => for (&own, others) in point.iter().zip(others.chunks_exact(count)) {
                let pairs = totals.iter_mut().zip(others);
                match metric {
                    Metric::Manhattan => pairs.for_each(|(total, &other)| *total += (own - other).abs()),
                    Metric::Euclidean => pairs.for_each(|(total, &other)| *total += (own - other) * (own - other)),
                }
            });
            if metric == Metric::Euclidean {
                take_roots(totals, point, others);
            }
        }
    });
}

/// Turns sums of squares into distances. One whose squares have overflowed or vanished is computed again without them.
fn take_roots<T: Real>(totals: &mut [T], point: &[T], others_transposed: &[T]) {
    let least_accurate = T::min_positive_value() / T::epsilon();
    let count = totals.len();
    for (other, total) in totals.iter_mut().enumerate() {
        *total = if *total < least_accurate || total.is_infinite() {
            let gaps = point.iter().zip(others_transposed[other..].iter().step_by(count)).map(|(&a, &b)| a - b);
            gaps.filter(|gap| !gap.is_zero()).fold(T::zero(), T::hypot)
        } else {
            total.sqrt()
        };
    }
}

fn backward<T: Real>(metric: Metric, [grad, distances, a, b]: &[Array; 4], out: &mut [T]) {
    let [rows, width] = last_two(a.shape());
    let [count, _] = last_two(b.shape());
    let rows_per_task = PER_TASK.div_ceil(count * width);
    threads::for_chunks(out, rows_per_task * width, |task, out| {
        for (row, totals) in (task * rows_per_task..).zip(out.chunks_mut(width)) {
            let point = &a.data::<T>()[row * width..][..width];
            let others = b.data::<T>()[row / rows * count * width..].chunks_exact(width);
            let [grads, distances] = [grad, distances].map(|x| &x.data::<T>()[row * count..][..count]);
            dispatch!(_S => for ((&grad, &distance), other) in grads.iter().zip(distances).zip(others) {
                let gaps = totals.iter_mut().zip(point.iter().zip(other).map(|(&a, &b)| a - b));
                match metric {
                    Metric::Manhattan => gaps.for_each(|(total, gap)| *total += grad * sign(gap)),
                    Metric::Euclidean if distance.is_zero() => {}
                    Metric::Euclidean => {
                        let factor = grad / distance;
                        gaps.for_each(|(total, gap)| *total += factor * gap);
                    }
                }
            });
        }
    });
}
