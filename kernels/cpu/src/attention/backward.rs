//! The backward pass, which computes each tile of weights again from the forward pass's statistics.
//!
//! All queries of a head add to the gradients of the same keys and values, so a task is usually a whole head. Where the
//! heads are few and long, each is dealt out in parts, whose sums are added afterwards.

use std::ops::Range;

use super::panel::drop_out;
use super::softmax::SoftmaxGradient;
use super::stack::{Stack, StackMut};
use super::{KEYS, Problem, TRANSPOSED_STEP, blocks, split_scratch};
use crate::matmul::pack::pack_panels;
use crate::matmul::tile::{lanes, panel_width};
use crate::matmul::{Matrix, add_product, copy_matrix, last_two, product};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint};
use crate::{Array, Buffer, Layout, Real, Result};

/// The most queries of a block. They are the terms of the products for the keys and the values, which more would make
/// quicker. But a tile of weights and one of their gradients must stay in the second-level cache.
const MOST_QUERIES: usize = KEYS;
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
            grad: Stack::with_dense_rows::<T>(grad)?,
            out: Stack::with_dense_rows::<T>(out)?,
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

/// A task's memory for one block of queries.
struct Room<'a, T> {
    /// The transposes of the queries, of their outputs' gradients and of their own gradients, by panels of queries.
    q_t: &'a mut [T],
    grad_t: &'a mut [T],
    dq_t: &'a mut [T],
    /// The queries and their outputs' gradients, by panels of features.
    q: &'a mut [T],
    grad: &'a mut [T],
    softmax: &'a mut [T],
    /// The transpose of a tile of keys.
    k_t: &'a mut [T],
    /// One panel's weights, and its scores' gradients.
    panel_tiles: [&'a mut [T]; 2],
    /// The same for all queries of the block, as `[keys, TRANSPOSED_STEP]`.
    block_tiles: [&'a mut [T]; 2],
    dropout: &'a mut [T],
}

impl<'a, T: Real> Room<'a, T> {
    fn new(scratch: &'a mut Option<Buffer>, problem: &Problem, queries: usize) -> Result<Self> {
        let columns = queries.next_multiple_of(problem.panel_width);
        let keys = problem.k.heads.shape[0].min(KEYS);
        let [key_dim, value_dim] = [&problem.k, &problem.v].map(|stack| stack.heads.shape[1]);
        let by_panels = |dim: usize| dim.next_multiple_of(panel_width::<T>()) * queries;
        let panel_tile = keys * problem.panel_width;
        let block_tile = keys * TRANSPOSED_STEP;
        #[rustfmt::skip]
        let [
            q_t, grad_t, dq_t, q, grad, softmax, k_t, weights, score_grads, all_weights, all_score_grads, dropout,
        ] = split_scratch(scratch, [
            key_dim * columns, value_dim * columns, key_dim * columns, by_panels(key_dim), by_panels(value_dim),
            3 * columns, key_dim * TRANSPOSED_STEP, panel_tile, panel_tile, block_tile, block_tile, problem.dropout_room(),
        ])?;
        let panel_tiles = [weights, score_grads];
        let block_tiles = [all_weights, all_score_grads];
        Ok(Self { q_t, grad_t, dq_t, q, grad, softmax, k_t, panel_tiles, block_tiles, dropout })
    }
}

impl<T: Real> Job<'_, T> {
    /// Writes the gradient of one part's queries, and sets `sums` to their share of the keys' and then the values'.
    fn run(&self, head: usize, part: usize, sums: &mut [T]) -> Result<()> {
        let len = self.problem.q.heads.shape[0];
        let block_len = if self.parts == 1 || len >= 2 * self.parts * MOST_QUERIES {
            MOST_QUERIES
        } else {
            FEWEST_QUERIES_PER_PART
        };
        let mut scratch = None;
        let mut room = Room::new(&mut scratch, self.problem, block_len.min(len))?;
        sums.fill(T::zero());
        // The parts take turns, since under a causal mask later queries have more keys.
        for block in blocks(len, block_len).skip(part).step_by(self.parts) {
            self.run_block(head, &block, &mut room, sums);
        }
        Ok(())
    }

    fn run_block(&self, head: usize, block: &Range<usize>, room: &mut Room<'_, T>, sums: &mut [T]) {
        let problem = self.problem;
        let [len, key_dim] = problem.q.heads.shape;
        let [key_count, value_dim] = problem.v.heads.shape;
        let scale = T::of(problem.options.scale);
        let (dk, dv) = sums.split_at_mut(key_count * key_dim);
        let q = FeaturePanels::new(room.q, problem.q.rows(head, block));
        let grad = FeaturePanels::new(room.grad, self.grad.rows(head, block));
        for panel in problem.panels::<T>(head, block) {
            panel.transpose(panel.share_of(room.q_t, key_dim), problem.q.rows(head, &panel.queries));
            panel.transpose(panel.share_of(room.grad_t, value_dim), self.grad.rows(head, &panel.queries));
        }
        let statistics = &self.statistics[2 * (head * len + block.start)..][..2 * block.len()];
        let rows = [self.grad.rows(head, block), self.out.rows(head, block)];
        let mut softmax = dispatch!(S => SoftmaxGradient::new::<S>(room.softmax, statistics, rows));

        for tile_keys in problem.key_tiles(block) {
            let k_t = problem.k.transposed(head, &tile_keys, room.k_t);
            for panel in problem.panels::<T>(head, block) {
                let keys = problem.visible(&tile_keys, &panel.queries);
                if keys.is_empty() {
                    continue;
                }
                let [weights, score_grads] =
                    room.panel_tiles.each_mut().map(|tile| &mut tile[..keys.len() * panel.width]);
                problem.scores(&panel, &keys, panel.share_of(room.q_t, key_dim), weights);
                let grad_t = panel.matrix(panel.share_of(room.grad_t, value_dim));
                product(score_grads, panel.width, problem.v.rows(head, &keys), grad_t);
                let mask = problem.dropout_mask(&panel, &keys, room.dropout);
                drop_out(score_grads, mask);
                dispatch!(S => softmax.differentiate::<S>(&panel, weights, score_grads));
                drop_out(weights, mask);
                panel.accumulate(panel.share_of(room.dq_t, key_dim), scale, &keys, k_t, score_grads);
                if let Some(mask_grad) = &self.mask_grad {
                    let start = (head * len + panel.queries.start) * key_count;
                    // SAFETY: each task has its own queries.
                    let rows = unsafe { mask_grad.slice(start, panel.queries.len() * key_count) };
                    copy_matrix(&mut rows[keys.start..], key_count, panel.rows_of(score_grads));
                }
                for (of_block, of_panel) in room.block_tiles.iter_mut().zip([weights, score_grads]) {
                    copy_matrix(&mut of_block[panel.place..], TRANSPOSED_STEP, panel.matrix(of_panel));
                }
            }

            // The keys that a panel is the first to see get their terms from it and from the later ones.
            let mut first_key = tile_keys.start;
            for panel in problem.panels::<T>(head, block) {
                let keys = first_key..problem.visible(&tile_keys, &panel.queries).end;
                if keys.is_empty() {
                    continue;
                }
                let [weights, score_grads] = room.block_tiles.each_ref().map(|tile| {
                    let corner = (keys.start - tile_keys.start) * TRANSPOSED_STEP + panel.place;
                    Matrix::new(&tile[corner..], [keys.len(), block.len() - panel.place], [TRANSPOSED_STEP, 1])
                });
                grad.add_weighted(&mut dv[keys.start * value_dim..], T::one(), weights);
                q.add_weighted(&mut dk[keys.start * key_dim..], scale, score_grads);
                first_key = keys.end;
            }
        }
        for panel in problem.panels::<T>(head, block) {
            // SAFETY: each task has its own queries.
            unsafe {
                self.results[0].write(head, panel.queries.start, panel.rows_of(panel.share_of(room.dq_t, key_dim)))
            };
        }
    }

    /// Writes the gradients of one head's keys and values. It is called once for each head.
    fn write_sums(&self, head: usize, sums: &[T]) {
        let [keys, key_dim] = self.problem.k.heads.shape;
        let (dk, dv) = sums.split_at(keys * key_dim);
        // SAFETY: no other task has this head.
        unsafe {
            self.results[1].write(head, 0, Matrix::dense(dk, keys, key_dim));
            self.results[2].write(head, 0, Matrix::dense(dv, keys, self.problem.v.heads.shape[1]));
        }
    }
}

/// A row for each query of a block, packed as the right factor of products: `[panels, queries, width]`.
struct FeaturePanels<'a, T> {
    values: &'a [T],
    queries: usize,
    features: usize,
    width: usize,
}

impl<'a, T: Real> FeaturePanels<'a, T> {
    fn new(room: &'a mut [T], rows: Matrix<'_, T>) -> Self {
        let [queries, features] = rows.shape();
        let width = panel_width::<T>().min(features.next_multiple_of(lanes::<T>()));
        pack_panels(room, [queries * width, width], rows);
        Self { values: room, queries, features, width }
    }

    /// Adds `scale` times `weights` times the last rows, as many as `weights` has columns, to the row-major `sums`.
    fn add_weighted(&self, sums: &mut [T], scale: T, weights: Matrix<'_, T>) {
        let terms = weights.shape()[1];
        for features in blocks(self.features, self.width) {
            let start = features.start * self.queries + (self.queries - terms) * self.width;
            let panel = Matrix::new(&self.values[start..], [terms, features.len()], [self.width, 1]);
            add_product(&mut sums[features.start..], self.features, scale, weights, panel);
        }
    }
}
