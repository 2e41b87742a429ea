//! The backward pass, which computes each tile of weights again from the forward pass's statistics.
//!
//! All queries of a head add to the gradients of the same keys and values, so a task is usually a whole head. Where the
//! heads are few and long, each is dealt out in parts, whose sums are added afterwards.

use super::query_block::{self, MOST_QUERIES};
use super::stack::{Stack, StackMut};
use super::{Problem, blocks, few_queries};
use crate::matmul::{Matrix, last_two};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint};
use crate::{Array, Buffer, Layout, Real, Result};

/// With this many tasks there is no need for parts.
const ENOUGH_TASKS: usize = 32;
/// Each part has sums as large as the keys and values to store and add, which fewer queries would not repay.
const FEWEST_QUERIES_PER_PART: usize = 64;
/// It bounds the memory of those sums.
const MOST_PARTS: usize = 8;

/// What all tasks share.
pub(super) struct Job<'a, T> {
    pub problem: &'a Problem,
    pub grad: Stack,
    pub out: Stack,
    pub statistics: &'a [T],
    /// Where the gradients of `[q, k, v]` go.
    pub results: [StackMut<'a, T>; 3],
    /// Where that of the mask goes, which is that of the scores.
    pub mask_grad: Option<Disjoint<'a, T>>,
    /// How many parts each head has. That decides the order of the sums, and so follows from the shapes alone.
    parts: usize,
}

impl Problem {
    pub(super) fn backward<T: Real>(
        &self,
        grad: &Array,
        inputs: [&Array; 3],
        [out, stats]: [&Array; 2],
        mask_grad: Option<&mut Array>,
    ) -> Result<[Array; 3]> {
        let heads = self.q.heads.count();
        let parts =
            ENOUGH_TASKS.div_ceil(heads).min(self.q.heads.shape[0] / FEWEST_QUERIES_PER_PART).clamp(1, MOST_PARTS);
        let stats = stats.contiguous()?;
        let [dq, dk, dv] = inputs.map(|input| StackMut::<T>::allocate(input, last_two(input.shape())[1]));
        let mut results = [dq?, dk?, dv?];
        let job = Job {
            problem: self,
            grad: Stack::new::<T>(grad)?,
            out: Stack::new::<T>(out)?,
            statistics: stats.data::<T>(),
            results: results.each_mut().map(StackMut::<T>::new),
            mask_grad: mask_grad.map(|grad| Disjoint::new(grad.data_mut())),
            parts,
        };
        let len = self.k.heads.shape[0] * (self.k.heads.shape[1] + self.v.heads.shape[1]);
        if few_queries::suit(&job) {
            threads::try_for_each(heads, |head| few_queries::run(&job, head))?;
        } else if parts == 1 {
            threads::try_for_each(heads, |head| {
                // SAFETY: no other task has this head.
                if let [Some(dk), Some(dv)] = [1, 2].map(|index| unsafe { job.results[index].dense(head) }) {
                    return job.run(head, 0, [dk, dv]);
                }
                let mut sums = Buffer::scratch::<T>(len)?;
                job.run(head, 0, job.split(sums.as_mut_slice()))?;
                job.write_sums(head, sums.as_mut_slice());
                Ok(())
            })?;
        } else {
            let mut sums = Buffer::scratch::<T>(Layout::count(&[heads, parts, len])?)?;
            threads::try_for_chunks(sums.as_mut_slice(), len, |task, sums| {
                job.run(task / parts, task % parts, job.split(sums))
            })?;
            threads::for_chunks(sums.as_mut_slice::<T>(), parts * len, |head, sums| {
                let (total, later) = sums.split_at_mut(len);
                for part in later.chunks_exact(len) {
                    dispatch!(_S => total.iter_mut().zip(part).for_each(|(total, &term)| *total += term));
                }
                job.write_sums(head, total);
            });
        }
        drop(job);
        let [dq, dk, dv] = results.map(|result| result.cast(inputs[0].dtype));
        Ok([dq?, dk?, dv?])
    }
}

impl<T: Real> Job<'_, T> {
    /// Writes the gradient of one part's queries, and sets `dk` and `dv` to their share of the keys' and the values'.
    fn run(&self, head: usize, part: usize, [dk, dv]: [&mut [T]; 2]) -> Result<()> {
        let len = self.problem.q.heads.shape[0];
        // The parts take turns, since under a causal mask later queries have more keys. That takes blocks enough.
        let has_blocks_enough = self.parts == 1 || len >= 2 * self.parts * MOST_QUERIES;
        let blocks = blocks(len, if has_blocks_enough { MOST_QUERIES } else { FEWEST_QUERIES_PER_PART });
        dk.fill(T::zero());
        dv.fill(T::zero());
        blocks.skip(part).step_by(self.parts).try_for_each(|queries| query_block::run(self, head, queries, [dk, dv]))
    }

    /// The keys' and the values' part of one head's `sums`.
    fn split<'s>(&self, sums: &'s mut [T]) -> [&'s mut [T]; 2] {
        sums.split_at_mut(self.problem.k.heads.shape.iter().product()).into()
    }

    /// Writes the gradients of one head's keys and values. It is called once for each head.
    fn write_sums(&self, head: usize, sums: &mut [T]) {
        let [keys, key_dim] = self.problem.k.heads.shape;
        let [dk, dv] = self.split(sums);
        // SAFETY: no other task has this head.
        unsafe {
            self.results[1].write(head, 0, Matrix::dense(dk, keys, key_dim));
            self.results[2].write(head, 0, Matrix::dense(dv, keys, self.problem.v.heads.shape[1]));
        }
    }
}
