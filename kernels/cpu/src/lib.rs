//! The CPU kernels of tapegrad. This crate is an implementation detail: depend on `tapegrad`.
//!
//! A kernel is a non-generic function from [`Array`]s to new ones, and most are methods of [`Cpu`]. It takes any strides and empty
//! arrays, and may return the layout that suits it. Its arguments must have passed the primitive's shape rule; a
//! kernel reports only what depends on the data or the machine.
//!
//! A sum is cut into pieces by the problem's size and never by the thread count, so results have the same bits on any
//! number of threads. All other work is cut as finely as the threads need.

#![allow(unsafe_code)]

mod array;
mod backend;
mod buffer;
mod element;
mod epilogue;
pub mod iterate;
mod lanes;
pub mod simd;
pub mod threads;
mod vectors;

mod adam;
mod attention;
mod combine;
pub mod conv;
pub mod copy;
pub mod creation;
mod cross_entropy;
mod distance;
pub mod elementwise;
mod gather;
pub mod linalg;
pub mod matmul;
pub mod norm;
mod pool;
pub mod quantized;
pub mod random;
pub mod reduce;
pub mod resample;
mod rnn;
mod scan;
mod search;
mod small;
mod softmax;
mod sort;
mod sparse;
mod triangular;
mod unfold;

#[cfg(feature = "spectral")]
mod fft;
#[cfg(not(feature = "spectral"))]
mod without_spectral;

pub use array::Array;
pub use backend::Cpu;
pub use buffer::{Buffer, try_collect, try_reserve, try_with_capacity};
pub use element::Real;
pub use tapegrad_core::{Bool, DType, Element, Error, Layout, Result, Sizes, Span, Wide};

/// Whether the kernels were compiled with any optimisation.
pub const IS_OPTIMISED: bool = !matches!(env!("TAPEGRAD_OPT_LEVEL").as_bytes(), b"0");
