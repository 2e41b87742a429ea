//! The descriptions of the ops: the options that a kernel takes beside its arrays, and what they mean.

pub mod adam;
pub mod attention;
pub mod chain;
pub mod collective;
pub mod conv;
pub mod elementwise;
pub mod fft;
pub mod linalg;
pub mod norm;
pub mod pool;
pub mod quantized;
pub mod random;
pub mod reduce;
pub mod resample;
pub mod rnn;
pub mod scan;
pub mod triangular;
