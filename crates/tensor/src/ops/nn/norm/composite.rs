//! The fused norm and its backward pass, written with simpler ops. The input is `[N, C, ..]`.

use tapegrad_core::ops::norm::{Norm, Over, by_channel};

use super::scale_and_shift;
use crate::primitive::{NormOp, Outputs, list};
use crate::{Keep, Result, Tensor};

/// The composite forms of [`NormOp`].
pub(crate) fn composite(op: &NormOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(match (op, inputs) {
        (NormOp::Forward(norm), [x, affine @ ..]) => list(forward(norm, x, affine)?),
        (NormOp::Backward(norm), [grad, _mean, _variance, x, weight @ ..]) => list(backward(norm, grad, x, weight)?),
        _ => unreachable!("{op:?} has other inputs"),
    })
}

/// The mean of `x` over the elements that share a statistic, in the shape that [`grouped`] broadcasts with.
fn average(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    if norm.over == Over::Batch { x.mean(Keep([0, 2])) } else { x.mean(Keep(2)) }
}

/// `x` with each statistic's elements at one index of dimension 1.
fn grouped(norm: &Norm, x: &Tensor) -> Result<Tensor> {
    match norm.over {
        Over::Batch => x.widened()?.reshape(by_channel(x.shape())),
        Over::Groups(groups) => x.widened()?.reshape((x.shape()[0], groups, -1)),
    }
}

/// The grouped `x` with a mean of 0 and a variance of 1, then the mean, the variance and the inverse deviation.
fn standardise(norm: &Norm, x: &Tensor) -> Result<[Tensor; 4]> {
    let x = grouped(norm, x)?;
    let mean = average(norm, &x)?;
    let (centred, mean) = if norm.centred { (x.sub(&mean)?, mean) } else { (x, mean.zeros_like()?) };
    let variance = average(norm, &centred.square()?)?;
    let scale = variance.add(norm.eps)?.rsqrt()?;
    Ok([centred.mul(&scale)?, mean, variance, scale])
}

fn forward(norm: &Norm, x: &Tensor, affine: &[Tensor]) -> Result<[Tensor; 3]> {
    let [standard, mean, variance, _] = standardise(norm, x)?;
    let y = scale_and_shift(standard.reshape(x.shape())?, affine)?.to(x.dtype())?;
    Ok([y, mean.detach().reshape(-1)?, variance.detach().reshape(-1)?])
}

fn backward(norm: &Norm, grad: &Tensor, x: &Tensor, weight: &[Tensor]) -> Result<[Tensor; 3]> {
    let grad = grad.widened()?;
    let [standard, _, _, scale] = standardise(norm, x)?;
    let weighted = grouped(norm, &scale_and_shift(grad.clone(), weight)?)?;
    let mut dx = weighted.sub(standard.mul(average(norm, &weighted.mul(&standard)?)?)?)?;
    if norm.centred {
        dx.sub_(average(norm, &weighted)?)?;
    }
    let grad = grad.reshape(by_channel(x.shape()))?;
    let weight_grad = grad.mul(standard.reshape(grad.shape())?)?.sum([0, 2])?;
    Ok([dx.mul(scale)?.reshape(x.shape())?.to(x.dtype())?, weight_grad, grad.sum([0, 2])?])
}
