//! Batch, instance, group, layer and RMS normalisation as one kernel, on `[samples, channels, ..]`.
//!
//! They differ only in which elements share a mean and a variance. Layer norm is group norm with one group and one
//! position, and RMS norm is layer norm with its mean fixed at zero. Row-major and channels-last input are both
//! read where they lie, and the result has the same layout.
//!
//! The mean and the variance come from one pass that sums the values and their squares. Where that would lose digits,
//! a second pass sums again around the first mean: see `refine`.

mod block;
mod rows;

use tapegrad_core::ops::norm::{Norm, NormKernels, Over, by_channel};

use crate::epilogue::Epilogue;
use crate::simd::MOST_LANES;
use crate::threads::{self, Disjoint, GRAIN};
use crate::vectors::with_real;
use crate::{Array, Buffer, Cpu, Layout, Real, Result, Sizes};

impl NormKernels<Buffer> for Cpu {
    fn norm(self, norm: &Norm, x: &Array, weight: Option<&Array>, bias: Option<&Array>) -> Result<[Array; 3]> {
        forward_then(norm, x, weight, bias, &mut None)
    }

    fn norm_backward(
        self,
        norm: &Norm,
        grad: &Array,
        x: &Array,
        weight: Option<&Array>,
        stats: [&Array; 2],
    ) -> Result<[Array; 3]> {
        with_real!(x.dtype, T => backward_as::<T>(norm, grad, x, weight, stats))
    }
}

/// The forward pass with an epilogue, for which `x` must be `f32` or `f64`.
pub(crate) fn forward_then(
    norm: &Norm,
    x: &Array,
    weight: Option<&Array>,
    bias: Option<&Array>,
    epilogue: &mut Epilogue<'_>,
) -> Result<[Array; 3]> {
    with_real!(x.dtype, T => forward_as::<T>(norm, x, [weight, bias], epilogue))
}

/// The dimensions from outermost to innermost, as an input of this layout is read and its result is laid out.
pub fn order(layout: &Layout) -> Sizes {
    let [_, channels, positions] = by_channel(&layout.shape);
    let rank = layout.rank();
    let lies_channels_last = (2..rank).all(|dim| layout.shape[dim] == 1 || layout.strides[1] < layout.strides[dim]);
    // Planes that do not fill two vectors take longer to set up than to turn around.
    let has_small_planes = positions < 2 * MOST_LANES && channels >= MOST_LANES;
    match positions > 1 && channels > 1 && (lies_channels_last || has_small_planes) {
        true => Layout::channels_last_order(rank),
        false => (0..rank).collect(),
    }
}

fn forward_as<T: Real>(
    norm: &Norm,
    x: &Array,
    [weight, bias]: [Option<&Array>; 2],
    epilogue: &mut Epilogue<'_>,
) -> Result<[Array; 3]> {
    let plan = Plan::new(norm, &x.layout);
    let input = x.arranged(T::DTYPE, &plan.order)?;
    let weight = plan.per_channel(weight, T::one())?;
    let bias = plan.per_channel(bias, T::zero())?;
    let mut result = Array::allocate(T::DTYPE, input.layout.clone(), false)?;
    let statistic = || Array::empty(T::DTYPE, &[plan.units * plan.groups]);
    let mut means = statistic()?;
    let mut variances = statistic()?;
    let [out, mean, variance] = [&mut result, &mut means, &mut variances].map(|a| Disjoint::<T>::new(a.data_mut()));
    let finish = epilogue.take_if(|_| !plan.shares_units());
    plan.for_tasks(|_, first, units| {
        let size = plan.size();
        let groups = plan.groups;
        // SAFETY: each task has its own units.
        let [out, mean, variance] = [(&out, size), (&mean, groups), (&variance, groups)]
            .map(|(values, per_unit)| unsafe { values.slice(first * per_unit, units * per_unit) });
        let x = &input.data()[first * size..][..units * size];
        let job = Forward { x, weight: weight.data(), bias: bias.data(), out: &mut *out, mean, variance };
        if plan.is_rows() { rows::forward(&plan, job) } else { block::forward(&plan, job) }?;
        finish.inspect(|finish| finish(first * size, bytemuck::cast_slice_mut(out)));
        Ok(())
    })?;
    Ok([result.cast(x.dtype)?, means, variances])
}

fn backward_as<T: Real>(
    norm: &Norm,
    grad: &Array,
    x: &Array,
    weight: Option<&Array>,
    [mean, variance]: [&Array; 2],
) -> Result<[Array; 3]> {
    let plan = Plan::new(norm, &x.layout);
    let input = x.arranged(T::DTYPE, &plan.order)?;
    let grad = grad.arranged(T::DTYPE, &plan.order)?;
    let weight = plan.per_channel(weight, T::one())?;
    let mean = mean.contiguous()?;
    let variance = variance.contiguous()?;
    let mut result = Array::allocate(T::DTYPE, input.layout.clone(), false)?;
    let size = plan.size();
    let groups = plan.groups;
    let channels = plan.channels;
    let mut partial_grads = Array::zeros(T::DTYPE, &[plan.units.div_ceil(plan.units_per_task), 2, channels])?;
    let [out, partial] = [&mut result, &mut partial_grads].map(|array| Disjoint::<T>::new(array.data_mut()));
    plan.for_tasks(|task, first, units| {
        // SAFETY: each task has its own units.
        let out = unsafe { out.slice(first * size, units * size) };
        // SAFETY: each task has its own partial sums.
        let partial = unsafe { partial.slice(task * 2 * channels, 2 * channels) };
        let [grad, x, mean, variance] = [(&grad, size), (&input, size), (&mean, groups), (&variance, groups)]
            .map(|(array, per_unit)| &array.data()[first * per_unit..][..units * per_unit]);
        let (weight_grad, bias_grad) = partial.split_at_mut(channels);
        let job = Backward { grad, x, weight: weight.data(), mean, variance, out, weight_grad, bias_grad };
        if plan.is_rows() { rows::backward(&plan, job) } else { block::backward(&plan, job) }
    })?;
    let total = |which: usize| -> Result<Array> {
        let mut total = Array::zeros(T::DTYPE, &[channels])?;
        for partial in partial_grads.data::<T>().chunks(channels).skip(which).step_by(2) {
            total.data_mut::<T>().iter_mut().zip(partial).for_each(|(total, &term)| *total += term);
        }
        Ok(total)
    };
    let [weight_grad, bias_grad] = [0, 1].map(total);
    Ok([result.cast(x.dtype)?, weight_grad?, bias_grad?])
}

/// The input as a row-major `[units, outer, channels, inner]`. A unit is one sample, or in batch norm the whole batch.
/// No statistic spans two units, so a unit can be read twice while it is in the cache.
struct Plan {
    norm: Norm,
    order: Sizes,
    units: usize,
    outer: usize,
    channels: usize,
    inner: usize,
    /// How many neighbouring indices of `outer` are handled as one row, so that few channels still fill vectors.
    fold: usize,
    /// The number of statistics in a unit.
    groups: usize,
    /// One over the number of elements that share a statistic.
    inverse_count: f64,
    units_per_task: usize,
}

impl Plan {
    /// Bounds the memory for the tasks' partial sums of the parameters' gradients.
    const MOST_TASKS: usize = 128;
    /// A smaller unit does not repay the two loops that sharing it among the threads takes.
    const LEAST_SHARED: usize = 4 * GRAIN;
    /// The most columns of a folded row. A longer one spreads the loop's set-up further, but has more coefficients to
    /// repeat and more sums to add up.
    const FOLDED_COLUMNS: usize = 256;

    fn new(norm: &Norm, layout: &Layout) -> Self {
        let [samples, channels, positions] = by_channel(&layout.shape);
        let order = order(layout);
        let (outer, inner) = if order[1] != 1 { (positions, 1) } else { (1, positions) };
        let (units, outer, groups) = match norm.over {
            Over::Batch => (1, samples * outer, channels),
            Over::Groups(groups) => (samples, outer, groups),
        };
        let units_per_task = GRAIN.div_ceil(outer * channels * inner).max(units.div_ceil(Self::MOST_TASKS));
        // The largest power of two that divides `outer` and keeps a folded row short enough.
        let most_folded = (Self::FOLDED_COLUMNS / channels).max(1);
        let fold = if inner == 1 { 1 << outer.trailing_zeros().min(most_folded.ilog2()) } else { 1 };
        let inverse_count = 1.0 / (outer * inner * (channels / groups)) as f64;
        Self { norm: *norm, order, units, outer, channels, inner, fold, groups, inverse_count, units_per_task }
    }

    /// The number of elements in a unit.
    fn size(&self) -> usize {
        self.outer * self.channels * self.inner
    }

    /// The number of channels in a folded row, counting repeats.
    fn columns(&self) -> usize {
        self.fold * self.channels
    }

    /// The number of channels that share a statistic.
    fn group_len(&self) -> usize {
        self.channels / self.groups
    }

    /// Whether each statistic belongs to one short run of channels, as in layer norm.
    fn is_rows(&self) -> bool {
        self.outer * self.inner == 1
    }

    fn per_channel<T: Real>(&self, values: Option<&Array>, default: T) -> Result<Array> {
        if let Some(values) = values {
            return values.arranged(T::DTYPE, &[0]);
        }
        let mut values = Array::empty(T::DTYPE, &[self.channels])?;
        values.data_mut().fill(default);
        Ok(values)
    }

    /// Whether the units are few and large, so that all threads work on each in turn. That changes no sum.
    fn shares_units(&self) -> bool {
        let tasks = self.units.div_ceil(self.units_per_task);
        tasks < threads::balanced_count() && !self.is_rows() && self.size() >= Self::LEAST_SHARED
    }

    /// Runs `task(index, first unit, number of units)` over all units.
    fn for_tasks(&self, task: impl Fn(usize, usize, usize) -> Result<()> + Sync) -> Result<()> {
        let count = self.units.div_ceil(self.units_per_task);
        let task = |index| {
            task(index, index * self.units_per_task, self.units_per_task.min(self.units - index * self.units_per_task))
        };
        if self.shares_units() { (0..count).try_for_each(task) } else { threads::try_for_each(count, task) }
    }

    /// `1 / √(variance + eps)`.
    #[inline(always)]
    fn inverse_deviation<T: Real>(&self, variance: T) -> T {
        (variance + T::of(self.norm.eps)).sqrt().recip()
    }

    /// The input's gradient is `r (g w - a - (x - mean) b)`, where `r` is the inverse deviation. This gives `a` and
    /// `b` from the sums of `g w` and of `g w (x - mean)` over one statistic's elements.
    #[inline(always)]
    fn projections<T: Real>(&self, [sum, dot]: [f64; 2], inverse_deviation: T) -> [T; 2] {
        let r = inverse_deviation.to_double();
        [T::of(if self.norm.centred { sum * self.inverse_count } else { 0.0 }), T::of(dot * self.inverse_count * r * r)]
    }
}

/// Some whole units, forward.
struct Forward<'a, T> {
    x: &'a [T],
    weight: &'a [T],
    bias: &'a [T],
    out: &'a mut [T],
    mean: &'a mut [T],
    variance: &'a mut [T],
}

/// Some whole units, backward. The parameters' gradients are added to.
struct Backward<'a, T> {
    grad: &'a [T],
    x: &'a [T],
    weight: &'a [T],
    mean: &'a [T],
    variance: &'a [T],
    out: &'a mut [T],
    weight_grad: &'a mut [T],
    bias_grad: &'a mut [T],
}

/// Turns the sums of `x - mean` and of its square, for a guess at the mean, into the true mean and the variance.
///
/// One pass from a guess of zero is enough for most data. The variance is a difference, though, and loses digits
/// when the guess is off by several deviations. Then this returns false, and the sums must be taken again.
#[inline(always)]
fn refine<T: Real>(plan: &Plan, [sum, squares]: [f64; 2], mean: &mut T, variance: &mut T) -> bool {
    /// Up to this squared shift, in variances, the difference loses about three bits. More would spare second passes.
    const MOST_SQUARED_SHIFT: f64 = 8.0;

    let shift = if plan.norm.centred { sum * plan.inverse_count } else { 0.0 };
    let estimate = squares * plan.inverse_count - shift * shift;
    *mean = T::of(mean.to_double() + shift);
    *variance = T::of(if estimate < 0.0 { 0.0 } else { estimate });
    (shift * shift <= MOST_SQUARED_SHIFT * estimate) & estimate.is_finite()
}
