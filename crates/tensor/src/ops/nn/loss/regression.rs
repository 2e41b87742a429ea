//! Losses on the difference between a prediction and its target.

use tapegrad_core::ops::elementwise::Op;

use super::{Reduction, ensure_paired, ensure_shape, functions, widen_all};
use crate::args::OptionalTensor;
use crate::ops::elementwise::promotion::elementwise;
use crate::{AsTensor, DType, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::mse_loss_with`] and [`Tensor::l1_loss_with`].
    RegressionLossOptions {
        /// The factor of each element's loss, in the prediction's shape. The mean divides by their sum.
        weight: OptionalTensor,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::huber_loss_with`].
    HuberLossOptions {
        /// The error at which the loss turns from quadratic to linear.
        delta: f64 = 1.0,
        /// The factor of each element's loss, in the prediction's shape.
        weight: OptionalTensor,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::smooth_l1_loss_with`].
    SmoothL1LossOptions {
        /// The error at which the loss turns from quadratic to linear. With 0 it is the L1 loss.
        beta: f64 = 1.0,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }
}

functions! {
    //! # Regression losses

    /// The mean of `(self - target)²`. One may broadcast to the other, but `[N, 1]` against `[N]` is an error.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let prediction = Tensor::new([1.0f32, 4.0])?;
    /// let target = Tensor::new([0.0f32, 1.0])?;
    /// assert_eq!(prediction.mse_loss(&target)?.item::<f32>()?, 5.0);
    /// let each = prediction.mse_loss_with(&target, |o| o.reduction(Reduction::None))?;
    /// assert_eq!(each.to_vec::<f32>()?, [1.0, 9.0]);
    /// # Ok::<(), Error>(())
    /// ```
    mse_loss, mse_loss_with(target) -> RegressionLossOptions;
    /// The mean of `|self - target|`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 4.0])?.l1_loss(Tensor::new([0.0f32, 1.0])?)?;
    /// assert_eq!(y.item::<f32>()?, 2.0);
    /// # Ok::<(), Error>(())
    /// ```
    l1_loss, l1_loss_with(target) -> RegressionLossOptions;
    /// The mean of `e² / 2` for errors `e` below `delta`, and of `delta × (e - delta / 2)` for larger ones.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.5f32, 3.0])?.huber_loss(Tensor::zeros([2])?)?;
    /// assert_eq!(y.item::<f32>()?, (0.125 + 2.5) / 2.0);
    /// # Ok::<(), Error>(())
    /// ```
    huber_loss, huber_loss_with(target) -> HuberLossOptions;
    /// The Huber loss divided by its threshold `beta`, so that large errors have a slope of 1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([3.0f32])?.smooth_l1_loss(Tensor::new([0.0f32])?)?.item::<f32>()?, 2.5);
    /// # Ok::<(), Error>(())
    /// ```
    smooth_l1_loss, smooth_l1_loss_with(target) -> SmoothL1LossOptions;
}

#[track_caller]
fn mse_loss(op: &'static str, operands: [Tensor; 2], options: RegressionLossOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    options.finish(op, &x, elementwise(Op::SquaredError, [x.clone(), target])?, dtype)
}

#[track_caller]
fn l1_loss(op: &'static str, operands: [Tensor; 2], options: RegressionLossOptions) -> Result<Tensor> {
    if let [x, target] = &operands
        && (x.is_complex() || target.is_complex())
    {
        return l1_loss(op, [error(op, x, target.clone())?.abs()?, Tensor::number(0.into())?], options);
    }
    let (dtype, [x, target]) = widen_all(op, operands)?;
    options.finish(op, &x, error(op, &x, target)?.abs()?, dtype)
}

impl RegressionLossOptions {
    #[track_caller]
    fn finish(self, op: &'static str, x: &Tensor, losses: Tensor, dtype: DType) -> Result<Tensor> {
        let Some(weight) = self.weight.get()? else { return self.reduction.apply(losses, dtype) };
        ensure_shape(op, "weight", &weight, x.shape())?;
        self.reduction.apply_weighted(losses.mul(&weight)?, &weight.widened()?, dtype)
    }
}

#[track_caller]
fn huber_loss(op: &'static str, operands: [Tensor; 2], options: HuberLossOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    let delta = options.delta;
    ensure!(delta > 0.0, Argument, op, "delta must be positive, but is {delta}");
    let mut losses = huber(op, &x, target, delta)?;
    if let Some(weight) = options.weight.get()? {
        ensure_shape(op, "weight", &weight, x.shape())?;
        losses.mul_(weight)?;
    }
    options.reduction.apply(losses, dtype)
}

#[track_caller]
fn smooth_l1_loss(op: &'static str, operands: [Tensor; 2], options: SmoothL1LossOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    let beta = options.beta;
    ensure!(beta >= 0.0, Argument, op, "beta must not be negative, but is {beta}");
    if beta == 0.0 {
        return options.reduction.apply(error(op, &x, target)?.abs()?, dtype);
    }
    let mut losses = huber(op, &x, target, beta)?;
    if beta != 1.0 {
        losses.div_(beta)?;
    }
    options.reduction.apply(losses, dtype)
}

#[track_caller]
fn error(op: &'static str, x: &Tensor, target: Tensor) -> Result<Tensor> {
    ensure_paired(op, &[x, &target])?;
    x.sub(target)
}

#[track_caller]
fn huber(op: &'static str, x: &Tensor, target: Tensor, delta: f64) -> Result<Tensor> {
    ensure_paired(op, &[x, &target])?;
    elementwise(Op::Huber, [x.clone(), target, delta.to_tensor()?])
}
