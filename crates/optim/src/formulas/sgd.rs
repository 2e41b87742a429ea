//! Optimizers that follow the gradient or its sign as it is.

use tapegrad_tensor::{Result, Tensor, ensure};

use crate::FirstOrder;
use crate::check::not_negative;
use crate::formula::{Job, Method};
use crate::saved_options::saved_options;

/// Stochastic gradient descent, with optional momentum.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = SGD::new_with([&weight], 0.1, |o| o.momentum(0.9))?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(1.0 - 0.1 * 2.0)?);
/// # Ok::<(), Error>(())
/// ```
pub type SGD = FirstOrder<SGDOptions>;
/// SGD with a decaying step, which also averages the parameters. The averages are `ax` in its state.
pub type ASGD = FirstOrder<ASGDOptions>;
/// Resilient backpropagation: each element has a step size that grows while its gradient keeps its sign.
pub type Rprop = FirstOrder<RpropOptions>;

saved_options! {
    /// The options of [`SGD`].
    SGDOptions {
        /// How much of the velocity each step keeps.
        momentum: f64 = 0.0,
        /// The share of each gradient but the first that is left out of the velocity.
        dampening: f64 = 0.0,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether to look ahead along the velocity. It needs momentum and no dampening.
        nesterov: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`ASGD`].
    ASGDOptions {
        /// How fast the step size and the parameters decay.
        lambd: f64 = 1e-4,
        /// The power of the step size's decay.
        alpha: f64 = 0.75,
        /// The step at which averaging starts.
        t0: f64 = 1e6,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`Rprop`].
    RpropOptions {
        /// The factors of a step size when the gradient's sign changes, and when it stays.
        etas: (f64, f64) = (0.5, 1.2),
        /// The least and the greatest step size.
        step_sizes: (f64, f64) = (1e-6, 50.0),
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

impl Method for SGDOptions {
    const NAME: &str = "SGD";
    const OPTIONAL: &[&str] = &["momentum_buffer"];

    fn check(&self) -> Result<()> {
        let Self { momentum, dampening, weight_decay, nesterov, .. } = *self;
        not_negative(Self::NAME, &[("momentum", momentum), ("dampening", dampening), ("weight_decay", weight_decay)])?;
        let fits = !nesterov || momentum > 0.0 && dampening == 0.0;
        ensure!(
            fits,
            Argument,
            Self::NAME,
            "nesterov needs momentum and no dampening, but they are {momentum} and {dampening}"
        );
        Ok(())
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        if self.momentum == 0.0 { &[] } else { &["momentum_buffer"] }
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.momentum)
    }

    fn is_row_wise(&self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let mut grad = job.gradient(self.maximize, self.weight_decay)?;
            if let [velocity] = job.state {
                velocity.mul_(self.momentum)?;
                velocity.addcmul_(&grad, if job.is_state_new { 1.0 } else { 1.0 - self.dampening })?;
                grad = if self.nesterov { grad.addcmul(&*velocity, self.momentum)? } else { velocity.clone() };
            }
            job.param.addcmul_(grad, -lr)?;
        }
        Ok(())
    }
}

impl Method for ASGDOptions {
    const NAME: &str = "ASGD";
    const CARRIED: Option<&str> = Some("eta");

    fn check(&self) -> Result<()> {
        not_negative(
            Self::NAME,
            &[("lambd", self.lambd), ("alpha", self.alpha), ("t0", self.t0), ("weight_decay", self.weight_decay)],
        )
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["ax"]
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, self.weight_decay)?;
            let eta = if job.step == 1.0 { lr } else { *job.carried };
            job.param.mul_(1.0 - self.lambd * eta)?;
            job.param.addcmul_(grad, -eta)?;
            let [average] = job.state else { unreachable!("`state` names one tensor") };
            average.lerp_(&*job.param, (job.step - 1.0 - self.t0).max(1.0).recip())?;
            *job.carried = lr / (1.0 + self.lambd * lr * job.step).powf(self.alpha);
        }
        Ok(())
    }
}

impl Method for RpropOptions {
    const NAME: &str = "Rprop";

    fn check(&self) -> Result<()> {
        let Self { etas, step_sizes: (least, greatest), .. } = *self;
        ensure!(
            0.0 < etas.0 && etas.0 < 1.0 && 1.0 < etas.1,
            Argument,
            Self::NAME,
            "the etas must lie in (0, 1) and above 1, but are {etas:?}"
        );
        ensure!(
            0.0 <= least && least <= greatest,
            Argument,
            Self::NAME,
            "the step sizes {least} and {greatest} are no range"
        );
        Ok(())
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["prev", "step_size"]
    }

    fn initial(&self, name: &str, param: &Tensor, lr: f64) -> Result<Tensor> {
        param.full_like(if name == "step_size" { lr } else { 0.0 })
    }

    fn update(&self, jobs: &mut [Job<'_>], _: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, 0.0)?;
            let [previous, step_size] = job.state else { unreachable!("`state` names two tensors") };
            let (shrink, grow) = self.etas;
            let (least, greatest) = self.step_sizes;
            let agreement = grad.mul(&*previous)?;
            let sign_changed = agreement.lt(0)?;
            let grown = agreement.gt(0)?.where_cond(step_size.mul(grow)?, &*step_size)?;
            *step_size = sign_changed.where_cond(step_size.mul(shrink)?, grown)?.clamp(least, greatest)?;
            *previous = grad.masked_fill(sign_changed, 0)?;
            job.param.addcmul_(previous.sign()?.neg()?, &*step_size)?;
        }
        Ok(())
    }
}
