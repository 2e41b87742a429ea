//! Deep learning in Rust, with PyTorch's names and numbers and a gradient for every op.
//!
//! ```
//! use tapegrad::prelude::*;
//!
//! #[derive(Module)]
//! struct Net {
//!     hidden: nn::Linear,
//!     head: nn::Linear,
//! }
//!
//! impl Forward for Net {
//!     fn forward(&self, x: &Tensor) -> Result<Tensor> {
//!         x.apply(&self.hidden)?.tanh()?.apply(&self.head)
//!     }
//! }
//!
//! fn main() -> Result<()> {
//!     manual_seed(0);
//!     let net = Net { hidden: nn::Linear::new(1, 16)?, head: nn::Linear::new(16, 1)? };
//!     let mut optimizer = optim::AdamW::new(net.parameters(), 0.05)?;
//!     let x = Tensor::linspace(-3.0, 3.0, 32)?.unsqueeze(1)?;
//!     for _ in 0..200 {
//!         let loss = net.forward(&x)?.mse_loss(x.sin()?)?;
//!         optimizer.step(&loss.backward()?)?;
//!     }
//!     assert!(net.forward(&x)?.mse_loss(x.sin()?)?.item::<f32>()? < 0.01);
//!     Ok(())
//! }
//! ```
//!
//! Ops are methods of [`Tensor`]. Required arguments are positional, in PyTorch's order. Optional ones go in the
//! closure of the op's `_with` form, as in `x.var_with(1, |o| o.correction(0))`.
//!
//! If you are new here, start with the [tutorial](manual::tutorial) in the [`manual`].

#[cfg(any(doc, doctest))]
pub mod manual;

pub use tapegrad_autograd::{Autograd, Buffer, Gradients, Param, TreeAutograd, no_grad};
#[cfg(feature = "models")]
#[doc(inline)]
pub use tapegrad_models as models;
#[doc(hidden)]
pub use tapegrad_nn::__derive;
pub use tapegrad_nn::{Apply, Forward, Module};
#[cfg(feature = "onnx")]
#[doc(inline)]
pub use tapegrad_onnx as onnx;
pub use tapegrad_tensor::ops::{
    Along, Destination, ParseQFormatError, QFormat, QTensor, SparseTensor, round_activations,
};
pub use tapegrad_tensor::{
    AsTensor, AsTree, Branch, CompileOptions, Complex, DType, Data, Device, Dim, Dims, Element, Ellipsis, Error,
    ErrorKind, FloatInfo, Generator, Index, Int, IntegerInfo, Ints, Join, Keep, MemoryStats, NewAxis, Plan,
    PrintOptions, Profile, ProfileRecord, Program, Result, Scalar, SelectedTrees, Setting, Shape, Tensor, Tree,
    ZipOptions, autocast, autocast_dtype, bf16, compile, compile_with, explain, f16, finfo, get_num_threads, iinfo,
    manual_seed, ops, profile, rand_core, s, set_num_threads, set_printoptions, tree,
};
pub use tapegrad_train::{Checkpoint, State, SummaryWriter, SummaryWriterOptions, data, distributed};
#[doc(inline)]
pub use {tapegrad_autograd as autograd, tapegrad_io as io, tapegrad_nn as nn, tapegrad_optim as optim};

/// What nearly every program needs: `use tapegrad::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::autograd::{CustomOp, gradcheck, gradgradcheck};
    #[doc(no_inline)]
    pub use crate::data::{Batch, Dataset, Loader};
    #[cfg(feature = "models")]
    #[doc(no_inline)]
    pub use crate::models::Pretrained;
    #[doc(no_inline)]
    pub use crate::ops::{InterpolateMode, PadMode, Reduction};
    #[doc(no_inline)]
    pub use crate::optim::Optimizer;
    #[doc(no_inline)]
    pub use crate::{
        Apply, Autograd, Buffer, DType, Device, Forward, Generator, Gradients, Keep, Module, Param, Result, Tensor,
        Tree, TreeAutograd, autocast, compile, manual_seed, nn, no_grad, ops, optim, s, tree,
    };
}
