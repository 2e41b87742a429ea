//! The kernels against plain reference loops, at sizes that reach their blocked and threaded paths.

mod copy;
mod fused;
mod matmul;
mod pool;
mod gather;
mod matmul;
mod quantized;
mod random;
mod reduce;
mod resample;
mod sort;
mod unfold;
