//! The one schedule that has state: it follows a metric, not the step.

use tapegrad_tensor::{Result, Tree};

use crate::Optimizer;
use crate::check::{fractions, not_negative};
use crate::saved::Saved;
use crate::saved_options::saved_options;

const OP: &str = "ReduceLROnPlateau";

saved_options! {
    /// The options of [`ReduceLROnPlateau`].
    PlateauOptions {
        /// Whether a higher metric is better, as an accuracy is: PyTorch's `mode="max"`.
        maximize: bool = false,
        /// What each reduction multiplies the rate by.
        factor: f64 = 0.1,
        /// How many reports without an improvement are let pass.
        patience: usize = 10,
        /// By how much a metric must beat the best to count as an improvement.
        threshold: f64 = 1e-4,
        /// Whether the threshold is a share of the best, and not an amount: PyTorch's `threshold_mode="rel"`.
        relative: bool = true,
        /// How many reports after a reduction are not held against the metric.
        cooldown: usize = 0,
        /// The least rate of any group.
        min_lr: f64 = 0.0,
        /// The least reduction that is made.
        eps: f64 = 1e-8,
    }
}

/// Lowers the learning rates when a metric stops improving.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let mut optimizer = SGD::new([Param::new(Tensor::zeros(2)?)?], 1.0)?;
/// let mut plateau = ReduceLROnPlateau::new_with(1.0, |o| o.factor(0.5).patience(0))?;
/// for validation_loss in [0.9, 0.7, 0.8] {
///     plateau.adjust(&mut optimizer, validation_loss)?;
/// }
/// assert_eq!(optimizer.lr(), 0.5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ReduceLROnPlateau {
    options: PlateauOptions,
    lr: f64,
    best: f64,
    bad: u64,
    cooling: u64,
}

impl ReduceLROnPlateau {
    /// A schedule that starts at `lr`, with PyTorch's defaults.
    #[track_caller]
    pub fn new(lr: f64) -> Result<Self> {
        Self::new_with(lr, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(lr: f64, options: impl FnOnce(PlateauOptions) -> PlateauOptions) -> Result<Self> {
        let o = options(Default::default());
        fractions(OP, &[("factor", o.factor)])?;
        not_negative(OP, &[("lr", lr), ("threshold", o.threshold), ("min_lr", o.min_lr), ("eps", o.eps)])?;
        Ok(Self {
            lr,
            best: if o.maximize { f64::NEG_INFINITY } else { f64::INFINITY },
            bad: 0,
            cooling: 0,
            options: o,
        })
    }

    /// The current rate.
    pub fn lr(&self) -> f64 {
        self.lr
    }

    /// Reports the metric, and on a plateau lowers the rate of each group of `optimizer`, but none below `min_lr`. NaN
    /// is no improvement.
    #[track_caller]
    pub fn adjust(&mut self, optimizer: &mut dyn Optimizer, metric: f64) -> Result<()> {
        if self.report(metric) { optimizer.map_lrs(&|lr| self.lowered(lr)) } else { Ok(()) }
    }

    /// [`adjust`](Self::adjust) for a single rate, such as that of [`LBFGS`](crate::LBFGS). It returns the rate to go
    /// on with.
    pub fn step(&mut self, metric: f64) -> f64 {
        self.report(metric);
        self.lr
    }

    /// Takes in a metric, and says whether it calls for lower rates.
    fn report(&mut self, metric: f64) -> bool {
        if self.is_improvement(metric) {
            self.best = metric;
            self.bad = 0;
        } else {
            self.bad += 1;
        }
        if self.cooling > 0 {
            self.cooling -= 1;
            self.bad = 0;
        }
        let is_plateau = self.bad > self.options.patience as u64;
        if is_plateau {
            self.lr = self.lowered(self.lr);
            self.cooling = self.options.cooldown as u64;
            self.bad = 0;
        }
        is_plateau
    }

    fn is_improvement(&self, metric: f64) -> bool {
        let PlateauOptions { maximize, threshold, relative, .. } = self.options;
        let margin = if maximize { threshold } else { -threshold };
        let bar = if relative { self.best * (1.0 + margin) } else { self.best + margin };
        if maximize { metric > bar } else { metric < bar }
    }

    fn lowered(&self, lr: f64) -> f64 {
        let lower = (lr * self.options.factor).max(self.options.min_lr);
        if lr - lower > self.options.eps { lower } else { lr }
    }

    /// The rate, the best metric, the counters and the options.
    #[track_caller]
    pub fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(OP);
        saved.put_number("lr", self.lr)?;
        saved.put_number("best", self.best)?;
        saved.put_count("num_bad_epochs", self.bad)?;
        saved.put_count("cooldown_counter", self.cooling)?;
        saved.put_options("", &self.options)?;
        Ok(saved.into_tree())
    }

    /// Restores a [`state_dict`](Self::state_dict). An error leaves the schedule as it was.
    #[track_caller]
    pub fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let mut saved = Saved::from_tree(OP, state);
        let lr = saved.take_number("lr")?;
        let best = saved.take_number("best")?;
        let bad = saved.take_count("num_bad_epochs")?;
        let cooling = saved.take_count("cooldown_counter")?;
        let options = saved.take_options("", &self.options)?;
        saved.finish()?;
        *self = Self { best, bad, cooling, ..Self::new_with(lr, |_| options)? };
        Ok(())
    }
}
