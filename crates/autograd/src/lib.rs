//! Automatic differentiation for tapegrad. Depend on `tapegrad`, which re-exports all that is meant for users.

mod backward;
mod checkpoint;
mod custom;
mod debug;
pub mod func;
mod gradcheck;
mod gradients;
mod mode;
mod param;
mod rules;
mod tape;
mod tensors;

pub use backward::{Autograd, BackwardOptions, GradOptions, TreeAutograd, grad_many};
pub use checkpoint::checkpoint;
pub use custom::CustomOp;
pub use debug::{detect_anomaly, to_dot};
pub use gradcheck::{GradcheckOptions, gradcheck, gradcheck_with, gradgradcheck, gradgradcheck_with};
pub use gradients::Gradients;
pub use mode::{enable_grad, is_grad_enabled, no_grad};
#[doc(hidden)]
pub use param::substitute;
pub use param::{Buffer, Param};
pub use tensors::Tensors;
