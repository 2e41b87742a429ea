//! The kernels against plain reference loops, at sizes that reach their blocked and threaded paths.

mod copy;
mod random;
mod matmul;
mod reduce;
