//! Losses that are negative log-likelihoods or divergences, element by element.

use std::f64::consts::TAU;

use tapegrad_core::ops::elementwise::Op;

use super::{Reduction, ensure_paired, ensure_shape, ensure_within, functions, widen_all};
use crate::args::OptionalTensor;
use crate::ops::elementwise::promotion::{broadcast_shape, elementwise};
use crate::ops::linalg::distance::at_least;
use crate::{Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::binary_cross_entropy_with`].
    BinaryCrossEntropyOptions {
        /// The factor of each element's loss. It broadcasts to the input.
        weight: OptionalTensor,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::binary_cross_entropy_with_logits_with`].
    BinaryCrossEntropyWithLogitsOptions {
        /// The factor of each element's loss. It broadcasts to the input.
        weight: OptionalTensor,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
        /// The factor of the positive class's term. It broadcasts to the input.
        pos_weight: OptionalTensor,
    }

    /// The options of [`Tensor::kl_div_with`].
    KlDivOptions {
        /// How the terms are combined. The divergence per sample is [`Reduction::BatchMean`].
        reduction: Reduction = Reduction::Mean,
        /// Whether the target holds log-probabilities too.
        log_target: bool = false,
    }

    /// The options of [`Tensor::poisson_nll_loss_with`].
    PoissonNllLossOptions {
        /// Whether the input is the logarithm of the rate.
        log_input: bool = true,
        /// Whether to add Stirling's approximation of `ln(target!)`.
        full: bool = false,
        /// What is added to a rate before its logarithm is taken.
        eps: f64 = 1e-8,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::gaussian_nll_loss_with`].
    GaussianNllLossOptions {
        /// Whether to add the constant `ln(2π) / 2`.
        full: bool = false,
        /// The least variance. Smaller ones are raised to it, and still get a gradient.
        eps: f64 = 1e-6,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }
}

functions! {
    //! # Likelihoods and divergences

    /// The mean of `-t ln(p) - (1 - t) ln(1 - p)` for probabilities `p`, with each logarithm at least -100.
    /// [`binary_cross_entropy_with_logits`](Self::binary_cross_entropy_with_logits) is more accurate, and faster.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.5f32])?.binary_cross_entropy(Tensor::new([1.0f32])?)?;
    /// assert!(y.allclose_with(2f32.ln(), |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    binary_cross_entropy, binary_cross_entropy_with(target) -> BinaryCrossEntropyOptions;
    /// The [`binary_cross_entropy`](Self::binary_cross_entropy) of `sigmoid(self)`, exact for logits of any size.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let loss = Tensor::new([0.0f32])?.binary_cross_entropy_with_logits(Tensor::new([1.0f32])?)?;
    /// assert!(loss.allclose_with(2f32.ln(), |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    binary_cross_entropy_with_logits, binary_cross_entropy_with_logits_with(target) -> BinaryCrossEntropyWithLogitsOptions;
    /// The mean of `target × (ln(target) - self)`: this tensor holds log-probabilities, and the target probabilities.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let log_probabilities = Tensor::new([[0.5f32, 0.5]])?.log()?;
    /// let target = Tensor::new([[1.0f32, 0.0]])?;
    /// let divergence = log_probabilities.kl_div_with(target, |o| o.reduction(Reduction::BatchMean))?;
    /// assert!(divergence.allclose_with(2f32.ln(), |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    kl_div, kl_div_with(target) -> KlDivOptions;
    /// The mean of `exp(self) - target × self`, for counts drawn at the rates `exp(self)`.
    poisson_nll_loss, poisson_nll_loss_with(target) -> PoissonNllLossOptions;
    /// The mean of `(ln(var) + (self - target)² / var) / 2`. The variance is a number or has this tensor's shape, with
    /// one size perhaps 1, or without the last dimension.
    gaussian_nll_loss, gaussian_nll_loss_with(target, var) -> GaussianNllLossOptions;
}

/// `values × weight`, where the weight may not enlarge them.
#[track_caller]
fn weighted(op: &'static str, values: Tensor, weight: &OptionalTensor) -> Result<Tensor> {
    let Some(weight) = weight.get()? else { return Ok(values) };
    ensure_paired(op, &[&values, &weight])?;
    let from = weight.shape();
    let to = values.shape();
    let fits = *broadcast_shape(op, [from, to].into_iter())? == *to;
    ensure!(fits, Shape, op, "a weight {from:?} does not broadcast to the input {to:?}");
    values.mul(weight)
}

#[track_caller]
fn binary_cross_entropy(op: &'static str, operands: [Tensor; 2], options: BinaryCrossEntropyOptions) -> Result<Tensor> {
    /// PyTorch's bound on the divisor of the gradient, which keeps that finite at the probabilities 0 and 1.
    const LEAST: f64 = 1e-12;
    /// PyTorch's bound on each logarithm, which keeps the loss finite there.
    const LEAST_LOG: i32 = -100;

    let (dtype, [p, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&p, &target])?;
    ensure_shape(op, "target", &target, p.shape())?;
    ensure_within(op, "the inputs must be from 0 to 1", &p, [0.0, 1.0])?;
    ensure_within(op, "the targets must be from 0 to 1", &target, [0.0, 1.0])?;
    // The gradient is (p - t) / max(p (1 - p), LEAST). Where the bound holds, a term that is zero carries it.
    let detached = p.detach();
    let is_bounded = detached.sub(detached.square()?)?.lt(LEAST)?;
    let gradient_term = is_bounded.where_cond(p.sub(&detached)?.mul(detached.sub(&target)?.div(LEAST)?)?, 0)?;
    let p = is_bounded.where_cond(detached, p)?;
    let log_p = p.log()?.clamp_min(LEAST_LOG)?;
    let log_not_p = p.neg()?.log1p()?.clamp_min(LEAST_LOG)?;
    let losses = target.sub(1)?.mul(log_not_p)?.sub(target.mul(log_p)?)?.add(gradient_term)?;
    options.reduction.apply(weighted(op, losses, &options.weight)?, dtype)
}

#[track_caller]
fn binary_cross_entropy_with_logits(
    op: &'static str,
    operands: [Tensor; 2],
    options: BinaryCrossEntropyWithLogitsOptions,
) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    ensure_shape(op, "target", &target, x.shape())?;
    // Each class has a term of its own. Writing ln(1 - p) as ln(p) - x would cancel a confident prediction's gradient.
    let negative = elementwise(Op::Mul, [target.rsub(1)?, elementwise(Op::Softplus, [x.clone()])?])?;
    let minus_log_p = elementwise(Op::Softplus, [x.neg()?])?;
    let losses = elementwise(Op::AddMul, [negative, weighted(op, target, &options.pos_weight)?, minus_log_p])?;
    options.reduction.apply(weighted(op, losses, &options.weight)?, dtype)
}

#[track_caller]
fn kl_div(op: &'static str, operands: [Tensor; 2], options: KlDivOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    let terms = if options.log_target {
        target.exp()?.mul(target.sub(x)?)?
    } else {
        target.xlogy(&target)?.sub(target.mul(x)?)?
    };
    options.reduction.apply(terms, dtype)
}

#[track_caller]
fn poisson_nll_loss(op: &'static str, operands: [Tensor; 2], options: PoissonNllLossOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    let (rate, log_rate) = if options.log_input { (x.exp()?, x) } else { (x.clone(), x.add(options.eps)?.log()?) };
    let mut losses = rate.sub(target.mul(log_rate)?)?;
    if options.full {
        let small = target.le(1)?;
        let count = target.masked_fill(&small, 1)?;
        let stirling = count.mul(count.log()?)?.sub(&count)?.add(count.mul(TAU)?.log()?.mul(0.5)?)?;
        losses.add_(stirling.masked_fill(small, 0)?)?;
    }
    options.reduction.apply(losses, dtype)
}

#[track_caller]
fn gaussian_nll_loss(op: &'static str, operands: [Tensor; 3], options: GaussianNllLossOptions) -> Result<Tensor> {
    let (dtype, [x, target, mut var]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    ensure_within(op, "the variances must not be negative", &var, [0.0, f64::INFINITY])?;
    let shape = x.shape();
    let given = var.shape();
    if shape.split_last().is_some_and(|(_, leading)| leading == given) {
        var = var.unsqueeze(-1)?;
    } else if !given.is_empty() {
        let shared: usize = given.iter().zip(shape).filter(|(given, size)| given != size).map(|(given, _)| given).sum();
        ensure!(
            given.len() == shape.len() && shared <= 1,
            Shape,
            op,
            "a variance {given:?} does not fit the input {shape:?}"
        );
    }
    let var = at_least(&var, options.eps)?;
    let twice = var.log()?.add(x.sub(target)?.square()?.div(var)?)?;
    options.reduction.apply(if options.full { twice.add(TAU.ln())? } else { twice }.mul(0.5)?, dtype)
}
