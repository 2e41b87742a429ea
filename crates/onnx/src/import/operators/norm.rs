//! Normalisation, and the classification losses.

use tapegrad_tensor::ops::Reduction;
use tapegrad_tensor::{DType, Keep, Result, Tensor};

use super::shape::padded;
use super::{along, operators, widened};
use crate::import::call::Call;

operators! {
    "BatchNormalization" ("epsilon momentum training_mode") fixed [3, 4] => |call| batch_norm(call);
    "InstanceNormalization" ("epsilon") => |call| {
        let x = call.input(0)?;
        group_norm(call, x.size(1)? as i64, false)
    };
    "GroupNormalization" ("epsilon num_groups stash_type") => |call| {
        group_norm(call, call.count("num_groups", None)?, call.version() < 21)
    };
    "LayerNormalization" ("axis epsilon stash_type") => |call| layer_norm(call);
    "RMSNormalization" ("axis epsilon stash_type") => |call| {
        let [x, scale] = call.inputs()?;
        let eps = epsilon(call)?;
        x.rms_norm_with(&x.shape()[call.axis("axis", -1, &x)?..], |o| o.eps(eps))?.to(scale.dtype())?.mul(scale)
    };
    "LpNormalization" ("axis p") => |call| {
        let x = call.input(0)?;
        let p = call.count("p", Some(2))? as f64;
        let norms = widened(&x)?.norm_with(Keep(call.int("axis", -1)?), |o| o.p(p))?;
        x.div(norms.masked_fill(norms.eq(0)?, 1)?)?.to(x.dtype())
    };
    "MeanVarianceNormalization" ("axes epsilon") => |call| {
        let x = call.input(0)?;
        let moments = widened(&x)?.std_mean_with(Keep(call.ints("axes")?.unwrap_or(&[0, 2, 3])), |o| o.correction(0))?;
        x.sub(moments.mean)?.div(moments.std.add(call.float("epsilon", 1e-9)?)?)?.to(x.dtype())
    };
    "LRN" ("alpha beta bias size") => |call| local_response(call);
    "NegativeLogLikelihoodLoss" ("ignore_index reduction") fixed [2] => |call| negative_log_likelihood(call, &call.input(0)?);
    "SoftmaxCrossEntropyLoss" ("ignore_index reduction") fixed [2] => |call| {
        let log_probabilities = super::reduce::log_softmax(&call.input(0)?, 1)?;
        Ok(vec![negative_log_likelihood(call, &log_probabilities)?, log_probabilities])
    };
}

fn epsilon(call: &Call<'_>) -> Result<f64> {
    call.float("epsilon", 1e-5)
}

fn batch_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let [x, scale, bias, mut mean, mut variance] = call.inputs()?;
    let eps = epsilon(call)?;
    let mut running = Vec::new();
    if call.flag("training_mode", false)? {
        let momentum = call.float("momentum", 0.9)?;
        let all_but_channels: Vec<usize> = (0..x.dim()).filter(|&dim| dim != 1).collect();
        let batch = widened(&x)?.var_mean_with(all_but_channels, |o| o.correction(0))?;
        for (old, new) in [(&mean, &batch.mean), (&variance, &batch.var)] {
            running.push(new.to(old.dtype())?.lerp(old, momentum)?);
        }
        (mean, variance) = (batch.mean, batch.var);
    }
    let factor = widened(&variance)?.add(eps)?.rsqrt()?.mul(scale)?;
    let shift = bias.sub(mean.mul(&factor)?)?;
    let y = along(&shift, 1, x.dim())?.addcmul(&x, along(&factor, 1, x.dim())?)?.to(x.dtype())?;
    Ok([vec![y], running].concat())
}

/// Before operator set 21, `GroupNormalization` has a scale and a bias `per_group`, and not for each channel.
fn group_norm(call: &Call<'_>, groups: i64, per_group: bool) -> Result<Tensor> {
    let [x, scale, bias] = call.inputs()?;
    let repeats = if per_group { x.size(1)? / groups as usize } else { 1 };
    let [scale, bias] =
        [scale, bias].map(|values| values.unsqueeze(1)?.broadcast_to([values.numel(), repeats])?.ravel());
    let eps = epsilon(call)?;
    let [scale, bias] = [scale?, bias?];
    x.group_norm_with(groups, |o| o.weight(scale).bias(bias).eps(eps))
}

fn layer_norm(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let [x, scale] = call.inputs()?;
    let bias = call.optional(2)?;
    let first = call.axis("axis", -1, &x)?;
    let shape = &x.shape()[first..];
    let eps = epsilon(call)?;
    let y = if scale.shape() == shape && bias.as_ref().is_none_or(|bias| bias.shape() == shape) {
        x.layer_norm_with(shape, |o| o.weight(scale).bias(bias).eps(eps))?
    } else {
        let scaled = x.layer_norm_with(shape, |o| o.eps(eps))?.mul(scale)?;
        bias.map_or(Ok(scaled.clone()), |bias| scaled.add(bias))?
    };
    if call.output_count() == 1 {
        return Ok(vec![y]);
    }
    let stashed = x.to(call.dtype("stash_type")?.unwrap_or(DType::F32))?;
    let moments = stashed.var_mean_with(Keep((first..x.dim()).collect::<Vec<_>>()), |o| o.correction(0))?;
    Ok(vec![y, moments.mean, moments.var.add(eps)?.rsqrt()?])
}

/// A window of an even size reaches further up than down, which is the reverse of PyTorch's.
fn local_response(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let size = call.count("size", None)?;
    let squares = widened(&x)?.square()?.movedim(1, -1)?;
    let sums = padded(&squares, &[[(size - 1) / 2, size / 2]], 0)?.unfold(-1, size, 1)?.sum(-1)?.movedim(-1, 1)?;
    let base = sums.mul(call.float("alpha", 1e-4)? / size as f64)?.add(call.float("bias", 1.0)?)?;
    x.div(base.pow(call.float("beta", 0.75)?)?)?.to(x.dtype())
}

fn negative_log_likelihood(call: &Call<'_>, log_probabilities: &Tensor) -> Result<Tensor> {
    let reduction =
        call.choice("reduction", &[("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)])?;
    let ignored = call.int("ignore_index", i64::MIN)?;
    let weight = call.optional(2)?;
    log_probabilities.nll_loss_with(call.input(1)?, |o| o.weight(weight).ignore_index(ignored).reduction(reduction))
}
