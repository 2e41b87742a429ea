//! The forward pass for a few queries over many keys, as in decoding.
//!
//! Here the time goes into reading the keys and values, and a few heads would not keep the threads busy. So a task
//! takes one stretch of a head's keys, with a softmax of its own, and the stretches are weighed against each other at
//! the end.

use super::softmax::{inverse, weigh, weight};
use super::stack::StackMut;
use super::{Problem, split_scratch};
use crate::matmul::{Matrix, product};
use crate::simd::{Simd, Vector, dispatch};
use crate::threads;
use crate::vectors::{each_vector, fetch};
use crate::{Array, Buffer, Real, Result};

/// With more queries than this, they fill enough of a vector's lanes for the tiles to be faster.
const MOST_QUERIES: usize = 8;
/// The most keys of a task. Its values are fetched while its keys are read, and must stay in the second-level cache.
pub(super) const STRETCH: usize = 256;
/// From this many keys a head has at least two tasks, since a few whole heads would be dealt out unevenly.
const WORTH_SPLITTING: usize = 32;
/// How many rows ahead the keys are asked for, which is 2 KiB with heads of 64 features.
const AHEAD: usize = 8;
/// The keys whose sums are in flight together. They share the loads of a query, and hide the latency of a multiply-add.
const KEYS_AT_ONCE: usize = 4;

impl Problem {
    pub(super) fn is_decoding(&self) -> bool {
        let has_dense_rows = [&self.q, &self.k, &self.v].iter().all(|stack| stack.heads.steps[1] == 1);
        self.q.heads.shape[0] <= MOST_QUERIES
            && has_dense_rows
            && !self.options.causal
            && self.options.dropout.is_none()
    }

    /// Writes the output and the `[.., L, 2]` statistics.
    pub(super) fn decode<T: Real>(&self, result: &mut Array, statistics: &mut [T]) -> Result<()> {
        let queries = self.q.heads.shape[0];
        let [keys, value_dim] = self.v.heads.shape;
        let stretches = keys.div_ceil(STRETCH).max(1 + usize::from(keys >= WORTH_SPLITTING));
        let edge = |index: usize| (index as u64 * keys as u64 / stretches as u64) as usize;
        // For each query, a stretch gives its weighted values, its largest score and the sum of its weights.
        let row_len = value_dim + 2;
        let part_len = queries * row_len;
        let count = self.q.heads.count() * stretches * part_len;
        let mut parts = Buffer::scratch::<T>(count + value_dim)?;
        let (parts, total) = parts.as_mut_slice::<T>()[..count + value_dim].split_at_mut(count);
        threads::try_for_chunks(parts, part_len, |task, part| {
            let head = task / stretches;
            let stretch = edge(task % stretches)..edge(task % stretches + 1);
            let mut scratch = None;
            let [scores] = split_scratch::<T, 1>(&mut scratch, [queries * stretch.len()])?;
            dispatch!(S => {
                self.stretch_scores::<S, T>(head, stretch.start, scores);
                for (scores, row) in scores.chunks_mut(stretch.len()).zip(part.chunks_mut(row_len)) {
                    row[value_dim..].copy_from_slice(&weigh::<S, T>(scores));
                }
            });
            product(part, row_len, Matrix::dense(scores, queries, stretch.len()), self.v.rows(head, &stretch));
            Ok(())
        })?;

        let out = StackMut::<T>::new(result);
        for (position, statistics) in statistics.chunks_exact_mut(2).take(self.q.heads.count() * queries).enumerate() {
            let head = position / queries;
            let query = position % queries;
            let own = &parts[head * stretches * part_len..][..stretches * part_len];
            let rows = own.chunks(part_len).map(|part| part[query * row_len..][..row_len].split_at(value_dim));
            let maximum = rows.clone().fold(T::min_value(), |maximum, (_, own)| maximum.max(own[0]));
            let mut sum = T::zero();
            total.fill(T::zero());
            dispatch!(S => for (values, own) in rows {
                let share = weight::<S, T>(own[0] - maximum);
                sum += share * own[1];
                total.iter_mut().zip(values).for_each(|(total, &value)| *total += share * value);
            });
            let inverse = inverse(sum);
            total.iter_mut().for_each(|total| *total *= inverse);
            statistics.copy_from_slice(&[maximum, inverse]);
            // SAFETY: no task is running.
            unsafe { out.write(head, query, Matrix::dense(total, 1, value_dim)) };
        }
        Ok(())
    }

    /// Fills `[queries, keys]` with the masked scores of the keys from `first` on, and asks for those keys' values.
    #[inline(always)]
    pub(super) fn stretch_scores<S: Simd, T: Real>(&self, head: usize, first: usize, scores: &mut [T]) {
        let queries = self.q.heads.shape[0];
        let count = scores.len() / queries;
        let [k, v] = [&self.k, &self.v].map(|stack| stack.rows::<T>(head, &(first..first + count)));
        dots::<S, T>(scores, T::of(self.options.scale), self.q.rows(head, &(0..queries)), k, v);
        if let Some(mask) = &self.mask {
            let mask = mask.rows::<T>(head, &(0..queries));
            for (query, scores) in scores.chunks_mut(count).enumerate() {
                (first..).zip(scores).for_each(|(key, score)| *score += mask.at(query, key));
            }
        }
    }
}

/// Fills `out` with `scale` times `left` times the transpose of `right`, all of whose rows are contiguous. Meanwhile it
/// asks for the rows that will be `needed_next`, which are as many as those of `right`.
#[inline(always)]
pub(super) fn dots<S: Simd, T: Real>(
    out: &mut [T],
    scale: T,
    left: Matrix<'_, T>,
    right: Matrix<'_, T>,
    needed_next: Matrix<'_, T>,
) {
    let [count, terms] = right.shape();
    for top in (0..count).step_by(KEYS_AT_ONCE) {
        let mut keys = [&[][..]; KEYS_AT_ONCE];
        for (key, features) in (top..).zip(&mut keys) {
            for row in [right.row((key + AHEAD).min(count - 1)), needed_next.row(key.min(count - 1))] {
                fetch(row.as_ptr(), row.len());
            }
            *features = &right.row(key.min(count - 1))[..terms];
        }
        for (query, out) in out.chunks_mut(count).enumerate() {
            let row = &left.row(query)[..terms];
            let mut sums = [T::Vector::<S>::zero(); KEYS_AT_ONCE];
            each_vector!(T::Vector<S>, terms, |at| for (sum, features) in sums.iter_mut().zip(keys) {
                *sum = at.load(features).mul_add(at.load(row), *sum);
            });
            for (key, sum) in (top..).zip(sums) {
                if let Some(dot) = out.get_mut(key) {
                    *dot = scale * sum.sum();
                }
            }
        }
    }
}
