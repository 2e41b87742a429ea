//! The backward pass for one block of a head's queries.
//!
//! For each tile of keys it takes two steps. Panel by panel, it computes the weights and the scores' gradients, and
//! adds to the gradient of the queries. Then it multiplies those of the whole block by the queries and by their
//! outputs' gradients, which gives the block's share of the gradients of the keys and the values.

use std::ops::Range;

use super::backward::Job;
use super::panel::{Panel, drop_out};
use super::softmax::SoftmaxGradient;
use super::{KEYS, TRANSPOSED_STEP, blocks, split_scratch};
use crate::matmul::pack::pack_panels;
use crate::matmul::tile::{lanes, panel_width};
use crate::matmul::{Matrix, add_product, copy_matrix, product};
use crate::simd::dispatch;
use crate::{Buffer, Real, Result};

/// The most queries of a block. They are the terms of the second step, which more would make quicker. But a tile of
/// weights and one of gradients must stay in the second-level cache.
pub(super) const MOST_QUERIES: usize = KEYS;

/// Writes the gradient of some `queries`, and adds their share to those of the keys and of the values.
pub(super) fn run<T: Real>(
    job: &Job<'_, T>,
    head: usize,
    queries: Range<usize>,
    [dk, dv]: [&mut [T]; 2],
) -> Result<()> {
    let problem = job.problem;
    let key_dim = problem.k.heads.shape[1];
    let [query_room, tile_room] = &mut [None, None];
    let mut block = QueryBlock::new(job, head, queries.clone(), query_room)?;
    let (mut tiles, k_t) = Tiles::new(job, tile_room)?;
    for keys in problem.key_tiles(&queries) {
        let k_t = problem.transposed(&queries, problem.k.rows(head, &keys), k_t);
        for panel in problem.panels::<T>(head, &queries) {
            let keys = problem.visible(&keys, &panel.queries);
            if !keys.is_empty() {
                block.differentiate(&panel, &keys, k_t, &mut tiles);
            }
        }
        block.add_to_keys(&keys, &tiles, dk, dv);
    }
    for panel in problem.panels::<T>(head, &queries) {
        let dq = panel.rows_of(panel.share_of(block.dq_t, key_dim));
        // SAFETY: each task has its own queries.
        unsafe { job.results[0].write(head, panel.queries.start, dq) };
    }
    Ok(())
}

/// Room for what is computed anew for each tile of keys.
struct Tiles<'a, T> {
    /// One panel's weights, and its scores' gradients.
    of_panel: [&'a mut [T]; 2],
    /// The same for all queries of the block, as `[keys, TRANSPOSED_STEP]`, unless they are one panel.
    of_block: [&'a mut [T]; 2],
    dropout: &'a mut [T],
}

impl<'a, T: Real> Tiles<'a, T> {
    /// It comes with room for the transpose of the keys.
    fn new(job: &Job<'_, T>, room: &'a mut Option<Buffer>) -> Result<(Self, &'a mut [T])> {
        let problem = job.problem;
        let [key_count, key_dim] = problem.k.heads.shape;
        let panel = key_count.min(KEYS) * problem.panel_width;
        let block = key_count.min(KEYS) * TRANSPOSED_STEP;
        let [weights, grads, all_weights, all_grads, dropout, k_t] =
            split_scratch(room, [panel, panel, block, block, problem.dropout_room(), key_dim * TRANSPOSED_STEP])?;
        Ok((Self { of_panel: [weights, grads], of_block: [all_weights, all_grads], dropout }, k_t))
    }
}

/// What a block keeps from one tile of keys to the next.
struct QueryBlock<'a, T> {
    job: &'a Job<'a, T>,
    head: usize,
    queries: Range<usize>,
    /// The transposes of the queries, of their outputs' gradients and of their own gradients, by panels of queries.
    q_t: &'a mut [T],
    grad_t: &'a mut [T],
    dq_t: &'a mut [T],
    q: FeaturePanels<'a, T>,
    grad: FeaturePanels<'a, T>,
    softmax: SoftmaxGradient<'a, T>,
}

impl<'a, T: Real> QueryBlock<'a, T> {
    fn new(job: &'a Job<'a, T>, head: usize, queries: Range<usize>, room: &'a mut Option<Buffer>) -> Result<Self> {
        let problem = job.problem;
        let [len, key_dim] = problem.q.heads.shape;
        let value_dim = problem.v.heads.shape[1];
        let columns = queries.len().next_multiple_of(problem.panel_width);
        let padded = |dim: usize| dim.next_multiple_of(panel_width::<T>());
        let rows =
            [key_dim, value_dim, value_dim, key_dim, padded(key_dim), padded(value_dim), SoftmaxGradient::<T>::ROWS];
        let [q_t, grad_t, out_t, dq_t, q, grad, softmax] = split_scratch(room, rows.map(|rows| rows * columns))?;

        let statistics = &job.statistics[2 * (head * len + queries.start)..][..2 * queries.len()];
        let mut softmax = SoftmaxGradient::new(softmax, statistics);
        for panel in problem.panels::<T>(head, &queries) {
            let grad_t = panel.share_of(grad_t, value_dim);
            let out_t = &mut out_t[..grad_t.len()];
            panel.transpose(panel.share_of(q_t, key_dim), problem.q.rows(head, &panel.queries));
            panel.transpose(grad_t, job.grad.rows(head, &panel.queries));
            panel.transpose(out_t, job.out.rows(head, &panel.queries));
            dispatch!(S => softmax.set_means::<S>(&panel, grad_t, out_t));
        }
        let q = FeaturePanels::new(q, problem.q.rows(head, &queries));
        let grad = FeaturePanels::new(grad, job.grad.rows(head, &queries));
        Ok(Self { job, head, queries, q_t, grad_t, dq_t, q, grad, softmax })
    }

    /// The first step, for one panel and the `keys` of a tile that it sees.
    fn differentiate(&mut self, panel: &Panel, keys: &Range<usize>, k_t: Matrix<'_, T>, tiles: &mut Tiles<'_, T>) {
        let problem = self.job.problem;
        let [len, key_dim] = problem.q.heads.shape;
        let [key_count, value_dim] = problem.v.heads.shape;
        let [weights, grads] = tiles.of_panel.each_mut().map(|tile| &mut tile[..keys.len() * panel.width]);
        problem.scores(panel, keys, panel.share_of(self.q_t, key_dim), weights);
        let grad_t = panel.matrix(panel.share_of(self.grad_t, value_dim));
        product(grads, panel.width, problem.v.rows(self.head, keys), grad_t);

        let mask = problem.dropout_mask(panel, keys, tiles.dropout);
        drop_out(grads, mask);
        dispatch!(S => self.softmax.differentiate::<S>(panel, weights, grads));
        drop_out(weights, mask);

        panel.accumulate(panel.share_of(self.dq_t, key_dim), T::of(problem.options.scale), keys, k_t, grads);
        if let Some(mask_grad) = &self.job.mask_grad {
            let start = (self.head * len + panel.queries.start) * key_count;
            // SAFETY: each task has its own queries.
            let rows = unsafe { mask_grad.slice(start, panel.queries.len() * key_count) };
            copy_matrix(&mut rows[keys.start..], key_count, panel.rows_of(grads));
        }
        if panel.queries != self.queries {
            for (of_block, of_panel) in tiles.of_block.iter_mut().zip([weights, grads]) {
                copy_matrix(&mut of_block[panel.place..], TRANSPOSED_STEP, panel.matrix(of_panel));
            }
        }
    }

    /// The second step. The keys that a panel is the first to see get their terms from it and from the later ones.
    fn add_to_keys(&self, tile_keys: &Range<usize>, tiles: &Tiles<'_, T>, dk: &mut [T], dv: &mut [T]) {
        let problem = self.job.problem;
        let mut first_key = tile_keys.start;
        for panel in problem.panels::<T>(self.head, &self.queries) {
            let keys = first_key..problem.visible(tile_keys, &panel.queries).end;
            if keys.is_empty() {
                continue;
            }
            let is_alone = panel.queries == self.queries;
            let (tiles, step) =
                if is_alone { (&tiles.of_panel, panel.width) } else { (&tiles.of_block, TRANSPOSED_STEP) };
            let corner = (keys.start - tile_keys.start) * step + panel.place;
            let shape = [keys.len(), self.queries.len() - panel.place];
            let [weights, grads] = tiles.each_ref().map(|tile| Matrix::new(&tile[corner..], shape, [step, 1]));
            self.grad.add_weighted(dv, keys.start, T::one(), weights);
            self.q.add_weighted(dk, keys.start, T::of(problem.options.scale), grads);
            first_key = keys.end;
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

    /// Multiplies `weights` by the last rows, as many as it has columns. It adds `scale` times that to the row-major
    /// `sums`, from the row of the `first_key` on.
    fn add_weighted(&self, sums: &mut [T], first_key: usize, scale: T, weights: Matrix<'_, T>) {
        let terms = weights.shape()[1];
        for features in blocks(self.features, self.width) {
            let start = features.start * self.queries + (self.queries - terms) * self.width;
            let panel = Matrix::new(&self.values[start..], [terms, features.len()], [self.width, 1]);
            add_product(&mut sums[first_key * self.features + features.start..], self.features, scale, weights, panel);
        }
    }
}
