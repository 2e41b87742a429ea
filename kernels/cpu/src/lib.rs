//! The CPU kernels of tapegrad. This crate is an implementation detail: depend on `tapegrad`.
//!
//! A kernel is a plain, non-generic function from [`Array`]s to new ones. It takes any strides and empty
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

pub mod adam;
pub mod attention;
mod combine;
pub mod conv;
pub mod copy;
pub mod creation;
pub mod cross_entropy;
pub mod elementwise;
pub mod gather;
pub mod linalg;
pub mod matmul;
pub mod norm;
pub mod pool;
pub mod quantized;
pub mod random;
pub mod reduce;
pub mod resample;
pub mod rnn;
pub mod scan;
mod small;
pub mod softmax;
pub mod sort;
pub mod sparse;
pub mod triangular;
pub mod unfold;

#[cfg(feature = "spectral")]
pub mod fft;

pub use array::Array;
pub use backend::Cpu;
pub use buffer::{Buffer, try_collect, try_reserve, try_with_capacity};
pub use element::Real;
pub use tapegrad_core::{Bool, DType, Element, Error, Layout, Result, Sizes, Span, Wide};

/// Whether the kernels were compiled with any optimisation.
pub const IS_OPTIMISED: bool = !matches!(env!("TAPEGRAD_OPT_LEVEL").as_bytes(), b"0");
