//! The backward rules of convolution, pooling and the fused ops.

pub(super) mod attention;
pub(super) mod conv;
pub(super) mod cross_entropy;
pub(super) mod norm;
pub(super) mod pool;
pub(super) mod resample;
pub(super) mod rnn;
pub(super) mod softmax;
