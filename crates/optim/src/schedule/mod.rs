//! Learning-rate schedules, as functions of the step.

mod cycles;

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use tapegrad_tensor::{Result, ensure};

pub use self::cycles::{CyclicMode, CyclicOptions, OneCycleOptions};
use crate::check::not_negative;

/// The learning rate, and for some schedules the momentum, at every step from 0.
///
/// A schedule has no state and does not borrow the optimizer. Give [`Optimizer::follow`](crate::Optimizer::follow) the
/// step, or the epoch, that training has reached. That number is all that a checkpoint needs to hold.
///
/// A schedule's *base rate* is the `lr` or `max_lr` that it was made with, or the highest of its rates if it has
/// several. Each group of an optimizer follows the same curve from a base rate of its own, but a floor such as
/// `eta_min` is the same for all groups.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let mut optimizer = SGD::new([Param::new(Tensor::zeros(2)?)?], 0.5)?;
/// let warm_up = Schedule::linear(0.0, 0.5, 10)?;
/// optimizer.follow(&warm_up, 5)?;
/// assert_eq!(optimizer.lr(), 0.25);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("lr_scheduler", "LRScheduler"))]
#[derive(Clone)]
#[must_use]
pub struct Schedule {
    /// A schedule that is, or contains, a function of the user's has none. Its curve takes a multiple in its place.
    base_lr: Option<f64>,
    /// The learning rate, from a group's base rate and the step.
    curve: Arc<dyn Fn(f64, usize) -> f64 + Send + Sync>,
    momentum: Arc<dyn Fn(usize) -> Option<f64> + Send + Sync>,
}

/// The way from one value to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Anneal {
    /// Half a cosine wave: slow at both ends.
    Cos,
    /// A straight line.
    Linear,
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
    fn new(base_lr: f64, curve: impl Fn(f64, usize) -> f64 + Send + Sync + 'static) -> Self {
        Self { base_lr: Some(base_lr), curve: Arc::new(curve), momentum: Arc::new(|_| None) }
    }

    /// The learning rate at `step`.
    pub fn lr(&self, step: usize) -> f64 {
        self.lr_from(self.own_base(), step)
    }

    /// The momentum at `step`, if this schedule sets one.
    pub fn momentum(&self, step: usize) -> Option<f64> {
        (self.momentum)(step)
    }

    pub(crate) fn base_lr(&self) -> Option<f64> {
        self.base_lr
    }

    /// The learning rate at `step` of a group with this base rate.
    pub(crate) fn lr_from(&self, base: f64, step: usize) -> f64 {
        (self.curve)(base, step)
    }

    /// The base from which the curve gives the rates that the schedule was made with.
    fn own_base(&self) -> f64 {
        self.base_lr.unwrap_or(1.0)
    }

    /// Any function from the step to the learning rate. Its base rate is taken to be the optimizer's.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::from_fn(|step| 1.0 / (step as f64 + 1.0).sqrt());
    /// assert_eq!([0, 3, 15].map(|step| schedule.lr(step)), [1.0, 0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("LambdaLR", "MultiplicativeLR"))]
    pub fn from_fn(lr: impl Fn(usize) -> f64 + Send + Sync + 'static) -> Self {
        Self { base_lr: None, ..Self::new(1.0, move |multiple, step| multiple * lr(step)) }
    }

    /// Always `lr`.
    #[doc(alias("ConstantLR"))]
    pub fn constant(lr: f64) -> Self {
        Self::new(lr, |base, _| base)
    }

    /// Starts at `lr`, and multiplies it by `gamma` every `step_size` steps.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::step(1.0, 10, 0.5)?;
    /// assert_eq!([0, 9, 10, 20].map(|step| schedule.lr(step)), [1.0, 1.0, 0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("StepLR"))]
    #[track_caller]
    pub fn step(lr: f64, step_size: usize, gamma: f64) -> Result<Self> {
        check("Schedule::step", &[("lr", lr), ("gamma", gamma)], ("step_size", step_size))?;
        Ok(Self::new(lr, move |base, step| base * gamma.powf((step / step_size) as f64)))
    }

    /// Starts at `lr`, and multiplies it by `gamma` at each of the `milestones`.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::multi_step(1.0, [30, 80], 0.5)?;
    /// assert_eq!([29, 30, 80].map(|step| schedule.lr(step)), [1.0, 0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("MultiStepLR"))]
    #[track_caller]
    pub fn multi_step(lr: f64, milestones: impl Into<Vec<usize>>, gamma: f64) -> Result<Self> {
        not_negative("Schedule::multi_step", &[("lr", lr), ("gamma", gamma)])?;
        let milestones = milestones.into();
        Ok(Self::new(lr, move |base, step| {
            base * gamma.powf(milestones.iter().filter(|&&milestone| milestone <= step).count() as f64)
        }))
    }

    /// Starts at `lr`, and multiplies it by `gamma` at every step.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::exponential(1.0, 0.5)?;
    /// assert_eq!([0, 1, 2].map(|step| schedule.lr(step)), [1.0, 0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("ExponentialLR"))]
    #[track_caller]
    pub fn exponential(lr: f64, gamma: f64) -> Result<Self> {
        not_negative("Schedule::exponential", &[("lr", lr), ("gamma", gamma)])?;
        Self::step(lr, 1, gamma)
    }

    /// Goes in a straight line from `start` to `end`, reaches it at step `steps`, and stays there. This is the usual
    /// warm-up.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::linear(0.0, 1.0, 4)?;
    /// assert_eq!([0, 1, 4, 100].map(|step| schedule.lr(step)), [0.0, 0.25, 1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("LinearLR", "warmup"))]
    #[track_caller]
    pub fn linear(start: f64, end: f64, steps: usize) -> Result<Self> {
        Self::ramp("Schedule::linear", start, end, steps, Anneal::Linear)
    }

    /// Goes from `start` to `end` along `shape`, reaches it at step `steps`, and stays there. An `end` below `start` is
    /// a floor, which all groups end at.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::anneal(1.0, 0.25, 10, Anneal::Cos)?;
    /// assert_eq!([0, 10, 100].map(|step| schedule.lr(step)), [1.0, 0.25, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("SWALR"))]
    #[track_caller]
    pub fn anneal(start: f64, end: f64, steps: usize, shape: Anneal) -> Result<Self> {
        let op = "Schedule::anneal";
        if end >= start {
            return Self::ramp(op, start, end, steps, shape);
        }
        let steps = check(op, &[("start", start), ("end", end)], ("steps", steps))?;
        Ok(Self::new(start, move |base, step| shape.between(base, end, (step as f64 / steps).min(1.0))))
    }

    /// From `start` to `end`, both of which are in proportion to a group's base rate.
    #[track_caller]
    fn ramp(op: &'static str, start: f64, end: f64, steps: usize, shape: Anneal) -> Result<Self> {
        let steps = check(op, &[("start", start), ("end", end)], ("steps", steps))?;
        let highest = start.max(end);
        Ok(Self::new(highest, move |base, step| {
            in_proportion(shape.between(start, end, (step as f64 / steps).min(1.0)), highest, base)
        }))
    }

    /// Falls as `lr × (1 - step / steps)^power`, and is 0 from step `steps` on.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::polynomial(1.0, 10, 2.0)?;
    /// assert_eq!([0, 5, 10].map(|step| schedule.lr(step)), [1.0, 0.25, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("PolynomialLR"))]
    #[track_caller]
    pub fn polynomial(lr: f64, steps: usize, power: f64) -> Result<Self> {
        let steps = check("Schedule::polynomial", &[("lr", lr), ("power", power)], ("steps", steps))?;
        Ok(Self::new(lr, move |base, step| base * (1.0 - step as f64 / steps).max(0.0).powf(power)))
    }

    /// Falls along a cosine from `lr` to `eta_min` at step `t_max`. As in PyTorch, it then rises again. To stay at the
    /// bottom, use [`anneal`](Self::anneal).
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::cosine(1.0, 10, 0.0)?;
    /// let rates = [0, 5, 10, 20].map(|step| format!("{:.3}", schedule.lr(step)));
    /// assert_eq!(rates, ["1.000", "0.500", "0.000", "1.000"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("CosineAnnealingLR"))]
    #[track_caller]
    pub fn cosine(lr: f64, t_max: usize, eta_min: f64) -> Result<Self> {
        let steps = check("Schedule::cosine", &[("lr", lr), ("eta_min", eta_min)], ("t_max", t_max))?;
        Ok(Self::new(lr, move |base, step| Anneal::Cos.between(base, eta_min, step as f64 / steps)))
    }

    /// Falls along a cosine from `lr` toward `eta_min`, and then starts again. The first fall lasts `t_0` steps, and
    /// each later one lasts `t_mult` times as long as the one before.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::warm_restarts(1.0, 10, 2, 0.0)?;
    /// let rates = [5, 10, 20, 30].map(|step| format!("{:.3}", schedule.lr(step)));
    /// assert_eq!(rates, ["0.500", "1.000", "0.500", "1.000"]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("CosineAnnealingWarmRestarts"))]
    #[track_caller]
    pub fn warm_restarts(lr: f64, t_0: usize, t_mult: usize, eta_min: f64) -> Result<Self> {
        check("Schedule::warm_restarts", &[("lr", lr)], ("t_0", t_0))?;
        check("Schedule::warm_restarts", &[("eta_min", eta_min)], ("t_mult", t_mult))?;
        Ok(Self::new(lr, move |base, step| {
            let mut within = if t_mult == 1 { step % t_0 } else { step };
            let mut period = t_0;
            while within >= period {
                within -= period;
                period = period.saturating_mul(t_mult);
            }
            Anneal::Cos.between(base, eta_min, within as f64 / period as f64)
        }))
    }

    /// Follows this schedule before step `milestone`, and from there follows `next`, which starts at its own step 0.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::linear(0.0, 1.0, 10)?.then(10, Schedule::cosine(1.0, 90, 0.0)?);
    /// assert_eq!([5, 10, 100].map(|step| schedule.lr(step)), [0.5, 1.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("SequentialLR"))]
    pub fn then(self, milestone: usize, next: Schedule) -> Self {
        let base_lr = self.base_lr.zip(next.base_lr).map(|(first, second)| first.max(second));
        let parts = Arc::new([self, next]);
        let locate = move |step: usize| if step < milestone { (0, step) } else { (1, step - milestone) };
        let curve = {
            let parts = Arc::clone(&parts);
            move |base, step| {
                let (index, step) = locate(step);
                parts[index].lr_from(in_proportion(parts[index].own_base(), base_lr.unwrap_or(1.0), base), step)
            }
        };
        let momentum = move |step| {
            let (index, step) = locate(step);
            parts[index].momentum(step)
        };
        Self { base_lr, curve: Arc::new(curve), momentum: Arc::new(momentum) }
    }

    /// Multiplies this schedule's rate by that of `factor`, which should be built with a rate of 1.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::exponential(4.0, 0.5)?.times(Schedule::linear(0.0, 1.0, 2)?);
    /// assert_eq!([0, 1, 2, 3].map(|step| schedule.lr(step)), [0.0, 1.0, 1.0, 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("ChainedScheduler"))]
    pub fn times(self, factor: Schedule) -> Self {
        let Self { base_lr, curve, momentum } = self;
        let other_momentum = Arc::clone(&factor.momentum);
        Self {
            base_lr,
            curve: Arc::new(move |base, step| curve(base, step) * factor.lr(step)),
            momentum: Arc::new(move |step| momentum(step).or(other_momentum(step))),
        }
    }
}

/// A `rate` of a schedule whose base rate is `own_base`, for a group whose base rate is `base`. A schedule at 0 has no
/// proportions to go by, and leaves the group at its base rate.
fn in_proportion(rate: f64, own_base: f64, base: f64) -> f64 {
    if own_base > 0.0 { rate * (base / own_base) } else { base }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schedule").field("first_lr", &self.lr(0)).finish_non_exhaustive()
    }
}
