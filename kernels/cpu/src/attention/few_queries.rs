//! The backward pass for a few queries, as when attention pools a sequence.
//!
//! A panel of them would leave most lanes of its vectors idle. So as in [`decoding`](super::decoding), the lanes are
//! features or keys, and the keys go by in stretches.

use super::backward::Job;
use super::decoding::{STRETCH, dots};
use super::softmax::weight;
use super::{blocks, split_scratch};
use crate::matmul::{Matrix, add_product, copy_matrix, product};
use crate::simd::dispatch;
use crate::{Real, Result};

/// With more queries than this, the tiles are faster.
const MOST_QUERIES: usize = 4;

pub(super) fn suit<T>(job: &Job<'_, T>) -> bool {
    job.problem.is_decoding() && job.problem.q.heads.shape[0] <= MOST_QUERIES && job.mask_grad.is_none()
}

/// Writes all three gradients of a head, which no other task may have.
pub(super) fn run<T: Real>(job: &Job<'_, T>, head: usize) -> Result<()> {
    let problem = job.problem;
    let [queries, key_dim] = problem.q.heads.shape;
    let [key_count, value_dim] = problem.v.heads.shape;
    let stretch = key_count.min(STRETCH);
    let mut room = None;
    let [grad, out, means, dq, weights, grads, rows] = split_scratch::<T, 7>(&mut room, {
        let [grad, tile] = [queries * value_dim, queries * stretch];
        [grad, grad, queries * queries, queries * key_dim, tile, tile, stretch * key_dim.max(value_dim)]
    })?;
    copy_matrix(grad, value_dim, job.grad.rows(head, &(0..queries)));
    copy_matrix(out, value_dim, job.out.rows(head, &(0..queries)));
    let grad = Matrix::dense(grad, queries, value_dim);
    let q = problem.q.rows(head, &(0..queries));
    let statistics = job.statistics[2 * head * queries..][..2 * queries].as_chunks::<2>().0;
    let scale = T::of(problem.options.scale);
    // The means of the weights' gradients are on the diagonal. Both are summed alike, so with one key they cancel.
    gradients_of_weights(means, grad, Matrix::dense(out, queries, value_dim));
    dq.fill(T::zero());
    for keys in blocks(key_count, STRETCH) {
        let len = keys.len();
        let weights = &mut weights[..queries * len];
        let grads = &mut grads[..queries * len];
        dispatch!(S => problem.stretch_scores::<S, T>(head, keys.start, weights));
        gradients_of_weights(grads, grad, problem.v.rows(head, &keys));
        dispatch!(S => for (query, &[maximum, inverse]) in statistics.iter().enumerate() {
            let mean = means[query * queries + query];
            for (score, grad) in weights[query * len..][..len].iter_mut().zip(&mut grads[query * len..]) {
                *score = weight::<S, T>(*score - maximum) * inverse;
                *grad = scale * *score * (*grad - mean);
            }
        });
        let [weights, grads] = [weights, grads].map(|tile| Matrix::dense(tile, queries, len));
        add_product(dq, key_dim, T::one(), grads, problem.k.rows(head, &keys));
        for (result, tile, factor) in [(&job.results[1], grads, q), (&job.results[2], weights, grad)] {
            let width = factor.shape()[1];
            product(rows, width, tile.t(), factor);
            // SAFETY: no other task has this head.
            unsafe { result.write(head, keys.start, Matrix::dense(rows, len, width)) };
        }
    }
    // SAFETY: as above.
    unsafe { job.results[0].write(head, 0, Matrix::dense(dq, queries, key_dim)) };
    Ok(())
}

/// Multiplies the outputs' `grad` by the transpose of some `values`.
#[inline(never)]
fn gradients_of_weights<T: Real>(out: &mut [T], grad: Matrix<'_, T>, values: Matrix<'_, T>) {
    dispatch!(S => dots::<S, T>(out, T::one(), grad, values, values));
}
