//! Optimizers that divide the gradient by the root of its accumulated squares.

use tapegrad_tensor::{Result, Tensor, ensure};

use crate::FirstOrder;
use crate::check::not_negative;
use crate::formula::{Job, Method, blend, blend_square};
use crate::saved_options::saved_options;

/// Divides the gradient by the root of a running average of its square.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = RMSprop::new_with([&weight], 0.1, |o| o.alpha(0.75))?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(1.0 - 0.1 * 2.0 / f64::sqrt(0.25 * 4.0))?);
/// # Ok::<(), Error>(())
/// ```
pub type RMSprop = FirstOrder<RMSpropOptions>;
/// Divides the gradient by the root of the sum of all squared gradients so far.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = Adagrad::new([&weight], 0.1)?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(1.0 - 0.1 * 2.0 / f64::sqrt(4.0))?);
/// # Ok::<(), Error>(())
/// ```
pub type Adagrad = FirstOrder<AdagradOptions>;
/// Scales each step by the ratio of recent steps to recent gradients. Its usual learning rate is 1.
pub type Adadelta = FirstOrder<AdadeltaOptions>;

saved_options! {
    /// The options of [`RMSprop`].
    RMSpropOptions {
        /// How much of the running averages each step keeps.
        alpha: f64 = 0.99,
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// How much of the velocity each step keeps.
        momentum: f64 = 0.0,
        /// Whether to divide by the gradient's standard deviation, not its root mean square.
        centered: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`Adagrad`].
    AdagradOptions {
        /// Step `t`, from 0, divides the learning rate by `1 + t × lr_decay`.
        lr_decay: f64 = 0.0,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Where the sum of squares starts.
        initial_accumulator_value: f64 = 0.0,
        /// What is added to the denominator.
        eps: f64 = 1e-10,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }

    /// The options of [`Adadelta`].
    AdadeltaOptions {
        /// How much of the running averages each step keeps.
        rho: f64 = 0.9,
        /// What is added to both averages under their roots.
        eps: f64 = 1e-6,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

impl Method for RMSpropOptions {
    const NAME: &str = "RMSprop";
    const OPTIONAL: &[&str] = &["grad_avg", "momentum_buffer"];

    fn check(&self) -> Result<()> {
        not_negative(
            Self::NAME,
            &[
                ("alpha", self.alpha),
                ("eps", self.eps),
                ("weight_decay", self.weight_decay),
                ("momentum", self.momentum),
            ],
        )
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        let all = &["grad_avg", "square_avg", "momentum_buffer"];
        &all[usize::from(!self.centered)..2 + usize::from(self.momentum > 0.0)]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.momentum)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, self.weight_decay)?;
            let (mean, rest) = job.state.split_at_mut(usize::from(self.centered));
            blend_square(&mut rest[0], &grad, self.alpha)?;
            let mut variance = rest[0].clone();
            if let [mean] = mean {
                blend(mean, &grad, self.alpha)?;
                variance = variance.sub(mean.square()?)?;
            }
            let mut change = grad.div(variance.sqrt()?.add(self.eps)?)?;
            if let [_, velocity] = rest {
                change.addcmul_(&*velocity, self.momentum)?;
                *velocity = change.clone();
            }
            job.param.addcmul_(change, -lr)?;
        }
        Ok(())
    }
}

impl Method for AdagradOptions {
    const NAME: &str = "Adagrad";

    fn check(&self) -> Result<()> {
        not_negative(Self::NAME, &[("initial_accumulator_value", self.initial_accumulator_value)])?;
        not_negative(Self::NAME, &[("lr_decay", self.lr_decay), ("weight_decay", self.weight_decay), ("eps", self.eps)])
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["sum"]
    }

    fn initial(&self, _: &str, param: &Tensor, _: f64) -> Result<Tensor> {
        param.full_like(self.initial_accumulator_value)
    }

    fn is_row_wise(&self) -> bool {
        self.weight_decay == 0.0
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, self.weight_decay)?;
            let [sum] = job.state else { unreachable!("`state` names one tensor") };
            sum.addcmul_(&grad, &grad)?;
            let step_size = lr / (1.0 + (job.step - 1.0) * self.lr_decay);
            job.param.addcmul_(grad.div(sum.sqrt()?.add(self.eps)?)?, -step_size)?;
        }
        Ok(())
    }
}

impl Method for AdadeltaOptions {
    const NAME: &str = "Adadelta";

    fn check(&self) -> Result<()> {
        ensure!((0.0..=1.0).contains(&self.rho), Argument, Self::NAME, "rho must be from 0 to 1, but is {}", self.rho);
        not_negative(Self::NAME, &[("eps", self.eps), ("weight_decay", self.weight_decay)])
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["square_avg", "acc_delta"]
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        for job in jobs {
            let grad = job.gradient(self.maximize, self.weight_decay)?;
            let [square_avg, acc_delta] = job.state else { unreachable!("`state` names two tensors") };
            blend_square(square_avg, &grad, self.rho)?;
            let change = acc_delta.add(self.eps)?.div(square_avg.add(self.eps)?)?.sqrt()?.mul(grad)?;
            blend_square(acc_delta, &change, self.rho)?;
            job.param.addcmul_(change, -lr)?;
        }
        Ok(())
    }
}
