//! Reverse mode as a transform: a tape of its own for one function.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use tapegrad_tensor::{Result, Tensor, ensure};

use crate::Tensors;
use crate::gradients::check_fit;
use crate::mode::new_level;
use crate::tape::{Link, Recorded, Replay, Targets, link_of};
use crate::tensors::{Flat, flattened};

/// A private tape.
#[derive(Clone, Copy)]
pub(crate) struct Tape(usize);

/// What a backward pass leaves on its tape.
pub(crate) struct Pass {
    /// Whether the closures stay for another pass.
    pub(crate) retain: bool,
    /// Whether the pass is itself recorded.
    pub(crate) record: bool,
}

impl Tape {
    pub(crate) fn new() -> Self {
        Self(new_level())
    }

    /// `tensor` as a leaf of this tape, if it can have a gradient.
    pub(crate) fn watch(self, mut tensor: Tensor) -> Tensor {
        if tensor.dtype().is_inexact() {
            Recorded::attach(&mut tensor, Link::leaf(), self.0);
        }
        tensor
    }

    pub(crate) fn sees(self, tensor: &Tensor) -> bool {
        link_of(tensor, self.0).is_some()
    }

    /// `tensor` without this tape's trace.
    pub(crate) fn release(self, mut tensor: Tensor) -> Tensor {
        Recorded::peel(&mut tensor, self.0, |_| {});
        tensor
    }

    /// The gradient of each input, from `(output, gradient)` pairs.
    pub(crate) fn pull_back(
        self,
        seeds: impl IntoIterator<Item = (Tensor, Tensor)>,
        inputs: &[Tensor],
        Pass { retain, record }: Pass,
    ) -> Result<Vec<Option<Tensor>>> {
        let key = |input| link_of(input, self.0).map(Link::key);
        let seeds = seeds.into_iter().filter_map(|(output, seed)| Some((link_of(&output, self.0)?.clone(), seed)));
        let targets = Targets::named(inputs.iter().filter_map(key).collect());
        let mut found = BTreeMap::new();
        Replay { level: self.0, targets, retain, record }.run(seeds.collect(), &mut |key, grad| {
            found.insert(key, grad.add_to(None)?);
            Ok(())
        })?;
        Ok(inputs.iter().map(|input| found.get(&key(input)?).cloned()).collect())
    }
}

/// One recorded call of a function.
pub(crate) struct Recording {
    tape: Tape,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl Recording {
    pub(crate) fn new(function: Flat<'_>, inputs: Vec<Tensor>) -> Result<Self> {
        let tape = Tape::new();
        let inputs: Vec<Tensor> = inputs.into_iter().map(|input| tape.watch(input)).collect();
        Ok(Self { tape, outputs: function(inputs.clone())?, inputs })
    }

    fn values(&self) -> Vec<Tensor> {
        self.outputs.iter().map(|output| self.tape.release(output.clone())).collect()
    }

    /// The inputs' gradients, given those of the first outputs. Where none arrives it is zero.
    #[track_caller]
    pub(crate) fn gradients(&self, op: &'static str, seeds: Vec<Tensor>, retain: bool) -> Result<Vec<Tensor>> {
        for (seed, output) in seeds.iter().zip(&self.outputs) {
            check_fit(op, seed, output)?;
        }
        let found = self.tape.pull_back(
            self.outputs.iter().cloned().zip(seeds),
            &self.inputs,
            Pass { retain, record: false },
        )?;
        found.into_iter().zip(&self.inputs).map(|(grad, input)| grad.map_or_else(|| input.zeros_like(), Ok)).collect()
    }
}

/// The gradient of a function that gives one real number, in the structure of `x`.
#[track_caller]
pub fn grad<X: Tensors>(function: impl FnOnce(&X) -> Result<Tensor>, x: &X) -> Result<X> {
    Ok(value_and_grad(function, x)?.1)
}

/// A function's result and its [`grad`]. The result may hold more tensors after the first, which are only passed on.
#[track_caller]
pub fn value_and_grad<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<(Y, X)> {
    let (y, recording) = flattened(function, x, Recording::new)?;
    let loss = recording.outputs.first().filter(|loss| loss.numel() == 1 && loss.is_floating_point());
    let found = recording.outputs.first().map(|first| (first.dtype(), first.shape()));
    ensure!(loss.is_some(), Autograd, "grad", "the function must give one real number, not {found:?}");
    let gradients = recording.gradients("grad", vec![recording.outputs[0].ones_like()?], false)?;
    Ok((y.refill(recording.values())?, x.refill(gradients)?))
}

/// A function's result, and the map from gradients of that result to gradients of `x`.
#[track_caller]
pub fn vjp<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X) -> Result<(Y, Pullback<X, Y>)> {
    let (y, recording) = flattened(function, x, Recording::new)?;
    let structure = x.refill(x.to_list())?;
    Ok((y.refill(recording.values())?, Pullback { recording, structure, result: PhantomData }))
}

/// What [`vjp`] returns. It holds the function's tape, and can be called any number of times.
pub struct Pullback<X, Y> {
    recording: Recording,
    structure: X,
    result: PhantomData<fn(&Y)>,
}

impl<X: Tensors, Y: Tensors> Pullback<X, Y> {
    /// The product of `gradient`, which is shaped as the function's result, with the Jacobian.
    #[track_caller]
    pub fn call(&self, gradient: &Y) -> Result<X> {
        let seeds = gradient.to_list();
        let count = self.recording.outputs.len();
        ensure!(seeds.len() == count, Shape, "vjp", "the function gave {count} tensors, not {}", seeds.len());
        self.structure.refill(self.recording.gradients("vjp", seeds, true)?)
    }
}

impl<X, Y> fmt::Debug for Pullback<X, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pullback").finish_non_exhaustive()
    }
}
