//! The softmax over keys that arrive a tile at a time, and its gradient. A tile is `[keys, count]`, for `count` queries.

use super::QUERIES;
use crate::Real;
use crate::simd::{Simd, Vector, math};
use crate::vectors::{each_vector, largest, sums};

/// The exponential of a score less the maximum. A weight too small to change a sum is zero, since its products would
/// be subnormal, and slow.
#[inline(always)]
pub(super) fn weight<S: Simd, T: Real>(difference: T) -> T {
    // `e⁻⁶⁰` and `e⁻⁶⁰⁰` lie far below each type's epsilon, and far enough above its subnormals to be multiplied.
    let cutoff = if size_of::<T>() == 4 { -60.0 } else { -600.0 };
    let negligible = difference < T::of(cutoff);
    math::exp::<S, T>(if negligible { T::neg_infinity() } else { difference })
}

/// Each query's softmax over the keys so far.
pub(super) struct OnlineSoftmax<T> {
    pub maxima: [T; QUERIES],
    /// The sums of the weights, which are relative to the maxima.
    pub sums: [T; QUERIES],
}

impl<T: Real> OnlineSoftmax<T> {
    #[inline]
    pub(super) fn new() -> Self {
        // A finite start spares a query whose keys are all masked from subtracting infinities.
        Self { maxima: [T::min_value(); QUERIES], sums: [T::zero(); QUERIES] }
    }

    /// Turns a tile of scores into weights, and rescales the `accumulator` of earlier tiles to the new maxima.
    #[inline(always)]
    pub(super) fn update<S: Simd>(&mut self, tile: &mut [T], count: usize, accumulator: &mut [T]) {
        let mut rescales = self.maxima;
        each_vector!(T::Vector<S>, count, |at| {
            let mut maximum = at.load(&self.maxima);
            for row in tile.chunks_exact(count) {
                maximum = at.load(row).max(maximum);
            }
            at.store(&mut self.maxima, maximum);
            for row in tile.chunks_exact_mut(count) {
                at.store(row, at.load(row) - maximum);
            }
        });
        for value in tile.iter_mut() {
            *value = weight::<S, T>(*value);
        }
        for (rescale, &maximum) in rescales.iter_mut().zip(&self.maxima) {
            *rescale = weight::<S, T>(*rescale - maximum);
        }
        each_vector!(T::Vector<S>, count, |at| {
            let mut sum = T::Vector::<S>::zero();
            for row in tile.chunks_exact(count) {
                sum = sum + at.load(row);
            }
            sum = at.load(&self.sums).mul_add(at.load(&rescales), sum);
            at.store(&mut self.sums, sum);
        });
        for (row, &rescale) in accumulator.chunks_mut((accumulator.len() / count).max(1)).zip(&rescales) {
            each_vector!(T::Vector<S>, row.len(), |at| at.store(row, at.load(row) * Vector::splat(rescale)));
        }
    }
}

/// Turns the scores of one query into weights, and returns the largest score and the sum of the weights.
#[inline(always)]
pub(super) fn weigh<S: Simd, T: Real>(scores: &mut [T]) -> [T; 2] {
    let maximum = T::min_value().max(largest::<S, T>(scores));
    for score in scores.iter_mut() {
        *score = weight::<S, T>(*score - maximum);
    }
    let [sum] = sums!(T::Vector<S>, scores.len(), 1, |at| [at.load(scores)]);
    [maximum, T::of(sum)]
}

/// What backward knows of each query's softmax.
pub(super) struct SoftmaxGradient<T> {
    maxima: [T; QUERIES],
    inverses: [T; QUERIES],
    /// The dot product of the output and its gradient, which is the weighted mean of the weights' gradients.
    means: [T; QUERIES],
}

impl<T: Real> SoftmaxGradient<T> {
    #[inline(always)]
    pub(super) fn new<S: Simd>(stats: &[T], grad_t: &[T], out_t: &[T]) -> Self {
        let [mut maxima, mut inverses, mut means] = [[T::zero(); QUERIES]; 3];
        let count = stats.len() / 2;
        for (query, stats) in stats.chunks_exact(2).enumerate() {
            maxima[query] = stats[0];
            inverses[query] = stats[1];
        }
        each_vector!(T::Vector<S>, count, |at| {
            let mut mean = T::Vector::<S>::zero();
            for (grad, out) in grad_t.chunks_exact(count).zip(out_t.chunks_exact(count)) {
                mean = at.load(grad).mul_add(at.load(out), mean);
            }
            at.store(&mut means, mean);
        });
        Self { maxima, inverses, means }
    }

    /// Turns scores into `weights`, and the weights' gradients in `grads` into the scores'.
    #[inline(always)]
    pub(super) fn differentiate<S: Simd>(&self, weights: &mut [T], grads: &mut [T], count: usize) {
        for row in weights.chunks_exact_mut(count) {
            each_vector!(T::Vector<S>, count, |at| at.store(row, at.load(row) - at.load(&self.maxima)));
        }
        for value in weights.iter_mut() {
            *value = weight::<S, T>(*value);
        }
        for (weights, grads) in weights.chunks_exact_mut(count).zip(grads.chunks_exact_mut(count)) {
            each_vector!(T::Vector<S>, count, |at| {
                let weight = at.load(weights) * at.load(&self.inverses);
                at.store(weights, weight);
                at.store(grads, weight * (at.load(grads) - at.load(&self.means)));
            });
        }
    }
}
