//! The ops of neural networks: convolution, pooling, norms, attention and losses.

pub(crate) mod attention;
mod conv;
mod dropout;
mod grid_sample;
pub(crate) mod loss;
pub(crate) mod lstm;
pub(crate) mod norm;
pub(crate) mod pool;
mod resample;
pub(crate) mod softmax;

pub use attention::AttentionOptions;
pub use conv::*;
pub use dropout::*;
pub use grid_sample::*;
pub use loss::*;
pub use lstm::{LstmOptions, LstmOutput};
pub use norm::{BatchNormOptions, InstanceNormOptions, LayerNormOptions, LocalResponseNormOptions, RmsNormOptions};
pub use pool::*;
pub use resample::*;
pub use softmax::SoftmaxOptions;
