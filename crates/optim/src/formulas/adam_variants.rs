//! Adam's relatives.

use tapegrad_tensor::Result;

use super::adam::check;
use crate::FirstOrder;
use crate::check::not_negative;
use crate::formula::{Job, Method, blend, blend_square};
use crate::saved_options::saved_options;

/// Adam with Nesterov momentum, which warms up over the first steps.
pub type NAdam = FirstOrder<NAdamOptions>;
/// Rectified Adam. Its first steps are those of SGD with momentum, and it phases in Adam's rescaling as the estimate of
/// the variance becomes reliable.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = RAdam::new([&weight], 0.1)?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(1.0 - 0.1 * 2.0)?);
/// # Ok::<(), Error>(())
/// ```
pub type RAdam = FirstOrder<RAdamOptions>;
/// Adam with a decaying maximum of the gradient's magnitude in place of its root mean square.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = Adamax::new([&weight], 0.1)?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(0.9)?);
/// # Ok::<(), Error>(())
/// ```
pub type Adamax = FirstOrder<AdamaxOptions>;

saved_options! {
    /// The options of [`NAdam`].
    NAdamOptions {
        /// How much of the running averages of the gradient and of its square each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// How fast the momentum rises to the first beta.
        momentum_decay: f64 = 4e-3,
        /// Whether the weight decay shrinks the parameter directly, as in AdamW.
        decoupled_weight_decay: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`RAdam`].
    RAdamOptions {
        /// How much of the running averages of the gradient and of its square each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether the weight decay shrinks the parameter directly, as in AdamW.
        decoupled_weight_decay: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`Adamax`].
    AdamaxOptions {
        /// How much of the gradient's running average, and of its running maximum, each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

impl Method for NAdamOptions {
    const NAME: &str = "NAdam";
    const CARRIED: Option<&str> = Some("mu_product");

    fn check(&self) -> Result<()> {
        not_negative(Self::NAME, &[("momentum_decay", self.momentum_decay)])?;
        check(Self::NAME, self.betas, self.eps, self.weight_decay)
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        let (beta1, beta2) = self.betas;
        for job in jobs {
            let grad = job.decay(self.maximize, self.weight_decay, self.decoupled_weight_decay, lr)?;
            // The momentum warms up from half of beta1, by the schedule of NAdam's paper.
            let [mu, next] =
                [job.step, job.step + 1.0].map(|step| beta1 * (1.0 - 0.5 * 0.96f64.powf(step * self.momentum_decay)));
            let product = if job.step == 1.0 { mu } else { *job.carried * mu };
            let [exp_avg, exp_avg_sq] = job.state else { unreachable!("`state` names two tensors") };
            blend(exp_avg, &grad, beta1)?;
            blend_square(exp_avg_sq, &grad, beta2)?;
            let root = exp_avg_sq.div(1.0 - beta2.powf(job.step))?.sqrt()?.add(self.eps)?;
            let ahead = grad.mul((1.0 - mu) / (1.0 - product))?.addcmul(&*exp_avg, next / (1.0 - product * next))?;
            job.param.addcmul_(ahead.div(root)?, -lr)?;
            *job.carried = product;
        }
        Ok(())
    }
}

impl Method for RAdamOptions {
    const NAME: &str = "RAdam";

    fn check(&self) -> Result<()> {
        check(Self::NAME, self.betas, self.eps, self.weight_decay)
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq"]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        let (beta1, beta2) = self.betas;
        for job in jobs {
            let grad = job.decay(self.maximize, self.weight_decay, self.decoupled_weight_decay, lr)?;
            let [exp_avg, exp_avg_sq] = job.state else { unreachable!("`state` names two tensors") };
            blend(exp_avg, &grad, beta1)?;
            blend_square(exp_avg_sq, &grad, beta2)?;
            let step_size = lr / (1.0 - beta1.powf(job.step));
            let correction = 1.0 - beta2.powf(job.step);
            // The number of steps that the average square stands for: in the limit, and now.
            let limit = 2.0 / (1.0 - beta2) - 1.0;
            let rho = limit - 2.0 * job.step * (1.0 - correction) / correction;
            // The variance of the adaptive rate is finite above 4, and PyTorch keeps a margin of 1.
            if rho > 5.0 {
                let rectifier = (rho - 4.0) * (rho - 2.0) * limit / ((limit - 4.0) * (limit - 2.0) * rho);
                let scaled = exp_avg.div(exp_avg_sq.sqrt()?.add(self.eps)?)?;
                job.param.addcmul_(scaled, -step_size * (rectifier * correction).sqrt())?;
            } else {
                job.param.addcmul_(&*exp_avg, -step_size)?;
            }
        }
        Ok(())
    }
}

impl Method for AdamaxOptions {
    const NAME: &str = "Adamax";

    fn check(&self) -> Result<()> {
        check(Self::NAME, self.betas, self.eps, self.weight_decay)
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["exp_avg", "exp_inf"]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, self.weight_decay)?;
            let [exp_avg, exp_inf] = job.state else { unreachable!("`state` names two tensors") };
            blend(exp_avg, &grad, self.betas.0)?;
            exp_inf.mul_(self.betas.1)?;
            exp_inf.maximum_(grad.abs()?.add(self.eps)?)?;
            job.param.addcmul_(exp_avg.div(&*exp_inf)?, -lr / (1.0 - self.betas.0.powf(job.step)))?;
        }
        Ok(())
    }
}
