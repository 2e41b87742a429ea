//! Losses on scores for classes.

use super::{Reduction, ensure_shape, functions};
use crate::args::OptionalTensor;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::primitive::CrossEntropyOp;
use crate::{AsTensor, DType, Error, ErrorKind, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::cross_entropy_with`].
    CrossEntropyOptions {
        /// The factor of each class, `[C]`. For class indices, the mean divides by the sum of the targets' weights.
        weight: OptionalTensor,
        /// A class index whose samples count for nothing, in the mean's divisor too.
        ignore_index: i64 = -100,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
        /// The share of each target that is spread evenly over all classes.
        label_smoothing: f64 = 0.0,
    }

    /// The options of [`Tensor::nll_loss_with`].
    NllLossOptions {
        /// The factor of each class, `[C]`. The mean divides by the sum of the targets' weights.
        weight: OptionalTensor,
        /// A class index whose samples count for nothing, in the mean's divisor too.
        ignore_index: i64 = -100,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }
}

/// # Cross-entropy
impl Tensor {
    /// The mean cross-entropy of the logits `[C]`, `[N, C]` or `[N, C, ..]`. The target holds either integer class
    /// indices, in that shape without `C`, or floating-point probabilities, in that shape.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let logits = Tensor::new([[0.0f32, 0.0], [0.0, 100.0]])?;
    /// let y = logits.cross_entropy(Tensor::new([0, 1])?)?;
    /// assert!(y.allclose_with(2f32.ln() / 2.0, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cross_entropy(&self, target: impl AsTensor) -> Result<Tensor> {
        self.cross_entropy_with(target, |o| o)
    }

    /// [`cross_entropy`](Self::cross_entropy) with options.
    #[track_caller]
    pub fn cross_entropy_with(
        &self,
        target: impl AsTensor,
        options: impl FnOnce(CrossEntropyOptions) -> CrossEntropyOptions,
    ) -> Result<Tensor> {
        cross_entropy("cross_entropy", [self.clone(), target.to_tensor()?], options(Default::default()))
    }
}

functions! {
    //! # Classification losses

    /// The mean of minus the log-probability of each sample's class. The shapes are those of
    /// [`cross_entropy`](Self::cross_entropy) with class indices.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let log_probabilities = Tensor::new([[-0.5f32, -1.0], [-2.0, -0.25]])?;
    /// assert_eq!(log_probabilities.nll_loss(Tensor::new([1, 0])?)?.item::<f32>()?, 1.5);
    /// # Ok::<(), Error>(())
    /// ```
    nll_loss, nll_loss_with(target) -> NllLossOptions;
}

#[track_caller]
fn cross_entropy(op: &'static str, [mut x, mut target]: [Tensor; 2], options: CrossEntropyOptions) -> Result<Tensor> {
    /// The fused kernel takes one row for each pixel of an image. With fewer classes, whole planes are quicker.
    const FEWEST_CLASSES_IN_ROWS: usize = 8;

    let scope = Scope::enter(Policy::FULL, [&x, &target]);
    let smoothing = options.label_smoothing;
    ensure!((0.0..=1.0).contains(&smoothing), Argument, op, "label_smoothing must be from 0 to 1, but is {smoothing}");
    let classes = Classes::new(op, &x, &options.weight)?;
    let suits_kernel = x.dim() == 2 || (x.dim() > 2 && classes.count >= FEWEST_CLASSES_IN_ROWS);
    if !target.is_floating_point() && smoothing == 0.0 && suits_kernel && !x.is_empty() {
        // The kernel widens the logits as it reads them, so autocast need not make a copy.
        let dtype = if scope.is_some() { x.dtype().promote(DType::F32) } else { x.dtype() };
        let targets = Targets::new(op, &classes, &x, &target, options.ignore_index)?;
        let (losses, weights) = targets.weigh(&classes, fused_losses(op, x, targets.indices.clone())?)?;
        return options.reduction.apply_weighted(targets.counted.where_cond(losses, 0)?, &weights, dtype);
    }
    if let Some(scope) = &scope {
        (x, target) = (scope.cast(&x)?, scope.cast(&target)?);
    }
    let log_p = x.softmax_as(op, classes.dim as i64, true)?;
    if !target.is_floating_point() {
        return classes.by_index(op, &log_p, &target, &options);
    }
    ensure_shape(op, "target of probabilities", &target, x.shape())?;
    ensure!(
        options.ignore_index < 0,
        Argument,
        op,
        "ignore_index needs class indices, but the target is {}",
        target.dtype()
    );
    let mut probabilities = target.widened()?;
    if smoothing > 0.0 {
        probabilities = probabilities.mul(1.0 - smoothing)?.add(smoothing / classes.count as f64)?;
    }
    options.reduction.apply(classes.weighted_sum(&log_p.mul(probabilities)?)?.neg()?, x.dtype().promote(target.dtype()))
}

/// The loss of each of the `targets`, for logits `[N, C, ..]`.
#[track_caller]
fn fused_losses(op: &'static str, logits: Tensor, targets: Tensor) -> Result<Tensor> {
    if logits.dim() > 2 {
        let rows = logits.movedim(1, -1)?.flatten(0, -2)?;
        return fused_losses(op, rows, targets.reshape(-1)?)?.reshape(targets.shape());
    }
    match apply(op, CrossEntropyOp::Forward, [logits, targets]) {
        Err(error) => Err(in_own_terms(op, error)),
        losses => losses,
    }
}

#[track_caller]
fn nll_loss(op: &'static str, [x, target]: [Tensor; 2], options: NllLossOptions) -> Result<Tensor> {
    let NllLossOptions { weight, ignore_index, reduction } = options;
    let options = CrossEntropyOptions { weight, ignore_index, reduction, label_smoothing: 0.0 };
    Classes::new(op, &x, &options.weight)?.by_index(op, &x, &target, &options)
}

/// The dimension of classes, and their weights.
struct Classes {
    dim: usize,
    count: usize,
    weight: Option<Tensor>,
}

impl Classes {
    #[track_caller]
    fn new(op: &'static str, x: &Tensor, weight: &OptionalTensor) -> Result<Self> {
        x.floating(op)?;
        ensure!(x.dim() > 0, Shape, op, "the input needs a dimension of classes, but has no dimensions");
        let dim = usize::from(x.dim() > 1);
        let mut weight = weight.get()?;
        if let Some(weight) = &mut weight {
            ensure_shape(op, "weight", weight, &[x.shape()[dim]])?;
            *weight = weight.widened()?;
        }
        Ok(Self { dim, count: x.shape()[dim], weight })
    }

    #[track_caller]
    fn weighted_sum(&self, values: &Tensor) -> Result<Tensor> {
        let Some(weight) = &self.weight else { return values.widened()?.sum(self.dim) };
        let shape: Vec<usize> =
            (self.dim..values.dim()).map(|dim| if dim == self.dim { self.count } else { 1 }).collect();
        values.mul(weight.reshape(shape)?)?.sum(self.dim)
    }

    #[track_caller]
    fn by_index(
        &self,
        op: &'static str,
        log_p: &Tensor,
        target: &Tensor,
        options: &CrossEntropyOptions,
    ) -> Result<Tensor> {
        let targets = Targets::new(op, self, log_p, target, options.ignore_index)?;
        let picked = target_scores(op, log_p, self.dim, &targets.indices.unsqueeze(self.dim)?)?.squeeze(self.dim)?;
        let (mut picked, weights) = targets.weigh(self, picked.widened()?)?;
        if options.label_smoothing > 0.0 {
            let uniform_term = self.weighted_sum(log_p)?.mul(options.label_smoothing / self.count as f64)?;
            picked = picked.mul(1.0 - options.label_smoothing)?.add(uniform_term)?;
        }
        options.reduction.apply_weighted(targets.counted.where_cond(picked.neg()?, 0)?, &weights, log_p.dtype())
    }
}

/// The class of each sample.
struct Targets {
    /// They are i64, with zero in place of those that are ignored.
    indices: Tensor,
    /// Whether each is not ignored.
    counted: Tensor,
}

impl Targets {
    #[track_caller]
    fn new(op: &'static str, classes: &Classes, x: &Tensor, target: &Tensor, ignore_index: i64) -> Result<Self> {
        ensure!(target.is_integer(), DType, op, "class indices must be integers, but are {}", target.dtype());
        let shape = [&x.shape()[..classes.dim], &x.shape()[classes.dim + 1..]].concat();
        let fits = target.shape() == shape;
        ensure!(
            fits,
            Shape,
            op,
            "the target of an input {:?} must be {shape:?}, but is {:?}",
            x.shape(),
            target.shape()
        );
        let target = target.to(DType::I64)?;
        let counted = target.ne(ignore_index)?;
        Ok(Self { indices: counted.where_cond(target, 0)?, counted })
    }

    /// One value of each sample times its class's weight, and those weights, which are zero for ignored samples.
    #[track_caller]
    fn weigh(&self, classes: &Classes, values: Tensor) -> Result<(Tensor, Tensor)> {
        let Some(weight) = &classes.weight else { return Ok((values, self.counted.clone())) };
        let weights = weight.take(&self.indices)?.mul(&self.counted)?;
        Ok((values.mul(&weights)?, weights))
    }
}

/// The scores of the classes in `target`, with an error in the loss's own terms for one that does not exist.
#[track_caller]
pub(super) fn target_scores(op: &'static str, scores: &Tensor, dim: usize, target: &Tensor) -> Result<Tensor> {
    match scores.gather(dim, target) {
        Err(error) => Err(in_own_terms(op, error)),
        picked => picked,
    }
}

#[track_caller]
fn in_own_terms(op: &'static str, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Index => Error::new(ErrorKind::Index, op, format!("a target is not a class: {}", error.message())),
        _ => error,
    }
}
