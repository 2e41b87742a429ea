//! Connectionist temporal classification.

use super::Reduction;
use super::classification::target_scores;
use crate::args::IntList;
use crate::autocast::{Policy, Scope};
use crate::{AsTensor, DType, Ints, Result, Tensor, bail, ensure, options};

const OP: &str = "ctc_loss";
/// The log-probability of what cannot happen. Unlike `-inf`, it has finite gradients. It is far below any
/// real log-probability, and small enough that millions of them add up within the range of f32.
const LOG_ZERO: f64 = -1e30;

options! {
    /// The options of [`Tensor::ctc_loss_with`].
    CtcLossOptions {
        /// The class that stands for no label.
        blank: i64 = 0,
        /// How the sequences' losses are combined. The mean first divides each by its target's length.
        reduction: Reduction = Reduction::Mean,
        /// Whether a target that is too long for its input has a loss of 0, and not of infinity.
        zero_infinity: bool = false,
    }
}

/// # Connectionist temporal classification
impl Tensor {
    /// Minus the log-probability that `[T, N, C]` or `[T, C]` log-probabilities spell the `targets`, once repeats are
    /// merged and blanks removed. The targets are padded rows `[N, S]`, or are joined into one vector.
    ///
    /// The gradient is the true one. PyTorch's differs by `exp(self)`, which a `log_softmax` before it cancels.
    #[track_caller]
    pub fn ctc_loss(
        &self,
        targets: impl AsTensor,
        input_lengths: impl Ints,
        target_lengths: impl Ints,
    ) -> Result<Tensor> {
        self.ctc_loss_with(targets, input_lengths, target_lengths, |o| o)
    }

    /// [`ctc_loss`](Self::ctc_loss) with options.
    #[track_caller]
    pub fn ctc_loss_with(
        &self,
        targets: impl AsTensor,
        input_lengths: impl Ints,
        target_lengths: impl Ints,
        options: impl FnOnce(CtcLossOptions) -> CtcLossOptions,
    ) -> Result<Tensor> {
        ctc(
            self,
            &targets.to_tensor()?,
            [input_lengths.to_list(), target_lengths.to_list()],
            options(Default::default()),
        )
    }
}

#[track_caller]
fn ctc(x: &Tensor, targets: &Tensor, [inputs, lengths]: [IntList; 2], options: CtcLossOptions) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::FULL, [x]) {
        return ctc(&scope.cast(x)?, targets, [inputs, lengths], options);
    }
    let log_p = if x.dim() == 2 { x.unsqueeze(1)? } else { x.clone() }.floating(OP)?.widened()?;
    let (&[steps, batch, classes], false) = (log_p.shape(), x.is_empty()) else {
        bail!(Shape, OP, "expected [T, N, C] or [T, C] with elements, but the shape is {:?}", x.shape());
    };
    ensure!(
        (0..classes as i64).contains(&options.blank),
        Index,
        OP,
        "the blank {} is none of {classes} classes",
        options.blank
    );
    let fits = inputs.len() == batch && inputs.iter().all(|len| (0..=steps as i64).contains(len));
    ensure!(fits, Argument, OP, "expected {batch} input lengths from 0 to {steps}, but they are {inputs:?}");
    let labels = with_blanks(targets, &lengths, batch, options.blank)?.to(x.device())?;
    let column = |values: &[i64]| Tensor::from_slice(values, [batch, 1])?.to(x.device());
    let inputs = column(&inputs)?;
    let lengths = column(&lengths)?;
    let states = labels.size(1)?;

    // A path may stay in its state, go to the next, or skip a blank between two different labels.
    let shifted = |x: &Tensor, by: i64, fill: f64| x.pad_with([by, 0], |o| o.value(fill))?.narrow(1, 0, states);
    let no_skip = labels.eq(shifted(&labels, 2, options.blank as f64)?)?;
    let mut log_alpha = Tensor::full_with([batch, states], LOG_ZERO, |o| o.like(&log_p))?;
    log_alpha.set(crate::s![.., 0], 0)?;
    let emissions = target_scores(OP, &log_p, 2, &labels.expand([steps, batch, states])?)?.clamp_min(LOG_ZERO)?;
    let time = Tensor::arange_with(steps, |o| o.like(&inputs))?.reshape((steps, 1, 1))?;
    let impossible = log_alpha.new_full([batch, 2], LOG_ZERO)?;
    for (emission, is_running) in emissions.unbind(0)?.into_iter().zip(time.lt(inputs)?.unbind(0)?) {
        let padded = Tensor::cat([&impossible, &log_alpha], 1)?;
        let stepped = padded.narrow(1, 1, states)?;
        let skipped = no_skip.where_cond(LOG_ZERO, padded.narrow(1, 0, states)?)?;
        let next = log_alpha.logaddexp(stepped)?.logaddexp(skipped)?.add(emission)?;
        log_alpha = is_running.where_cond(next, log_alpha)?;
    }
    // It ends on the last label or on the blank after it.
    let last = lengths.mul(2)?;
    let losses = log_alpha.gather(1, &last)?.logaddexp(shifted(&log_alpha, 1, LOG_ZERO)?.gather(1, &last)?)?.neg()?;
    let mut losses =
        losses.masked_fill(losses.gt(-LOG_ZERO / 2.0)?, if options.zero_infinity { 0.0 } else { f64::INFINITY })?;
    if options.reduction == Reduction::Mean {
        losses = losses.div(lengths.clamp_min(1)?)?;
    }
    options.reduction.apply(losses.reshape(&x.shape()[1..x.dim() - 1])?, x.dtype())
}

/// The targets as rows of `2S + 1` states, with blanks around each label and as padding.
#[track_caller]
fn with_blanks(targets: &Tensor, lengths: &IntList, batch: usize, blank: i64) -> Result<Tensor> {
    ensure!(targets.is_integer(), DType, OP, "the targets must be integers, but are {}", targets.dtype());
    let each = lengths.len() == batch && lengths.iter().all(|&len| len >= 0);
    let fits = match *targets.shape() {
        [total] => lengths.iter().try_fold(0i64, |sum, &len| sum.checked_add(len)) == Some(total as i64),
        [rows, width] => rows == batch && lengths.iter().all(|&len| len <= width as i64),
        _ => false,
    };
    ensure!(
        each && fits,
        Shape,
        OP,
        "the targets {:?} are not {batch} sequences of lengths {lengths:?}",
        targets.shape()
    );
    let longest = lengths.iter().max().unwrap_or(&0);
    let flat = targets.to(DType::I64)?.reshape(-1)?;
    let mut labels = Tensor::full_with((batch, 2 * longest + 1), blank, |o| o.like(&flat))?;
    let mut start = 0;
    for (row, &len) in lengths.iter().enumerate() {
        labels.set(crate::s![row, 1..2 * len + 1;2], flat.narrow(0, start, len)?)?;
        start += targets.shape().get(1).map_or(len, |&width| width as i64);
    }
    Ok(labels)
}
