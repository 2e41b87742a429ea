//! The forward pass. A task takes blocks of one head's queries through the keys, a tile at a time.

use std::ops::Range;

use super::panel::drop_out;
use super::softmax::{self, OnlineSoftmax};
use super::stack::StackMut;
use super::{KEYS, Problem, TRANSPOSED_STEP, blocks, split_scratch};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result};

/// The most queries of a block. Each block transposes the values again, which more queries would repay better. But
/// theirs and their outputs must stay in the second-level cache.
const MOST_QUERIES: usize = 256;

/// What all tasks share.
struct Job<'a, T> {
    problem: &'a Problem,
    out: StackMut<'a, T>,
    statistics: Disjoint<'a, T>,
}

impl Problem {
    pub(super) fn forward<T: Real>(&self, q: &Array) -> Result<[Array; 2]> {
        let mut result = StackMut::<T>::allocate(q, self.v.heads.shape[1])?;
        let mut statistics = Array::empty(T::DTYPE, &[&q.shape()[..q.layout.rank() - 1], &[2]].concat())?;
        if self.is_decoding() {
            self.decode::<T>(&mut result, statistics.data_mut())?;
        } else {
            let out = StackMut::new(&mut result);
            Job::<T> { problem: self, out, statistics: Disjoint::new(statistics.data_mut()) }.run_all()?;
        }
        Ok([result.cast(q.dtype)?, statistics])
    }
}

impl<T: Real> Job<'_, T> {
    /// No query's result depends on the block that it is in, so the blocks may follow the number of threads.
    fn run_all(&self) -> Result<()> {
        let Problem { q, panel_width, .. } = self.problem;
        let heads = q.heads.count();
        let len = q.heads.shape[0];
        let wanted_blocks = threads::balanced_count().div_ceil(heads).max(len.div_ceil(MOST_QUERIES));
        let block_len = len.div_ceil(wanted_blocks).next_multiple_of(*panel_width);
        let blocks_per_head = len.div_ceil(block_len);
        threads::try_for_each(heads * blocks_per_head, |task| {
            // Under a causal mask the later blocks take longer, so they come first.
            let block = blocks(len, block_len).nth(blocks_per_head - 1 - task % blocks_per_head);
            self.run(task / blocks_per_head, block.expect("a head has so many blocks"))
        })
    }

    fn run(&self, head: usize, block: Range<usize>) -> Result<()> {
        let problem = self.problem;
        let [len, key_dim] = problem.q.heads.shape;
        let value_dim = problem.v.heads.shape[1];
        let columns = block.len().next_multiple_of(problem.panel_width);
        let mut scratch = None;
        let [q_t, out_t, maxima, sums, v_t, tile, dropout_room] = split_scratch::<T, 7>(
            &mut scratch,
            [
                key_dim * columns,
                value_dim * columns,
                columns,
                columns,
                value_dim * TRANSPOSED_STEP,
                KEYS * problem.panel_width,
                problem.dropout_room(),
            ],
        )?;
        for panel in problem.panels::<T>(head, &block) {
            panel.transpose(panel.share_of(q_t, key_dim), problem.q.rows(head, &panel.queries));
        }
        let mut softmax = OnlineSoftmax::new(maxima, sums);
        for keys in problem.key_tiles(&block) {
            let v_t = problem.transposed(&block, problem.v.rows(head, &keys), v_t);
            for panel in problem.panels::<T>(head, &block) {
                let keys = problem.visible(&keys, &panel.queries);
                if keys.is_empty() {
                    continue;
                }
                let tile = &mut tile[..keys.len() * panel.width];
                let out_t = panel.share_of(out_t, value_dim);
                problem.scores(&panel, &keys, panel.share_of(q_t, key_dim), tile);
                let earlier = if keys.start == 0 { &mut [] } else { &mut *out_t };
                dispatch!(S => softmax.update::<S>(&panel, tile, earlier));
                drop_out(tile, problem.dropout_mask(&panel, &keys, dropout_room));
                panel.accumulate(out_t, T::one(), &keys, v_t, tile);
            }
        }
        sums.iter_mut().for_each(|sum| *sum = softmax::inverse(*sum));
        for panel in problem.panels::<T>(head, &block) {
            let out_t = panel.share_of(out_t, value_dim);
            dispatch!(S => softmax::scale_queries::<S, T>(out_t, panel.share_of(sums, 1)));
            // SAFETY: each task has its own queries.
            unsafe { self.out.write(head, panel.queries.start, panel.rows_of(out_t)) };
        }
        // SAFETY: as above.
        let statistics = unsafe { self.statistics.slice(2 * (head * len + block.start), 2 * block.len()) };
        for (pair, (&maximum, &inverse)) in statistics.as_chunks_mut().0.iter_mut().zip(maxima.iter().zip(&*sums)) {
            *pair = [maximum, inverse];
        }
        Ok(())
    }
}
