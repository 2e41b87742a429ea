//! The tests of the CUDA crate that need neither a compiler nor a GPU. `scripts/cuda-check` runs the others.

mod arguments;
mod cache;
