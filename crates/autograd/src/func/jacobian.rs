//! Whole Jacobians and Hessians, from one product with each vector of a basis.

use tapegrad_tensor::{Result, Tensor, ensure};

use super::{Randomness, grad, jvp, vjp, vmap_with};
use crate::Tensors;

/// One tensor like `model` for each of its elements, with a one there.
#[track_caller]
fn basis(op: &'static str, model: &Tensor) -> Result<Tensor> {
    ensure!(model.is_floating_point(), DType, op, "expected real floats, not {}", model.dtype());
    let identity = Tensor::eye_with(model.numel(), |o| o.dtype(model.dtype()).device(model.device()))?;
    identity.reshape([&[model.numel()], model.shape()].concat())
}

/// The Jacobian, computed in reverse mode, which is the faster one for a function with few outputs. For each tensor
/// of `x` it gives a tensor whose shape is that of the function's result, followed by that of the input.
#[track_caller]
pub fn jacrev<X: Tensors>(function: impl FnOnce(&X) -> Result<Tensor>, x: &X) -> Result<X> {
    let (y, pullback) = vjp(function, x)?;
    let rows = vmap_with(|row| pullback.call(row), &basis("jacrev", &y)?, |o| o.randomness(Randomness::Same))?;
    rows.map_tensors(&mut |rows| rows.reshape([y.shape(), &rows.shape()[1..]].concat()))
}

/// The Jacobian, computed in forward mode, which is the faster one for a function with few inputs. For each tensor of
/// the function's result it gives a tensor whose shape is that of the result, followed by that of `x`.
#[track_caller]
pub fn jacfwd<Y: Tensors>(function: impl FnOnce(&Tensor) -> Result<Y>, x: &Tensor) -> Result<Y> {
    let column = |direction: &Tensor| Ok(jvp(function, x, direction)?.1);
    let columns = vmap_with(column, &basis("jacfwd", x)?, |o| o.out_dims(-1).randomness(Randomness::Same))?;
    columns.map_tensors(&mut |columns| columns.reshape([&columns.shape()[..columns.dim() - 1], x.shape()].concat()))
}

/// The second derivatives, with the shape of the result followed twice by that of `x`.
#[track_caller]
pub fn hessian(function: impl FnOnce(&Tensor) -> Result<Tensor>, x: &Tensor) -> Result<Tensor> {
    jacfwd(|x| jacrev(function, x), x)
}

/// The product of the Hessian of a function that gives one real number with `vector`, without forming the Hessian.
#[track_caller]
pub fn hvp<X: Tensors>(function: impl FnOnce(&X) -> Result<Tensor>, x: &X, vector: &X) -> Result<X> {
    Ok(jvp(|x| grad(function, x), x, vector)?.1)
}
