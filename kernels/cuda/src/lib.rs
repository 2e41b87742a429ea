//! The CUDA kernels of tapegrad. This crate is an implementation detail: depend on `tapegrad`.
//!
//! Its kernels mirror those of `tapegrad-cpu`, by file and by name, on arrays in a device's memory. They queue
//! work and return at once; whatever goes wrong on the device is reported by the next download.
//!
//! Nothing of NVIDIA's is needed to build it. The libraries are found at run time, and NVRTC compiles each kernel
//! of the `cu` folder when it is first used.

#![allow(unsafe_code)]

mod array;
mod backend;
pub mod blas;
pub mod cache;
pub mod catalog;
mod chain;
mod context;
mod dnn;
mod gpu;
mod lapack;
mod launch;
mod library;
mod map;
pub mod nvrtc;
pub mod replacements;
pub mod testing;
mod variant;

mod adam;
mod attention;
mod conv;
pub mod copy;
pub mod creation;
mod cross_entropy;
mod distance;
pub mod elementwise;
mod fft;
mod gather;
pub mod linalg;
pub mod matmul;
mod norm;
mod pool;
mod quantized;
pub mod random;
pub mod reduce;
mod resample;
mod rnn;
mod scan;
mod search;
mod softmax;
mod sort;
mod sparse;
mod triangular;
mod unfold;

pub use array::{Array, OnDevice};
pub use context::{Buffer, Context, Path};
pub use gpu::{Flag, MemoryUse, hold, libraries, nccl};
pub use library::add_folder;
pub use map::Operand;
