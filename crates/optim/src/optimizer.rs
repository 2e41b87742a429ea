//! What a training loop needs of an optimizer.

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::seam::Condition;
use tapegrad_tensor::{Result, Tree, bail};

use crate::Schedule;

/// What all optimizers that step on [`Gradients`] have in common. `Box<dyn Optimizer>` chooses one at run time.
pub trait Optimizer {
    /// Updates each parameter that has a gradient. It is an error if none has.
    #[track_caller]
    fn step(&mut self, gradients: &Gradients) -> Result<()>;

    /// Takes a step if `condition` holds. An optimizer whose kernel can look for itself does not wait to hear.
    #[doc(hidden)]
    #[track_caller]
    fn step_if(&mut self, gradients: &Gradients, condition: &Condition) -> Result<()> {
        if condition.holds()? { self.step(gradients) } else { Ok(()) }
    }

    /// The parameters of all groups, in the order in which [`state_dict`](Self::state_dict) numbers them.
    fn parameters(&self) -> Vec<Param>;

    /// The learning rate of the first group.
    fn lr(&self) -> f64;

    /// Sets the learning rate of the first group, and those of the others in the proportions of their base rates. If
    /// the first group's base rate is 0, a group that has another keeps its learning rate.
    #[track_caller]
    fn set_lr(&mut self, lr: f64) -> Result<()>;

    /// Applies `change` to each group's learning rate, and to its base rate, so that a schedule does not undo it.
    #[track_caller]
    fn map_lrs(&mut self, change: &dyn Fn(f64) -> f64) -> Result<()> {
        self.set_lr(change(self.lr()))
    }

    /// Sets the momentum, or the first of the betas, in every group. It is an error if the formula has neither.
    #[track_caller]
    fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        bail!(Argument, "set_momentum", "the optimizer has no momentum to set to {momentum}")
    }

    /// Sets the learning rates, and the momentum if the schedule has one, to their values at `step`. The schedule is
    /// written for the first group, and each other group follows its curve from a base rate of its own.
    #[track_caller]
    fn follow(&mut self, schedule: &Schedule, step: usize) -> Result<()> {
        if let Some(momentum) = schedule.momentum(step) {
            self.set_momentum(momentum)?;
        }
        self.set_lr(schedule.lr(step))
    }

    /// Each parameter's state under `state.N`, numbered through all groups and named as in PyTorch, and each group's
    /// rates and options under `param_groups.N`.
    #[track_caller]
    fn state_dict(&self) -> Result<Tree>;

    /// If its state is dealt out to several ranks: the optimizer that has this rank's, and which parameters those are
    /// for.
    #[doc(hidden)]
    fn own_part(&self) -> Option<(&dyn Optimizer, Vec<bool>)> {
        None
    }

    /// Restores a [`state_dict`](Self::state_dict) on the parameters' devices. The saved options replace the
    /// program's. A missing, unexpected or misshapen entry is an error, which leaves the optimizer as it was. Only
    /// options may be missing, and the tensors that an option turns on.
    #[track_caller]
    fn load_state_dict(&mut self, state: &Tree) -> Result<()>;
}
