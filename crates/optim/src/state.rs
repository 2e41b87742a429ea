//! What an optimizer remembers of one parameter.

use tapegrad_tensor::seam::Condition;
use tapegrad_tensor::{Result, SparseTensor, Tensor, ensure, lost_write};

use crate::formula::{Formula, Job};
use crate::precision::{from_working, real, to_working, working_dtype};
use crate::saved::Saved;

/// The one tensor that is kept while no option calls for it: as in PyTorch, a velocity waits while a schedule has the
/// momentum at 0. Any other would be out of step with the rest when it came back.
const VELOCITY: &str = "momentum_buffer";

#[derive(Debug, Default)]
pub(crate) struct State {
    steps: u64,
    /// If this is false, the last of the `steps` has changed nothing, and does not count.
    condition: Option<Condition>,
    carried: f64,
    /// The names of `tensors`. During a step, those that the formula uses come first, in its order.
    names: Vec<&'static str>,
    tensors: Vec<Tensor>,
}

impl State {
    fn steps_taken(&self) -> Result<u64> {
        let was_skipped = self.condition.as_ref().map(Condition::holds).transpose()? == Some(false);
        Ok(self.steps - u64::from(was_skipped))
    }

    fn count_step(&mut self, condition: Option<&Condition>) -> Result<()> {
        self.steps = self.steps_taken()? + 1;
        self.condition = condition.cloned();
        Ok(())
    }

    /// Refuses a parameter that has changed its shape, which is that of its real form.
    #[track_caller]
    pub(crate) fn check_shape<F: Formula>(&self, shape: &[usize]) -> Result<()> {
        for tensor in &self.tensors {
            let fits = tensor.dim() == shape.len()
                && tensor.shape().iter().zip(shape).all(|(&own, &size)| own == size || F::FACTORED && own == 1);
            ensure!(fits, Shape, F::NAME, "a parameter has become {shape:?}, but its state is {:?}", tensor.shape());
        }
        Ok(())
    }

    /// Counts a step, and gives the formula its share of the state. `param` and `grad` are real.
    #[track_caller]
    pub(crate) fn next_job<'a>(
        &'a mut self,
        options: &impl Formula,
        param: &'a mut Tensor,
        grad: Tensor,
        lr: f64,
        condition: Option<&'a Condition>,
    ) -> Result<Job<'a>> {
        let is_state_new = self.prepare(options, param, lr)?;
        self.count_step(condition)?;
        let condition = condition.map(Condition::tensor);
        let state = &mut self.tensors[..options.state(param.dim()).len()];
        Ok(Job { param, grad, step: self.steps as f64, state, is_state_new, carried: &mut self.carried, condition })
    }

    /// Steps the rows that a sparse gradient has as if they were the whole parameter, and puts them back.
    #[track_caller]
    pub(crate) fn step_rows(
        &mut self,
        options: &impl Formula,
        table: &mut Tensor,
        grad: &SparseTensor,
        lr: f64,
    ) -> Result<()> {
        let is_state_new = self.prepare(options, &real(table)?, lr)?;
        self.count_step(None)?;
        let ids = grad.indices().select(0, 0)?;
        let mut rows = to_working(&table.index_select(0, &ids)?)?;
        let wholes = &mut self.tensors[..options.state(rows.dim()).len()];
        let mut parts = wholes.iter().map(|whole| whole.index_select(0, &ids)).collect::<Result<Vec<_>>>()?;
        let job = Job {
            param: &mut rows,
            grad: to_working(grad.values())?,
            step: self.steps as f64,
            state: &mut parts,
            is_state_new,
            carried: &mut self.carried,
            condition: None,
        };
        options.update(&mut [job], lr)?;
        for (whole, part) in wholes.iter_mut().zip(parts) {
            whole.index_copy_(0, &ids, part)?;
        }
        table.index_copy_(0, &ids, from_working(&rows, table.dtype())?)
    }

    /// Brings the state in line with the options and with a parameter that has moved. It says whether it had to make a
    /// tensor.
    #[track_caller]
    fn prepare(&mut self, options: &impl Formula, param: &Tensor, lr: f64) -> Result<bool> {
        let wanted = options.state(param.dim());
        let lacks_some = self.names != wanted && self.rearrange(options, param, wanted, lr)?;
        let device = param.device();
        let dtype = working_dtype(param.dtype());
        for tensor in &mut self.tensors {
            if tensor.dtype() != dtype || tensor.device() != device {
                tensor.to_((&device, dtype))?;
            }
            // It may have begun as a view of the parameter, or of a saved state.
            lost_write::adopt(tensor);
        }
        Ok(lacks_some)
    }

    /// Puts the `wanted` tensors first, and says whether it had to make one.
    #[track_caller]
    fn rearrange(&mut self, options: &impl Formula, param: &Tensor, wanted: &[&'static str], lr: f64) -> Result<bool> {
        let lacks_some = wanted.iter().any(|name| !self.names.contains(name));
        let waiting = (self.names.contains(&VELOCITY) && !wanted.contains(&VELOCITY)).then_some(VELOCITY);
        let names = wanted.iter().copied().chain(waiting);
        if !names.clone().eq(self.names.iter().copied()) {
            let working = to_working(param)?;
            let tensors = names.clone().map(|name| match self.names.iter().position(|&own| own == name) {
                Some(index) => Ok(self.tensors[index].clone()),
                None => options.initial(name, &working, lr),
            });
            self.tensors = tensors.collect::<Result<_>>()?;
            self.names = names.collect();
        }
        Ok(lacks_some)
    }

    /// Saves the state of the parameter with this `number`, if it has taken a step.
    #[track_caller]
    pub(crate) fn save<F: Formula>(&self, saved: &mut Saved, number: usize) -> Result<()> {
        let steps = self.steps_taken()?;
        if steps == 0 {
            return Ok(());
        }
        saved.put_count(format!("state.{number}.step"), steps)?;
        if let Some(name) = F::CARRIED {
            saved.put_number(format!("state.{number}.{name}"), self.carried)?;
        }
        for (name, tensor) in self.names.iter().zip(&self.tensors) {
            saved.put(format!("state.{number}.{name}"), tensor.clone());
        }
        Ok(())
    }

    /// The saved state of `param`, which has this `number`.
    #[track_caller]
    pub(crate) fn restored<F: Formula>(saved: &mut Saved, number: usize, options: &F, param: &Tensor) -> Result<Self> {
        let key = |name: &str| format!("state.{number}.{name}");
        if !saved.has(&key("step")) {
            return Ok(Self::default());
        }
        let mut state = Self { steps: saved.take_count(&key("step"))?, ..Self::default() };
        if let Some(name) = F::CARRIED {
            state.carried = saved.take_number(&key(name))?;
        }
        // An option may have changed since the last step, so the options do not tell which optional tensors there are.
        let working = to_working(param)?;
        let wanted = options.state(working.dim());
        let turned_off = F::OPTIONAL.iter().filter(|name| !wanted.contains(name));
        for name in wanted.iter().chain(turned_off) {
            if saved.has(&key(name)) || !F::OPTIONAL.contains(name) {
                state.names.push(name);
                state.tensors.push(saved.take_like(&key(name), &options.initial(name, &working, 0.0)?)?);
            }
        }
        Ok(state)
    }
}
