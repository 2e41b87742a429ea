//! Losses that ask for a margin between scores or distances.

use super::classification::target_scores;
use super::{LossOptions, Reduction, ensure_paired, ensure_shape, functions, widen_all};
use crate::args::OptionalTensor;
use crate::autocast::Policy;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::{AsTensor, DType, Keep, Result, Tensor, autocast, ensure, options};

options! {
    /// The options of [`Tensor::margin_ranking_loss_with`], [`Tensor::hinge_embedding_loss_with`] and
    /// [`Tensor::cosine_embedding_loss_with`].
    MarginLossOptions {
        /// The margin. By default it is 1 for the hinge embedding loss, and 0 for the others.
        margin: Option<f64>,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::triplet_margin_loss_with`].
    TripletMarginLossOptions {
        /// How much farther than the positive the negative should be.
        margin: f64 = 1.0,
        /// The order of the norm that measures distances.
        p: f64 = 2.0,
        /// What is added to each difference before its norm is taken.
        eps: f64 = 1e-6,
        /// Whether the negative's distance is the lesser of those to the anchor and to the positive.
        swap: bool = false,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::triplet_margin_with_distance_loss_with`].
    TripletMarginWithDistanceLossOptions {
        /// How much farther than the positive the negative should be.
        margin: f64 = 1.0,
        /// Whether the negative's distance is the lesser of those to the anchor and to the positive.
        swap: bool = false,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::multi_margin_loss_with`].
    MultiMarginLossOptions {
        /// The power of each shortfall: 1 or 2.
        p: i64 = 1,
        /// How far the target's score should be above each other one.
        margin: f64 = 1.0,
        /// The factor of each target class, `[C]`.
        weight: OptionalTensor,
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }

    /// The options of [`Tensor::multilabel_soft_margin_loss_with`].
    MultilabelSoftMarginLossOptions {
        /// The factor of each class's term. It broadcasts to the input.
        weight: OptionalTensor,
        /// How the samples' losses are combined.
        reduction: Reduction = Reduction::Mean,
    }
}

functions! {
    //! # Margin losses

    /// The mean of `ln(1 + exp(-target × self))`, for targets of ±1.
    soft_margin_loss, soft_margin_loss_with(target) -> LossOptions;
    /// The mean of `max(0, margin - target × (self - other))`, for targets of ±1 that say which should be larger.
    margin_ranking_loss, margin_ranking_loss_with(other, target) -> MarginLossOptions;
    /// The mean of this distance where the target is 1, and of `max(0, margin - self)` where it is -1.
    hinge_embedding_loss, hinge_embedding_loss_with(target) -> MarginLossOptions;
    /// For the cosine `c` between the rows of `self` and `other`, the mean of `1 - c` where the target is 1, and of
    /// `max(0, c - margin)` where it is -1.
    cosine_embedding_loss, cosine_embedding_loss_with(other, target) -> MarginLossOptions;
    /// The mean of `max(0, d(self, positive) - d(self, negative) + margin)`, with distances along the last dimension.
    triplet_margin_loss, triplet_margin_loss_with(positive, negative) -> TripletMarginLossOptions;
    /// For scores `[N, C]` or `[C]` and class indices, the mean of `max(0, margin - x[target] + x[i])` over the other
    /// classes `i`, divided by `C`.
    multi_margin_loss, multi_margin_loss_with(target) -> MultiMarginLossOptions;
    /// For scores `[N, C]` or `[C]`, the mean of `max(0, 1 - x[j] + x[i])` summed over a sample's classes `j` and the
    /// others `i`, divided by `C`. The target has the same shape; a row lists classes up to its first -1.
    multilabel_margin_loss, multilabel_margin_loss_with(target) -> LossOptions;
    /// The binary cross-entropy of logits `[.., C]`, averaged over the classes before it is reduced.
    multilabel_soft_margin_loss, multilabel_soft_margin_loss_with(target) -> MultilabelSoftMarginLossOptions;
}

/// # Triplet loss with any distance
impl Tensor {
    /// [`triplet_margin_loss`](Self::triplet_margin_loss) with any distance.
    #[track_caller]
    pub fn triplet_margin_with_distance_loss(
        &self,
        positive: impl AsTensor,
        negative: impl AsTensor,
        distance: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        self.triplet_margin_with_distance_loss_with(positive, negative, distance, |o| o)
    }

    /// [`triplet_margin_with_distance_loss`](Self::triplet_margin_with_distance_loss) with options.
    #[track_caller]
    pub fn triplet_margin_with_distance_loss_with(
        &self,
        positive: impl AsTensor,
        negative: impl AsTensor,
        distance: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
        options: impl FnOnce(TripletMarginWithDistanceLossOptions) -> TripletMarginWithDistanceLossOptions,
    ) -> Result<Tensor> {
        let mut operands = [self.clone(), positive.to_tensor()?, negative.to_tensor()?];
        drop(autocast::convert(Policy::FULL, &mut operands)?);
        triplet("triplet_margin_with_distance_loss", operands, &distance, options(Default::default()))
    }
}

#[track_caller]
fn soft_margin_loss(op: &'static str, operands: [Tensor; 2], options: LossOptions) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    let losses = x.mul(&target)?.logsigmoid()?.neg()?;
    ensure!(
        losses.is_same_size(&x),
        Shape,
        op,
        "the target {:?} does not broadcast to the input {:?}",
        target.shape(),
        x.shape()
    );
    options.reduction.apply(losses, dtype)
}

#[track_caller]
fn ensure_one_rank(op: &'static str, operands: &[Tensor; 3]) -> Result<()> {
    let [a, b, c] = operands.each_ref().map(Tensor::shape);
    ensure!(
        a.len() == b.len() && b.len() == c.len(),
        Shape,
        op,
        "{a:?}, {b:?} and {c:?} must have equally many dimensions"
    );
    Ok(())
}

#[track_caller]
fn margin_ranking_loss(op: &'static str, operands: [Tensor; 3], options: MarginLossOptions) -> Result<Tensor> {
    ensure_paired(op, &operands.each_ref())?;
    ensure_one_rank(op, &operands)?;
    let (dtype, [x, other, target]) = widen_all(op, operands)?;
    options.reduction.apply(other.sub(x)?.mul(target)?.add(options.margin.unwrap_or(0.0))?.clamp_min(0)?, dtype)
}

#[track_caller]
fn hinge_embedding_loss(op: &'static str, [x, target]: [Tensor; 2], options: MarginLossOptions) -> Result<Tensor> {
    ensure_paired(op, &[&x, &target])?;
    let (dtype, [x]) = widen_all(op, [x])?;
    let apart = target.ne(1)?.where_cond(x.neg()?.add(options.margin.unwrap_or(1.0))?.clamp_min(0)?, 0)?;
    options.reduction.apply(apart.add(target.ne(-1)?.where_cond(x, 0)?)?, dtype)
}

/// What PyTorch adds to each squared length, so that a vector of zeros has a cosine.
const COSINE_EPS: f64 = 1e-12;

#[track_caller]
fn cosine_embedding_loss(op: &'static str, [a, b, target]: [Tensor; 3], options: MarginLossOptions) -> Result<Tensor> {
    let shapes = [&a, &b, &target].map(Tensor::shape);
    let fits = target.dim() <= 1 && [a.dim(), b.dim()] == [target.dim() + 1; 2];
    ensure!(fits, Shape, op, "expected [N, D], [N, D] and [N], or [D], [D] and [], but the shapes are {shapes:?}");
    ensure_paired(op, &[&a, &b])?;
    let (dtype, [a, b]) = widen_all(op, [a, b])?;
    let squares = a.square()?.sum(-1)?.add(COSINE_EPS)?.mul(b.square()?.sum(-1)?.add(COSINE_EPS)?)?;
    let cosine = a.mul(b)?.sum(-1)?.div(squares.sqrt()?)?;
    let apart = target.eq(-1)?.where_cond(cosine.sub(options.margin.unwrap_or(0.0))?.clamp_min(0)?, 0)?;
    options.reduction.apply(target.eq(1)?.where_cond(cosine.neg()?.add(1)?, apart)?, dtype)
}

#[track_caller]
fn triplet_margin_loss(op: &'static str, operands: [Tensor; 3], options: TripletMarginLossOptions) -> Result<Tensor> {
    let TripletMarginLossOptions { margin, p, eps, swap, reduction } = options;
    let (dtype, operands) = widen_all(op, operands)?;
    let distance = |a: &Tensor, b: &Tensor| a.pairwise_distance_with(b, |o| o.p(p).eps(eps));
    triplet(op, operands, &distance, TripletMarginWithDistanceLossOptions { margin, swap, reduction })?.to(dtype)
}

#[track_caller]
fn triplet(
    op: &'static str,
    operands: [Tensor; 3],
    distance: &dyn Fn(&Tensor, &Tensor) -> Result<Tensor>,
    options: TripletMarginWithDistanceLossOptions,
) -> Result<Tensor> {
    ensure!(options.margin > 0.0, Argument, op, "the margin must be positive, but is {}", options.margin);
    ensure_one_rank(op, &operands)?;
    // A distance of the user's own may take operands that do not broadcast at all.
    if broadcast_shape(op, operands.iter().map(Tensor::shape)).is_ok() {
        ensure_paired(op, &operands.each_ref())?;
    }
    let [anchor, positive, negative] = &operands;
    let mut far = distance(anchor, negative)?;
    if options.swap {
        far = far.minimum(distance(positive, negative)?)?;
    }
    let near = distance(anchor, positive)?;
    ensure_paired(op, &[&near, &far])?;
    let losses = near.add(options.margin)?.sub(far)?.clamp_min(0)?;
    options.reduction.apply(losses.clone(), losses.dtype())
}

/// The number of classes of scores `[N, C]`, `[C]` or `[]`, and those as `[N, C]`.
#[track_caller]
fn as_rows(op: &'static str, x: &Tensor, target: &Tensor) -> Result<(usize, Tensor)> {
    let classes = *x.shape().last().unwrap_or(&1);
    ensure!(
        x.dim() <= 2 && classes > 0,
        Shape,
        op,
        "expected scores [N, C] or [C] with classes, but they are {:?}",
        x.shape()
    );
    ensure!(target.is_integer(), DType, op, "class indices must be integers, but are {}", target.dtype());
    x.floating(op)?;
    Ok((classes, x.widened()?.reshape([x.numel() / classes, classes])?))
}

#[track_caller]
fn multi_margin_loss(op: &'static str, [x, target]: [Tensor; 2], options: MultiMarginLossOptions) -> Result<Tensor> {
    ensure!(matches!(options.p, 1 | 2), Argument, op, "p must be 1 or 2, but is {}", options.p);
    let (classes, rows) = as_rows(op, &x, &target)?;
    let fits = target.dim() <= 1 && target.numel() == rows.shape()[0];
    ensure!(fits, Shape, op, "expected one target for each row of {:?}, but they are {:?}", x.shape(), target.shape());
    let own = target.to(DType::I64)?.reshape([target.numel(), 1])?;
    let shortfall = rows.sub(target_scores(op, &rows, 1, &own)?)?.add(options.margin)?.relu()?;
    let shortfall = shortfall.masked_fill(Tensor::arange_with(classes as i64, |o| o.like(&own))?.eq(&own)?, 0)?;
    let mut losses = if options.p == 2 { shortfall.square()? } else { shortfall }.mean(Keep(1))?;
    if let Some(weight) = options.weight.get()? {
        ensure_shape(op, "weight", &weight, &[classes])?;
        losses.mul_(weight.take(own)?)?;
    }
    options.reduction.apply(losses.reshape(target.shape())?, x.dtype())
}

#[track_caller]
fn multilabel_margin_loss(op: &'static str, [x, target]: [Tensor; 2], options: LossOptions) -> Result<Tensor> {
    let (classes, rows) = as_rows(op, &x, &target)?;
    ensure_shape(op, "target", &target, x.shape())?;
    let target = target.to(DType::I64)?.reshape(rows.shape())?;
    let listed = target.eq(-1)?.cumsum(1)?.eq(0)?;
    let target = listed.where_cond(target, 0)?;
    let own = target_scores(op, &rows, 1, &target)?;
    let mut losses = rows.select(1, 0)?.zeros_like()?;
    let is_other = target.zeros_like()?.scatter_add(1, &target, listed.to(DType::I64)?)?.eq(0)?;
    // A slot of the lists at a time, as far as the longest goes, so that all pairs of classes are never stored.
    let longest = listed.any(0)?.sum(..)?.item::<i64>().map_or(classes, |longest| longest.max(1) as usize);
    for slot in 0..longest {
        let shortfall = rows.sub(own.narrow(1, slot, 1)?)?.add(1)?.relu()?;
        losses.add_(is_other.mul(listed.narrow(1, slot, 1)?)?.where_cond(shortfall, 0)?.mean(1)?)?;
    }
    options.reduction.apply(losses.reshape(&x.shape()[..x.dim().saturating_sub(1)])?, x.dtype())
}

#[track_caller]
fn multilabel_soft_margin_loss(
    op: &'static str,
    operands: [Tensor; 2],
    options: MultilabelSoftMarginLossOptions,
) -> Result<Tensor> {
    let (dtype, [x, target]) = widen_all(op, operands)?;
    ensure_paired(op, &[&x, &target])?;
    let weight = options.weight.get()?;
    let terms = x.binary_cross_entropy_with_logits_with(target.broadcast_to(x.shape())?, |o| {
        o.weight(weight).reduction(Reduction::None)
    })?;
    options.reduction.apply(terms.mean(-1)?, dtype)
}
