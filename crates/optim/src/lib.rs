//! Optimizers, learning-rate schedules, gradient clipping and weight averaging, with PyTorch's formulas.
//!
//! ```
//! # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
//! let w = Param::new(Tensor::zeros(2)?)?;
//! let mut optimizer = AdamW::new_with([&w], 0.1, |o| o.betas((0.8, 0.9)).weight_decay(0))?;
//! let schedule = Schedule::cosine(0.1, 100, 0.0)?;
//! for step in 0..100 {
//!     let mut grads = w.tensor()?.mse_loss(3.0)?.backward()?;
//!     clip_grad_norm(&mut grads, [&w], 1.0)?;
//!     optimizer.follow(&schedule, step)?;
//!     optimizer.step(&grads)?;
//! }
//! assert!(w.tensor()?.mse_loss(3.0)?.item::<f32>()? < 0.01);
//! # Ok::<(), Error>(())
//! ```

mod average;
mod check;
mod clip;
mod first_order;
mod formula;
mod formulas;
mod group;
mod lbfgs;
mod line_search;
mod optimizer;
mod plateau;
mod precision;
mod rates;
mod saved;
mod saved_options;
mod scaler;
mod schedule;
mod slices;
mod state;

pub use average::WeightAverage;
pub use clip::{ClipGradNormOptions, Clipped, clip_grad_norm, clip_grad_norm_with, clip_grad_value};
pub use first_order::FirstOrder;
pub use formula::Formula;
pub use formulas::*;
pub use lbfgs::{LBFGS, LBFGSOptions, LineSearch};
pub use optimizer::Optimizer;
pub use plateau::{PlateauOptions, ReduceLROnPlateau};
pub use scaler::{GradScaler, GradScalerOptions};
pub use schedule::{Anneal, CyclicMode, CyclicOptions, OneCycleOptions, Schedule};
