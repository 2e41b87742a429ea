//! The CPU kernels of tapegrad. This crate is an implementation detail: depend on `tapegrad`.
//!
//! A kernel is a plain, non-generic function from [`Array`]s to new ones. It takes any strides and empty
//! arrays, and may return the layout that suits it. Shapes and dtypes are checked by the caller; a kernel
//! reports only what depends on the data or the machine.
//!
//! Work is cut into pieces by problem size and never by thread count, so results have the same bits on any
//! number of threads.

#![allow(unsafe_code)]

mod array;
mod buffer;
pub mod collective;
mod dtype;
mod element;
mod error;
pub mod iterate;
mod lanes;
mod layout;
pub mod simd;
mod sizes;
pub mod threads;
mod vectors;

pub mod adam;
pub mod attention;
pub mod conv;
pub mod copy;
pub mod creation;
pub mod elementwise;
pub mod gather;
pub mod linalg;
pub mod lstm;
pub mod matmul;
pub mod norm;
pub mod pool;
pub mod quantized;
pub mod random;
pub mod reduce;
pub mod resample;
pub mod scan;
pub mod softmax;
pub mod sort;
pub mod sparse;
pub mod triangular;
pub mod unfold;

#[cfg(feature = "spectral")]
pub mod fft;

pub use array::Array;
pub use buffer::{Buffer, try_collect, try_reserve, try_with_capacity};
pub use dtype::DType;
pub use element::{Bool, Element, Real, Wide};
pub use error::{Error, Result};
pub use layout::{Layout, Span};
pub use sizes::Sizes;
pub use tapegrad_numerics::Transform;
