//! The ops of neural networks: convolution, pooling, norms, attention and losses.

// These are in the order of their topics in the documentation of `Tensor`.
mod conv;

pub(crate) mod pool;

pub(crate) mod norm;

pub(crate) mod softmax;

mod dropout;

pub(crate) mod attention;
pub(crate) mod cross_entropy;

pub(crate) mod rnn;

mod resample;

mod grid_sample;

pub(crate) mod loss;

pub use attention::AttentionOptions;
pub use conv::*;
pub use dropout::*;
pub use grid_sample::*;
pub use loss::*;
pub use norm::{BatchNormOptions, InstanceNormOptions, LayerNormOptions, LocalResponseNormOptions, RmsNormOptions};
pub use pool::*;
pub use resample::*;
pub use rnn::{GruOptions, GruOutput, LstmOptions, LstmOutput};
pub use softmax::SoftmaxOptions;
