//! Parameters that share their options, and one step of them.

use tapegrad_autograd::{Gradients, Param};
use tapegrad_tensor::seam::Condition;
use tapegrad_tensor::{Result, SparseTensor, Tensor, ensure};

use crate::formula::Formula;
use crate::precision::{from_working, real, to_working, working_dtype};
use crate::saved::Saved;
use crate::slices::require_whole;
use crate::state::State;

#[derive(Debug)]
pub(crate) struct Group<F> {
    pub(crate) params: Vec<Param>,
    /// One for each parameter.
    pub(crate) states: Vec<State>,
    pub(crate) options: F,
}

/// What a step gets for one parameter. The rare kind is boxed, so that the usual one is cheap to move.
pub(crate) enum Grad {
    Dense(Tensor),
    Rows(Box<SparseTensor>),
}

impl<F: Formula> Group<F> {
    #[track_caller]
    pub(crate) fn new(params: Vec<Param>, options: F) -> Result<Self> {
        options.check()?;
        if !F::IS_ELEMENTWISE {
            require_whole(F::NAME, &params)?;
        }
        for param in &params {
            F::check_param(&param.tensor()?)?;
        }
        let states = params.iter().map(|_| State::default()).collect();
        Ok(Self { params, states, options })
    }

    /// Each parameter's gradient, if it has one. Each must fit its parameter and its state.
    #[track_caller]
    pub(crate) fn gradients(&self, gradients: &Gradients) -> Result<Vec<Option<Grad>>> {
        let mut grads = Vec::with_capacity(self.params.len());
        for (param, state) in self.params.iter().zip(&self.states) {
            let grad = self.gradient(gradients, param)?;
            match &grad {
                Some(Grad::Dense(grad)) => state.check_shape::<F>(grad.shape())?,
                Some(Grad::Rows(_)) => state.check_shape::<F>(real(&param.tensor()?)?.shape())?,
                None => {}
            }
            grads.push(grad);
        }
        Ok(grads)
    }

    /// A gradient stays sparse only for a formula that can skip the other rows.
    #[track_caller]
    fn gradient(&self, gradients: &Gradients, param: &Param) -> Result<Option<Grad>> {
        if self.options.is_row_wise()
            && let Some(rows) = gradients.get_sparse(param)
            && let table = param.tensor()?
            && (rows.shape(), rows.dtype(), rows.device()) == (table.shape(), table.dtype(), table.device())
        {
            return Ok(Some(Grad::Rows(rows.into())));
        }
        Ok(gradient_of(F::NAME, gradients, param)?.map(Grad::Dense))
    }

    /// Updates the parameters with their [`gradients`](Self::gradients). With a `condition`, the formula must
    /// obey it, and all gradients must be dense.
    #[track_caller]
    pub(crate) fn step(&mut self, grads: Vec<Option<Grad>>, lr: f64, condition: Option<&Condition>) -> Result<()> {
        let mut dense_params = Vec::with_capacity(self.params.len());
        let mut dense_work = Vec::with_capacity(self.params.len());
        for ((param, state), grad) in self.params.iter().zip(&mut self.states).zip(grads) {
            match grad {
                Some(Grad::Dense(grad)) => {
                    dense_params.push(param);
                    dense_work.push((grad, state));
                }
                Some(Grad::Rows(rows)) => param.update(|table| state.step_rows(&self.options, table, &rows, lr))?,
                None => {}
            }
        }
        Param::update_all(&dense_params, |values| {
            let mut jobs = Vec::with_capacity(values.len());
            for (value, (grad, state)) in values.iter_mut().zip(dense_work) {
                let dtype = value.dtype();
                if !dtype.is_complex() && (F::WIDENS || dtype == working_dtype(dtype)) {
                    jobs.push(state.next_job(&self.options, value, grad, lr, condition)?);
                } else {
                    // These go one at a time, so that memory never holds a converted copy of the whole model.
                    let mut working = to_working(value)?;
                    let job = state.next_job(&self.options, &mut working, to_working(&grad)?, lr, condition)?;
                    self.options.update(&mut [job], lr)?;
                    **value = from_working(&working, dtype)?;
                }
            }
            self.options.update(&mut jobs, lr)
        })
    }

    /// Saves the size and the options of this group, which has the number `index`.
    #[track_caller]
    pub(crate) fn save(&self, saved: &mut Saved, index: usize) -> Result<()> {
        saved.put_count(format!("param_groups.{index}.len"), self.params.len() as u64)?;
        saved.put_options(&format!("param_groups.{index}."), &self.options)
    }

    /// This group as it was saved. It has the number `index`, and its parameters are numbered from `first_number`.
    #[track_caller]
    pub(crate) fn restored(&self, saved: &mut Saved, index: usize, first_number: usize) -> Result<Self> {
        let own = self.params.len();
        let len = saved.take_count(&format!("param_groups.{index}.len"))?;
        ensure!(len == own as u64, Shape, F::NAME, "group {index} has {own} parameters, but the saved one has {len}");
        let options = self.options.restored(saved, &format!("param_groups.{index}."))?;
        options.check()?;
        let mut states = Vec::new();
        for (number, param) in (first_number..).zip(&self.params) {
            states.push(State::restored(saved, number, &options, &param.tensor()?)?);
        }
        Ok(Self { params: self.params.clone(), states, options })
    }
}

/// The gradient of `param`, if it has one: real and untracked.
#[track_caller]
pub(crate) fn gradient_of(op: &'static str, gradients: &Gradients, param: &Param) -> Result<Option<Tensor>> {
    let value = param.tensor()?;
    param.require_stored(op)?;
    let Some(mut grad) = gradients.for_step(&value)? else { return Ok(None) };
    let fits = grad.is_same_size(&value) && (grad.dtype(), grad.device()) == (value.dtype(), value.device());
    let describe = |tensor: &Tensor| format!("{} {:?} on {}", tensor.dtype(), tensor.shape(), tensor.device());
    ensure!(fits, Autograd, op, "a parameter is {}, but its gradient is {}", describe(&value), describe(&grad));
    grad.detach_();
    if grad.is_complex() { real(&grad).map(Some) } else { Ok(Some(grad)) }
}
