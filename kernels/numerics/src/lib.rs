//! The routines that tapegrad takes from `faer` and `rustfft`. This crate is an implementation detail: depend on
//! `tapegrad`.
//!
//! Those libraries are generic and slow to compile. Here they are instantiated once, in double precision only, behind
//! plain functions over slices that run on the calling thread. Nothing else of tapegrad is needed to build them.
//! Without the feature `spectral` they are left out, for programs that prefer a shorter build.

#[cfg(feature = "spectral")]
pub mod fft;
#[cfg(feature = "spectral")]
pub mod spectral;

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
