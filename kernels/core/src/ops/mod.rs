//! The descriptions of the ops: the options that a kernel takes beside its arrays, and what they mean. Most of these
//! modules are a [family](crate::family).

pub mod adam;
pub mod attention;
pub mod chain;
pub mod collective;
pub mod conv;
pub mod cross_entropy;
pub mod distance;
pub mod elementwise;
pub mod fft;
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
pub mod search;
pub mod softmax;
pub mod sort;
pub mod sparse;
pub mod triangular;
pub mod unfold;
