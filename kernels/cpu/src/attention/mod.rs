//! Scaled dot-product attention in tiles, so that the scores of all queries and keys are never stored.
//!
//! The method is FlashAttention's. Forward takes a block of queries through the keys a tile at a time, with an
//! online softmax: each query has a running maximum and sum, and its output is rescaled whenever the maximum
//! grows. Backward recomputes the weights from the final maxima and sums. A dropout mask is not stored either: both
//! passes draw each tile of it.
//!
//! Inputs are `[.., positions, features]` with any strides. A tile of scores is laid out keys by queries, so a lane of
//! a vector is a query, and the softmax needs no sums across lanes.

mod backward;
mod decoding;
mod softmax;
mod stack;

use std::ops::Range;

use tapegrad_core::ops::attention::{Attention, AttentionKernels};

use crate::matmul::{Matrix, add_product, copy_matrix, product, scaled_product};
use crate::simd::dispatch;
use crate::threads::{self, Disjoint};
use crate::vectors::with_real;
use crate::{Array, Buffer, Cpu, Element, Layout, Real, Result, random};
use softmax::OnlineSoftmax;
use stack::{Stack, StackMut};

/// The most queries in a tile. They are the columns of a product, and fill the micro-kernel's widest panel.
const QUERIES: usize = 64;
/// The most keys in a tile. More would rescale the output less often, but an `f32` tile of scores is 32 KiB already,
/// the size of a first-level cache.
const KEYS: usize = 128;
/// Causal sequences up to this long use tiles of half as many queries. Half of a tile on the diagonal is masked, and
/// such tiles are much of a short sequence.
const SHORT_SEQUENCE: usize = 4 * QUERIES;

impl AttentionKernels<Buffer> for Cpu {
    /// The output has the memory order of `q`. The statistics are each query's largest score, and the inverse of its
    /// softmax's denominator.
    fn attention(self, options: &Attention, inputs: [&Array; 3], mask: Option<&Array>) -> Result<[Array; 2]> {
        with_real!(inputs[0].dtype, T => Problem::new::<T>(options, inputs, mask)?.forward::<T>(inputs[0]))
    }

    fn attention_backward(
        self,
        options: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: Option<&Array>,
        outputs: [&Array; 2],
    ) -> Result<[Array; 3]> {
        with_real!(grad.dtype, T => Problem::new::<T>(options, inputs, mask)?.backward::<T>(grad, inputs, outputs, None))
    }

    fn attention_backward_with_mask(
        self,
        options: &Attention,
        grad: &Array,
        inputs: [&Array; 3],
        mask: &Array,
        outputs: [&Array; 2],
    ) -> Result<[Array; 4]> {
        with_real!(grad.dtype, T => {
            // The tiles that a causal mask hides are never visited.
            let mut for_mask = Array::allocate(T::DTYPE, Layout::contiguous(mask.shape()), options.causal)?;
            let problem = Problem::new::<T>(options, inputs, Some(mask))?;
            let [dq, dk, dv] = problem.backward::<T>(grad, inputs, outputs, Some(&mut for_mask))?;
            Ok([dq, dk, dv, for_mask])
        })
    }
}

/// The inputs of one call, in the dtype that it computes in.
struct Problem {
    options: Attention,
    q: Stack,
    k: Stack,
    v: Stack,
    mask: Option<Stack>,
    tile_queries: usize,
}

/// Cuts one scratch buffer into slices of these lengths.
fn split_scratch<T: Real, const N: usize>(buffer: &mut Option<Buffer>, lens: [usize; N]) -> Result<[&mut [T]; N]> {
    /// So many elements are a whole number of cache lines, and each slice starts on one.
    const ALIGNMENT: usize = 16;

    let padded = |len: usize| len.next_multiple_of(ALIGNMENT);
    let mut rest = buffer.insert(Buffer::scratch::<T>(lens.map(padded).iter().sum())?).as_mut_slice::<T>();
    Ok(lens.map(|len| &mut rest.split_off_mut(..padded(len)).unwrap_or_default()[..len]))
}

/// `0..len` in ranges of `size`.
fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

impl Problem {
    fn new<T: Real>(options: &Attention, [q, k, v]: [&Array; 3], mask: Option<&Array>) -> Result<Self> {
        let q = Stack::new::<T>(q)?;
        let k = Stack::new::<T>(k)?;
        let v = Stack::new::<T>(v)?;
        let tile_queries = if options.causal && q.heads.shape[0] <= SHORT_SEQUENCE { QUERIES / 2 } else { QUERIES };
        Ok(Self { options: *options, q, k, v, mask: mask.map(Stack::new::<T>).transpose()?, tile_queries })
    }

    /// The keys that some of `queries` may see, a tile at a time.
    fn key_tiles(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let keys = self.k.heads.shape[0];
        blocks(if self.options.causal { keys.min(queries.end) } else { keys }, KEYS)
    }

    /// Fills `tile` with the masked scores, given the transposed queries.
    fn scores<T: Real>(&self, head: usize, queries: &Range<usize>, keys: &Range<usize>, q_t: &[T], tile: &mut [T]) {
        let count = queries.len();
        let scale = T::of(self.options.scale);
        let k = self.k.rows(head, keys);
        let q_t = Matrix::dense(q_t, self.q.heads.shape[1], count);
        if let Some(mask) = &self.mask {
            let part = mask.rows::<T>(head, queries).t().block(keys.clone(), 0..count);
            if mask.heads.steps[0] == 0 {
                tile.chunks_mut(count).enumerate().for_each(|(key, row)| row.fill(part.at(key, 0)));
            } else {
                copy_matrix(tile, count, part);
            }
            add_product(tile, count, scale, k, q_t);
        } else {
            scaled_product(tile, count, scale, k, q_t);
        }
        if self.options.causal {
            for key in keys.start.max(queries.start + 1)..keys.end {
                tile[(key - keys.start) * count..][..key - queries.start].fill(T::neg_infinity());
            }
        }
    }

    /// The scratch memory that [`dropout_mask`](Self::dropout_mask) needs for each query.
    fn mask_rows(&self) -> usize {
        if self.options.dropout.is_some() { 2 * KEYS } else { 0 }
    }

    /// A tile of the dropout mask, laid out as the scores are. It is empty if there is no dropout.
    fn dropout_mask<'a, T: Real>(
        &self,
        head: usize,
        queries: &Range<usize>,
        keys: &Range<usize>,
        scratch: &'a mut [T],
    ) -> &'a [T] {
        let Some(dropout) = self.options.dropout else { return &[] };
        let (by_query, by_key) = scratch[..2 * queries.len() * keys.len()].split_at_mut(queries.len() * keys.len());
        let start_of = |query| (head * self.q.heads.shape[0] + query) * self.k.heads.shape[0] + keys.start;
        random::mask_rows(dropout, queries.clone().map(start_of).zip(by_query.chunks_exact_mut(keys.len())));
        copy_matrix(by_key, queries.len(), Matrix::dense(by_query, queries.len(), keys.len()).t());
        by_key
    }

    fn forward<T: Real>(&self, q: &Array) -> Result<[Array; 2]> {
        let [len, key_dim] = self.q.heads.shape;
        let value_dim = self.v.heads.shape[1];
        let mut result = StackMut::<T>::allocate(q, value_dim)?;
        let mut statistics = Array::empty(T::DTYPE, &[&q.shape()[..q.layout.rank() - 1], &[2]].concat())?;
        if self.is_decoding() {
            self.decode::<T>(&mut result, statistics.data_mut())?;
            return Ok([result.cast(q.dtype)?, statistics]);
        }
        let out = StackMut::<T>::new(&mut result);
        let stats = Disjoint::<T>::new(statistics.data_mut());
        // A task's tiles meet the same keys, so a head is cut only as far as the threads need.
        let tasks_per_head =
            threads::balanced_count().div_ceil(self.q.heads.count()).min(len.div_ceil(self.tile_queries));
        threads::try_for_each(self.q.heads.count() * tasks_per_head, |task| {
            let head = task / tasks_per_head;
            let mut scratch = None;
            let rows = [key_dim, KEYS, value_dim, self.mask_rows()];
            let [q_t, tile, accumulator, mask] =
                split_scratch(&mut scratch, rows.map(|rows| rows * self.tile_queries))?;
            for queries in blocks(len, self.tile_queries).skip(task % tasks_per_head).step_by(tasks_per_head) {
                let count = queries.len();
                let mut softmax = OnlineSoftmax::<T>::new();
                let accumulator = &mut accumulator[..count * value_dim];
                copy_matrix(q_t, count, self.q.rows(head, &queries).t());
                for keys in self.key_tiles(&queries) {
                    let tile = &mut tile[..keys.len() * count];
                    self.scores(head, &queries, &keys, q_t, tile);
                    let earlier = if keys.start == 0 { &mut [] } else { &mut *accumulator };
                    dispatch!(S => softmax.update::<S>(tile, count, earlier));
                    multiply(tile, self.dropout_mask(head, &queries, &keys, mask));
                    let weights = Matrix::dense(tile, keys.len(), count).t();
                    accumulate(accumulator, value_dim, keys.start, weights, self.v.rows(head, &keys));
                }
                let inverses = softmax.sums.map(|sum| if sum == T::zero() { sum } else { sum.recip() });
                // SAFETY: each task has its own queries.
                unsafe { out.write(head, queries.start, accumulator, |row| inverses[row]) };
                // SAFETY: as above.
                let stats = unsafe { stats.slice(2 * (head * len + queries.start), 2 * count) };
                for (row, stats) in stats.chunks_mut(2).enumerate() {
                    stats.copy_from_slice(&[softmax.maxima[row], inverses[row]]);
                }
            }
            Ok(())
        })?;
        Ok([result.cast(q.dtype)?, statistics])
    }
}

/// Sets the dense `accumulator` to `a b` for the tile that starts at key 0, and adds to it for the later ones.
fn accumulate<T: Real>(accumulator: &mut [T], step: usize, first_key: usize, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    if first_key == 0 { product(accumulator, step, a, b) } else { add_product(accumulator, step, T::one(), a, b) }
}

fn multiply<T: Real>(tile: &mut [T], mask: &[T]) {
    dispatch!(_S => tile.iter_mut().zip(mask).for_each(|(value, &factor)| *value *= factor));
}
