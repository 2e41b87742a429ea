//! Gradients: the tape, parameters, custom ops, `gradcheck` and the function transforms.
//!
//! Programs reach this as `tapegrad::autograd`. [`Autograd`] has the methods of a tensor, such as `backward`.

mod backward;
mod checkpoint;
mod custom;
mod debug;
pub mod func;
mod gradcheck;
mod gradients;
mod mode;
mod param;
mod reporting;
mod rules;
mod tape;
mod tensors;

pub use backward::{Autograd, BackwardOptions, GradManyOptions, GradOptions, TreeAutograd, grad_many, grad_many_with};
pub use checkpoint::checkpoint;
pub use custom::CustomOp;
pub use debug::{detect_anomaly, to_dot};
pub use gradcheck::{GradcheckOptions, gradcheck, gradcheck_with, gradgradcheck, gradgradcheck_with};
pub use gradients::{Gradients, leaf_number};
pub use mode::{enable_grad, is_grad_enabled, no_grad};
pub use param::{Buffer, Derivation, Param, Placement, WeakParam, on_new_params, placement_of, substitute};
pub use reporting::ReportingPass;
pub use tensors::Tensors;
