//! Softmax and log-softmax along one dimension, cross-entropy, and their gradients.

use tapegrad_core::Result;

use crate::catalog::wide;
use crate::launch::{Lines, Work};
use crate::{Array, OnDevice};

/// Softmax along `dim`, or its logarithm, in the memory order of `x`.
pub fn softmax(x: &Array, dim: usize, log: bool) -> Result<Array> {
    let out = x.like(x.dtype)?;
    let lines = Lines::new([x, &out], dim)?;
    x.context().launch("softmax", x.dtype, lines.work_in_packs([x, &out]), &[x, &out, &lines, &log])?;
    Ok(out)
}

/// The gradient of the input of [`softmax`], from its `output` and that output's gradient.
pub fn softmax_backward(grad: &Array, output: &Array, dim: usize, log: bool) -> Result<Array> {
    let out = output.like(output.dtype)?;
    let lines = Lines::new([output, grad, &out], dim)?;
    let work = lines.work_in_packs([output, grad, &out]);
    out.context().launch("softmax_backward", out.dtype, work, &[output, grad, &out, &lines, &log])?;
    Ok(out)
}

/// The loss of each row of `logits` for its target, and the `[rows, 2]` statistics that the backward pass needs.
pub fn cross_entropy(logits: &Array, targets: &Array) -> Result<[Array; 2]> {
    let context = logits.context();
    let logits = logits.contiguous()?;
    let targets = targets.contiguous()?;
    let losses = context.empty(wide(logits.dtype), targets.shape())?;
    let statistics = context.empty(losses.dtype, &[targets.numel(), 2])?;
    let classes = logits.shape()[1];
    context.launch(
        "cross_entropy",
        logits.dtype,
        rows(&logits)?,
        &[&logits, &targets, &classes, &losses, &statistics],
    )?;
    Ok([losses, statistics])
}

/// The gradient of the logits of [`cross_entropy`], in their dtype.
pub fn cross_entropy_backward(grad: &Array, statistics: &Array, logits: &Array, targets: &Array) -> Result<Array> {
    let [grad, statistics, logits, targets] = [grad, statistics, logits, targets].map(Array::contiguous);
    let logits = logits?;
    let out = logits.like(logits.dtype)?;
    let classes = logits.shape()[1];
    let work = rows(&logits)?;
    out.context().launch(
        "cross_entropy_backward",
        out.dtype,
        work,
        &[&grad?, &statistics?, &logits, &targets?, &classes, &out],
    )?;
    Ok(out)
}

fn rows(logits: &Array) -> Result<Work> {
    Ok(Lines::new([logits], 1)?.work_in_packs([logits]))
}
