//! Unscaled one-dimensional Fourier transforms of any length.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use num_complex::Complex64;
use parking_lot::Mutex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftPlanner};

use crate::Transform;

/// How many plans are kept. Each holds twiddle factors in proportion to its length.
const MOST_PLANS: usize = 16;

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
    pub fn new(transform: Transform, len: usize) -> Self {
        // Least recently used first.
        static PLANS: Mutex<Vec<((Transform, usize), Plan)>> = Mutex::new(Vec::new());
        let mut plans = PLANS.lock();
        let plan = match plans.iter().position(|(key, _)| *key == (transform, len)) {
            Some(index) => plans.remove(index).1,
            None => Self(match transform {
                Transform::Forward => Algorithm::Complex(FftPlanner::new().plan_fft_forward(len)),
                Transform::Inverse => Algorithm::Complex(FftPlanner::new().plan_fft_inverse(len)),
                Transform::RealForward => Algorithm::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
                Transform::RealInverse => Algorithm::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
            }),
        };
        if plans.len() == MOST_PLANS {
            plans.remove(0);
        }
        plans.push(((transform, len), plan.clone()));
        plan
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
