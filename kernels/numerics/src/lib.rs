//! The routines that tapegrad takes from `faer` and `rustfft`. This crate is an implementation detail: depend on
//! `tapegrad`.
//!
//! Those libraries are generic and slow to compile. Here they are instantiated once, behind plain functions over slices
//! that run on the calling thread. The decompositions are in double precision only.
//!
//! Without the feature `spectral` they are left out, for programs that prefer a shorter build.

#[cfg(feature = "spectral")]
pub mod fft;
#[cfg(feature = "spectral")]
pub mod spectral;
