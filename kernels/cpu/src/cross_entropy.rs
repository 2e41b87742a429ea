//! The cross-entropy of rows of logits with class indices, and its gradient.
//!
//! The forward pass reads the logits once and keeps two numbers for each row, from which the backward pass computes the
//! probabilities again. So the only array of the logits' size that is ever written is their gradient.

use tapegrad_core::ops::cross_entropy::CrossEntropyKernels;

use crate::simd::{Simd, Vector, dispatch, math};
use crate::softmax::PER_TASK;
use crate::softmax::short_rows::{self, ShortRows};
use crate::threads::{self, Disjoint};
use crate::vectors::{largest, sums, with_real};
use crate::{Array, Buffer, Cpu, Element, Error, Real, Result};

/// How many exponentials are stored before they are summed. They stay in the first-level cache.
const BATCH: usize = 1024;

impl CrossEntropyKernels<Buffer> for Cpu {
    fn cross_entropy(self, logits: &Array, targets: &Array) -> Result<[Array; 2]> {
        with_real!(logits.dtype, T => forward::<T>(&logits.arranged(T::DTYPE, &[0, 1])?, &targets.contiguous()?))
    }

    fn cross_entropy_backward(
        self,
        grad: &Array,
        statistics: &Array,
        logits: &Array,
        targets: &Array,
    ) -> Result<Array> {
        let saved = [&grad.contiguous()?, &statistics.contiguous()?, &targets.contiguous()?];
        with_real!(logits.dtype, T => backward::<T>(saved, &logits.arranged(T::DTYPE, &[0, 1])?))?
            .into_dtype(logits.dtype)
    }
}

fn forward<T: Real>(logits: &Array, targets: &Array) -> Result<[Array; 2]> {
    let rows = targets.numel();
    let classes = logits.shape()[1];
    let targets = &targets.data::<i64>()[..rows];
    if let Some(&index) = targets.iter().find(|&&target| target as u64 >= classes as u64) {
        return Err(Error::IndexOutOfRange { index, size: classes });
    }
    let mut losses = Array::empty(T::DTYPE, &[rows])?;
    let mut statistics = Array::empty(T::DTYPE, &[rows, 2])?;
    let pairs = Disjoint::new(statistics.data_mut::<T>());
    let rows_per_task = PER_TASK.div_ceil(classes);
    threads::for_chunks(&mut losses.data_mut::<T>()[..rows], rows_per_task, |task, losses| {
        let first = task * rows_per_task;
        let logits = &logits.data::<T>()[first * classes..][..losses.len() * classes];
        // SAFETY: each task has its own rows.
        let pairs = unsafe { pairs.slice(2 * first, 2 * losses.len()) }.as_chunks_mut().0;
        match classes <= short_rows::LONGEST {
            true => dispatch!(S => of_short_rows::<S, T>(logits, classes, pairs)),
            false => dispatch!(S => of_long_rows::<S, T>(logits, classes, pairs)),
        }
        for (row, (loss, &mut [peak, log_sum])) in losses.iter_mut().zip(pairs).enumerate() {
            // Subtracting in two steps keeps the digits of the logarithm when the peak is large.
            *loss = log_sum - (logits[row * classes + targets[first + row] as usize] - peak);
        }
    });
    Ok([losses, statistics])
}

/// Gives each row's peak, and the logarithm of the sum of `exp(logit - peak)`.
#[inline(always)]
fn of_long_rows<S: Simd, T: Real>(logits: &[T], classes: usize, pairs: &mut [[T; 2]]) {
    let powers = &mut [T::zero(); BATCH];
    for (logits, pair) in logits.chunks(classes).zip(pairs) {
        let peak = largest::<S, T>(logits);
        let mut total = 0.0;
        for logits in logits.chunks(BATCH) {
            for (power, &logit) in powers.iter_mut().zip(logits) {
                *power = math::exp::<S, T>(logit - peak);
            }
            total += sums!(T::Vector<S>, logits.len(), 1, |at| [at.load(powers)])[0];
        }
        *pair = [peak, math::log::<S, T>(T::of(total))];
    }
}

/// The same as [`of_long_rows`].
#[inline(always)]
fn of_short_rows<S: Simd, T: Real>(logits: &[T], classes: usize, pairs: &mut [[T; 2]]) {
    let mut batch = ShortRows::new(classes);
    let capacity = batch.capacity();
    for (first, pairs) in (0..).step_by(capacity).zip(pairs.chunks_mut(capacity)) {
        batch.fill::<S>(&logits[first * classes..], pairs.len(), true);
        for (row, pair) in pairs.iter_mut().enumerate() {
            *pair = [batch.peaks[row], batch.normalisers[row]];
        }
    }
}

fn backward<T: Real>([grad, statistics, targets]: [&Array; 3], logits: &Array) -> Result<Array> {
    let classes = logits.shape()[1];
    let mut out = Array::empty(T::DTYPE, logits.shape())?;
    let rows_per_task = PER_TASK.div_ceil(classes);
    threads::for_chunks(&mut out.data_mut::<T>()[..logits.numel()], rows_per_task * classes, |task, out| {
        let first = task * rows_per_task;
        let count = out.len() / classes;
        let logits = &logits.data::<T>()[first * classes..];
        let pairs = &statistics.data::<T>().as_chunks().0[first..][..count];
        let grads = &grad.data::<T>()[first..][..count];
        match classes <= short_rows::LONGEST {
            true => dispatch!(S => scaled_probabilities_of_short_rows::<S, T>(logits, pairs, grads, out)),
            false => dispatch!(S => scaled_probabilities::<S, T>(logits, pairs, grads, out)),
        }
        for ((out, &grad), &target) in out.chunks_mut(classes).zip(grads).zip(&targets.data::<i64>()[first..]) {
            if let Some(of_target) = out.get_mut(target as usize) {
                *of_target -= grad;
            }
        }
    });
    Ok(out)
}

/// Fills each row of `out` with its probabilities times its gradient.
#[inline(always)]
fn scaled_probabilities<S: Simd, T: Real>(logits: &[T], pairs: &[[T; 2]], grads: &[T], out: &mut [T]) {
    let classes = out.len() / grads.len();
    for (row, out) in out.chunks_mut(classes).enumerate() {
        let [peak, log_sum] = pairs[row];
        let grad = grads[row];
        for (out, &logit) in out.iter_mut().zip(&logits[row * classes..]) {
            *out = grad * math::exp::<S, T>(logit - peak - log_sum);
        }
    }
}

/// The same, with one loop of exponentials for several rows.
#[inline(always)]
fn scaled_probabilities_of_short_rows<S: Simd, T: Real>(logits: &[T], pairs: &[[T; 2]], grads: &[T], out: &mut [T]) {
    let classes = out.len() / grads.len();
    let mut batch = ShortRows::new(classes);
    for first in (0..grads.len()).step_by(batch.capacity()) {
        let rows = first..grads.len().min(first + batch.capacity());
        batch.set_powers::<S>(&logits[first * classes..], rows.len(), |row| pairs[first + row]);
        batch.write_scaled::<S>(&grads[rows], &mut out[first * classes..]);
    }
}
