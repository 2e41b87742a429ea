//! The backward pass, which computes each tile of weights again from the forward pass's statistics.
//!
//! All queries of a head add to the gradients of the same keys and values, so a task is usually a whole head. Where the
//! heads are few and long, each is dealt out in parts, whose sums are added afterwards.

use super::softmax::SoftmaxGradient;
use super::stack::{Stack, StackMut};
use super::{KEYS, Problem, accumulate, blocks, multiply, split_scratch};
use crate::matmul::{Matrix, add_product, copy_matrix, last_two, product};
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
struct Job<'a, T> {
    problem: &'a Problem,
    grad: Stack,
    out: Stack,
    statistics: &'a [T],
    /// Where the gradients of `[q, k, v]` go.
    results: [StackMut<'a, T>; 3],
    /// Where that of the mask goes, which is that of the scores.
    mask_grad: Option<Disjoint<'a, T>>,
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
        if parts == 1 {
            threads::try_for_each(heads, |head| {
                let mut sums = Buffer::scratch::<T>(len)?;
                job.run(head, 0, sums.as_mut_slice())?;
                job.write_sums(head, sums.as_slice());
                Ok(())
            })?;
        } else {
            let mut sums = Buffer::scratch::<T>(Layout::count(&[heads, parts, len])?)?;
            threads::try_for_chunks(sums.as_mut_slice(), len, |task, sums| job.run(task / parts, task % parts, sums))?;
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
    /// Writes the gradient of one part's queries, and sets `sums` to their share of the keys' and then the values'.
    fn run(&self, head: usize, part: usize, sums: &mut [T]) -> Result<()> {
        let problem = self.problem;
        let [len, key_dim] = problem.q.heads.shape;
        let [key_count, value_dim] = problem.v.heads.shape;
        let mut scratch = None;
        let rows = [key_dim, value_dim, value_dim, key_dim, KEYS, KEYS, problem.mask_rows()];
        let [q_t, grad_t, out_t, dq, weights, score_grads, mask] =
            split_scratch::<T, 7>(&mut scratch, rows.map(|rows| rows * problem.tile_queries))?;
        sums.fill(T::zero());
        let (dk, dv) = sums.split_at_mut(key_count * key_dim);
        // The parts take turns, since under a causal mask later queries have more keys.
        for queries in blocks(len, problem.tile_queries).skip(part).step_by(self.parts) {
            let count = queries.len();
            let q = problem.q.rows(head, &queries);
            let grad = self.grad.rows(head, &queries);
            let dq = &mut dq[..count * key_dim];
            copy_matrix(q_t, count, q.t());
            copy_matrix(grad_t, count, grad.t());
            copy_matrix(out_t, count, self.out.rows(head, &queries).t());
            let stats = &self.statistics[2 * (head * len + queries.start)..][..2 * count];
            let softmax = dispatch!(S => SoftmaxGradient::new::<S>(stats, &grad_t[..value_dim * count], out_t));
            for keys in problem.key_tiles(&queries) {
                let weights = &mut weights[..keys.len() * count];
                let score_grads = &mut score_grads[..keys.len() * count];
                problem.scores(head, &queries, &keys, q_t, weights);
                product(score_grads, count, problem.v.rows(head, &keys), Matrix::dense(grad_t, value_dim, count));
                let mask = problem.dropout_mask(head, &queries, &keys, mask);
                multiply(score_grads, mask);
                dispatch!(S => softmax.differentiate::<S>(weights, score_grads, count));
                multiply(weights, mask);
                let [weights, score_grads] = [weights, score_grads].map(|tile| Matrix::dense(tile, keys.len(), count));
                if let Some(mask_grad) = &self.mask_grad {
                    // SAFETY: each task has its own queries.
                    let rows = unsafe { mask_grad.slice((head * len + queries.start) * key_count, count * key_count) };
                    copy_matrix(&mut rows[keys.start..], key_count, score_grads.t());
                }
                add_product(&mut dv[keys.start * value_dim..], value_dim, T::one(), weights, grad);
                add_product(&mut dk[keys.start * key_dim..], key_dim, T::one(), score_grads, q);
                accumulate(dq, key_dim, keys.start, score_grads.t(), problem.k.rows(head, &keys));
            }
            // SAFETY: each task has its own queries.
            unsafe { self.results[0].write(head, queries.start, dq, |_| T::of(problem.options.scale)) };
        }
        Ok(())
    }

    /// Writes the gradients of one head's keys and values. It is called once for each head.
    fn write_sums(&self, head: usize, sums: &[T]) {
        let (dk, dv) = sums.split_at(self.problem.k.heads.shape.iter().product());
        // SAFETY: no other task has this head.
        unsafe {
            self.results[1].write(head, 0, dk, |_| T::of(self.problem.options.scale));
            self.results[2].write(head, 0, dv, |_| T::one());
        }
    }
}
