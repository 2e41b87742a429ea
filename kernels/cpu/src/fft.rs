//! Fourier transforms along the last dimension, computed in double precision.
//!
//! A task gathers a few whole signals into a buffer, transforms them by a shared [`Plan`], and narrows the results.

use std::hint::black_box;

use num_complex::Complex64;
use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_numerics::fft::Plan;

use crate::iterate::{Reader, narrower};
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, Result, Wide, try_with_capacity};

/// Each element takes part in several butterflies, so fewer than usual repay a task.
const PER_TASK: usize = GRAIN / 4;

impl FftKernels<Buffer> for Cpu {
    fn fft(self, x: &Array, transform: Transform, len: usize, scale: f64) -> Result<Array> {
        let (dtype, out_len) = match transform {
            Transform::Forward | Transform::Inverse => (x.dtype, len),
            Transform::RealForward => (x.dtype.to_complex(), len / 2 + 1),
            Transform::RealInverse => (x.dtype.to_real(), len),
        };
        let last = x.layout.rank() - 1;
        let mut out = Array::empty(dtype, &[&x.shape()[..last], &[out_len]].concat())?;
        if out.numel() > 0 {
            // A blocked transposition is much kinder to the cache than gathering one signal at a time.
            let x = if x.layout.strides[last] > 1 { x.contiguous()? } else { x.clone() };
            let run = if x.dtype.is_complex() { transform_rows::<Complex64> } else { transform_rows::<f64> };
            let ensure_room = |bytes| try_with_capacity::<u8>(bytes).map(|room| drop(black_box(room)));
            run(&x, &Plan::new(transform, len, ensure_room)?, scale, &mut out)?;
        }
        Ok(out)
    }
}

fn transform_rows<W: Wide>(x: &Array, plan: &Plan, scale: f64, out: &mut Array) -> Result<()> {
    let last = x.layout.rank() - 1;
    let in_len = x.shape()[last];
    let part = out.dtype.to_real();
    let rows = x.numel() / in_len;
    let out_parts = out.shape()[last] * out.dtype.size() / part.size();
    let reader = Reader::<W>::new(x, &x.layout);
    let narrow = narrower::<f64>(part);
    let rows_per_task = PER_TASK.div_ceil(in_len);
    let out = Disjoint::new(out.bytes_mut());
    let row_bytes = out_parts * part.size();
    threads::try_for_each(rows.div_ceil(rows_per_task), |piece| {
        let first = piece * rows_per_task;
        let count = rows_per_task.min(rows - piece * rows_per_task);
        let mut input = Buffer::scratch::<W>(count * in_len)?;
        let mut output = Buffer::scratch::<f64>(count * out_parts)?;
        let mut scratch = Buffer::scratch::<Complex64>(plan.scratch_len())?;
        reader.fill(first * in_len, input.as_mut_slice());
        plan.run(input.as_mut_slice(), output.as_mut_slice(), scratch.as_mut_slice());
        if scale != 1.0 {
            output.as_mut_slice::<f64>().iter_mut().for_each(|value| *value *= scale);
        }
        // SAFETY: each task has its own rows.
        narrow(output.as_slice(), unsafe { out.slice(first * row_bytes, count * row_bytes) });
        Ok(())
    })
}
