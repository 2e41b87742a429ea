//! Reductions, scans and softmax.

use tapegrad_tensor::{DType, Keep, Result, Tensor, finfo, iinfo};

use super::shape::flatten;
use super::{along, operators, positions, widened};
use crate::import::call::{Call, axis};

operators! {
    "ReduceSum" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| x.sum(dims));
    "ReduceSumSquare" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| x.square()?.sum(dims));
    "ReduceProd" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| x.prod(dims));
    "ReduceMean" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| inexact(x)?.mean(dims));
    "ReduceMax" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| extreme(x, dims, true));
    "ReduceMin" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| extreme(x, dims, false));
    "ReduceL1" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| x.abs()?.sum(dims));
    "ReduceL2" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| inexact(x)?.norm(dims));
    "ReduceLogSum" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| inexact(x)?.sum(dims)?.log());
    "ReduceLogSumExp" ("axes keepdims noop_with_empty_axes") => |call| reduce(call, |x, dims| inexact(x)?.logsumexp(dims));
    "ArgMax" ("axis keepdims select_last_index") => |call| position(call, |x, dim| x.argmax(Keep(dim)));
    "ArgMin" ("axis keepdims select_last_index") => |call| position(call, |x, dim| x.argmin(Keep(dim)));
    "CumSum" ("exclusive reverse") => |call| scan(call, 0, |x, dim| x.cumsum(dim));
    "CumProd" ("exclusive reverse") => |call| scan(call, 1, |x, dim| x.cumprod(dim));
    "LogCumSumExp" ("axis") => |call| call.input(0)?.logcumsumexp(call.int("axis", 0)?);
    "Softmax" ("axis") => |call| normalise(call, |x, dim| x.softmax(dim));
    "LogSoftmax" ("axis") => |call| normalise(call, log_softmax);
    "Hardmax" ("axis") => |call| normalise(call, |x, dim| {
        x.argmax(Keep(dim))?.eq(along(&positions(x.shape()[dim], x)?, dim, x.dim())?)?.to(x.dtype())
    });
}

type Dims<'a> = Keep<&'a [i64]>;

fn inexact(x: &Tensor) -> Result<Tensor> {
    if x.is_floating_point() { Ok(x.clone()) } else { x.to(DType::F64) }
}

fn reduce(call: &Call<'_>, reduction: fn(&Tensor, Dims<'_>) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = call.ints_or_input("axes", 1)?.unwrap_or_default();
    if axes.is_empty() && call.flag("noop_with_empty_axes", false)? {
        // Nothing is reduced, but a square or a logarithm is still taken.
        return reduction(&widened(&x)?.unsqueeze(0)?, Keep(&[0]))?.squeeze(0)?.to(x.dtype());
    }
    let total = reduction(&widened(&x)?, Keep(&axes))?.to(x.dtype())?;
    if call.flag("keepdims", true)? { Ok(total) } else { total.squeeze(axes) }
}

/// The extreme of no values is the other end of the dtype's range.
fn extreme(x: &Tensor, dims: Dims<'_>, largest: bool) -> Result<Tensor> {
    if !x.is_empty() {
        return if largest { x.amax(dims) } else { x.amin(dims) };
    }
    let result = x.sum(dims)?.to(x.dtype())?;
    match (finfo(x.dtype()), iinfo(x.dtype())) {
        (Ok(_), _) => result.full_like(if largest { f64::NEG_INFINITY } else { f64::INFINITY }),
        (_, Ok(range)) => result.full_like(if largest { range.min } else { range.max }),
        _ => result.full_like(!largest),
    }
}

fn position(call: &Call<'_>, find: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let dim = call.axis("axis", 0, &x)?;
    let found = match call.flag("select_last_index", false)? {
        true => find(&x.flip(dim)?, dim)?.rsub(x.shape()[dim] as i64 - 1)?,
        false => find(&x, dim)?,
    };
    if call.flag("keepdims", true)? { Ok(found) } else { found.squeeze(dim) }
}

fn scan(call: &Call<'_>, identity: i64, running: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let input = call.input(0)?;
    let dim = axis(call.number(1)?, input.dim())?;
    let is_reversed = call.flag("reverse", false)?;
    let mut x = if is_reversed { input.flip(dim)? } else { input.clone() };
    if call.flag("exclusive", false)? && !x.is_empty() {
        x = Tensor::cat([x.narrow(dim, 0, 1)?.full_like(identity)?, x.slice(dim, ..-1)?], dim)?;
    }
    let totals = running(&x, dim)?.to(input.dtype())?;
    if is_reversed { totals.flip(dim) } else { Ok(totals) }
}

/// Before operator set 13, all dimensions from the axis on are normalised together.
fn normalise(call: &Call<'_>, along_dim: fn(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let is_old = call.version() < 13;
    let dim = call.axis("axis", if is_old { 1 } else { -1 }, &x)?;
    if is_old && dim + 1 < x.dim() {
        along_dim(&flatten(&x, dim as i64)?, 1)?.reshape(x.shape())
    } else {
        along_dim(&x, dim)
    }
}

/// Unlike PyTorch, ONNX wants the digits of a logarithm that is nearly zero. They are in the sum of the other
/// probabilities.
pub(super) fn log_softmax(x: &Tensor, dim: usize) -> Result<Tensor> {
    /// Over `ln ½`, so that at most one of a row is larger.
    const NEARLY_SURE: f64 = -0.25;

    let logarithms = widened(x)?.log_softmax(dim)?;
    let is_sure = logarithms.gt(NEARLY_SURE)?;
    let others = logarithms.exp()?.masked_fill(&is_sure, 0)?.sum(Keep(dim))?.clamp_max(0.5)?;
    is_sure.where_cond(others.neg()?.log1p()?, logarithms)?.to(x.dtype())
}
