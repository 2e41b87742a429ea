//! Adafactor.

use tapegrad_tensor::seam::epsilon;
use tapegrad_tensor::{Keep, Result, Tensor, ensure};

use crate::FirstOrder;
use crate::check::not_negative;
use crate::formula::{Job, Method};
use crate::saved_options::saved_options;

/// Keeps a matrix's average squared gradient as one row and one column, so its state is tiny. Steps are relative to
/// the parameter's size, and the learning rate caps them.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::ones([4, 3])?)?;
/// let mut optimizer = Adafactor::new([&weight], 0.01)?;
/// optimizer.step(&weight.tensor()?.sum(..)?.backward()?)?;
/// assert!(weight.tensor()?.allclose(0.99)?);
/// assert_eq!(optimizer.state_dict()?["state.0.row_var"].numel(), 4);
/// # Ok::<(), Error>(())
/// ```
pub type Adafactor = FirstOrder<AdafactorOptions>;

saved_options! {
    /// The options of [`Adafactor`].
    AdafactorOptions {
        /// At step `t`, the new squared gradient's share of the average is `t` to this power.
        beta2_decay: f64 = -0.8,
        /// The least root mean square that a gradient is divided by. By default it is the machine epsilon of the state.
        eps1: Option<f64>,
        /// The least root mean square that a parameter is taken to have.
        eps2: f64 = 1e-3,
        /// The root mean square that the rescaled gradient is clipped to.
        d: f64 = 1.0,
        /// Each step first multiplies the parameters by `1 - lr × weight_decay`.
        weight_decay: f64 = 0.0,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

impl Method for AdafactorOptions {
    const NAME: &str = "Adafactor";
    const FACTORED: bool = true;
    const IS_ELEMENTWISE: bool = false;

    fn check(&self) -> Result<()> {
        ensure!(
            self.beta2_decay <= 0.0,
            Argument,
            Self::NAME,
            "beta2_decay must be at most 0, but is {}",
            self.beta2_decay
        );
        ensure!(self.d >= 1.0, Argument, Self::NAME, "d must be at least 1, but is {}", self.d);
        not_negative(
            Self::NAME,
            &[("eps1", self.eps1.unwrap_or(0.0)), ("eps2", self.eps2), ("weight_decay", self.weight_decay)],
        )
    }

    fn check_param(param: &Tensor) -> Result<()> {
        ensure!(!param.is_complex(), DType, Self::NAME, "it trains real parameters, but one is {}", param.dtype());
        Ok(())
    }

    fn state(&self, rank: usize) -> &'static [&'static str] {
        if rank > 1 { &["row_var", "col_var"] } else { &["variance"] }
    }

    fn initial(&self, name: &str, param: &Tensor, _: f64) -> Result<Tensor> {
        let mut shape = param.shape().to_vec();
        if name != "variance" {
            shape[param.dim() - if name == "row_var" { 1 } else { 2 }] = 1;
        }
        Tensor::zeros_with(shape, |o| o.like(param))
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let eps1 = self.eps1.unwrap_or(epsilon(job.param.dtype()));
            let share = job.step.powf(self.beta2_decay);
            let step_size = root_mean_square(job.param)?.clamp_min(self.eps2)?.mul(lr.min(job.step.sqrt().recip()))?;
            let grad = job.decay(self.maximize, self.weight_decay, true, lr)?;
            let squares = grad.square()?;
            let variance = if let [rows, columns] = job.state {
                rows.lerp_(squares.mean(Keep(-1))?, share)?;
                columns.lerp_(squares.mean(Keep(-2))?, share)?;
                rows.div(rows.mean(Keep(-2))?.clamp_min(eps1)?)?.mul(&*columns)?
            } else {
                job.state[0].lerp_(squares, share)?;
                job.state[0].clone()
            };
            let change = variance.clamp_min(eps1 * eps1)?.rsqrt()?.mul(grad)?;
            let excess = root_mean_square(&change)?.div(self.d)?.clamp_min(1)?;
            job.param.addcmul_(change, step_size.div(excess)?.neg()?)?;
        }
        Ok(())
    }
}

#[track_caller]
fn root_mean_square(x: &Tensor) -> Result<Tensor> {
    x.square()?.mean(..)?.sqrt()
}
