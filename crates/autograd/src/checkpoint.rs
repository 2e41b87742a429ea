//! Activation checkpointing: trading a second forward pass for the memory of the first.
//!
//! The function runs once, under a trace that writes down its primitives and keeps none of their results. The tape
//! gets that program as one op, and runs it again when the backward pass reaches it. The function itself is not called
//! again, so it may borrow, its random draws repeat, and its side effects happen once.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use parking_lot::Mutex;
use tapegrad_tensor::seam::{self, Call, Custom, Inputs, Outputs, Primitive, Trace};
use tapegrad_tensor::{Result, Tensor, bail};

use crate::func::reverse::Tape;
use crate::mode::{is_recording, new_level};
use crate::tensors::{Flat, flattened};
use crate::{Autograd, Tensors};

/// Calls `function` without keeping its activations for the backward pass, which computes them again. The gradients,
/// those of captured parameters too, are the same; dropout repeats its draws, and running statistics move once.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let weight = Param::new(Tensor::ones([3, 3])?)?;
/// let y = checkpoint(|x| x.matmul(&weight)?.tanh()?.dropout(0.1), &Tensor::ones([2, 3])?)?;
/// assert_eq!(y.sum(..)?.backward()?.wrt(&weight)?.shape(), [3, 3]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn checkpoint<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<Y> {
    let caller = Location::caller();
    let (y, outputs) = flattened(function, x, |function, inputs| run(function, inputs, caller))?;
    y.refill(outputs)
}

fn run(function: Flat<'_>, inputs: Vec<Tensor>, caller: &'static Location<'static>) -> Result<Vec<Tensor>> {
    let stage = Stage { level: new_level(), draft: Arc::new(Mutex::new(Some(Draft::default()))) };
    let staged = inputs.iter().map(|input| Ok(stage.wrap(input.detach(), stage.edit(|draft| draft.take_in(input))?)));
    let staged = staged.collect::<Result<_>>()?;
    let outputs = seam::trace_draws(Arc::new(Staged { stage: stage.clone(), value: None }), || function(staged));
    let outputs =
        outputs.and_then(|outputs| outputs.iter().map(|output| stage.unwrap(output)).collect::<Result<Vec<_>>>());
    let Draft { mut inputs, steps } = stage.draft.lock().take().expect("only this function ends the stage");

    let (values, results): (Outputs, _) = outputs?.into_iter().unzip();
    let tracked = inputs.iter().map(Tensor::is_tracked).collect();
    // Under `vmap` the values stand for a batch, which the op's forward function is not asked for.
    let known = values.iter().all(|value| seam::trace(value).is_none()).then_some(values).into();
    let primitive = &Primitive::Custom(Arc::new(Program { steps, results, tracked, known }));
    Ok(Call { name: "checkpoint", primitive, caller }.run(&mut inputs)?.into_vec())
}

/// Where a program finds a tensor.
#[derive(Clone, Copy)]
enum Place {
    Input(usize),
    Output { step: usize, index: usize },
}

struct Step {
    name: &'static str,
    primitive: Primitive,
    caller: &'static Location<'static>,
    operands: Vec<Place>,
}

/// A program that is being written.
#[derive(Default)]
struct Draft {
    /// The function's argument, and whatever else it used, such as parameters.
    inputs: Vec<Tensor>,
    steps: Vec<Step>,
}

impl Draft {
    fn take_in(&mut self, tensor: &Tensor) -> Place {
        self.inputs.push(tensor.clone());
        Place::Input(self.inputs.len() - 1)
    }
}

#[derive(Clone)]
struct Stage {
    level: usize,
    /// `None` once the function has returned.
    draft: Arc<Mutex<Option<Draft>>>,
}

impl Stage {
    fn edit<R>(&self, change: impl FnOnce(&mut Draft) -> R) -> Result<R> {
        match &mut *self.draft.lock() {
            Some(draft) => Ok(change(draft)),
            None => {
                bail!(Autograd, "", "a tensor has escaped from a checkpoint; return it from the function, or detach it")
            }
        }
    }

    fn wrap(&self, value: Tensor, place: Place) -> Tensor {
        let mut tensor = value.clone();
        seam::replace_trace(&mut tensor, Some(Arc::new(Staged { stage: self.clone(), value: Some((value, place)) })));
        tensor
    }

    fn own<'a>(&self, tensor: &'a Tensor) -> Option<&'a (Tensor, Place)> {
        let staged = (&**seam::trace(tensor)? as &dyn Any).downcast_ref::<Staged>()?;
        staged.value.as_ref().filter(|_| staged.stage.level == self.level)
    }

    /// A tensor's untracked value and its place. One from outside becomes an input of the program.
    fn unwrap(&self, tensor: &Tensor) -> Result<(Tensor, Place)> {
        self.edit(|draft| self.own(tensor).cloned().unwrap_or_else(|| (tensor.detach(), draft.take_in(tensor))))
    }
}

/// The trace of a tensor inside a checkpointed function.
struct Staged {
    stage: Stage,
    /// The trace that only watches for random draws has none.
    value: Option<(Tensor, Place)>,
}

impl Trace for Staged {
    fn level(&self) -> usize {
        self.stage.level
    }

    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        let stage = &self.stage;
        if !is_recording(stage.level) {
            return call.run(&mut inputs.iter().map(Tensor::detach).collect::<Inputs>());
        }
        let (mut values, operands): (Inputs, _) =
            inputs.iter().map(|input| stage.unwrap(input)).collect::<Result<_>>()?;
        let outputs = call.run(&mut values)?;
        let step = stage.edit(|draft| {
            draft.steps.push(Step {
                name: call.name,
                primitive: call.primitive.clone(),
                caller: call.caller,
                operands,
            });
            draft.steps.len() - 1
        })?;
        Ok(outputs
            .into_iter()
            .enumerate()
            .map(|(index, value)| stage.wrap(value, Place::Output { step, index }))
            .collect())
    }

    fn detach(&self, tensor: &Tensor) -> Tensor {
        self.value.as_ref().map_or(tensor, |(value, _)| value).clone()
    }

    fn is_tracked(&self) -> bool {
        self.value.as_ref().is_some_and(|(value, _)| value.dtype().is_inexact())
    }
}

struct Program {
    steps: Vec<Step>,
    results: Vec<Place>,
    /// Which inputs need a gradient.
    tracked: Vec<bool>,
    /// The results of the first run, until the forward function hands them over.
    known: Mutex<Option<Outputs>>,
}

impl Program {
    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut made = Vec::<Outputs>::new();
        let fetch = |places: &[Place], made: &[Outputs]| -> Vec<Tensor> {
            let at = |place: &Place| match *place {
                Place::Input(index) => inputs[index].clone(),
                Place::Output { step, index } => made[step][index].clone(),
            };
            places.iter().map(at).collect()
        };
        for Step { name, primitive, caller, operands } in &self.steps {
            made.push(Call { name, primitive, caller }.run(&mut fetch(operands, &made))?);
        }
        Ok(fetch(&self.results, &made))
    }
}

impl Custom for Program {
    fn output_count(&self) -> usize {
        self.results.len()
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Outputs> {
        let known = self.known.lock().take();
        known.map_or_else(|| Ok(self.run(inputs)?.into()), Ok)
    }

    fn backward(&self, grads: &[Tensor], inputs: &[Tensor], _: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let tape = Tape::new();
        let watch =
            |(input, &tracked): (&Tensor, &bool)| if tracked { tape.watch(input.clone()) } else { input.clone() };
        let inputs: Vec<Tensor> = inputs.iter().zip(&self.tracked).map(watch).collect();
        tape.pull_back(self.run(&inputs)?.into_iter().zip(grads.iter().cloned()), &inputs, [false, false])
    }
}
