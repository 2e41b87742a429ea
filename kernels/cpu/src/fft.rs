//! Fourier transforms along the last dimension, in single or double precision.
//!
//! A task copies a few whole signals into a buffer, which the transform may spoil, and runs a shared [`Plan`] on them.

use std::hint::black_box;

use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_numerics::fft::Plan;

use crate::threads::{self, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Result, Sizes, try_with_capacity};

/// Each element takes part in several butterflies, so fewer than usual repay a task.
const PER_TASK: usize = GRAIN / 4;

impl FftKernels<Buffer> for Cpu {
    fn fft(self, x: &Array, transform: Transform, len: usize, scale: f64) -> Result<Array> {
        let computed = x.dtype.promote(DType::F32);
        let (dtype, out_len) = match transform {
            Transform::Forward | Transform::Inverse => (computed, len),
            Transform::RealForward => (computed.to_complex(), len / 2 + 1),
            Transform::RealInverse => (computed.to_real(), len),
        };
        let last = x.layout.rank() - 1;
        let mut out = Array::empty(dtype, &[&x.shape()[..last], &[out_len]].concat())?;
        if out.numel() == 0 {
            return Ok(out);
        }
        let ensure_room = |bytes| try_with_capacity::<u8>(bytes).map(|room| drop(black_box(room)));
        let plan = Plan::new(transform, len, computed.to_real(), ensure_room)?;
        let x = x.arranged(computed, &(0..=last).collect::<Sizes>())?;
        let rows_per_task = PER_TASK.div_ceil(x.shape()[last]);
        let signal_bytes = x.shape()[last] * computed.size();
        let result_bytes = out_len * dtype.size();
        threads::try_for_chunks(out.bytes_mut(), rows_per_task * result_bytes, |task, results| {
            let signals =
                &x.bytes()[task * rows_per_task * signal_bytes..][..results.len() / result_bytes * signal_bytes];
            let mut input = Buffer::scratch::<u8>(signals.len())?;
            let mut scratch = Buffer::scratch::<u8>(plan.scratch_bytes())?;
            input.as_mut_slice().copy_from_slice(signals);
            plan.run(input.as_mut_slice(), results, scale, scratch.as_mut_slice());
            Ok(())
        })?;
        Ok(out)
    }
}
