//! Unscaled one-dimensional Fourier transforms of any length.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use num_complex::Complex64;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};
use tapegrad_core::Recent;
use tapegrad_core::ops::fft::Transform;

/// How many plans are kept. Each holds twiddle factors in proportion to its length.
const MOST_PLANS: usize = 16;

/// The plans that are kept, by their transform and length.
pub static PLANS: Recent<(Transform, usize), Plan> = Recent::new(MOST_PLANS, |_| 1);

/// A bound on the bytes that planning a transform of `len` values allocates at once.
fn planning_bytes(len: usize) -> usize {
    let mut rest = len;
    for radix in [2, 3, 5, 7, 11] {
        while rest.is_multiple_of(radix) {
            rest /= radix;
        }
    }
    // Small factors need only their twiddle factors. What remains may take Bluestein's algorithm, which plans and runs
    // a transform up to four times as long.
    len.saturating_mul(3).saturating_add(rest.saturating_mul(16)).saturating_mul(size_of::<Complex64>())
}

/// A transform, prepared for one length.
#[derive(Clone)]
pub struct Plan(Algorithm);

#[derive(Clone)]
enum Algorithm {
    Complex(Arc<dyn Fft<f64>>),
    FromReal(Arc<dyn RealToComplex<f64>>),
    ToReal(Arc<dyn ComplexToReal<f64>>),
}

impl Plan {
    /// The plan for signals of `len` values, which must not be zero. Recent plans are reused.
    ///
    /// The planner aborts the process if memory runs out, so `ensure_room` is first asked for the bytes that it may
    /// need.
    pub fn new<E>(
        transform: Transform,
        len: usize,
        ensure_room: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        PLANS.get_or_make((transform, len), || {
            ensure_room(planning_bytes(len))?;
            Ok(Self(match transform {
                Transform::Forward => Algorithm::Complex(FftPlanner::new().plan_fft_forward(len)),
                Transform::Inverse => Algorithm::Complex(FftPlanner::new().plan_fft_inverse(len)),
                Transform::RealForward => Algorithm::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
                Transform::RealInverse => Algorithm::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
            }))
        })
    }

    /// How much scratch space [`Plan::run`] needs.
    pub fn scratch_len(&self) -> usize {
        match &self.0 {
            Algorithm::Complex(fft) => fft.get_outofplace_scratch_len(),
            Algorithm::FromReal(fft) => fft.get_scratch_len(),
            Algorithm::ToReal(fft) => fft.get_scratch_len(),
        }
    }

    /// Transforms the signals that lie end to end in `input`, and spoils them. A complex value takes two places.
    pub fn run(&self, input: &mut [f64], output: &mut [f64], scratch: &mut [Complex64]) {
        match &self.0 {
            Algorithm::Complex(fft) => {
                fft.process_outofplace_with_scratch(cast_slice_mut(input), cast_slice_mut(output), scratch);
            }
            Algorithm::FromReal(fft) => {
                let spectra = cast_slice_mut(output).chunks_mut(fft.complex_len());
                for (signal, spectrum) in input.chunks_mut(fft.len()).zip(spectra) {
                    fft.process_with_scratch(signal, spectrum, scratch).expect("the lengths are the plan's");
                }
            }
            Algorithm::ToReal(fft) => {
                let spectra = cast_slice_mut::<f64, Complex64>(input).chunks_mut(fft.complex_len());
                for (spectrum, signal) in spectra.zip(output.chunks_mut(fft.len())) {
                    // These frequencies are their own mirror images, so a real signal has no such parts.
                    spectrum[0].im = 0.0;
                    if fft.len().is_multiple_of(2) {
                        spectrum[fft.len() / 2].im = 0.0;
                    }
                    fft.process_with_scratch(spectrum, signal, scratch).expect("the lengths are the plan's");
                }
            }
        }
    }
}
