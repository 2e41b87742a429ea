//! A panel of queries: as many as the micro-kernel takes as columns. Both passes compute its scores and its dropout
//! mask for one tile of keys at a time, as `[keys, width]`.

use std::ops::Range;

use super::{KEYS, Problem, TRANSPOSED_STEP, blocks};
use crate::matmul::pack::pack;
use crate::matmul::tile::lanes;
use crate::matmul::{Matrix, add_product, scaled_product};
use crate::simd::dispatch;
use crate::{Real, random};

pub(super) struct Panel {
    pub head: usize,
    pub queries: Range<usize>,
    /// Where they are among the queries of their block.
    pub place: usize,
    /// Their number, rounded up to whole vectors. The spare lanes are computed too, and dropped.
    pub width: usize,
}

impl Panel {
    /// Its share of what a block holds with so many `rows` for each query, as `[rows, width]`.
    #[inline]
    pub(super) fn share_of<'a, T>(&self, values: &'a mut [T], rows: usize) -> &'a mut [T] {
        &mut values[self.place * rows..][..self.width * rows]
    }

    /// Fills `to` with the transpose of one row for each query.
    pub(super) fn transpose<T: Real>(&self, to: &mut [T], rows: Matrix<'_, T>) {
        pack(to, self.width, rows.t());
    }

    /// One row for each query again.
    #[inline]
    pub(super) fn rows_of<'a, T: Real>(&self, transposed: &'a [T]) -> Matrix<'a, T> {
        Matrix::new(transposed, [self.queries.len(), transposed.len() / self.width], [1, self.width])
    }

    #[inline]
    pub(super) fn matrix<'a, T: Real>(&self, values: &'a [T]) -> Matrix<'a, T> {
        Matrix::dense(values, values.len() / self.width, self.width)
    }

    /// Adds `scale` times the rows of some `keys`, weighted by `tile`, to each query's `sums`. The tile that starts at
    /// key 0 overwrites them. `transposed` has those rows as columns, and may go on beyond them.
    pub(super) fn accumulate<T: Real>(
        &self,
        sums: &mut [T],
        scale: T,
        keys: &Range<usize>,
        transposed: Matrix<'_, T>,
        tile: &[T],
    ) {
        let left = transposed.block(0..transposed.shape()[0], 0..keys.len());
        let multiply = if keys.start == 0 { scaled_product } else { add_product };
        multiply(sums, self.width, scale, left, self.matrix(tile));
    }
}

impl Problem {
    /// The panels of a block of queries.
    pub(super) fn panels<T: Real>(&self, head: usize, block: &Range<usize>) -> impl Iterator<Item = Panel> {
        let lanes = lanes::<T>();
        blocks(block.len(), self.panel_width).map(move |own| Panel {
            head,
            queries: block.start + own.start..block.start + own.end,
            place: own.start,
            width: own.len().next_multiple_of(lanes),
        })
    }

    /// Those of some `keys` that any of the `queries` may see. They start where `keys` do.
    #[inline]
    pub(super) fn visible(&self, keys: &Range<usize>, queries: &Range<usize>) -> Range<usize> {
        keys.start..if self.options.causal { queries.end.clamp(keys.start, keys.end) } else { keys.end }
    }

    /// The keys that a block of queries may see, a tile at a time.
    pub(super) fn key_tiles(&self, block: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        blocks(self.visible(&(0..self.k.heads.shape[0]), block).end, KEYS)
    }

    /// The transpose of a tile of keys or values. It is copied into `room` if the `block` has panels enough to repay
    /// that.
    pub(super) fn transposed<'a, T: Real>(
        &self,
        block: &Range<usize>,
        rows: Matrix<'a, T>,
        room: &'a mut [T],
    ) -> Matrix<'a, T> {
        if block.len() <= self.panel_width {
            return rows.t();
        }
        pack(room, TRANSPOSED_STEP, rows.t());
        Matrix::new(room, rows.t().shape(), [TRANSPOSED_STEP, 1])
    }

    /// Fills `tile` with the masked scores, given the transposed queries.
    pub(super) fn scores<T: Real>(&self, panel: &Panel, keys: &Range<usize>, q_t: &[T], tile: &mut [T]) {
        let Panel { head, ref queries, width, .. } = *panel;
        let scale = T::of(self.options.scale);
        let k = self.k.rows(head, keys);
        if let Some(mask) = &self.mask {
            let part = mask.rows::<T>(head, queries).block(0..queries.len(), keys.clone());
            if mask.heads.steps[0] == 0 {
                tile.chunks_mut(width).enumerate().for_each(|(key, row)| row.fill(part.at(0, key)));
            } else {
                panel.transpose(tile, part);
            }
            add_product(tile, width, scale, k, panel.matrix(q_t));
        } else {
            scaled_product(tile, width, scale, k, panel.matrix(q_t));
        }
        if self.options.causal {
            for key in keys.start.max(queries.start + 1)..keys.end {
                tile[(key - keys.start) * width..][..key - queries.start].fill(T::neg_infinity());
            }
        }
    }

    /// The scratch memory that [`dropout_mask`](Self::dropout_mask) needs.
    pub(super) fn dropout_room(&self) -> usize {
        if self.options.dropout.is_some() { 2 * KEYS * self.panel_width } else { 0 }
    }

    /// A tile of the dropout mask, laid out as the scores are. It is empty if there is no dropout.
    pub(super) fn dropout_mask<'a, T: Real>(&self, panel: &Panel, keys: &Range<usize>, room: &'a mut [T]) -> &'a [T] {
        let Some(dropout) = self.options.dropout else { return &[] };
        let (by_query, by_key) = room[..2 * panel.width * keys.len()].split_at_mut(panel.width * keys.len());
        let start_of = |query| (panel.head * self.q.heads.shape[0] + query) * self.k.heads.shape[0] + keys.start;
        random::mask_rows(dropout, panel.queries.clone().map(start_of).zip(by_query.chunks_exact_mut(keys.len())));
        panel.transpose(by_key, Matrix::dense(by_query, panel.queries.len(), keys.len()));
        by_key
    }
}

/// Applies a [dropout mask](Problem::dropout_mask).
pub(super) fn drop_out<T: Real>(tile: &mut [T], mask: &[T]) {
    dispatch!(_S => tile.iter_mut().zip(mask).for_each(|(value, &factor)| *value *= factor));
}
