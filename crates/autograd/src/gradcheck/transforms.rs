//! Checking a function under `jvp` and `vmap` against its backward pass, which has been checked before.

use std::ops::Range;

use tapegrad_tensor::{ErrorKind, Result, Tensor, ensure};

use super::Check;
use super::entry::Entry;
use super::evaluation::{assemble, coordinates, flatten, parts, random_weights};
use super::jacobian::root_mean_square;
use super::search::{bisect, dot, gap, restricted};
use crate::func::{Randomness, jvp, vjp, vmap_with};

/// The outcome of a transform, or `None` if the function cannot run under it and the user has not `demanded` that.
fn if_supported<T>(outcome: Result<T>, demanded: Option<bool>) -> Result<Option<T>> {
    match outcome {
        Err(error) if demanded.is_none() && error.kind() == ErrorKind::Autograd => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Check<'_> {
    /// The derivative of each row in a `direction` of one variable, by forward mode.
    fn tangents(&self, variable: usize, direction: &[f64]) -> Result<Vec<f64>> {
        let point = self.subject.point();
        let tangent = assemble(direction, &point[variable])?;
        let of_one = |x: &Tensor| {
            let mut point = point.clone();
            point[variable] = x.clone();
            self.subject.call(&point)
        };
        flatten(&jvp(of_one, &point[variable], &tangent)?.1)
    }

    /// Searches for an entry on which forward mode and the backward pass disagree, as the fast mode does.
    #[track_caller]
    pub(super) fn forward_mode(&self) -> Result<()> {
        let demanded = self.options.check_forward_ad;
        if demanded == Some(false) || self.evaluation.values.is_empty() {
            return Ok(());
        }
        let weights = random_weights(self.evaluation.values.len(), 0)?;
        for (variable, gradient) in self.evaluation.weighted_rows(&weights)?.iter().enumerate() {
            let direction = random_weights(gradient.len(), 1 + variable)?;
            let gap_of = |elements: Range<usize>| {
                let direction = restricted(&direction, elements);
                Ok(gap(dot(gradient, &direction), dot(&self.tangents(variable, &direction)?, &weights)))
            };
            if if_supported(gap_of(0..gradient.len()), demanded)?.is_none_or(|gap| gap < self.options.atol / 4.0) {
                continue;
            }
            let element = bisect(gradient.len(), gap_of)?;
            // The tangent is not 1, so that a rule which ignores it is found out.
            let column = self.tangents(variable, &restricted(&direction, element..element + 1))?;
            let row = bisect(weights.len(), |rows| {
                let weights = restricted(&weights, rows);
                let backward = self.evaluation.weighted_rows(&weights)?[variable][element] * direction[element];
                Ok(gap(backward, dot(&column, &weights)))
            })?;
            let forward = column[row] / direction[element];
            let backward = self.evaluation.row(row)?[variable][element];
            ensure!(
                self.options.agree(forward, backward),
                Autograd,
                self.subject.op,
                "{} is {forward} by forward mode, but {backward} by the backward pass; see the rule given to `with_jvp`",
                self.describe(Entry { row, variable, element })
            );
        }
        Ok(())
    }

    /// Runs the function and its backward pass under `vmap` on two nearby points, and compares each with a plain run.
    #[track_caller]
    pub(super) fn batching(&self) -> Result<()> {
        let demanded = self.options.check_batched_grad;
        if demanded == Some(false) {
            return Ok(());
        }
        let items = [self.batch_item(0)?, self.batch_item(1)?];
        // The second point may lie outside the function's domain, or give its outputs other shapes.
        let Ok(looped) = items.iter().map(|item| self.outputs_and_gradients(item)).collect::<Result<Vec<_>>>() else {
            return Ok(());
        };
        let batch = items[0].iter().zip(&items[1]).map(|pair| Tensor::stack([pair.0, pair.1], 0));
        let batch = batch.collect::<Result<Vec<_>>>()?;
        let mapped = vmap_with(|item| self.outputs_and_gradients(item), &batch, |o| o.randomness(Randomness::Same));
        let Some(mapped) = if_supported(mapped, demanded)? else { return Ok(()) };

        let outputs = self.evaluation.inexact_outputs().map(|(position, _)| self.subject.output_name(position));
        let gradients = self.subject.variables.iter().map(|variable| format!("the gradient of {}", variable.name));
        for (index, name) in outputs.chain(gradients).enumerate() {
            for (item, looped) in looped.iter().enumerate() {
                self.compare_item(&name, &mapped[index].select(0, item)?, &looped[index])?;
            }
        }
        Ok(())
    }

    /// The variables of one item of the batch, followed by a gradient for each inexact output.
    fn batch_item(&self, item: usize) -> Result<Vec<Tensor>> {
        /// The second point is far enough from the first that mixing them up is beyond the tolerances.
        const RELATIVE_SHIFT: f64 = 0.02;
        let scale = 1.0 - RELATIVE_SHIFT * item as f64;
        let mut tensors = self.subject.point().iter().map(|x| x.mul(scale)).collect::<Result<Vec<_>>>()?;
        let seeds = self.evaluation.seeds(&random_weights(self.evaluation.values.len(), item)?)?;
        tensors.extend(seeds.into_iter().map(|(_, seed)| seed));
        Ok(tensors)
    }

    /// The inexact outputs for an `item`, followed by the gradient of each variable.
    fn outputs_and_gradients(&self, item: &[Tensor]) -> Result<Vec<Tensor>> {
        let (variables, seeds) = item.split_at(self.subject.variables.len());
        let inexact_outputs = |variables: &Vec<Tensor>| {
            let mut outputs = self.subject.call(variables)?;
            outputs.retain(|output| output.dtype().is_inexact());
            Ok(outputs)
        };
        let (outputs, pullback) = vjp(inexact_outputs, &variables.to_vec())?;
        Ok([outputs, pullback.call(&seeds.to_vec())?].concat())
    }

    #[track_caller]
    fn compare_item(&self, name: &str, mapped: &Tensor, looped: &Tensor) -> Result<()> {
        let op = self.subject.op;
        let shapes = [mapped.shape(), looped.shape()];
        ensure!(
            shapes[0] == shapes[1],
            Autograd,
            op,
            "{name} has shape {:?} under vmap, and not {:?}",
            shapes[0],
            shapes[1]
        );
        let expected: Vec<f64> = parts(&looped.detach())?.to_vec()?;
        // Under `vmap` a sum may be added in another order, which matters where its terms cancel.
        let slack = self.options.rtol * root_mean_square(&expected) / 16.0;
        for (element, (found, expected)) in
            parts(&mapped.detach())?.to_vec::<f64>()?.into_iter().zip(expected).enumerate()
        {
            ensure!(
                self.options.agree(found, expected) || gap(found, expected) <= slack || !expected.is_finite(),
                Autograd,
                op,
                "{name} at {:?} is {found} under vmap, but {expected} without it; a custom op's closures must depend on \
                 nothing but the values of their arguments",
                coordinates(element, looped)
            );
        }
        Ok(())
    }
}
