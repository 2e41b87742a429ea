//! The mechanism under every optimizer but L-BFGS: groups, state, stepping, saving and loading.

use std::borrow::Borrow;

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::seam::AutocastPause;
use tapegrad_tensor::{Result, SparseTensor, Tensor, Tree, bail, ensure};

use crate::Schedule;
use crate::check::{distinct, not_negative};
use crate::formula::{Formula, Job};
use crate::saved::Saved;

/// What all optimizers that step on [`Gradients`] have in common. `Box<dyn Optimizer>` chooses one at run time.
pub trait Optimizer {
    /// Updates each parameter that has a gradient. It is an error if none has.
    #[track_caller]
    fn step(&mut self, gradients: &Gradients) -> Result<()>;

    /// The parameters of all groups, in the order in which [`state_dict`](Self::state_dict) numbers them.
    fn parameters(&self) -> Vec<Param>;

    /// The learning rate of the first group.
    fn lr(&self) -> f64;

    /// Sets the learning rate of the first group. Each other group's is set to the multiple of it that the group
    /// was added with, so that one schedule drives all.
    #[track_caller]
    fn set_lr(&mut self, lr: f64) -> Result<()>;

    /// Sets the momentum, or the first of the betas, in every group. It is an error if the formula has neither.
    #[track_caller]
    fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        bail!(Argument, "set_momentum", "the optimizer has no momentum to set to {momentum}")
    }

    /// Sets the learning rate, and the momentum if the schedule has one, to their values at `step`.
    #[track_caller]
    fn follow(&mut self, schedule: &Schedule, step: usize) -> Result<()> {
        if let Some(momentum) = schedule.momentum(step) {
            self.set_momentum(momentum)?;
        }
        self.set_lr(schedule.lr(step))
    }

    /// Each parameter's state under `state.N`, numbered through all groups and named as in PyTorch, and each group's
    /// learning rate and options under `param_groups.N`.
    #[track_caller]
    fn state_dict(&self) -> Result<Tree>;

    /// Restores a [`state_dict`](Self::state_dict), converting it to the parameters' dtypes and devices. The saved
    /// options replace the program's. A missing, unexpected or misshapen entry is an error, which leaves the optimizer
    /// as it was; only options may be missing.
    #[track_caller]
    fn load_state_dict(&mut self, state: &Tree) -> Result<()>;
}

/// An optimizer with the formula `F`. Name it through an alias, such as [`AdamW`](crate::AdamW) or [`SGD`](crate::SGD).
#[derive(Debug)]
pub struct FirstOrder<F> {
    groups: Vec<Group<F>>,
}

#[derive(Debug)]
struct Group<F> {
    params: Vec<Param>,
    states: Vec<State>,
    lr: f64,
    /// The learning rate over the first group's, when this one was added.
    ratio: f64,
    options: F,
}

/// What is remembered of one parameter.
#[derive(Debug, Default)]
struct State {
    steps: u64,
    names: &'static [&'static str],
    tensors: Vec<Tensor>,
    carried: f64,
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
        let mut optimizer = Self { groups: Vec::new() };
        optimizer.push(distinct(F::NAME, params)?, lr, options(F::default()))?;
        Ok(optimizer)
    }

    /// Adds parameters with a learning rate and options of their own. The options start as the first group's.
    #[doc(alias("add_param_group"))]
    #[track_caller]
    pub fn add_group(
        &mut self,
        params: impl IntoIterator<Item = impl Borrow<Param>>,
        lr: f64,
        options: impl FnOnce(F) -> F,
    ) -> Result<()> {
        self.push(distinct(F::NAME, params)?, lr, options(self.groups[0].options.clone()))
    }

    /// The learning rate of each group, in the order in which they were added.
    pub fn group_lrs(&self) -> Vec<f64> {
        self.groups.iter().map(|group| group.lr).collect()
    }

    /// Sets the learning rate of one group alone.
    #[track_caller]
    pub fn set_group_lr(&mut self, group: usize, lr: f64) -> Result<()> {
        not_negative(F::NAME, &[("the learning rate", lr)])?;
        self.group(group)?.lr = lr;
        Ok(())
    }

    /// Changes the options of one group. If they call for other state, as turning on `amsgrad` does, that starts anew.
    #[track_caller]
    pub fn set_group_options(&mut self, group: usize, change: impl FnOnce(F) -> F) -> Result<()> {
        let group = self.group(group)?;
        let options = change(group.options.clone());
        options.check()?;
        group.options = options;
        Ok(())
    }

    #[track_caller]
    fn group(&mut self, index: usize) -> Result<&mut Group<F>> {
        ensure!(index < self.groups.len(), Index, F::NAME, "there is no group {index} among {}", self.groups.len());
        Ok(&mut self.groups[index])
    }

    #[track_caller]
    fn push(&mut self, params: Vec<Param>, lr: f64, options: F) -> Result<()> {
        not_negative(F::NAME, &[("the learning rate", lr)])?;
        options.check()?;
        let all = self.groups.iter().flat_map(|group| &group.params).chain(&params);
        ensure!(
            all.clone().count() == distinct(F::NAME, all)?.len(),
            Argument,
            F::NAME,
            "a parameter is in two groups"
        );
        for param in &params {
            F::check_param(&param.tensor()?)?;
        }
        let ratio = self.groups.first().filter(|first| first.lr > 0.0).map_or(1.0, |first| lr / first.lr);
        let states = params.iter().map(|_| State::default()).collect();
        self.groups.push(Group { params, states, lr, ratio, options });
        Ok(())
    }
}

impl<F: Formula> Optimizer for FirstOrder<F> {
    fn step(&mut self, gradients: &Gradients) -> Result<()> {
        let _pause = AutocastPause::start();
        // Everything is checked before anything changes.
        let mut grads = Vec::with_capacity(self.groups.iter().map(|group| group.params.len()).sum());
        for group in &self.groups {
            for param in &group.params {
                grads.push(group.gradient(gradients, param)?);
            }
        }
        let some = grads.iter().any(Option::is_some);
        ensure!(
            some,
            Autograd,
            F::NAME,
            "none of its {} parameters has a gradient: they are frozen, or belong to another model",
            grads.len()
        );
        let mut grads = grads.into_iter();
        for group in &mut self.groups {
            group.step(&mut grads)?;
        }
        Ok(())
    }

    fn parameters(&self) -> Vec<Param> {
        self.groups.iter().flat_map(|group| &group.params).cloned().collect()
    }

    fn lr(&self) -> f64 {
        self.groups[0].lr
    }

    fn set_lr(&mut self, lr: f64) -> Result<()> {
        not_negative(F::NAME, &[("the learning rate", lr)])?;
        self.groups.iter_mut().for_each(|group| group.lr = lr * group.ratio);
        Ok(())
    }

    fn set_momentum(&mut self, momentum: f64) -> Result<()> {
        for group in &mut self.groups {
            group.options = with_momentum(&group.options, momentum)?;
        }
        Ok(())
    }

    fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(F::NAME);
        for (index, state) in
            self.groups.iter().flat_map(|group| &group.states).enumerate().filter(|(_, state)| state.steps > 0)
        {
            saved.put_count(format!("state.{index}.step"), state.steps)?;
            if let Some(name) = F::CARRIED {
                saved.put_number(format!("state.{index}.{name}"), state.carried)?;
            }
            for (name, tensor) in state.names.iter().zip(&state.tensors) {
                saved.put(format!("state.{index}.{name}"), tensor.clone());
            }
        }
        for (index, group) in self.groups.iter().enumerate() {
            saved.put_number(format!("param_groups.{index}.lr"), group.lr)?;
            saved.put_count(format!("param_groups.{index}.len"), group.params.len() as u64)?;
            saved.put_number(format!("param_groups.{index}.lr_ratio"), group.ratio)?;
            saved.put_options(&format!("param_groups.{index}."), &group.options)?;
        }
        Ok(saved.into_tree())
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let (mut saved, mut groups, mut first) = (Saved::from_tree(F::NAME, state), Vec::new(), 0);
        for (index, group) in self.groups.iter().enumerate() {
            groups.push(group.restored(&mut saved, index, first)?);
            first += group.params.len();
        }
        saved.finish()?;
        self.groups = groups;
        Ok(())
    }
}

/// What a step gets for one parameter.
enum Grad {
    Dense(Tensor),
    Rows(SparseTensor),
}

impl<F: Formula> Group<F> {
    /// A gradient stays sparse only for a formula that can skip the other rows.
    #[track_caller]
    fn gradient(&self, gradients: &Gradients, param: &Param) -> Result<Option<Grad>> {
        if self.options.is_row_wise()
            && let Some(rows) = gradients.get_sparse(param)
            && let table = param.tensor()?
            && (rows.shape(), rows.dtype(), rows.device()) == (table.shape(), table.dtype(), table.device())
        {
            return Ok(Some(Grad::Rows(rows)));
        }
        Ok(gradient_of(F::NAME, gradients, param)?.map(Grad::Dense))
    }

    /// Takes one gradient, or the lack of one, for each parameter.
    #[track_caller]
    fn step(&mut self, grads: &mut impl Iterator<Item = Option<Grad>>) -> Result<()> {
        let (mut params, mut work) = (Vec::with_capacity(self.params.len()), Vec::with_capacity(self.params.len()));
        for ((param, state), grad) in self.params.iter().zip(&mut self.states).zip(grads) {
            match grad {
                Some(Grad::Dense(grad)) => {
                    state.prepare(&self.options, &grad, self.lr)?;
                    params.push(param);
                    work.push((grad, state));
                }
                Some(Grad::Rows(rows)) => {
                    param.update(|table| state.step_rows(&self.options, table, &rows, self.lr))?
                }
                None => {}
            }
        }
        Param::update_all(&params, |tensors| {
            let mut parts = Vec::with_capacity(tensors.len());
            for param in &*tensors {
                parts.push(if param.is_complex() { Some(param.view_as_real()?) } else { None });
            }
            let jobs = tensors.iter_mut().zip(&mut parts).zip(work).map(|((param, parts), (grad, state))| {
                state.steps += 1;
                let (param, step) = (parts.as_mut().unwrap_or(param), state.steps as f64);
                Job { param, grad, step, state: &mut state.tensors, carried: &mut state.carried }
            });
            self.options.update(&mut jobs.collect::<Vec<_>>(), self.lr)?;
            for (param, parts) in tensors.iter_mut().zip(parts) {
                if let Some(parts) = parts {
                    **param = parts.view_as_complex()?;
                }
            }
            Ok(())
        })
    }

    /// This group as it was saved. It has the number `index`, and its parameters are numbered from `first`.
    #[track_caller]
    fn restored(&self, saved: &mut Saved, index: usize, first: usize) -> Result<Self> {
        let key = |name: &str| format!("param_groups.{index}.{name}");
        let (len, own) = (saved.take_count(&key("len"))?, self.params.len());
        ensure!(len == own as u64, Shape, F::NAME, "group {index} has {own} parameters, but the saved one has {len}");
        let (lr, mut options) = (saved.take_number(&key("lr"))?, saved.take_options(&key(""), &self.options)?);
        let ratio = if saved.has(&key("lr_ratio")) { saved.take_number(&key("lr_ratio"))? } else { self.ratio };
        not_negative(F::NAME, &[("the saved learning rate", lr), ("the saved ratio of rates", ratio)])?;
        // Older states have the first of the betas under this name, and no other option.
        if saved.has(&key("momentum")) {
            options = with_momentum(&options, saved.take_number(&key("momentum"))?)?;
        }
        options.check()?;
        let mut states = Vec::new();
        for (index, param) in (first..).zip(&self.params) {
            let (key, mut state) = (|name: &str| format!("state.{index}.{name}"), State::default());
            if saved.has(&key("step")) {
                state = State::first(&options, &real(&param.tensor()?.detach())?, lr)?;
                state.steps = saved.take_count(&key("step"))?;
                if let Some(name) = F::CARRIED {
                    state.carried = saved.take_number(&key(name))?;
                }
                for (name, tensor) in state.names.iter().zip(&mut state.tensors) {
                    *tensor = saved.take_like(&key(name), tensor)?;
                }
            }
            states.push(state);
        }
        Ok(Self { params: self.params.clone(), states, lr, ratio, options })
    }
}

impl State {
    #[track_caller]
    fn first(options: &impl Formula, param: &Tensor, lr: f64) -> Result<Self> {
        let mut state = Self { names: options.state(param.dim()), ..Self::default() };
        for name in state.names {
            state.tensors.push(options.initial(name, param, lr)?);
        }
        Ok(state)
    }

    /// Steps the rows that a sparse gradient has as if they were the whole parameter, and puts them back.
    #[track_caller]
    fn step_rows(&mut self, options: &impl Formula, table: &mut Tensor, grad: &SparseTensor, lr: f64) -> Result<()> {
        self.prepare(options, &real(table)?, lr)?;
        self.steps += 1;
        let ids = grad.indices().select(0, 0)?;
        let (mut rows, grad) = (real(&table.index_select(0, &ids)?)?, real(&grad.values().detach())?);
        let mut state = self.tensors.iter().map(|whole| whole.index_select(0, &ids)).collect::<Result<Vec<_>>>()?;
        let job =
            Job { param: &mut rows, grad, step: self.steps as f64, state: &mut state, carried: &mut self.carried };
        options.update(&mut [job], lr)?;
        for (whole, part) in self.tensors.iter_mut().zip(state) {
            whole.index_copy_(0, &ids, part)?;
        }
        table.index_copy_(0, &ids, if table.is_complex() { rows.view_as_complex()? } else { rows })
    }

    /// Makes the state if there is none for these options, and moves it after a parameter that has moved.
    #[track_caller]
    fn prepare<F: Formula>(&mut self, options: &F, grad: &Tensor, lr: f64) -> Result<()> {
        if self.steps == 0 || self.names != options.state(grad.dim()) {
            *self = Self::first(options, grad, lr)?;
        }
        for tensor in &mut self.tensors {
            let fits = tensor.dim() == grad.dim()
                && tensor.shape().iter().zip(grad.shape()).all(|(&own, &size)| own == size || F::FACTORED && own == 1);
            ensure!(
                fits,
                Shape,
                F::NAME,
                "a parameter has become {:?}, but its state is {:?}",
                grad.shape(),
                tensor.shape()
            );
            tensor.to_(grad)?;
        }
        Ok(())
    }
}

#[track_caller]
fn with_momentum<F: Formula>(options: &F, value: f64) -> Result<F> {
    let mut options = options.clone();
    let Some(momentum) = options.momentum() else { bail!(Argument, F::NAME, "it has no momentum to set to {value}") };
    *momentum = value;
    options.check()?;
    Ok(options)
}

/// A complex tensor as pairs of real numbers, which is how optimizers treat it.
#[track_caller]
pub(crate) fn real(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_complex() { tensor.view_as_real() } else { Ok(tensor.clone()) }
}

/// The gradient of `param`, if it has one: real and untracked.
#[track_caller]
pub(crate) fn gradient_of(op: &'static str, gradients: &Gradients, param: &Param) -> Result<Option<Tensor>> {
    let value = param.tensor()?;
    let Some(mut grad) = gradients.get(&value) else { return Ok(None) };
    let fits = grad.is_same_size(&value) && (grad.dtype(), grad.device()) == (value.dtype(), value.device());
    let describe = |tensor: &Tensor| format!("{} {:?} on {}", tensor.dtype(), tensor.shape(), tensor.device());
    ensure!(fits, Autograd, op, "a parameter is {}, but its gradient is {}", describe(&value), describe(&grad));
    grad.detach_();
    if grad.is_complex() { real(&grad).map(Some) } else { Ok(Some(grad)) }
}
