//! One call of a subject, and its backward passes, as lists of real numbers.

use tapegrad_tensor::{DType, Generator, Result, Tensor};

use super::subject::Subject;
use crate::gradients::check_fit;
use crate::{Autograd, enable_grad, grad_many_with};

/// A tensor as real numbers. A gradient in PyTorch's convention is that of these parts.
pub(super) fn parts(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_complex() { tensor.view_as_real() } else { Ok(tensor.clone()) }
}

/// The tensor like `model` whose [`parts`] are `values`.
pub(super) fn assemble(values: &[f64], model: &Tensor) -> Result<Tensor> {
    let tensor = Tensor::from_slice(values, parts(model)?.shape())?;
    if model.is_complex() { tensor.view_as_complex()? } else { tensor }.to(model)
}

/// The [`parts`] of all inexact `tensors`, one after another.
pub(super) fn flatten(tensors: &[Tensor]) -> Result<Vec<f64>> {
    let lists = tensors.iter().filter(|x| x.dtype().is_inexact()).map(|x| parts(&x.detach())?.to_vec());
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

/// The coordinates among the [`parts`] of `tensor` of the element with a row-major index.
pub(super) fn coordinates(mut index: usize, tensor: &Tensor) -> Vec<usize> {
    let mut coordinates = tensor.shape().to_vec();
    coordinates.extend(tensor.is_complex().then_some(2));
    for size in coordinates.iter_mut().rev() {
        (*size, index) = (index % *size, index / *size);
    }
    coordinates
}

/// Numbers of both signs that are not special, and that differ with `phase`.
pub(super) fn wave(count: usize, phase: usize) -> Vec<f64> {
    (0..count).map(|index| ((index + phase) as f64 * 0.7).cos()).collect()
}

/// Random numbers of both signs, and of sizes from 0.5 to 1.5 so that no element is passed over. They depend only on
/// `seed`.
pub(super) fn random_weights(count: usize, seed: usize) -> Result<Vec<f64>> {
    let draws = Tensor::rand_with(count, |o| o.dtype(DType::F64).generator(Generator::new(seed as u64)))?;
    Ok(draws.to_vec::<f64>()?.iter().map(|draw| 2.0 * draw - 1.0).map(|draw| draw + 0.5 * draw.signum()).collect())
}

/// The gradient of each input, which is zero where none arrives.
pub(super) fn pull_back(seeds: Vec<(Tensor, Tensor)>, inputs: &[Tensor], create_graph: bool) -> Result<Vec<Tensor>> {
    let seeds: Vec<_> = seeds.into_iter().filter(|(output, _)| output.is_tracked()).collect();
    let found = grad_many_with(&seeds, inputs, |o| o.retain_graph(true).create_graph(create_graph))?;
    let gradient = |(x, grad): (&Tensor, Option<Tensor>)| match grad {
        Some(grad) => check_fit("gradcheck", &grad, x).map(|()| grad),
        None => x.zeros_like(),
    };
    inputs.iter().zip(found).map(gradient).collect()
}

pub(super) struct Evaluation {
    /// The variables, tracked.
    inputs: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
    /// The outputs' real numbers. Each is a row of the Jacobian.
    pub(super) values: Vec<f64>,
}

impl Evaluation {
    /// It is recorded even where only the values are needed, because the function may differentiate inside.
    pub(super) fn new(subject: &Subject<'_>, variables: &[Tensor]) -> Result<Self> {
        let inputs = variables.iter().map(Tensor::requires_grad).collect::<Result<Vec<_>>>()?;
        let outputs = enable_grad(|| subject.call(&inputs))?;
        Ok(Self { values: flatten(&outputs)?, outputs, inputs })
    }

    /// The outputs that can have a gradient, with their positions.
    pub(super) fn inexact_outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.outputs.iter().enumerate().filter(|(_, output)| output.dtype().is_inexact())
    }

    /// The position of the output that `row` belongs to, and its coordinates there.
    pub(super) fn locate(&self, mut row: usize) -> (usize, Vec<usize>) {
        for (position, output) in self.inexact_outputs() {
            let count = output.numel() * (1 + usize::from(output.is_complex()));
            if row < count {
                return (position, coordinates(row, output));
            }
            row -= count;
        }
        unreachable!("every row belongs to an output")
    }

    /// One weight per row, as a gradient for each inexact output.
    pub(super) fn seeds(&self, mut weights: &[f64]) -> Result<Vec<(Tensor, Tensor)>> {
        let mut seeds = Vec::new();
        for (_, output) in self.inexact_outputs() {
            let own = weights.split_off(..parts(output)?.numel()).expect("one weight per row");
            seeds.push((output.clone(), assemble(own, output)?));
        }
        Ok(seeds)
    }

    /// The sum of the Jacobian's rows with these weights, as a list for each variable. It takes one backward pass, which
    /// leaves out the outputs whose weights are all zero.
    pub(super) fn weighted_rows(&self, weights: &[f64]) -> Result<Vec<Vec<f64>>> {
        let mut seeds = Vec::new();
        for (output, seed) in self.seeds(weights)? {
            if seed.ne(0)?.any(..)?.item()? {
                seeds.push((output, seed));
            }
        }
        pull_back(seeds, &self.inputs, false)?.iter().map(|grad| parts(grad)?.to_vec()).collect()
    }

    /// One row of the Jacobian, as a list for each variable.
    pub(super) fn row(&self, row: usize) -> Result<Vec<Vec<f64>>> {
        let mut weights = vec![0.0; self.values.len()];
        weights[row] = 1.0;
        self.weighted_rows(&weights)
    }

    /// Whether any backward pass reaches a variable.
    pub(super) fn reaches(&self, variable: usize) -> Result<bool> {
        let mut seeds = self.seeds(&vec![1.0; self.values.len()])?;
        seeds.retain(|(output, _)| output.is_tracked());
        Ok(grad_many_with(&seeds, &self.inputs[variable..=variable], |o| o.retain_graph(true))?[0].is_some())
    }
}
