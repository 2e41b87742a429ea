//! Loss scaling, which keeps small gradients from vanishing in f16.

mod marks;

use std::borrow::Borrow;

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::seam::Condition;
use tapegrad_tensor::{DType, Result, Tensor, Tree, bail, ensure, options};

use self::marks::{Marks, Scaling};
use crate::Optimizer;
use crate::check::some_distinct;
use crate::precision::{to_working, working_dtype};
use crate::saved::Saved;
use crate::slices::{Measures, over_all_ranks};

const OP: &str = "GradScaler";
/// The scale and its inverse multiply f32 tensors, so both must be normal numbers there.
const LEAST_SCALE: f64 = f32::MIN_POSITIVE as f64;
const GREATEST_SCALE: f64 = 1.0 / LEAST_SCALE;

options! {
    /// The options of [`GradScaler::new_with`].
    GradScalerOptions {
        /// The first scale.
        init_scale: f64 = 65536.0,
        /// What the scale is multiplied by after `growth_interval` steps without an overflow.
        growth_factor: f64 = 2.0,
        /// What the scale is multiplied by after an overflow.
        backoff_factor: f64 = 0.5,
        /// How many steps in a row must succeed before the scale grows.
        growth_interval: usize = 2000,
        /// Without it the scaler changes nothing and skips no step, so that one loop serves every dtype.
        enabled: bool = true,
    }
}

/// Multiplies the loss by as large a number as f16 can bear, and skips the steps whose gradients overflow. bf16 has
/// the range of f32, and needs no scaler.
///
/// One scaler can serve several optimizers. Gradients remember the scale of their loss, and are divided by that.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::zeros([1, 4])?)?;
/// let x = Tensor::ones([8, 4])?;
/// let mut optimizer = SGD::new([&weight], 0.1)?;
/// let mut scaler = GradScaler::new();
/// for _ in 0..20 {
///     let loss = autocast(DType::F16, || x.linear(&weight)?.mse_loss(100.0))?;
///     scaler.step(&mut optimizer, scaler.scale(&loss)?.backward()?)?;
/// }
/// assert!(scaler.current_scale() < 65536.0 && x.linear(&weight)?.mse_loss(100.0)?.item::<f32>()? < 0.1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GradScaler {
    options: GradScalerOptions,
    round: Round,
    marks: Marks,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    scale: f64,
    /// The steps since the scale last changed.
    successes: u64,
}

/// The optimizers' steps between one scaled loss and the next. Together they adapt the scale once.
#[derive(Clone, Debug)]
struct Round {
    /// How many losses had been scaled when it began.
    losses: u64,
    start: Progress,
    /// For each step, whether its gradients were finite. A GPU is asked only when the next scale is needed.
    checks: Vec<Condition>,
}

impl Round {
    /// What follows from it, as far as it has gone.
    fn outcome(&self, options: &GradScalerOptions) -> Result<Progress> {
        let Progress { scale, successes } = self.start;
        let changed_by =
            |factor: f64| Progress { scale: (scale * factor).clamp(LEAST_SCALE, GREATEST_SCALE), successes: 0 };
        for check in &self.checks {
            if !check.holds()? {
                return Ok(changed_by(options.backoff_factor));
            }
        }
        Ok(if self.checks.is_empty() {
            self.start
        } else if successes + 1 >= options.growth_interval as u64 {
            changed_by(options.growth_factor)
        } else {
            Progress { scale, successes: successes + 1 }
        })
    }
}

impl Default for GradScaler {
    fn default() -> Self {
        Self::starting(GradScalerOptions::default())
    }
}

impl GradScaler {
    /// A scaler with PyTorch's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(options: impl FnOnce(GradScalerOptions) -> GradScalerOptions) -> Result<Self> {
        Self::checked(options(Default::default()))
    }

    #[track_caller]
    fn checked(options: GradScalerOptions) -> Result<Self> {
        let GradScalerOptions { init_scale: scale, growth_factor: up, backoff_factor: down, growth_interval, .. } =
            options;
        let fits = (LEAST_SCALE..=GREATEST_SCALE).contains(&scale);
        ensure!(fits, Argument, OP, "the scale must be a positive f32, but is {scale}");
        ensure!(up > 1.0, Argument, OP, "growth_factor must be above 1, but is {up}");
        ensure!(0.0 < down && down < 1.0, Argument, OP, "backoff_factor must lie between 0 and 1, but is {down}");
        ensure!(growth_interval > 0, Argument, OP, "growth_interval must be positive, but is {growth_interval}");
        Ok(Self::starting(options))
    }

    fn starting(options: GradScalerOptions) -> Self {
        let start = Progress { scale: options.init_scale, successes: 0 };
        Self { options, round: Round { losses: 0, start, checks: Vec::new() }, marks: Marks::default() }
    }

    fn progress(&self) -> Result<Progress> {
        self.round.outcome(&self.options)
    }

    /// What the next loss is multiplied by.
    #[doc(alias("get_scale"))]
    pub fn current_scale(&self) -> f64 {
        // If the device has failed, `scale` says so.
        if self.options.enabled { self.progress().unwrap_or(self.round.start).scale } else { 1.0 }
    }

    /// The loss times the scale, to call `backward` on.
    #[track_caller]
    pub fn scale(&self, loss: &Tensor) -> Result<Tensor> {
        if !self.options.enabled {
            return Ok(loss.clone());
        }
        let scale = self.progress()?.scale;
        self.marks.mark_loss(&loss.to(working_dtype(loss.dtype()))?.mul(scale)?, scale)
    }

    /// The true gradients from those of a scaled loss, or `None` if the step of `params` must be skipped because one
    /// of their gradients is infinite or NaN. Other gradients are unscaled too, but not looked at.
    ///
    /// It adapts the scale, so call it after all accumulation. It is also `None` if the scale changed during that, as
    /// another optimizer's step can make it. Gradients are never unscaled twice. It waits for the device.
    #[doc(alias("unscale_", "update"))]
    #[track_caller]
    pub fn unscale(
        &mut self,
        gradients: Gradients,
        params: impl IntoIterator<Item = impl Borrow<Param>>,
    ) -> Result<Option<Gradients>> {
        if !self.options.enabled {
            return Ok(Some(gradients));
        }
        let Some((gradients, are_finite)) = self.unscale_for(gradients, &some_distinct(OP, params)?)? else {
            return Ok(None);
        };
        // This is a wait for the whole device, which reports its faults too.
        Ok(are_finite.tensor().item::<bool>()?.then_some(gradients))
    }

    /// Steps `optimizer` with the [unscaled](Self::unscale) gradients unless those of its parameters overflowed, and
    /// says whether it did.
    #[track_caller]
    pub fn step(&mut self, optimizer: &mut dyn Optimizer, gradients: Gradients) -> Result<bool> {
        let Some(gradients) = self.unscale(gradients, optimizer.parameters())? else { return Ok(false) };
        optimizer.step(&gradients).map(|()| true)
    }

    /// [`step`](Self::step) that lets `adjust` change the unscaled gradients first, and does not say whether it has
    /// skipped. So with [`Adam`](crate::Adam) or [`AdamW`](crate::AdamW) it does not wait for a GPU, whose kernel
    /// decides. `adjust` also gets gradients that have overflowed.
    ///
    /// ```
    /// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
    /// let weight = Param::new(Tensor::zeros(4)?)?;
    /// let mut optimizer = AdamW::new([&weight], 0.1)?;
    /// let mut scaler = GradScaler::new();
    /// let gradients = scaler.scale(&weight.tensor()?.mse_loss(1.0)?)?.backward()?;
    /// scaler.queue_step(&mut optimizer, gradients, |gradients| clip_grad_norm(gradients, [&weight], 1.0).map(drop))?;
    /// assert!(weight.tensor()?.allclose(Tensor::full(4, 0.1)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn queue_step(
        &mut self,
        optimizer: &mut dyn Optimizer,
        mut gradients: Gradients,
        adjust: impl FnOnce(&mut Gradients) -> Result<()>,
    ) -> Result<()> {
        if !self.options.enabled {
            adjust(&mut gradients)?;
            return optimizer.step(&gradients);
        }
        let Some((mut gradients, are_finite)) = self.unscale_for(gradients, &optimizer.parameters())? else {
            return Ok(());
        };
        adjust(&mut gradients)?;
        optimizer.step_if(&gradients, &are_finite)
    }

    /// The true gradients, and whether those of `params` are finite. It is `None` if they come from several scales.
    #[track_caller]
    fn unscale_for(&mut self, mut gradients: Gradients, params: &[Param]) -> Result<Option<(Gradients, Condition)>> {
        let mut round = self.current_round()?;
        let scaling = match self.marks.take(&mut gradients)[..] {
            // A rank without samples, for one, has run no backward pass.
            [] => Scaling::By(round.start.scale),
            [scaling] => scaling,
            ref several if several.contains(&Scaling::Undone) => {
                bail!(Argument, OP, "scaled gradients were added to unscaled ones; accumulate first, and then unscale")
            }
            _ => return Ok(None),
        };
        if let Scaling::By(scale) = scaling {
            for grad in gradients.values_mut() {
                grad.mul_(scale.recip())?;
            }
        }
        let Some(sum) = sum_of(&mut gradients, params)? else {
            bail!(Autograd, OP, "none of the {} parameters has a gradient", params.len())
        };
        let are_finite = Condition::new(sum.detach().isfinite()?)?;
        // Gradients from an earlier scale say nothing about this one, and a success counts only once.
        if scaling == Scaling::By(round.start.scale) || scaling == Scaling::Undone && !are_finite.holds()? {
            round.checks.push(are_finite.clone());
            self.round = round;
        }
        self.marks.mark_undone(&mut gradients, sum.device())?;
        Ok(Some((gradients, are_finite)))
    }

    /// The round that is under way, or a new one. A program that multiplies its losses itself has one for each step.
    fn current_round(&self) -> Result<Round> {
        let losses = self.marks.losses();
        if self.round.losses == losses && losses > 0 {
            return Ok(self.round.clone());
        }
        Ok(Round { losses, start: self.progress()?, checks: Vec::new() })
    }

    /// The scale, the count of steps since it changed, and the options of its growth.
    #[track_caller]
    pub fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(OP);
        let progress = self.progress()?;
        saved.put_number("scale", progress.scale)?;
        saved.put_number("growth_factor", self.options.growth_factor)?;
        saved.put_number("backoff_factor", self.options.backoff_factor)?;
        saved.put_count("growth_interval", self.options.growth_interval as u64)?;
        saved.put_count("growth_tracker", progress.successes)?;
        Ok(saved.into_tree())
    }

    /// Restores a [`state_dict`](Self::state_dict). An error leaves the scaler as it was. One that is not enabled
    /// also accepts an empty state.
    #[track_caller]
    pub fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        if !self.options.enabled && state.is_empty() {
            return Ok(());
        }
        let mut saved = Saved::from_tree(OP, state);
        let mut scaler = Self::checked(GradScalerOptions {
            init_scale: saved.take_number("scale")?,
            growth_factor: saved.take_number("growth_factor")?,
            backoff_factor: saved.take_number("backoff_factor")?,
            growth_interval: saved.take_count("growth_interval")? as usize,
            enabled: self.options.enabled,
        })?;
        scaler.round.start.successes = saved.take_count("growth_tracker")?;
        saved.finish()?;
        *self = Self { marks: self.marks.clone(), ..scaler };
        Ok(())
    }
}

/// The sum of all elements of the gradients of `params`, if they have any. It is finite only if each element is.
#[track_caller]
fn sum_of(gradients: &mut Gradients, params: &[Param]) -> Result<Option<Tensor>> {
    let mut sums = Measures::new();
    for param in params {
        let Some(grad) = gradients.get_mut(param) else { continue };
        ensure!(
            grad.dtype() != DType::F16,
            DType,
            OP,
            "an f16 gradient would vanish as it is unscaled; keep the parameters in f32"
        );
        sums.push((param.placement(), to_working(grad)?.sum(..)?));
    }
    if sums.is_empty() { Ok(None) } else { over_all_ranks(OP, sums)?.sum(..).map(Some) }
}
