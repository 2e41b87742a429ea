//! Checking a row under `jvp` and `vmap`, against reverse mode and a loop.

use tapegrad_autograd::func::{Randomness, jvp, vjp, vmap_with};
use tapegrad_tensor::{DType, Generator, Result, Tensor, ensure};

use super::{Row, compare};

pub(super) fn check(row: &Row, inputs: &[Tensor]) -> Result<()> {
    forward_mode(row, &inputs.to_vec()).map_err(|error| error.within("jvp"))?;
    // With one input mapped at a time too, so that rules meet operands that all items share.
    let alone = (0..inputs.len()).filter(|_| inputs.len() > 1).map(|index| vec![index]);
    for mapped in [(0..inputs.len()).collect()].into_iter().chain(alone) {
        match mapping(row, inputs, &mapped) {
            Err(error) if !row.maps && error.to_string().contains("vmap") => {}
            Ok(()) if !row.maps && mapped.len() == inputs.len() => {
                ensure!(inputs.iter().any(Tensor::is_empty), Autograd, "table", "the row can be mapped after all");
            }
            outcome => outcome.map_err(|error| error.within(format_args!("vmap over inputs {mapped:?}")))?,
        }
    }
    Ok(())
}

fn directions(models: &[Tensor], seed: u64) -> Result<Vec<Tensor>> {
    let generator = Generator::new(seed);
    let draw = |model: &Tensor| Tensor::randn_with(model.shape(), |o| o.like(model).generator(&generator));
    models.iter().map(|model| if model.dtype().is_inexact() { draw(model) } else { model.zeros_like() }).collect()
}

/// The real inner product of two lists of tensors.
fn dot(a: &[Tensor], b: &[Tensor]) -> Result<Tensor> {
    a.iter().zip(b).try_fold(Tensor::new(0.0)?, |sum, (a, b)| sum.add(a.conj()?.mul(b)?.sum(..)?.to(DType::F64)?))
}

/// Reverse mode has been checked, and the two must be adjoint: `u · (J v) = (Jᵀ u) · v`.
fn forward_mode(row: &Row, inputs: &Vec<Tensor>) -> Result<()> {
    let function = |inputs: &Vec<Tensor>| (row.function)(inputs);
    let (outputs, pullback) = vjp(function, inputs)?;
    let (u, v) = (directions(&outputs, 1)?, directions(inputs, 2)?);
    let (values, tangents) = jvp(function, inputs, &v)?;
    compare::all(&values, &outputs, 1e-9)?;
    let alike = |(a, b): (&Tensor, &Tensor)| a.shape() == b.shape() && a.dtype() == b.dtype();
    ensure!(tangents.iter().zip(&outputs).all(alike), Shape, "table", "the tangents are {tangents:?}");
    compare::all(&[dot(&u, &tangents)?], &[dot(&pullback.call(&u)?, &v)?], 1e-8)
}

/// The outputs and the gradients of a batch of two must be those of a loop.
fn mapping(row: &Row, inputs: &[Tensor], mapped: &[usize]) -> Result<()> {
    let seeds = directions(&(row.function)(inputs)?, 3)?;
    let function = |items: &Vec<Tensor>| {
        let mut inputs = inputs.to_vec();
        mapped.iter().zip(items).for_each(|(&index, item)| inputs[index] = item.clone());
        let (outputs, pullback) = vjp(|inputs: &Vec<Tensor>| (row.function)(inputs), &inputs)?;
        Ok([outputs, pullback.call(&seeds)?].concat())
    };
    let first: Vec<Tensor> = mapped.iter().map(|&index| inputs[index].clone()).collect();
    let second = first.iter().map(|x| x.mul(0.97)).collect::<Result<Vec<_>>>()?;
    let stack =
        |a: &[Tensor], b: &[Tensor]| a.iter().zip(b).map(|(a, b)| Tensor::stack([a, b], 0)).collect::<Result<Vec<_>>>();
    let batched = vmap_with(function, &stack(&first, &second)?, |o| o.randomness(Randomness::Same))?;
    compare::all(&batched, &stack(&function(&first)?, &function(&second)?)?, 1e-9)
}
