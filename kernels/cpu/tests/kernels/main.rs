//! The kernels against plain reference loops, at sizes that reach their blocked and threaded paths.

mod copy;
mod gather;
mod matmul;
mod random;
mod reduce;
mod sort;
