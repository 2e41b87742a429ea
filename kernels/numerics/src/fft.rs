//! Unscaled one-dimensional Fourier transforms of any length.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};
use num_complex::{Complex, Complex64};
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftNum, FftPlanner};
use tapegrad_core::ops::fft::Transform;
use tapegrad_core::{DType, Recent};

/// How many plans are kept. Each holds twiddle factors in proportion to its length.
const MOST_PLANS: usize = 16;

/// The plans that are kept, by their transform, length and precision.
pub static PLANS: Recent<(Transform, usize, DType), Plan> = Recent::new(MOST_PLANS, |_| 1);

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

/// A transform, prepared for one length and one precision.
#[derive(Clone)]
pub struct Plan(Precision);

#[derive(Clone)]
enum Precision {
    Single(Algorithm<f32>),
    Double(Algorithm<f64>),
}

impl Plan {
    /// The plan for signals of `len` values, which must not be zero, and whose parts are `f32` or `f64`. Recent plans
    /// are reused.
    ///
    /// The planner aborts the process if memory runs out, so `ensure_room` is first asked for the bytes that it may
    /// need.
    pub fn new<E>(
        transform: Transform,
        len: usize,
        parts: DType,
        ensure_room: impl FnOnce(usize) -> Result<(), E>,
    ) -> Result<Self, E> {
        PLANS.get_or_make((transform, len, parts), || {
            ensure_room(planning_bytes(len))?;
            Ok(Self::make(transform, len, parts))
        })
    }

    /// It is not generic, so that the algorithms are compiled in this crate.
    #[inline(never)]
    fn make(transform: Transform, len: usize, parts: DType) -> Self {
        Self(match parts {
            DType::F64 => Precision::Double(Algorithm::new(transform, len)),
            _ => Precision::Single(Algorithm::new(transform, len)),
        })
    }

    /// How many bytes of scratch space [`Plan::run`] needs.
    pub fn scratch_bytes(&self) -> usize {
        match &self.0 {
            Precision::Single(algorithm) => algorithm.scratch_bytes(),
            Precision::Double(algorithm) => algorithm.scratch_bytes(),
        }
    }

    /// Gives `scale` times the transforms of the signals that lie end to end in `input`, and spoils those.
    pub fn run(&self, input: &mut [u8], output: &mut [u8], scale: f64, scratch: &mut [u8]) {
        match &self.0 {
            Precision::Single(algorithm) => algorithm.run(input, output, scale as f32, scratch),
            Precision::Double(algorithm) => algorithm.run(input, output, scale, scratch),
        }
    }
}

#[derive(Clone)]
enum Algorithm<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: FftNum + Pod> Algorithm<T> {
    fn new(transform: Transform, len: usize) -> Self {
        match transform {
            Transform::Forward => Self::Complex(FftPlanner::new().plan_fft_forward(len)),
            Transform::Inverse => Self::Complex(FftPlanner::new().plan_fft_inverse(len)),
            Transform::RealForward => Self::FromReal(RealFftPlanner::new().plan_fft_forward(len)),
            Transform::RealInverse => Self::ToReal(RealFftPlanner::new().plan_fft_inverse(len)),
        }
    }

    fn scratch_bytes(&self) -> usize {
        let len = match self {
            Self::Complex(fft) => fft.get_outofplace_scratch_len(),
            Self::FromReal(fft) => fft.get_scratch_len(),
            Self::ToReal(fft) => fft.get_scratch_len(),
        };
        len * size_of::<Complex<T>>()
    }

    fn run(&self, input: &mut [u8], output: &mut [u8], scale: T, scratch: &mut [u8]) {
        let scratch = cast_slice_mut(scratch);
        match self {
            Self::Complex(fft) => {
                fft.process_outofplace_with_scratch(cast_slice_mut(input), cast_slice_mut(output), scratch);
            }
            Self::FromReal(fft) => {
                let spectra = cast_slice_mut(output).chunks_mut(fft.complex_len());
                for (signal, spectrum) in cast_slice_mut(input).chunks_mut(fft.len()).zip(spectra) {
                    fft.process_with_scratch(signal, spectrum, scratch).expect("the lengths are the plan's");
                }
            }
            Self::ToReal(fft) => {
                let spectra = cast_slice_mut::<u8, Complex<T>>(input).chunks_mut(fft.complex_len());
                for (spectrum, signal) in spectra.zip(cast_slice_mut(output).chunks_mut(fft.len())) {
                    // These frequencies are their own mirror images, so a real signal has no such parts.
                    spectrum[0].im = T::zero();
                    if fft.len().is_multiple_of(2) {
                        spectrum[fft.len() / 2].im = T::zero();
                    }
                    fft.process_with_scratch(spectrum, signal, scratch).expect("the lengths are the plan's");
                }
            }
        }
        if scale != T::one() {
            cast_slice_mut::<u8, T>(output).iter_mut().for_each(|part| *part = *part * scale);
        }
    }
}
