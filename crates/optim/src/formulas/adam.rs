//! Adam and AdamW, which update a whole group in one fused kernel.

use tapegrad_tensor::seam::core::ops::adam::{AdamStep, Coefficients};
use tapegrad_tensor::seam::{self, Call, Link};
use tapegrad_tensor::{Result, Tensor, ensure};

use crate::FirstOrder;
use crate::check::{fractions, not_negative};
use crate::formula::{Job, Method};
use crate::saved::Saved;
use crate::saved_options::saved_options;

/// Adam. Its weight decay is an L2 penalty, which is added to the gradient and rescaled with it.
///
/// The first step is as long as the learning rate, whatever the size of the gradient:
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = Adam::new([&weight], 0.1)?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose(0.9)?);
/// # Ok::<(), Error>(())
/// ```
pub type Adam = FirstOrder<AdamOptions>;
/// Adam with decoupled weight decay. Each step multiplies the parameters by `1 - lr × weight_decay`, and `weight_decay`
/// is 0.01 by default.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut optimizer = AdamW::new_with([&weight], 0.1, |o| o.weight_decay(0.5))?;
/// optimizer.step(&weight.tensor()?.square()?.backward()?)?; // The gradient is 2.
/// assert!(weight.tensor()?.allclose((1.0 - 0.1 * 0.5) - 0.1)?);
/// # Ok::<(), Error>(())
/// ```
pub type AdamW = FirstOrder<AdamWOptions>;

saved_options! {
    /// The options of [`Adam`].
    AdamOptions {
        /// How much of the running averages of the gradient and of its square each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// The factor of the L2 penalty, which is added to the gradient.
        weight_decay: f64 = 0.0,
        /// Whether to divide by the largest average square so far.
        amsgrad: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
        /// Whether the weight decay shrinks the parameter directly, as in AdamW.
        decoupled_weight_decay: bool = false,
    }

    /// The options of [`AdamW`].
    AdamWOptions {
        /// How much of the running averages of the gradient and of its square each step keeps.
        betas: (f64, f64) = (0.9, 0.999),
        /// What is added to the denominator.
        eps: f64 = 1e-8,
        /// Each step first multiplies the parameters by `1 - lr × weight_decay`.
        weight_decay: f64 = 1e-2,
        /// Whether to divide by the largest average square so far.
        amsgrad: bool = false,
        /// Whether to ascend the gradient.
        maximize: bool = false,
    }
}

/// Checks the options that all of Adam's family have.
#[track_caller]
pub(super) fn check(op: &'static str, betas: (f64, f64), eps: f64, weight_decay: f64) -> Result<()> {
    fractions(op, &[("the first beta", betas.0), ("the second beta", betas.1)])?;
    not_negative(op, &[("eps", eps), ("weight_decay", weight_decay)])
}

impl Method for AdamOptions {
    const NAME: &str = "Adam";
    const OPTIONAL: &[&str] = &["max_exp_avg_sq"];
    const WIDENS: bool = true;
    const IS_CONDITIONAL: bool = true;

    fn check(&self) -> Result<()> {
        check(Self::NAME, self.betas, self.eps, self.weight_decay)
    }

    fn state(&self, _: usize) -> &'static [&'static str] {
        &["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][..2 + usize::from(self.amsgrad)]
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        let (coupled_decay, shrink) =
            if self.decoupled_weight_decay { (0.0, 1.0 - lr * self.weight_decay) } else { (self.weight_decay, 1.0) };
        let coefficients = |step: f64| Coefficients {
            grad_scale: if self.maximize { -1.0 } else { 1.0 },
            coupled_decay,
            shrink,
            betas: self.betas.into(),
            step_size: lr / (1.0 - self.betas.0.powf(step)),
            root_scale: (1.0 - self.betas.1.powf(step)).sqrt().recip(),
            eps: self.eps,
        };
        // Nearly always, all parameters have taken as many steps.
        let usual = jobs.first().map(|job| (job.step, coefficients(job.step)));
        let steps = jobs.iter().map(|job| AdamStep {
            coefficients: usual
                .filter(|usual| usual.0 == job.step)
                .map_or_else(|| coefficients(job.step), |usual| usual.1),
            state_len: 1 + job.state.len(),
        });
        let primitive = seam::Adam(steps.collect()).link();
        let mut inputs = Vec::with_capacity(jobs.iter().map(|job| 2 + job.state.len()).sum());
        inputs.extend(jobs.iter().map(|job| job.grad.clone()));
        // The states are moved, since the kernel would have to copy a tensor that had a clone.
        for_each_state(jobs, |state| inputs.push(state.move_out()));
        inputs.extend(jobs.first().and_then(|job| job.condition).cloned());
        let outcome = Call::new(Self::NAME, &primitive).run(&mut inputs);
        let mut updated = inputs[jobs.len()..].iter_mut();
        for_each_state(jobs, |state| std::mem::swap(state, updated.next().expect("each state was moved out")));
        outcome.map(drop)
    }

    fn restored(&self, saved: &mut Saved, prefix: &str) -> Result<Self> {
        let mut options = self.clone();
        // A state that has a weight decay but not its kind is AdamW's. Adam's always has both.
        options.decoupled_weight_decay |= saved.has(&format!("{prefix}weight_decay"));
        // The first checkpoints of format version 1 hold one option: the first beta, under this name.
        if let Some(beta) = saved.take_optional_number(&format!("{prefix}momentum"))? {
            options.betas.0 = beta;
        }
        saved.take_options(prefix, &options)
    }
}

impl AdamWOptions {
    fn as_adam(&self) -> AdamOptions {
        let Self { betas, eps, weight_decay, amsgrad, maximize } = *self;
        AdamOptions { betas, eps, weight_decay, amsgrad, maximize, decoupled_weight_decay: true }
    }
}

impl Method for AdamWOptions {
    const NAME: &str = "AdamW";
    const OPTIONAL: &[&str] = AdamOptions::OPTIONAL;
    const WIDENS: bool = AdamOptions::WIDENS;
    const IS_CONDITIONAL: bool = AdamOptions::IS_CONDITIONAL;

    fn check(&self) -> Result<()> {
        check(Self::NAME, self.betas, self.eps, self.weight_decay)
    }

    fn state(&self, rank: usize) -> &'static [&'static str] {
        self.as_adam().state(rank)
    }

    fn momentum(&mut self) -> Option<&mut f64> {
        Some(&mut self.betas.0)
    }

    fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()> {
        self.as_adam().update(jobs, lr)
    }

    fn restored(&self, saved: &mut Saved, prefix: &str) -> Result<Self> {
        let AdamOptions { betas, eps, weight_decay, amsgrad, maximize, decoupled_weight_decay } =
            self.as_adam().restored(saved, prefix)?;
        ensure!(
            decoupled_weight_decay || weight_decay == 0.0,
            Argument,
            Self::NAME,
            "the saved weight decay of {weight_decay} is an L2 penalty, which only Adam has"
        );
        Ok(Self { betas, eps, weight_decay, amsgrad, maximize })
    }
}

/// Visits each job's parameter, followed by its moments.
fn for_each_state(jobs: &mut [Job<'_>], mut visit: impl FnMut(&mut Tensor)) {
    for job in jobs {
        visit(job.param);
        job.state.iter_mut().for_each(&mut visit);
    }
}
