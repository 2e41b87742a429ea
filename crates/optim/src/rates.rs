//! The learning rates of an optimizer's groups, and how one schedule drives them all.

use tapegrad_tensor::{Result, ensure};

use crate::Schedule;
use crate::check::not_negative;
use crate::saved::Saved;

/// One [`Rate`] for each group. There is at least one, and none is negative, infinite or NaN.
#[derive(Clone, Debug)]
pub(crate) struct Rates {
    /// The optimizer's name, for messages.
    op: &'static str,
    groups: Vec<Rate>,
    /// The base rate of a group that follows a schedule just as it is written. It starts as the first group's, but
    /// stays when that group's is set, so that the others are not affected.
    reference: f64,
}

#[derive(Clone, Copy, Debug)]
struct Rate {
    /// What a step uses.
    lr: f64,
    /// What a schedule starts from: PyTorch's `initial_lr`.
    base: f64,
}

impl Rate {
    #[track_caller]
    fn new(op: &'static str, lr: f64) -> Result<Self> {
        not_negative(op, &[("the learning rate", lr)])?;
        Ok(Self { lr, base: lr })
    }
}

impl Rates {
    #[track_caller]
    pub(crate) fn new(op: &'static str, lr: f64) -> Result<Self> {
        Ok(Self { op, groups: vec![Rate::new(op, lr)?], reference: lr })
    }

    pub(crate) fn lrs(&self) -> impl Iterator<Item = f64> {
        self.groups.iter().map(|group| group.lr)
    }

    pub(crate) fn first_lr(&self) -> f64 {
        self.groups[0].lr
    }

    #[track_caller]
    pub(crate) fn push(&mut self, lr: f64) -> Result<()> {
        self.groups.push(Rate::new(self.op, lr)?);
        Ok(())
    }

    #[track_caller]
    pub(crate) fn set_group(&mut self, index: usize, lr: f64) -> Result<()> {
        self.groups[index] = Rate::new(self.op, lr)?;
        Ok(())
    }

    /// With `change` applied to each learning rate and each base rate.
    #[track_caller]
    pub(crate) fn map(&self, change: &dyn Fn(f64) -> f64) -> Result<Self> {
        self.with_groups(|group| Rate { lr: change(group.lr), base: change(group.base) })
    }

    /// With the first group at `lr`, and the others in the proportions of the base rates.
    #[track_caller]
    pub(crate) fn in_proportion_to(&self, lr: f64) -> Result<Self> {
        let first = self.groups[0].base;
        self.with_groups(|group| Rate { lr: rescaled(group.base, first, lr).unwrap_or(group.lr), ..group })
    }

    /// The rates at one step of a schedule.
    #[track_caller]
    pub(crate) fn following(&self, schedule: &Schedule, step: usize) -> Result<Self> {
        let Some(schedule_base) = schedule.base_lr() else { return self.following_function(schedule, step) };
        // The schedule has the last word on the first group's base rate, and the others keep their proportions to it.
        let reference = if schedule_base == self.groups[0].base { schedule_base } else { self.reference };
        // But at 0 the proportions would be lost, so such a schedule does not leave its base rates behind.
        let is_kept = schedule_base > 0.0;
        let rates = self.with_groups(|group| {
            let base = rescaled(group.base, reference, schedule_base).unwrap_or(group.base);
            Rate { lr: schedule.lr_from(base, step), base: if is_kept { base } else { group.base } }
        })?;
        Ok(Self { reference: if is_kept { schedule_base } else { self.reference }, ..rates })
    }

    /// [`following`](Self::following) for a schedule that does not know its base rate, so that the optimizer's counts.
    #[track_caller]
    fn following_function(&self, schedule: &Schedule, step: usize) -> Result<Self> {
        ensure!(
            self.reference > 0.0 || self.groups.iter().all(|group| group.base == 0.0),
            Argument,
            self.op,
            "it was made with a rate of 0, and a schedule from `from_fn` has no base rate either, so the other groups \
             cannot follow it; make the optimizer with the rate that the function stands for"
        );
        self.with_groups(|group| {
            let multiple = rescaled(group.base, self.reference, 1.0).unwrap_or(1.0);
            Rate { lr: schedule.lr_from(multiple, step), ..group }
        })
    }

    #[track_caller]
    fn with_groups(&self, change: impl FnMut(Rate) -> Rate) -> Result<Self> {
        Self { groups: self.groups.iter().copied().map(change).collect(), ..*self }.checked()
    }

    #[track_caller]
    fn checked(self) -> Result<Self> {
        for group in &self.groups {
            not_negative(self.op, &[("the learning rate", group.lr), ("the base rate", group.base)])?;
        }
        not_negative(self.op, &[("the base rate", self.reference)])?;
        Ok(self)
    }

    #[track_caller]
    pub(crate) fn save(&self, saved: &mut Saved) -> Result<()> {
        for (index, group) in self.groups.iter().enumerate() {
            saved.put_number(format!("param_groups.{index}.lr"), group.lr)?;
            saved.put_number(format!("param_groups.{index}.initial_lr"), group.base)?;
        }
        saved.put_number("reference_lr", self.reference)
    }

    /// The saved rates of as many groups.
    #[track_caller]
    pub(crate) fn restored(&self, saved: &mut Saved) -> Result<Self> {
        // Some checkpoints hold each base rate as `lr_ratio`, a multiple of the first. Any unit but 0 keeps those.
        let unit = if self.reference > 0.0 { self.reference } else { 1.0 };
        let mut rates = self.clone();
        for (index, group) in rates.groups.iter_mut().enumerate() {
            let key = |name: &str| format!("param_groups.{index}.{name}");
            group.lr = saved.take_number(&key("lr"))?;
            if let Some(base) = saved.take_optional_number(&key("initial_lr"))? {
                group.base = base;
            } else if let Some(ratio) = saved.take_optional_number(&key("lr_ratio"))? {
                group.base = ratio * unit;
                rates.reference = unit;
            }
        }
        rates.reference = saved.take_optional_number("reference_lr")?.unwrap_or(rates.reference);
        rates.checked()
    }
}

/// What `rate` becomes when `from` becomes `to`. A rate other than 0 has no proportion to a `from` of 0.
fn rescaled(rate: f64, from: f64, to: f64) -> Option<f64> {
    if rate == from { Some(to) } else { (from > 0.0).then(|| rate * (to / from)) }
}
