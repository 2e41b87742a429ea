//! The softmax over keys that arrive a tile at a time, and its gradient. A tile is `[keys, width]`, with a lane for
//! each query of a panel.

use std::ops::{Add, Mul, Sub};

use super::WIDEST_PANEL;
use super::panel::Panel;
use crate::Real;
use crate::simd::{Simd, Vector, math};
use crate::vectors::{CHAINS, largest, sums};

/// The exponential of a score less the maximum. A weight too small to change a sum is zero, since its products would
/// be subnormal, and slow.
#[inline(always)]
pub(super) fn weight<S: Simd, T: Real>(difference: T) -> T {
    // `e⁻⁶⁰` and `e⁻⁶⁰⁰` lie far below each type's epsilon, and far enough above its subnormals to be multiplied.
    let cutoff = T::of(if size_of::<T>() == 4 { -60.0 } else { -600.0 });
    let is_negligible = difference < cutoff;
    let weight = math::normal_exp::<S, T>(if is_negligible { cutoff } else { difference });
    if is_negligible { T::zero() } else { weight }
}

/// What the weights are multiplied by, given their sum. A query whose keys are all masked gets zeros.
#[inline(always)]
pub(super) fn inverse<T: Real>(sum: T) -> T {
    if sum == T::zero() { sum } else { sum.recip() }
}

/// Combines the vectors from `lane` on of all rows of a tile.
#[inline(always)]
fn fold_rows<V: Vector>(tile: &[V::Element], width: usize, lane: usize, identity: V, combine: impl Fn(V, V) -> V) -> V {
    let mut chains = [identity; CHAINS];
    let groups = tile.chunks_exact(CHAINS * width);
    for row in groups.remainder().chunks_exact(width) {
        chains[0] = combine(V::load(&row[lane..]), chains[0]);
    }
    for group in groups {
        for (index, chain) in chains.iter_mut().enumerate() {
            *chain = combine(V::load(&group[index * width + lane..]), *chain);
        }
    }
    combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]))
}

/// Replaces each vector of `rows` with `combine` of it and of the same lanes of `per_query`.
#[inline(always)]
fn update_rows<V: Vector>(rows: &mut [V::Element], per_query: &[V::Element], combine: impl Fn(V, V) -> V) {
    for lane in (0..per_query.len()).step_by(V::LANES) {
        let own = V::load(&per_query[lane..]);
        for row in rows.chunks_exact_mut(per_query.len()) {
            combine(V::load(&row[lane..]), own).store(&mut row[lane..]);
        }
    }
}

/// Multiplies each query's lane of `rows` by its factor.
#[inline(always)]
pub(super) fn scale_queries<S: Simd, T: Real>(rows: &mut [T], factors: &[T]) {
    update_rows::<T::Vector<S>>(rows, factors, Mul::mul);
}

/// Turns a tile of scores into weights.
#[inline(always)]
fn exponentiate<S: Simd, T: Real>(tile: &mut [T], maxima: &[T]) {
    update_rows::<T::Vector<S>>(tile, maxima, Sub::sub);
    for value in tile {
        *value = weight::<S, T>(*value);
    }
}

/// The softmax of each query of a block, over the keys so far.
pub(super) struct OnlineSoftmax<'a, T> {
    maxima: &'a mut [T],
    /// The sums of the weights, which are relative to the maxima.
    sums: &'a mut [T],
}

impl<'a, T: Real> OnlineSoftmax<'a, T> {
    #[inline]
    pub(super) fn new(maxima: &'a mut [T], sums: &'a mut [T]) -> Self {
        // A finite start spares a query whose keys are all masked from subtracting infinities.
        maxima.fill(T::min_value());
        sums.fill(T::zero());
        Self { maxima, sums }
    }

    /// Turns a tile of scores into weights, and rescales the output of `earlier` tiles to the new maxima.
    #[inline(always)]
    pub(super) fn update<S: Simd>(&mut self, panel: &Panel, tile: &mut [T], earlier: &mut [T]) {
        let width = panel.width;
        let maxima = panel.share_of(self.maxima, 1);
        let sums = panel.share_of(self.sums, 1);
        let rescales = &mut [T::zero(); WIDEST_PANEL][..width];
        for lane in (0..width).step_by(T::Vector::<S>::LANES) {
            let before = T::Vector::<S>::load(&maxima[lane..]);
            let maximum = fold_rows(tile, width, lane, before, Vector::max);
            maximum.store(&mut maxima[lane..]);
            (before - maximum).store(&mut rescales[lane..]);
        }
        exponentiate::<S, T>(tile, maxima);
        for rescale in rescales.iter_mut() {
            *rescale = weight::<S, T>(*rescale);
        }
        for lane in (0..width).step_by(T::Vector::<S>::LANES) {
            let sum = fold_rows(tile, width, lane, T::Vector::<S>::zero(), Add::add);
            T::Vector::<S>::load(&sums[lane..]).mul_add(Vector::load(&rescales[lane..]), sum).store(&mut sums[lane..]);
        }
        scale_queries::<S, T>(earlier, rescales);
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

/// What the backward pass knows of the softmax of each query of a block.
pub(super) struct SoftmaxGradient<'a, T> {
    maxima: &'a mut [T],
    inverses: &'a mut [T],
    /// The dot product of the output and its gradient, which is the weighted mean of the weights' gradients.
    means: &'a mut [T],
}

impl<'a, T: Real> SoftmaxGradient<'a, T> {
    /// The values that it keeps for each query.
    pub(super) const ROWS: usize = 3;

    /// `room` holds so many for each lane of the block's panels.
    pub(super) fn new(room: &'a mut [T], statistics: &[T]) -> Self {
        room.fill(T::zero());
        let (maxima, rest) = room.split_at_mut(room.len() / Self::ROWS);
        let (inverses, means) = rest.split_at_mut(maxima.len());
        for (query, &[maximum, inverse]) in statistics.as_chunks().0.iter().enumerate() {
            maxima[query] = maximum;
            inverses[query] = inverse;
        }
        Self { maxima, inverses, means }
    }

    /// Takes a panel's means from the transposes of its outputs and of their gradients. The terms are added in the
    /// order of the micro-kernel, so the gradient of a query that sees one key cancels exactly.
    #[inline(always)]
    pub(super) fn set_means<S: Simd>(&mut self, panel: &Panel, grad_t: &[T], out_t: &[T]) {
        for lane in (0..panel.width).step_by(T::Vector::<S>::LANES) {
            let mut mean = T::Vector::<S>::zero();
            for (grad, out) in grad_t.chunks_exact(panel.width).zip(out_t.chunks_exact(panel.width)) {
                mean = T::Vector::<S>::load(&grad[lane..]).mul_add(Vector::load(&out[lane..]), mean);
            }
            mean.store(&mut self.means[panel.place + lane..]);
        }
    }

    /// Turns a tile of scores into `weights`, and the weights' gradients in `grads` into the scores'.
    #[inline(always)]
    pub(super) fn differentiate<S: Simd>(&mut self, panel: &Panel, weights: &mut [T], grads: &mut [T]) {
        exponentiate::<S, T>(weights, panel.share_of(self.maxima, 1));
        for lane in (0..panel.width).step_by(T::Vector::<S>::LANES) {
            let inverse = T::Vector::<S>::load(&self.inverses[panel.place + lane..]);
            let mean = T::Vector::<S>::load(&self.means[panel.place + lane..]);
            for (weights, grads) in weights.chunks_exact_mut(panel.width).zip(grads.chunks_exact_mut(panel.width)) {
                let weight = T::Vector::<S>::load(&weights[lane..]) * inverse;
                weight.store(&mut weights[lane..]);
                (weight * (T::Vector::<S>::load(&grads[lane..]) - mean)).store(&mut grads[lane..]);
            }
        }
    }
}
