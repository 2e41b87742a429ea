//! Forward mode. It has no rules of its own: an element-wise derivative serves both modes, a linear op is its own
//! derivative, and for any other op the backward rule is transposed.

use std::any::Any;
use std::sync::Arc;

use tapegrad_tensor::seam::core::ops::reduce;
use tapegrad_tensor::seam::{self, Call, IndexOp, Outputs, PoolOp, Primitive, Trace, TriangularOp};
use tapegrad_tensor::{Result, Tensor, bail, ensure};

use super::reverse::{Pass, Tape};
use crate::Tensors;
use crate::gradients::check_fit;
use crate::mode::new_level;
use crate::rules::elementwise::partials;
use crate::tape::Kept;
use crate::tensors::{Flat, flattened};

/// A function's result, and its derivative in the direction `tangent`, which is shaped as `x`. It takes one pass,
/// and keeps nothing for later.
#[track_caller]
pub fn jvp<X: Tensors, Y: Tensors>(function: impl FnOnce(&X) -> Result<Y>, x: &X, tangent: &X) -> Result<(Y, Y)> {
    let inputs = x.to_list();
    let tangents = tangent.to_list();
    ensure!(
        inputs.len() == tangents.len(),
        Shape,
        "jvp",
        "{} tensors cannot have {} tangents",
        inputs.len(),
        tangents.len()
    );
    for (input, tangent) in inputs.iter().zip(&tangents) {
        check_fit("jvp", tangent, input)?;
    }
    let (y, (values, tangents)) = flattened(function, x, |function, inputs| push_forward(function, inputs, tangents))?;
    Ok((y.refill(values)?, y.refill(tangents)?))
}

/// The outputs and their tangents.
fn push_forward(function: Flat<'_>, inputs: Vec<Tensor>, tangents: Vec<Tensor>) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let level = new_level();
    let duals = inputs.into_iter().zip(tangents).map(|(input, tangent)| Dual::join(input, Some(tangent), level));
    let parts = |output: &Tensor| {
        let (value, tangent) = Dual::split(output, level);
        Ok((value, tangent.map_or_else(|| output.zeros_like(), Ok)?))
    };
    function(duals.collect())?.iter().map(parts).collect()
}

/// The trace of a tensor that has a tangent.
struct Dual {
    level: usize,
    value: Tensor,
    tangent: Tensor,
}

impl Dual {
    fn join(value: Tensor, tangent: Option<Tensor>, level: usize) -> Tensor {
        let mut dual = value.clone();
        if let Some(tangent) = tangent.filter(|_| value.dtype().is_inexact()) {
            seam::replace_trace(&mut dual, Some(Arc::new(Self { level, value, tangent })));
        }
        dual
    }

    fn split(tensor: &Tensor, level: usize) -> (Tensor, Option<Tensor>) {
        match seam::trace(tensor).and_then(|trace| (&**trace as &dyn Any).downcast_ref::<Self>()) {
            Some(dual) if dual.level == level => (dual.value.clone(), Some(dual.tangent.clone())),
            _ => (tensor.clone(), None),
        }
    }
}

impl Trace for Dual {
    fn level(&self) -> usize {
        self.level
    }

    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        if let Some(outputs) = call.primitive.composite(inputs) {
            return outputs;
        }
        let (values, tangents): (Vec<_>, Vec<_>) = inputs.iter().map(|input| Self::split(input, self.level)).unzip();
        let (outputs, tangents) = Step { call, values, tangents }.run()?;
        Ok(outputs.into_iter().zip(tangents).map(|(value, tangent)| Self::join(value, tangent, self.level)).collect())
    }

    fn detach(&self, _: &Tensor) -> Tensor {
        self.value.detach()
    }

    fn is_tracked(&self) -> bool {
        true
    }
}

/// One primitive, with the tangents of those inputs that have one.
struct Step<'a> {
    call: &'a Call<'a>,
    values: Vec<Tensor>,
    tangents: Vec<Option<Tensor>>,
}

impl Step<'_> {
    fn run(&self) -> Result<(Outputs, Vec<Option<Tensor>>)> {
        use Primitive::*;
        let tangent: fn(&Self, &Tensor) -> Result<Option<Tensor>> = match self.call.primitive {
            Elementwise { .. } => Self::elementwise,
            Cast(_) | Copy | Transfer(_) | View(_) | Concat { .. } | Assign(_) => Self::linear,
            Index(IndexOp::Gather { .. } | IndexOp::Scatter { op: None | Some(reduce::Op::Sum), .. }) => Self::linear,
            Reduce { op: reduce::Op::Sum, .. } | Triangular(TriangularOp::Keep { .. }) => Self::linear,
            Resample(_) | UnfoldBackward(_) | Pool(PoolOp::MaxBackward { .. }) | Fft(_) => Self::linear,
            Matmul { .. } | Conv(_) => Self::bilinear,
            Custom(op) => {
                let outputs = self.call.run(&mut self.values.clone())?;
                let Some(tangents) = op.tangents(&self.tangents_or_zeros()?, &self.values, &outputs)? else {
                    return self.transposed();
                };
                if let Err(misfit) =
                    tangents.iter().zip(&outputs).try_for_each(|(tangent, y)| check_fit("", tangent, y))
                {
                    bail!(Shape, "", "its jvp rule gives a tangent that does not fit: {}", misfit.message());
                }
                return Ok((outputs, tangents.into_iter().map(Some).collect()));
            }
            _ => return self.transposed(),
        };
        let outputs = self.call.run(&mut self.values.clone())?;
        let tangent = if outputs[0].dtype().is_inexact() { tangent(self, &outputs[0])? } else { None };
        Ok((outputs, vec![tangent]))
    }

    /// Each input's tangent, which is zero where there is none.
    fn tangents_or_zeros(&self) -> Result<Vec<Tensor>> {
        let fill =
            |(value, tangent): (&Tensor, &Option<Tensor>)| tangent.clone().map_or_else(|| value.zeros_like(), Ok);
        self.values.iter().zip(&self.tangents).map(fill).collect()
    }

    /// The tangents of the inputs that have one, each with the number of its input.
    fn given_tangents(&self) -> impl Iterator<Item = (usize, Tensor)> {
        self.tangents.iter().enumerate().filter_map(|(index, tangent)| Some((index, tangent.clone()?)))
    }

    fn elementwise(&self, y: &Tensor) -> Result<Option<Tensor>> {
        let Primitive::Elementwise { op, .. } = self.call.primitive else { unreachable!("it was matched") };
        let term = |(index, tangent): (usize, Tensor)| {
            let Some(Some(partial)) = partials(*op).get(index) else {
                bail!(Autograd, op.name(), "it has no derivative with respect to input {index}");
            };
            let pick = |kept: &Kept| if let Kept::In(index) = kept { self.values[*index].clone() } else { y.clone() };
            (partial.times)(tangent.broadcast_to(y.shape())?, &partial.kept.iter().map(pick).collect::<Vec<_>>())
        };
        total(self.given_tangents().map(term))
    }

    /// For an op that is linear in all its inexact inputs together. The others are indices.
    fn linear(&self, _: &Tensor) -> Result<Option<Tensor>> {
        let pairs = self.tangents_or_zeros()?.into_iter().zip(&self.values);
        let inputs = pairs.map(|(tangent, value)| if value.dtype().is_inexact() { tangent } else { value.clone() });
        Ok(self.call.run(&mut inputs.collect::<Vec<_>>())?.pop())
    }

    /// For a product of two inputs, plus a bias.
    fn bilinear(&self, y: &Tensor) -> Result<Option<Tensor>> {
        const BIAS: usize = 2;
        total(self.given_tangents().map(|(index, tangent)| {
            if index == BIAS {
                let trailing = if matches!(self.call.primitive, Primitive::Conv(_)) { y.dim() - 2 } else { 0 };
                return tangent.reshape([vec![-1], vec![1; trailing]].concat())?.broadcast_to(y.shape());
            }
            let mut factors = self.values[..2].to_vec();
            factors[index] = tangent;
            Ok(self.call.run(&mut factors)?.swap_remove(0))
        }))
    }

    /// The backward pass is linear in the outputs' gradients, so its own backward pass is the forward derivative.
    fn transposed(&self) -> Result<(Outputs, Vec<Option<Tensor>>)> {
        let tape = Tape::new();
        let mut inputs = self.values.clone();
        self.given_tangents().for_each(|(index, _)| inputs[index] = tape.watch(self.values[index].clone()));
        let outputs = self.call.run(&mut inputs.clone())?;
        let zero_cotangent =
            |output: &Tensor| Ok(if tape.sees(output) { tape.watch(output.zeros_like()?) } else { output.clone() });
        let cotangents = outputs.iter().map(zero_cotangent).collect::<Result<Vec<_>>>()?;
        let grads = tape.pull_back(
            outputs.iter().cloned().zip(cotangents.clone()),
            &inputs,
            Pass { retain: true, record: true },
        )?;
        let seeds = grads.into_iter().zip(&self.tangents).filter_map(|(grad, tangent)| grad.zip(tangent.clone()));
        let tangents = tape.pull_back(seeds, &cotangents, Pass { retain: false, record: false })?;
        Ok((outputs.into_iter().map(|output| tape.release(output)).collect(), tangents))
    }
}

fn total(mut terms: impl Iterator<Item = Result<Tensor>>) -> Result<Option<Tensor>> {
    terms
        .try_fold(None, |sum: Option<Tensor>, term| Ok(Some(if let Some(sum) = sum { sum.add(term?)? } else { term? })))
}
