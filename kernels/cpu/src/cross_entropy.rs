//! The cross-entropy of rows of logits with class indices, and its gradient.
//!
//! The forward pass reads the logits once and keeps two numbers for each row, from which the backward pass computes the
//! probabilities again. So the only array of the logits' size that is ever written is their gradient.

use tapegrad_core::ops::cross_entropy::CrossEntropyKernels;

use crate::simd::{Simd, Vector, dispatch, math};
use crate::softmax::PER_TASK;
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
        let powers = &mut [T::zero(); BATCH];
        dispatch!(S => for (row, loss) in (task * rows_per_task..).zip(losses) {
            let logits = &logits.data::<T>()[row * classes..][..classes];
            let peak = largest::<S, T>(logits);
            let log_sum = log_denominator::<S, T>(logits, peak, powers);
            // Subtracting in two steps keeps the digits of the logarithm when the peak is large.
            *loss = log_sum - (logits[targets[row] as usize] - peak);
            // SAFETY: each task has its own rows.
            unsafe { pairs.slice(2 * row, 2) }.copy_from_slice(&[peak, log_sum]);
        });
    });
    Ok([losses, statistics])
}

#[inline(always)]
fn log_denominator<S: Simd, T: Real>(logits: &[T], peak: T, powers: &mut [T; BATCH]) -> T {
    let mut total = 0.0;
    for logits in logits.chunks(BATCH) {
        for (power, &logit) in powers.iter_mut().zip(logits) {
            *power = math::exp::<S, T>(logit - peak);
        }
        total += sums!(T::Vector<S>, logits.len(), 1, |at| [at.load(powers)])[0];
    }
    math::log::<S, T>(T::of(total))
}

fn backward<T: Real>([grad, statistics, targets]: [&Array; 3], logits: &Array) -> Result<Array> {
    let classes = logits.shape()[1];
    let mut out = Array::empty(T::DTYPE, logits.shape())?;
    let rows_per_task = PER_TASK.div_ceil(classes);
    threads::for_chunks(&mut out.data_mut::<T>()[..logits.numel()], rows_per_task * classes, |task, out| {
        dispatch!(S => for (row, out) in (task * rows_per_task..).zip(out.chunks_mut(classes)) {
            let grad = grad.data::<T>()[row];
            let [peak, log_sum] = statistics.data::<T>().as_chunks().0[row];
            for (out, &logit) in out.iter_mut().zip(&logits.data::<T>()[row * classes..]) {
                *out = grad * math::exp::<S, T>(logit - peak - log_sum);
            }
            if let Some(of_target) = out.get_mut(targets.data::<i64>()[row] as usize) {
                *of_target -= grad;
            }
        });
    });
    Ok(out)
}
