//! Softmax and log-softmax along one dimension, and their gradients.

use tapegrad_core::Result;

use crate::launch::Lines;
use crate::{Array, OnDevice};

/// Softmax along `dim`, or its logarithm, in the memory order of `x`.
pub fn softmax(x: &Array, dim: usize, log: bool) -> Result<Array> {
    let out = x.like(x.dtype)?;
    let lines = Lines::new([x, &out], dim)?;
    x.context().launch("softmax", x.dtype, lines.work(), &[x, &out, &lines, &log])?;
    Ok(out)
}

/// The gradient of the input of [`softmax`], from its `output` and that output's gradient.
pub fn softmax_backward(grad: &Array, output: &Array, dim: usize, log: bool) -> Result<Array> {
    let out = output.like(output.dtype)?;
    let lines = Lines::new([output, grad, &out], dim)?;
    out.context().launch("softmax_backward", out.dtype, lines.work(), &[output, grad, &out, &lines, &log])?;
    Ok(out)
}
