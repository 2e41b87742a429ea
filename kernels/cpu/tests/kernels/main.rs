//! The kernels against plain reference loops, at sizes that reach their blocked and threaded paths.

mod copy;
mod gather;
mod fused;
mod random;
mod matmul;
mod reduce;
mod sort;
