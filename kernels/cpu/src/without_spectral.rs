//! What a build without the feature `spectral` has in place of those kernels.

use tapegrad_core::ops::fft::{FftKernels, Transform};

use crate::{Array, Buffer, Cpu, Error, Result};

impl FftKernels<Buffer> for Cpu {
    fn fft(self, _: &Array, _: Transform, _: usize, _: f64) -> Result<Array> {
        Err(error())
    }
}

pub(crate) fn error() -> Error {
    Error::Device("tapegrad was built without its feature `spectral`".into())
}
