//! Learning-rate schedules, as functions of the step.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use tapegrad_tensor::{Result, ensure, options};

use crate::check::not_negative;

/// The learning rate, and for some schedules the momentum, at every step from 0.
///
/// A schedule has no state and does not borrow the optimizer: give [`Optimizer::follow`](crate::Optimizer::follow)
/// the step, or the epoch, that training is at. So there is nothing to save with a checkpoint but that number.
#[doc(alias("lr_scheduler", "LRScheduler"))]
#[derive(Clone)]
#[must_use]
pub struct Schedule(Arc<dyn Fn(usize) -> (f64, Option<f64>) + Send + Sync>);

/// The way from one value to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Anneal {
    /// Half a cosine wave: slow at both ends.
    Cos,
    /// A straight line.
    Linear,
}

/// How the height of a [`Schedule::cyclic`] changes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum CyclicMode {
    /// It stays.
    Triangular,
    /// It halves with each cycle.
    Triangular2,
    /// It is multiplied by this factor at each step.
    ExpRange(f64),
}

options! {
    /// The options of [`Schedule::one_cycle_with`].
    OneCycleOptions {
        /// The share of the steps in which the rate rises.
        pct_start: f64 = 0.3,
        /// The shape of each phase.
        anneal_strategy: Anneal = Anneal::Cos,
        /// Whether to set the momentum too, against the learning rate.
        cycle_momentum: bool = true,
        /// The momentum at the peak.
        base_momentum: f64 = 0.85,
        /// The momentum at both ends.
        max_momentum: f64 = 0.95,
        /// The peak rate over the first.
        div_factor: f64 = 25.0,
        /// The first rate over the last.
        final_div_factor: f64 = 1e4,
        /// Whether the rate falls back to the first as fast as it rose, and only then to the last.
        three_phase: bool = false,
    }

    /// The options of [`Schedule::cyclic_with`].
    CyclicOptions {
        /// The number of steps in which the rate falls. By default it is as many as it rises.
        step_size_down: Option<usize>,
        /// How the peak's height changes.
        mode: CyclicMode = CyclicMode::Triangular,
        /// Whether to set the momentum too, against the learning rate.
        cycle_momentum: bool = true,
        /// The momentum at a full peak.
        base_momentum: f64 = 0.8,
        /// The momentum at the base rate.
        max_momentum: f64 = 0.9,
    }
}

impl Anneal {
    fn between(self, from: f64, to: f64, progress: f64) -> f64 {
        let done = if self == Self::Cos { (1.0 - (PI * progress).cos()) / 2.0 } else { progress };
        from * (1.0 - done) + to * done
    }
}

#[track_caller]
fn check(op: &'static str, values: &[(&str, f64)], (name, steps): (&str, usize)) -> Result<f64> {
    not_negative(op, values)?;
    ensure!(steps > 0, Argument, op, "{name} must be at least 1, but is 0");
    Ok(steps as f64)
}

impl Schedule {
    /// The learning rate at `step`.
    pub fn lr(&self, step: usize) -> f64 {
        self.0(step).0
    }

    /// The momentum at `step`, if this schedule sets one.
    pub fn momentum(&self, step: usize) -> Option<f64> {
        self.0(step).1
    }

    /// Any function from the step to the learning rate.
    #[doc(alias("LambdaLR", "MultiplicativeLR"))]
    pub fn from_fn(lr: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |step| (lr(step), None)))
    }

    /// Always `lr`.
    #[doc(alias("ConstantLR"))]
    pub fn constant(lr: f64) -> Self {
        Self::from_fn(move |_| lr)
    }

    /// `lr`, multiplied by `gamma` every `step_size` steps.
    #[doc(alias("StepLR"))]
    #[track_caller]
    pub fn step(lr: f64, step_size: usize, gamma: f64) -> Result<Self> {
        check("Schedule::step", &[("lr", lr), ("gamma", gamma)], ("step_size", step_size))?;
        Ok(Self::from_fn(move |step| lr * gamma.powf((step / step_size) as f64)))
    }

    /// `lr`, multiplied by `gamma` at each of the `milestones`.
    #[doc(alias("MultiStepLR"))]
    #[track_caller]
    pub fn multi_step(lr: f64, milestones: impl Into<Vec<usize>>, gamma: f64) -> Result<Self> {
        not_negative("Schedule::multi_step", &[("lr", lr), ("gamma", gamma)])?;
        let milestones = milestones.into();
        Ok(Self::from_fn(move |step| {
            lr * gamma.powf(milestones.iter().filter(|&&milestone| milestone <= step).count() as f64)
        }))
    }

    /// `lr`, multiplied by `gamma` at every step.
    #[doc(alias("ExponentialLR"))]
    #[track_caller]
    pub fn exponential(lr: f64, gamma: f64) -> Result<Self> {
        not_negative("Schedule::exponential", &[("lr", lr), ("gamma", gamma)])?;
        Self::step(lr, 1, gamma)
    }

    /// A straight line from `start` to `end`, which is reached at step `steps` and then kept: the usual warm-up.
    #[doc(alias("LinearLR", "warmup"))]
    #[track_caller]
    pub fn linear(start: f64, end: f64, steps: usize) -> Result<Self> {
        Self::anneal(start, end, steps, Anneal::Linear)
    }

    /// From `start` to `end`, which is reached at step `steps` and then kept.
    #[doc(alias("SWALR"))]
    #[track_caller]
    pub fn anneal(start: f64, end: f64, steps: usize, shape: Anneal) -> Result<Self> {
        let steps = check("Schedule::anneal", &[("start", start), ("end", end)], ("steps", steps))?;
        Ok(Self::from_fn(move |step| shape.between(start, end, (step as f64 / steps).min(1.0))))
    }

    /// `lr × (1 - step / steps)^power`, and 0 from step `steps` on.
    #[doc(alias("PolynomialLR"))]
    #[track_caller]
    pub fn polynomial(lr: f64, steps: usize, power: f64) -> Result<Self> {
        let steps = check("Schedule::polynomial", &[("lr", lr), ("power", power)], ("steps", steps))?;
        Ok(Self::from_fn(move |step| lr * (1.0 - step as f64 / steps).max(0.0).powf(power)))
    }

    /// A cosine from `lr` down to `eta_min` at step `t_max`. As in PyTorch, it then follows the curve up again; to stay
    /// down, use [`anneal`](Self::anneal).
    #[doc(alias("CosineAnnealingLR"))]
    #[track_caller]
    pub fn cosine(lr: f64, t_max: usize, eta_min: f64) -> Result<Self> {
        let steps = check("Schedule::cosine", &[("lr", lr), ("eta_min", eta_min)], ("t_max", t_max))?;
        Ok(Self::from_fn(move |step| Anneal::Cos.between(lr, eta_min, step as f64 / steps)))
    }

    /// Cosines from `lr` toward `eta_min`. The first lasts `t_0` steps, and each other `t_mult` times the last.
    #[doc(alias("CosineAnnealingWarmRestarts"))]
    #[track_caller]
    pub fn warm_restarts(lr: f64, t_0: usize, t_mult: usize, eta_min: f64) -> Result<Self> {
        check("Schedule::warm_restarts", &[("lr", lr)], ("t_0", t_0))?;
        check("Schedule::warm_restarts", &[("eta_min", eta_min)], ("t_mult", t_mult))?;
        Ok(Self::from_fn(move |step| {
            let (mut step, mut period) = (if t_mult == 1 { step % t_0 } else { step }, t_0);
            while step >= period {
                (step, period) = (step - period, period.saturating_mul(t_mult));
            }
            Anneal::Cos.between(lr, eta_min, step as f64 / period as f64)
        }))
    }

    /// A rise to `max_lr` and a fall to nearly 0 at the last of `total_steps`, where it stays. The momentum goes the
    /// opposite way.
    #[doc(alias("OneCycleLR"))]
    #[track_caller]
    pub fn one_cycle(max_lr: f64, total_steps: usize) -> Result<Self> {
        Self::one_cycle_with(max_lr, total_steps, |o| o)
    }

    /// [`one_cycle`](Self::one_cycle) with options.
    #[track_caller]
    pub fn one_cycle_with(
        max_lr: f64,
        total_steps: usize,
        options: impl FnOnce(OneCycleOptions) -> OneCycleOptions,
    ) -> Result<Self> {
        let (op, o) = ("Schedule::one_cycle", options(Default::default()));
        let (first, total) = (max_lr / o.div_factor, check(op, &[("max_lr", max_lr)], ("total_steps", total_steps))?);
        not_negative(op, &[("max_lr / div_factor", first), ("the last rate", first / o.final_div_factor)])?;
        ensure!(
            (0.0..=1.0).contains(&o.pct_start),
            Argument,
            op,
            "pct_start must be from 0 to 1, but is {}",
            o.pct_start
        );
        // Each corner is a step, a rate and a momentum.
        let peak = o.pct_start * total - 1.0;
        let mut corners = vec![[0.0, first, o.max_momentum], [peak, max_lr, o.base_momentum]];
        corners.extend(o.three_phase.then_some([2.0 * peak, first, o.max_momentum]));
        corners.push([total - 1.0, first / o.final_div_factor, o.max_momentum]);
        Ok(Self(Arc::new(move |step| {
            let step = (step as f64).min(total - 1.0);
            let end = (1..corners.len()).find(|&end| step <= corners[end][0]).unwrap_or(corners.len() - 1);
            let (from, to) = (corners[end - 1], corners[end]);
            let progress = if to[0] > from[0] { (step - from[0]) / (to[0] - from[0]) } else { 1.0 };
            let [lr, momentum] = [1, 2].map(|value| o.anneal_strategy.between(from[value], to[value], progress));
            (lr, o.cycle_momentum.then_some(momentum))
        })))
    }

    /// Triangles from `base_lr` up to `max_lr` in `step_size_up` steps, and down again. The momentum goes the opposite
    /// way.
    #[doc(alias("CyclicLR"))]
    #[track_caller]
    pub fn cyclic(base_lr: f64, max_lr: f64, step_size_up: usize) -> Result<Self> {
        Self::cyclic_with(base_lr, max_lr, step_size_up, |o| o)
    }

    /// [`cyclic`](Self::cyclic) with options.
    #[track_caller]
    pub fn cyclic_with(
        base_lr: f64,
        max_lr: f64,
        step_size_up: usize,
        options: impl FnOnce(CyclicOptions) -> CyclicOptions,
    ) -> Result<Self> {
        let (op, o) = ("Schedule::cyclic", options(Default::default()));
        let up = check(op, &[("base_lr", base_lr), ("max_lr", max_lr)], ("step_size_up", step_size_up))?;
        let down = o.step_size_down.map_or(up, |down| down as f64);
        Ok(Self(Arc::new(move |step| {
            let (cycle, within) = ((step as f64).div_euclid(up + down), step as f64 % (up + down));
            let full = match o.mode {
                CyclicMode::Triangular => 1.0,
                CyclicMode::Triangular2 => 0.5f64.powf(cycle),
                CyclicMode::ExpRange(gamma) => gamma.powf(step as f64),
            };
            let height = full * if within <= up { within / up } else { (up + down - within) / down };
            let momentum = Anneal::Linear.between(o.max_momentum, o.base_momentum, height);
            (Anneal::Linear.between(base_lr, max_lr, height), o.cycle_momentum.then_some(momentum))
        })))
    }

    /// This schedule before step `milestone`, and from there `next`, which starts at its own step 0.
    #[doc(alias("SequentialLR"))]
    pub fn then(self, milestone: usize, next: Schedule) -> Self {
        Self(Arc::new(move |step| if step < milestone { self.0(step) } else { next.0(step - milestone) }))
    }

    /// This schedule's rate times that of `factor`, which is built with a rate of 1.
    #[doc(alias("ChainedScheduler"))]
    pub fn times(self, factor: Schedule) -> Self {
        Self(Arc::new(move |step| {
            let ((lr, momentum), (factor, other)) = (self.0(step), factor.0(step));
            (lr * factor, momentum.or(other))
        }))
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("first_lr", &self.lr(0)).finish_non_exhaustive()
    }
}
