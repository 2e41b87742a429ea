//! The schedules that rise and fall, and move the momentum the opposite way.

use std::sync::Arc;

use tapegrad_tensor::{Result, ensure, options};

use super::{Anneal, Schedule, check, in_proportion};
use crate::check::not_negative;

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

impl Schedule {
    /// Rises to `max_lr`, falls to nearly 0 at the last of `total_steps`, and stays there. The momentum moves the
    /// opposite way.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::one_cycle(1.0, 100)?;
    /// let rates = [0, 29, 99].map(|step| format!("{:.3}", schedule.lr(step)));
    /// assert_eq!(rates, ["0.040", "1.000", "0.000"]);
    /// # Ok::<(), Error>(())
    /// ```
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
        let op = "Schedule::one_cycle";
        let o = options(Default::default());
        let total = check(op, &[("max_lr", max_lr)], ("total_steps", total_steps))?;
        let first = max_lr / o.div_factor;
        not_negative(op, &[("max_lr / div_factor", first), ("the last rate", first / o.final_div_factor)])?;
        ensure!(
            (0.0..=1.0).contains(&o.pct_start),
            Argument,
            op,
            "pct_start must be from 0 to 1, but is {}",
            o.pct_start
        );
        let phases = Phases::new(total, &o);
        let lr = move |base: f64, step| {
            let first = base / o.div_factor;
            phases.value(step, [first, base, first / o.final_div_factor])
        };
        let momentum =
            move |step| o.cycle_momentum.then(|| phases.value(step, [o.max_momentum, o.base_momentum, o.max_momentum]));
        Ok(Self { momentum: Arc::new(momentum), ..Self::new(max_lr, lr) })
    }

    /// Rises in a straight line from `base_lr` to `max_lr` in `step_size_up` steps, falls again, and repeats. The
    /// momentum moves the opposite way.
    ///
    /// ```
    /// # use {tapegrad_optim::*, tapegrad_tensor::Error};
    /// let schedule = Schedule::cyclic(0.1, 0.5, 10)?;
    /// let rates = [0, 5, 10, 20].map(|step| format!("{:.3}", schedule.lr(step)));
    /// assert_eq!(rates, ["0.100", "0.300", "0.500", "0.100"]);
    /// # Ok::<(), Error>(())
    /// ```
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
        let o = options(Default::default());
        let up =
            check("Schedule::cyclic", &[("base_lr", base_lr), ("max_lr", max_lr)], ("step_size_up", step_size_up))?;
        let down = o.step_size_down.map_or(up, |down| down as f64);
        let height = move |step: usize| {
            let cycle = (step as f64).div_euclid(up + down);
            let within = step as f64 % (up + down);
            let full = match o.mode {
                CyclicMode::Triangular => 1.0,
                CyclicMode::Triangular2 => 0.5f64.powf(cycle),
                CyclicMode::ExpRange(gamma) => gamma.powf(step as f64),
            };
            full * if within <= up { within / up } else { (up + down - within) / down }
        };
        let highest = base_lr.max(max_lr);
        let lr = move |base, step| in_proportion(Anneal::Linear.between(base_lr, max_lr, height(step)), highest, base);
        let momentum =
            move |step| o.cycle_momentum.then(|| Anneal::Linear.between(o.max_momentum, o.base_momentum, height(step)));
        Ok(Self { momentum: Arc::new(momentum), ..Self::new(highest, lr) })
    }
}

/// The steps at which a [`Schedule::one_cycle`] turns.
#[derive(Clone, Copy)]
struct Phases {
    peak: f64,
    /// Where it is back at its first value, if it has three phases.
    trough: Option<f64>,
    end: f64,
    shape: Anneal,
}

impl Phases {
    fn new(total_steps: f64, options: &OneCycleOptions) -> Self {
        let peak = options.pct_start * total_steps - 1.0;
        let trough = options.three_phase.then_some(2.0 * peak);
        Self { peak, trough, end: total_steps - 1.0, shape: options.anneal_strategy }
    }

    /// The value at `step` of something that has these values at the start, the peak and the end.
    fn value(self, step: usize, [first, at_peak, last]: [f64; 3]) -> f64 {
        let step = (step as f64).min(self.end);
        let ((start, from), (end, to)) = match self.trough {
            _ if step <= self.peak => ((0.0, first), (self.peak, at_peak)),
            Some(trough) if step <= trough => ((self.peak, at_peak), (trough, first)),
            Some(trough) => ((trough, first), (self.end, last)),
            None => ((self.peak, at_peak), (self.end, last)),
        };
        let progress = if end > start { (step - start) / (end - start) } else { 1.0 };
        self.shape.between(from, to, progress)
    }
}
