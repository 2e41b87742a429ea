//! Fourier transforms.

use crate::family::Holder;
use crate::signature::{gives, require, single};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// Which Fourier transform to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    /// `n` complex values to their spectrum.
    Forward,
    /// A spectrum to `n` complex values.
    Inverse,
    /// `n` real values to the first `n / 2 + 1` of their spectrum.
    RealForward,
    /// The first `n / 2 + 1` values of a Hermitian spectrum to `n` real values.
    RealInverse,
}

/// `[x] -> [y]`: `scale` times the transform of signals of `len` values, along the last dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "its comment covers its fields")]
pub struct Fft {
    pub transform: Transform,
    pub len: usize,
    pub scale: f64,
}

/// The kernel of [`Fft`].
pub trait FftKernels<M> {
    /// `scale` times the transform of signals of `len` values, along the last dimension.
    fn fft(self, x: &Array<M>, transform: Transform, len: usize, scale: f64) -> Result<Array<M>>;
}

impl Family for Fft {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let Self { transform, len, .. } = *self;
        let x = single(inputs)?;
        let half = len / 2 + 1;
        let (given, produced, dtype) = match transform {
            Transform::Forward | Transform::Inverse => (len, len, x.dtype),
            Transform::RealForward => (len, half, x.dtype.to_complex()),
            Transform::RealInverse => (half, len, x.dtype.to_real()),
        };
        require(len > 0 && x.shape.last() == Some(&given))?;
        require(x.dtype.is_complex() == (transform != Transform::RealForward))?;
        gives([x.with_dtype(dtype).with_last(1, &[produced])?])
    }

    fn add_batch_dim(&mut self) -> bool {
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![backend.fft(inputs[0].array(), self.transform, self.len, self.scale)?])
    }
}
