//! The mechanism under every optimizer but L-BFGS: groups of parameters, their rates, and one formula.

use std::borrow::Borrow;

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::seam::{AutocastPause, Condition};
use tapegrad_tensor::{Result, Tree, ensure, lost_write};

use crate::check::{distinct, some_distinct};
use crate::formula::{Formula, with_momentum};
use crate::group::{Grad, Group};
use crate::rates::Rates;
use crate::saved::Saved;
use crate::{Optimizer, Schedule};

/// An optimizer with the formula `F`. Name it through an alias, such as [`AdamW`](crate::AdamW) or [`SGD`](crate::SGD).
#[derive(Debug)]
pub struct FirstOrder<F> {
    groups: Vec<Group<F>>,
    rates: Rates,
}

impl<F: Formula> FirstOrder<F> {
    /// An optimizer of `params` with the learning rate `lr`, and PyTorch's defaults.
    #[track_caller]
    pub fn new(params: impl IntoIterator<Item = impl Borrow<Param>>, lr: f64) -> Result<Self> {
        Self::new_with(params, lr, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        params: impl IntoIterator<Item = impl Borrow<Param>>,
        lr: f64,
        options: impl FnOnce(F) -> F,
    ) -> Result<Self> {
        let group = Group::new(some_distinct(F::NAME, params)?, options(F::default()))?;
        Ok(Self { groups: vec![group], rates: Rates::new(F::NAME, lr)? })
    }

    /// Adds parameters with options of their own, which start as the first group's. `lr` is their learning rate, and
    /// the base rate from which they follow a schedule. The group may be empty.
    #[doc(alias("add_param_group"))]
    #[track_caller]
    pub fn add_group(
        &mut self,
        params: impl IntoIterator<Item = impl Borrow<Param>>,
        lr: f64,
        options: impl FnOnce(F) -> F,
    ) -> Result<()> {
        let params = distinct(params);
        let all = [self.parameters(), params.clone()].concat();
        ensure!(distinct(&all).len() == all.len(), Argument, F::NAME, "a parameter is in two groups");
        let group = Group::new(params, options(self.groups[0].options.clone()))?;
        self.rates.push(lr)?;
        self.groups.push(group);
        Ok(())
    }

    /// The learning rate of each group, in the order in which they were added.
    pub fn group_lrs(&self) -> Vec<f64> {
        self.rates.lrs().collect()
    }

    /// Sets the learning rate of one group alone. It is also the base rate from which that group follows a schedule.
    #[track_caller]
    pub fn set_group_lr(&mut self, group: usize, lr: f64) -> Result<()> {
        self.check_index(group)?;
        self.rates.set_group(group, lr)
    }

    /// Changes the options of one group. Its state stays. If they call for more, as turning on `amsgrad` does, the
    /// next step makes that.
    #[track_caller]
    pub fn set_group_options(&mut self, group: usize, change: impl FnOnce(F) -> F) -> Result<()> {
        self.check_index(group)?;
        let options = change(self.groups[group].options.clone());
        options.check()?;
        self.groups[group].options = options;
        Ok(())
    }

    #[track_caller]
    fn update(&mut self, gradients: &Gradients, mut condition: Option<&Condition>) -> Result<()> {
        let _pause = AutocastPause::start();
        // It may have been meant for one of these gradients.
        lost_write::check()?;
        // Every gradient is checked before any parameter changes.
        let mut grads = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            grads.push(group.gradients(gradients)?);
        }
        ensure!(
            grads.iter().flatten().any(Option::is_some),
            Autograd,
            F::NAME,
            "none of its {} parameters has a gradient: they are frozen, or belong to another model",
            self.parameters().len()
        );
        if let Some(asked) = condition {
            let is_beside = |grad: &Grad| matches!(grad, Grad::Dense(grad) if grad.device() == asked.tensor().device());
            // Where the kernel cannot decide, the host must.
            if !(F::IS_CONDITIONAL && grads.iter().flatten().flatten().all(is_beside)) {
                if !asked.holds()? {
                    return Ok(());
                }
                condition = None;
            }
        }
        for ((group, grads), lr) in self.groups.iter_mut().zip(grads).zip(self.rates.lrs()) {
            group.step(grads, lr, condition)?;
        }
        Ok(())
    }

    #[track_caller]
    fn check_index(&self, group: usize) -> Result<()> {
        ensure!(group < self.groups.len(), Index, F::NAME, "there is no group {group} among {}", self.groups.len());
        Ok(())
    }
}

impl<F: Formula> Optimizer for FirstOrder<F> {
    fn step(&mut self, gradients: &Gradients) -> Result<()> {
        self.update(gradients, None)
    }

    fn step_if(&mut self, gradients: &Gradients, condition: &Condition) -> Result<()> {
        self.update(gradients, Some(condition))
    }

    fn parameters(&self) -> Vec<Param> {
        self.groups.iter().flat_map(|group| &group.params).cloned().collect()
    }

    fn lr(&self) -> f64 {
        self.rates.first_lr()
    }

    fn set_lr(&mut self, lr: f64) -> Result<()> {
        self.rates = self.rates.in_proportion_to(lr)?;
        Ok(())
    }

    fn map_lrs(&mut self, change: &dyn Fn(f64) -> f64) -> Result<()> {
        self.rates = self.rates.map(change)?;
        Ok(())
    }

    fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        let mut changed = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            changed.push(with_momentum(&group.options, momentum)?);
        }
        for (group, options) in self.groups.iter_mut().zip(changed) {
            group.options = options;
        }
        Ok(())
    }

    fn follow(&mut self, schedule: &Schedule, step: usize) -> Result<()> {
        let rates = self.rates.following(schedule, step)?;
        if let Some(momentum) = schedule.momentum(step) {
            self.set_momentum(momentum)?;
        }
        self.rates = rates;
        Ok(())
    }

    fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(F::NAME);
        for (number, state) in self.groups.iter().flat_map(|group| &group.states).enumerate() {
            state.save::<F>(&mut saved, number)?;
        }
        for (index, group) in self.groups.iter().enumerate() {
            group.save(&mut saved, index)?;
        }
        self.rates.save(&mut saved)?;
        Ok(saved.into_tree())
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let mut saved = Saved::from_tree(F::NAME, state);
        let count = (0..).take_while(|index| saved.has(&format!("param_groups.{index}.len"))).count();
        ensure!(
            count == self.groups.len(),
            Index,
            F::NAME,
            "it has {} groups of parameters, but the saved state has {count}; add the same groups before loading",
            self.groups.len()
        );
        let rates = self.rates.restored(&mut saved)?;
        let mut groups = Vec::new();
        let mut first_number = 0;
        for (index, group) in self.groups.iter().enumerate() {
            groups.push(group.restored(&mut saved, index, first_number)?);
            first_number += group.params.len();
        }
        saved.finish()?;
        *self = Self { groups, rates };
        Ok(())
    }
}
