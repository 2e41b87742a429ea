//! Automatic differentiation for tapegrad. Depend on `tapegrad`, which re-exports all that is meant for users.

mod backward;
mod custom;
mod gradcheck;
mod gradients;
mod mode;
mod param;
mod rules;
mod tape;

pub use backward::{Autograd, BackwardOptions, GradOptions, grad_many};
pub use custom::CustomOp;
pub use gradcheck::{GradcheckOptions, Tensors, gradcheck, gradcheck_with, gradgradcheck, gradgradcheck_with};
pub use gradients::Gradients;
pub use mode::{enable_grad, is_grad_enabled, no_grad};
pub use param::{Buffer, Param};
