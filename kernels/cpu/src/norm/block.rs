//! Statistics over whole channels of `[outer, channels, inner]`: batch, instance and group norm.
//!
//! Both directions take two passes. The first sums each channel; the second is linear in each channel.

use std::ops::Range;

use super::{Backward, Forward, Plan, refine};
use crate::simd::{Simd, Vector, dispatch};
use crate::threads::{self, GRAIN};
use crate::vectors::{SUM_BLOCK, each_vector};
use crate::{Buffer, Real, Result};

pub(super) fn forward<T: Real>(plan: &Plan, job: Forward<'_, T>) -> Result<()> {
    let channels = plan.channels;
    let size = plan.size();
    let mut scratch = Scratch::new::<T>(plan)?;
    let (partial, [centres, unused, scales, offsets]) = scratch.parts::<T>(plan);
    offsets[..channels].copy_from_slice(&job.bias[..channels]);
    let stats = job.mean.chunks_mut(plan.groups).zip(job.variance.chunks_mut(plan.groups));
    for ((x, out), (mean, variance)) in job.x.chunks(size).zip(job.out.chunks_mut(size)).zip(stats) {
        mean.fill(T::zero());
        centres.fill(T::zero());
        for _ in 0..2 {
            let totals = add_up_groups(plan, channel_sums::<T, false>(plan, x, x, centres, partial));
            let mut is_accurate = true;
            for ((&total, mean), variance) in totals.iter().zip(&mut *mean).zip(&mut *variance) {
                is_accurate &= refine(plan, total, mean, variance);
            }
            spread(plan, centres, mean.iter().copied());
            if is_accurate {
                break;
            }
        }
        spread(plan, scales, variance.iter().map(|&variance| plan.inverse_deviation(variance)));
        scales.iter_mut().zip(&job.weight[..channels]).for_each(|(scale, &weight)| *scale *= weight);
        combine::<T, false>(plan, x, x, [centres, unused, scales, offsets], out);
    }
    Ok(())
}

pub(super) fn backward<T: Real>(plan: &Plan, job: Backward<'_, T>) -> Result<()> {
    let channels = plan.channels;
    let size = plan.size();
    let mut scratch = Scratch::new::<T>(plan)?;
    let (partial, [centres, grad_scales, scales, offsets]) = scratch.parts::<T>(plan);
    let weights = &job.weight[..channels];
    let [weight_grads, bias_grads] = [&mut job.weight_grad[..channels], &mut job.bias_grad[..channels]];
    let stats = job.mean.chunks(plan.groups).zip(job.variance.chunks(plan.groups));
    let units = job.grad.chunks(size).zip(job.x.chunks(size)).zip(job.out.chunks_mut(size));
    for (((grad, x), out), (mean, variance)) in units.zip(stats) {
        // The scales are written last, so until then their room holds each group's inverse deviation.
        let inverse_deviations = &mut scales[..plan.groups];
        inverse_deviations.iter_mut().zip(variance).for_each(|(to, &variance)| *to = plan.inverse_deviation(variance));
        spread(plan, centres, mean.iter().copied());
        spread(plan, grad_scales, inverse_deviations.iter().copied());
        let sums = channel_sums::<T, true>(plan, grad, x, centres, partial);
        for (channel, (sums, scale)) in sums[..channels].iter_mut().zip(&mut grad_scales[..channels]).enumerate() {
            let [sum, dot] = *sums;
            weight_grads[channel] += T::of(dot) * *scale;
            bias_grads[channel] += T::of(sum);
            *sums = sums.map(|sum| sum * weights[channel].to_double());
            *scale *= weights[channel];
        }
        // Each group's two sums give way to its offset and its scale.
        let terms = add_up_groups(plan, sums);
        for (terms, &scale) in terms.iter_mut().zip(&*inverse_deviations) {
            *terms = plan.projections(*terms, scale).map(|factor| (-factor * scale).to_double());
        }
        spread(plan, offsets, terms.iter().map(|&[offset, _]| T::of(offset)));
        spread(plan, scales, terms.iter().map(|&[_, scale]| T::of(scale)));
        combine::<T, true>(plan, grad, x, [centres, grad_scales, scales, offsets], out);
    }
    Ok(())
}

/// Turns the sums of each channel into those of each group.
fn add_up_groups<'a>(plan: &Plan, sums: &'a mut [[f64; 2]]) -> &'a mut [[f64; 2]] {
    let group_len = plan.group_len();
    if group_len > 1 {
        for group in 0..plan.groups {
            let members = &sums[group * group_len..][..group_len];
            sums[group] = members.iter().fold([0.0; 2], |[a, b], [sum, dot]| [a + sum, b + dot]);
        }
    }
    &mut sums[..plan.groups]
}

/// Gives each channel the value of its group.
#[inline(always)]
fn spread<T: Real>(plan: &Plan, channels: &mut [T], groups: impl Iterator<Item = T>) {
    match plan.group_len() {
        // This loop is vectorised, and batch norm has as many groups as channels.
        1 => channels.iter_mut().zip(groups).for_each(|(channel, value)| *channel = value),
        len => channels.chunks_mut(len).zip(groups).for_each(|(members, value)| members.fill(value)),
    }
}

/// The pieces' sums, and four coefficients for each channel.
struct Scratch {
    sums: Buffer,
    coefficients: Buffer,
}

impl Scratch {
    fn new<T: Real>(plan: &Plan) -> Result<Self> {
        let pieces = (plan.outer / plan.fold).div_ceil(rows_per_piece(plan));
        Ok(Self {
            sums: Buffer::scratch::<[f64; 2]>(pieces * plan.columns())?,
            coefficients: Buffer::scratch::<T>(4 * plan.columns())?,
        })
    }

    fn parts<T: Real>(&mut self, plan: &Plan) -> (&mut [[f64; 2]], [&mut [T]; 4]) {
        let mut coefficients = self.coefficients.as_mut_slice().chunks_mut(plan.columns());
        (self.sums.as_mut_slice(), std::array::from_fn(|_| coefficients.next().unwrap_or_default()))
    }
}

/// Repeats the channels' coefficients over a folded row.
fn repeat_over_fold<'a, T: Real>(plan: &Plan, values: &'a mut [T]) -> &'a [T] {
    (1..plan.fold).for_each(|copy| values.copy_within(..plan.channels, copy * plan.channels));
    values
}

/// How many folded rows are summed by one task.
fn rows_per_piece(plan: &Plan) -> usize {
    /// Each piece leaves a row of sums to add up afterwards, which fewer rows would not repay.
    const FEWEST_ROWS: usize = 32;
    /// Beyond this many pieces, they grow instead, which leaves fewer sums to add up. Once they can grow no more, they
    /// come in multiples of this, which the usual numbers of threads divide.
    const ENOUGH_PIECES: usize = 64;
    /// Interleaved rows are summed one after another in their own precision, so more would round worse.
    const MOST_ROWS: usize = 256;
    /// The elements of one channel that make a piece. A longer plane is cut, so that few channels still make tasks.
    const PLANAR_ELEMENTS: usize = 16 * GRAIN;

    match plan.inner {
        1 => {
            let rows = plan.outer / plan.fold;
            let pieces = rows.div_ceil(MOST_ROWS).next_multiple_of(ENOUGH_PIECES);
            (GRAIN / plan.columns()).clamp(FEWEST_ROWS, MOST_ROWS).max(rows.div_ceil(pieces))
        }
        inner => PLANAR_ELEMENTS.div_ceil(inner),
    }
}

/// For each channel, the sums of `a` and of `a (x - centre)`, where `a` is `grad` if `BACKWARD` and else `x - centre`.
fn channel_sums<'a, T: Real, const BACKWARD: bool>(
    plan: &Plan,
    grad: &[T],
    x: &[T],
    centres: &mut [T],
    partial: &'a mut [[f64; 2]],
) -> &'a mut [[f64; 2]] {
    let channels = plan.columns();
    let piece_rows = rows_per_piece(plan);
    let centres = repeat_over_fold(plan, centres);
    let rows = |piece: usize| piece * piece_rows..(plan.outer / plan.fold).min((piece + 1) * piece_rows);
    let terms = Terms::<T, BACKWARD> { grad, x, centres, channels, inner: plan.inner };
    if plan.inner == 1 {
        threads::for_chunks(partial, channels, |piece, sums| {
            dispatch!(S => terms.interleaved::<S>(rows(piece), sums));
            add_up(sums, plan.channels, plan.channels);
        });
    } else {
        let planes_per_task = GRAIN.div_ceil(rows(0).len() * plan.inner);
        threads::for_chunks(partial, planes_per_task, |task, sums| {
            for (index, sums) in (task * planes_per_task..).zip(sums) {
                *sums = dispatch!(S => terms.planar::<S>(rows(index / channels), index % channels));
            }
        });
    }
    add_up(partial, plan.channels, channels)
}

/// Adds rows of `len` sums, which start `step` apart, to the first of them.
fn add_up(rows: &mut [[f64; 2]], len: usize, step: usize) -> &mut [[f64; 2]] {
    /// The pairs of sums in a cache line.
    const LINE: usize = 4;

    let count = rows.len() / step;
    let per_task = if count * len < GRAIN { len } else { (GRAIN / LINE).div_ceil(count).next_multiple_of(LINE) };
    let (first, rest) = rows.split_at_mut(step);
    threads::for_chunks(&mut first[..len], per_task, |task, totals| {
        for row in rest.chunks(step) {
            for (total, sums) in totals.iter_mut().zip(&row[task * per_task..]) {
                *total = [total[0] + sums[0], total[1] + sums[1]];
            }
        }
    });
    &mut first[..len]
}

/// The arguments of [`channel_sums`], for its two memory orders.
struct Terms<'a, T, const BACKWARD: bool> {
    grad: &'a [T],
    x: &'a [T],
    centres: &'a [T],
    channels: usize,
    inner: usize,
}

impl<T: Real, const BACKWARD: bool> Terms<'_, T, BACKWARD> {
    /// The sums of all channels over `rows`, when `inner` is 1: a lane is a channel.
    #[inline(always)]
    fn interleaved<S: Simd>(&self, rows: Range<usize>, totals: &mut [[f64; 2]]) {
        /// The channels that are summed at once. Their accumulators stay on the stack, in the first-level cache.
        const CHANNELS: usize = 512;
        for (first, totals) in (0..).step_by(CHANNELS).zip(totals.chunks_mut(CHANNELS)) {
            let mut sums = [T::zero(); CHANNELS];
            let mut dots = [T::zero(); CHANNELS];
            let len = totals.len().min(CHANNELS);
            for start in rows.clone().map(|row| row * self.channels + first) {
                let grad = &self.grad[start..][..len];
                let x = &self.x[start..][..len];
                let centres = &self.centres[first..][..len];
                each_vector!(T::Vector<S>, len, |at| {
                    let centred = at.load(x) - at.load(centres);
                    let term = if BACKWARD { at.load(grad) } else { centred };
                    let sum = at.load(&sums) + term;
                    let dot = term.mul_add(centred, at.load(&dots));
                    at.store(&mut sums, sum);
                    at.store(&mut dots, dot);
                });
            }
            for ((total, sum), dot) in totals.iter_mut().zip(&sums).zip(&dots) {
                *total = [sum.to_double(), dot.to_double()];
            }
        }
    }

    /// The sums of one channel over `rows`: a lane is a position.
    #[inline(always)]
    fn planar<S: Simd>(&self, rows: Range<usize>, channel: usize) -> [f64; 2] {
        let centre = self.centres[channel];
        let rows_per_sum = SUM_BLOCK.div_ceil(self.inner);
        let mut totals = [0.0; 2];
        for top in rows.clone().step_by(rows_per_sum) {
            for first in (0..self.inner).step_by(SUM_BLOCK) {
                let mut sum = T::Vector::<S>::zero();
                let mut dot = T::Vector::<S>::zero();
                let len = SUM_BLOCK.min(self.inner - first);
                for row in top..rows.end.min(top + rows_per_sum) {
                    let start = (row * self.channels + channel) * self.inner + first;
                    let grad = &self.grad[start..][..len];
                    let x = &self.x[start..][..len];
                    each_vector!(T::Vector<S>, len, |at| {
                        let centred = at.load(x) - at.splat(centre);
                        let term = if BACKWARD { at.load(grad) } else { centred };
                        sum = sum + term;
                        dot = term.mul_add(centred, dot);
                    });
                }
                totals = [totals[0] + sum.sum().to_double(), totals[1] + dot.sum().to_double()];
            }
        }
        totals
    }
}

/// `out = (x - centre) scale + offset`, plus `grad × grad_scale` if `BACKWARD`, with coefficients by channel.
fn combine<T: Real, const BACKWARD: bool>(
    plan: &Plan,
    grad: &[T],
    x: &[T],
    coefficients: [&mut [T]; 4],
    out: &mut [T],
) {
    let coefficients = coefficients.map(|values| repeat_over_fold(plan, values));
    let run = if plan.inner == 1 { plan.columns() } else { plan.inner };
    let runs_per_task = GRAIN.div_ceil(run);
    threads::for_chunks(out, runs_per_task * run, |piece, out| {
        let start = piece * runs_per_task * run;
        let rows = grad[start..].chunks_exact(run).zip(x[start..].chunks_exact(run)).zip(out.chunks_exact_mut(run));
        let [centres, grad_scales, scales, offsets] = coefficients;
        dispatch!(S => {
            let mut channel = piece * runs_per_task % plan.channels;
            for ((grad, x), out) in rows {
                if plan.inner == 1 {
                    each_vector!(T::Vector<S>, run, |at| {
                        let y = (at.load(x) - at.load(centres)).mul_add(at.load(scales), at.load(offsets));
                        at.store(out, if BACKWARD { at.load(grad).mul_add(at.load(grad_scales), y) } else { y });
                    });
                } else {
                    let centre = Vector::splat(centres[channel]);
                    let grad_scale = Vector::splat(grad_scales[channel]);
                    let scale = Vector::splat(scales[channel]);
                    let offset = Vector::splat(offsets[channel]);
                    each_vector!(T::Vector<S>, run, |at| {
                        let y = (at.load(x) - centre).mul_add(scale, offset);
                        at.store(out, if BACKWARD { at.load(grad).mul_add(grad_scale, y) } else { y });
                    });
                    channel = if channel + 1 == plan.channels { 0 } else { channel + 1 };
                }
            }
        });
    });
}
