//! Fourier transforms along the last dimension. All are done as complex ones: by cuFFT where it is installed, and
//! otherwise by one launch for each prime factor of the length, which is slow if a factor is large.

use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_core::{Result, Span};

use crate::launch::{Walk, Work};
use crate::{Array, Buffer, Context, OnDevice};

impl FftKernels<Buffer> for &'static Context {
    fn fft(self, x: &Array, transform: Transform, len: usize, scale: f64) -> Result<Array> {
        let dtype = x.dtype.to_complex();
        let last = x.layout.rank() - 1;
        let inverse = matches!(transform, Transform::Inverse | Transform::RealInverse);
        let mut signals = self.empty(dtype, &[&x.shape()[..last], &[len]].concat())?;
        let work = Work::threads(signals.numel());
        let elements = Walk::new(x.shape(), [&x.layout.strides])?;
        self.launch("fft_prepare", dtype, work, &[x, &elements, &x.shape()[last], &signals, &len, &scale])?;
        if work.count > 0 && !self.transform(&signals, len, inverse)? {
            let mut done = 1;
            let sign = if inverse { 1.0 } else { -1.0 };
            while done < len {
                let rest = len / done;
                let radix = (2..=rest.isqrt()).find(|&radix| rest.is_multiple_of(radix)).unwrap_or(rest);
                let next = signals.like(dtype)?;
                self.launch("fft_step", dtype, work, &[&signals, &next, &len, &done, &radix, &sign])?;
                signals = next;
                done *= radix;
            }
        }
        match transform {
            Transform::Forward | Transform::Inverse => Ok(signals),
            Transform::RealForward => {
                signals.view(signals.layout.clone().narrow(last, Span::new(0, len / 2 + 1))).contiguous()
            }
            Transform::RealInverse => signals.cast(dtype.to_real()),
        }
    }
}
