//! Averages of parameters over the course of training.

use std::borrow::Borrow;

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor, Tree, ensure, lost_write};

use crate::check::some_distinct;
use crate::precision::working_dtype;
use crate::saved::Saved;

const OP: &str = "WeightAverage";

/// A running average of parameters, which often generalises better than their last values. Averages of f16 and bf16
/// parameters are kept in f32, where small shares still count.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_optim::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::new(1.0f32)?)?;
/// let mut average = WeightAverage::new([&weight])?;
/// average.update()?;
/// weight.update(|weight| weight.fill_(3))?; // This stands for a training step.
/// average.update()?;
/// average.copy_to([&weight])?;
/// assert!(weight.tensor()?.allclose(2)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AveragedModel", "EMA", "SWA"))]
#[derive(Debug)]
pub struct WeightAverage {
    params: Vec<Param>,
    averages: Vec<Tensor>,
    decay: Option<f64>,
    updates: u64,
}

impl WeightAverage {
    /// An average in which every [`update`](Self::update) counts equally, as in stochastic weight averaging.
    #[track_caller]
    pub fn new(params: impl IntoIterator<Item = impl Borrow<Param>>) -> Result<Self> {
        let params = some_distinct(OP, params)?;
        let averages = params.iter().map(widened).collect::<Result<_>>()?;
        Ok(Self { params, averages, decay: None, updates: 0 })
    }

    /// An exponential moving average: each update but the first keeps `decay` of it.
    #[track_caller]
    pub fn exponential(params: impl IntoIterator<Item = impl Borrow<Param>>, decay: f64) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&decay), Argument, OP, "the decay must be from 0 to 1, but is {decay}");
        Ok(Self { decay: Some(decay), ..Self::new(params)? })
    }

    /// Takes in the parameters' current values. The first update replaces the average.
    #[track_caller]
    pub fn update(&mut self) -> Result<()> {
        let share = self.decay.map_or(1.0 / (self.updates + 1) as f64, |decay| 1.0 - decay);
        for (average, param) in self.averages.iter_mut().zip(&self.params) {
            if self.updates == 0 {
                *average = widened(param)?;
            } else {
                lost_write::adopt(average);
                average.lerp_(param.tensor()?.detach().to(&*average)?, share)?;
            }
        }
        self.updates += 1;
        Ok(())
    }

    /// Sets `params` to the averages: those of a copy of the model, or at the end of training the model's own.
    /// Batch norm's running statistics are not parameters, so run some batches in training mode afterwards.
    #[track_caller]
    pub fn copy_to(&self, params: impl IntoIterator<Item = impl Borrow<Param>>) -> Result<()> {
        let params = some_distinct(OP, params)?;
        ensure!(
            params.len() == self.params.len(),
            Shape,
            OP,
            "it averages {} parameters, not {}",
            self.params.len(),
            params.len()
        );
        for (index, (param, average)) in params.iter().zip(&self.averages).enumerate() {
            let param = param.tensor()?;
            let shape = average.shape();
            ensure!(
                param.shape() == shape,
                Shape,
                OP,
                "average {index} is {shape:?}, but its parameter is {:?}",
                param.shape()
            );
        }
        params.iter().zip(&self.averages).try_for_each(|(param, average)| param.update(|param| param.copy_(average)))
    }

    /// The parameters, in the order of their averages.
    #[doc(hidden)]
    pub fn parameters(&self) -> &[Param] {
        &self.params
    }

    /// The averages under `averages.N`, and the number of updates.
    #[track_caller]
    pub fn state_dict(&self) -> Result<Tree> {
        let mut saved = Saved::new(OP);
        saved.put_count("n_averaged", self.updates)?;
        for (index, average) in self.averages.iter().enumerate() {
            saved.put(format!("averages.{index}"), average.clone());
        }
        Ok(saved.into_tree())
    }

    /// Restores a [`state_dict`](Self::state_dict). An error leaves the average as it was.
    #[track_caller]
    pub fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        let mut saved = Saved::from_tree(OP, state);
        let updates = saved.take_count("n_averaged")?;
        let mut averages = Vec::new();
        for (index, average) in self.averages.iter().enumerate() {
            averages.push(saved.take_like(&format!("averages.{index}"), average)?);
        }
        saved.finish()?;
        self.updates = updates;
        self.averages = averages;
        Ok(())
    }
}

fn widened(param: &Param) -> Result<Tensor> {
    let value = param.tensor()?.detach();
    value.to(working_dtype(value.dtype()))
}
