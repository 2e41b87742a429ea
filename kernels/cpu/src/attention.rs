//! Scaled dot-product attention in tiles, so that the scores of all queries and keys are never stored.
//!
//! A tile holds keys by queries. A lane is then a query, and the softmax needs no sums across lanes. Forward keeps a
//! running peak and sum for each query; backward recomputes the weights from the final ones.

use std::ops::Range;

use tapegrad_core::ops::attention::Attention;

use crate::iterate::Walk;
use crate::matmul::{Matrix, add_product, copy_matrix, last_two, product, scaled_product, widened};
use crate::simd::{Simd, Vector, dispatch, math};
use crate::threads::{self, Disjoint};
use crate::vectors::{each_vector, largest, sums, with_real};
use crate::{Array, Buffer, Layout, Real, Result};

/// The most queries in a tile.
const QUERIES: usize = 64;
/// The most keys in a tile.
const KEYS: usize = 128;

/// The output, in the memory order of `q`, and the `[.., L, 2]` statistics that backward needs: each query's
/// largest score and the inverse of its softmax's denominator. They are `f32` for half-precision input.
pub fn forward(options: &Attention, inputs: [&Array; 3], mask: Option<&Array>) -> Result<[Array; 2]> {
    with_real!(inputs[0].dtype, T => Problem::new::<T>(options, inputs, mask)?.forward::<T>(inputs[0]))
}

/// The gradients of `q`, `k` and `v`, given the `outputs` of [`forward`].
pub fn backward(
    options: &Attention,
    grad: &Array,
    inputs: [&Array; 3],
    mask: Option<&Array>,
    outputs: [&Array; 2],
) -> Result<[Array; 3]> {
    with_real!(grad.dtype, T => Problem::new::<T>(options, inputs, mask)?.backward::<T>(grad, inputs, outputs))
}

/// Finds the matrices of an array by their row-major index over its leading dimensions.
struct Heads {
    walk: Walk<1>,
    shape: [usize; 2],
    steps: [usize; 2],
}

impl Heads {
    fn new(layout: &Layout) -> Self {
        let leading = layout.rank() - 2;
        let walk = Walk::new(&layout.shape[..leading], [&layout.strides[..leading]]);
        Self { walk, shape: last_two(&layout.shape), steps: last_two(&layout.strides) }
    }

    fn start(&self, head: usize, row: usize) -> usize {
        self.walk.offsets(head)[0] + row * self.steps[0]
    }
}

/// A stack of matrices to read.
struct Stack(Array, Heads);

impl Stack {
    fn new<T: Real>(x: &Array) -> Result<Self> {
        let wide = widened::<T>(x)?;
        let heads = Heads::new(&wide.layout);
        Ok(Self(wide, heads))
    }

    fn rows<T: Real>(&self, head: usize, rows: &Range<usize>) -> Matrix<'_, T> {
        Matrix::new(&self.0.data()[self.1.start(head, rows.start)..], [rows.len(), self.1.shape[1]], self.1.steps)
    }
}

/// A stack of matrices that tasks fill, each its own rows.
struct Sink<'a, T>(Disjoint<'a, T>, Heads);

impl<'a, T: Real> Sink<'a, T> {
    /// An array like `model` but for its rows, which have `width` adjacent elements.
    fn allocate(model: &Array, width: usize) -> Result<Array> {
        let (mut shape, mut order, last) = (model.layout.shape.clone(), model.layout.order(), model.layout.rank() - 1);
        shape[last] = width;
        order.retain(|dim| *dim != last);
        order.push(last);
        Array::allocate(T::DTYPE, Layout::ordered(&shape, &order), false)
    }

    fn new(array: &'a mut Array) -> Self {
        let heads = Heads::new(&array.layout);
        Self(Disjoint::new(array.data_mut()), heads)
    }

    /// Writes the dense rows `values`, each times its factor, from row `first` on.
    ///
    /// # Safety
    ///
    /// No other task may write those rows.
    unsafe fn write(&self, head: usize, first: usize, values: &[T], factor: impl Fn(usize) -> T) {
        let (start, width) = (self.1.start(head, first), self.1.shape[1]);
        dispatch!(S => for (row, values) in values.chunks(width).enumerate() {
            // SAFETY: the caller's promise.
            let (to, factor) = (unsafe { self.0.slice(start + row * self.1.steps[0], width) }, factor(row));
            each_vector!(<T as Real>::Vector<S>, width, |at| at.store(to, at.load(values) * Vector::splat(factor)));
        });
    }
}

struct Problem {
    options: Attention,
    q: Stack,
    k: Stack,
    v: Stack,
    mask: Option<Stack>,
    /// The number of queries in a tile.
    block: usize,
}

/// Cuts one scratch buffer into slices of these lengths.
fn carve<T: Real, const N: usize>(buffer: &mut Option<Buffer>, lens: [usize; N]) -> Result<[&mut [T]; N]> {
    // Each starts on a cache line.
    let room = |len: usize| len.next_multiple_of(16);
    let mut rest = buffer.insert(Buffer::scratch::<T>(lens.map(room).iter().sum())?).as_mut_slice::<T>();
    Ok(lens.map(|len| &mut rest.split_off_mut(..room(len)).unwrap_or_default()[..len]))
}

/// `0..len` in ranges of `size`.
fn blocks(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

impl Problem {
    fn new<T: Real>(options: &Attention, [q, k, v]: [&Array; 3], mask: Option<&Array>) -> Result<Self> {
        let (q, k, v) = (Stack::new::<T>(q)?, Stack::new::<T>(k)?, Stack::new::<T>(v)?);
        // Narrower tiles waste less on the diagonal, which is much of a short causal sequence.
        let block = if options.causal && q.1.shape[0] <= 4 * QUERIES { QUERIES / 2 } else { QUERIES };
        Ok(Self { options: *options, q, k, v, mask: mask.map(Stack::new::<T>).transpose()?, block })
    }

    /// The keys that some of `queries` may see, a tile at a time.
    fn key_tiles(&self, queries: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let keys = self.k.1.shape[0];
        blocks(if self.options.causal { keys.min(queries.end) } else { keys }, KEYS)
    }

    /// Fills `tile` with the masked scores, given the transposed queries.
    fn scores<T: Real>(&self, head: usize, queries: &Range<usize>, keys: &Range<usize>, q_t: &[T], tile: &mut [T]) {
        let (count, scale) = (queries.len(), T::of(self.options.scale));
        let (k, q_t) = (self.k.rows(head, keys), Matrix::dense(q_t, self.q.1.shape[1], count));
        if let Some(mask) = &self.mask {
            let part = mask.rows::<T>(head, queries).t().block(keys.clone(), 0..count);
            if mask.1.steps[0] == 0 {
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

    fn forward<T: Real>(&self, model: &Array) -> Result<[Array; 2]> {
        let ([len, depth], width) = (self.q.1.shape, self.v.1.shape[1]);
        let mut result = Sink::<T>::allocate(model, width)?;
        let mut statistics = Array::empty(T::DTYPE, &[&model.shape()[..model.layout.rank() - 1], &[2]].concat())?;
        let (out, stats) = (Sink::<T>::new(&mut result), Disjoint::<T>::new(statistics.data_mut()));
        let per_head = len.div_ceil(4 * QUERIES);
        threads::try_for_each(self.q.1.walk.numel() * per_head, |task| {
            let (head, first, mut scratch) = (task / per_head, task % per_head * 4 * QUERIES, None);
            let [q_t, tile, total] = carve(&mut scratch, [depth, KEYS, width].map(|rows| rows * self.block))?;
            for queries in blocks(len, self.block).skip(first / self.block).take(4 * QUERIES / self.block) {
                let (count, mut running) = (queries.len(), Running::<T>::new());
                let total = &mut total[..count * width];
                copy_matrix(q_t, count, self.q.rows(head, &queries).t());
                for keys in self.key_tiles(&queries) {
                    let tile = &mut tile[..keys.len() * count];
                    self.scores(head, &queries, &keys, q_t, tile);
                    dispatch!(S => running.absorb::<S>(tile, count, if keys.start == 0 { &mut [] } else { total }));
                    let weights = Matrix::dense(tile, keys.len(), count).t();
                    accumulate(total, width, keys.start, weights, self.v.rows(head, &keys));
                }
                let inverses = running.sums.map(|sum| if sum == T::zero() { sum } else { sum.recip() });
                // SAFETY: each task has its own queries.
                let stats = unsafe {
                    out.write(head, queries.start, total, |row| inverses[row]);
                    stats.slice(2 * (head * len + queries.start), 2 * count)
                };
                for (row, stats) in stats.chunks_mut(2).enumerate() {
                    stats.copy_from_slice(&[running.peaks[row], inverses[row]]);
                }
            }
            Ok(())
        })?;
        Ok([result.cast(model.dtype)?, statistics])
    }

    fn backward<T: Real>(&self, grad: &Array, inputs: [&Array; 3], [out, stats]: [&Array; 2]) -> Result<[Array; 3]> {
        let ([len, depth], [key_count, width]) = (self.q.1.shape, self.v.1.shape);
        let (grad, out, stats) = (Stack::new::<T>(grad)?, Stack::new::<T>(out)?, stats.contiguous()?);
        let [dq, dk, dv] = inputs.map(|input| Sink::<T>::allocate(input, last_two(input.shape())[1]));
        let mut results = [dq?, dk?, dv?];
        let [dq_sink, dk_sink, dv_sink] = results.each_mut().map(Sink::<T>::new);
        let (scale, block) = (T::of(self.options.scale), self.block);
        threads::try_for_each(self.q.1.walk.numel(), |head| {
            let mut scratch = (None, None);
            let [q_t, grad_t, out_t, dq, weights, slopes] =
                carve::<T, 6>(&mut scratch.0, [depth, width, width, depth, KEYS, KEYS].map(|rows| rows * block))?;
            let [dk, dv] = carve::<T, 2>(&mut scratch.1, [key_count * depth, key_count * width])?;
            dk.fill(T::zero());
            dv.fill(T::zero());
            for queries in blocks(len, block) {
                let (count, q, grad) = (queries.len(), self.q.rows(head, &queries), grad.rows(head, &queries));
                let dq = &mut dq[..count * depth];
                copy_matrix(q_t, count, q.t());
                copy_matrix(grad_t, count, grad.t());
                copy_matrix(out_t, count, out.rows(head, &queries).t());
                let stats = &stats.data()[2 * (head * len + queries.start)..][..2 * count];
                let finals = dispatch!(S => Finals::new::<S>(stats, &grad_t[..width * count], out_t));
                for keys in self.key_tiles(&queries) {
                    let (weights, slopes) = (&mut weights[..keys.len() * count], &mut slopes[..keys.len() * count]);
                    self.scores(head, &queries, &keys, q_t, weights);
                    product(slopes, count, self.v.rows(head, &keys), Matrix::dense(grad_t, width, count));
                    dispatch!(S => finals.differentiate::<S>(weights, slopes, count));
                    let [weights, slopes] = [weights, slopes].map(|tile| Matrix::dense(tile, keys.len(), count));
                    add_product(&mut dv[keys.start * width..], width, T::one(), weights, grad);
                    add_product(&mut dk[keys.start * depth..], depth, T::one(), slopes, q);
                    accumulate(dq, depth, keys.start, slopes.t(), self.k.rows(head, &keys));
                }
                // SAFETY: each task has its own head.
                unsafe { dq_sink.write(head, queries.start, dq, |_| scale) };
            }
            // SAFETY: as above.
            unsafe {
                dk_sink.write(head, 0, dk, |_| scale);
                dv_sink.write(head, 0, dv, |_| T::one());
            }
            Ok(())
        })?;
        let [dq, dk, dv] = results.map(|result| result.cast(inputs[0].dtype));
        Ok([dq?, dk?, dv?])
    }
}

/// Sets the dense `total` to `a b` for the tile that starts at key 0, and adds to it for the later ones.
fn accumulate<T: Real>(total: &mut [T], step: usize, first_key: usize, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    if first_key == 0 { product(total, step, a, b) } else { add_product(total, step, T::one(), a, b) }
}

/// The exponential of a score less the peak. A weight too small to change a sum is zero, since its products would
/// be subnormal, and slow.
#[inline(always)]
fn weight<S: Simd, T: Real>(difference: T) -> T {
    let negligible = difference < T::of(if size_of::<T>() == 4 { -60.0 } else { -600.0 });
    math::exp::<S, T>(if negligible { T::neg_infinity() } else { difference })
}

/// Each query's softmax over the keys so far.
struct Running<T> {
    peaks: [T; QUERIES],
    sums: [T; QUERIES],
}

impl<T: Real> Running<T> {
    fn new() -> Self {
        // A finite start spares a query whose keys are all masked from subtracting infinities.
        Self { peaks: [T::min_value(); QUERIES], sums: [T::zero(); QUERIES] }
    }

    /// Turns a tile of scores into weights, and rescales the `total` of earlier tiles to the new peaks.
    #[inline(always)]
    fn absorb<S: Simd>(&mut self, tile: &mut [T], count: usize, total: &mut [T]) {
        if count == 1 {
            return self.absorb_alone::<S>(tile, total);
        }
        let mut factors = self.peaks;
        each_vector!(T::Vector<S>, count, |at| {
            let mut peak = at.load(&self.peaks);
            for row in tile.chunks_exact(count) {
                peak = at.load(row).max(peak);
            }
            at.store(&mut self.peaks, peak);
            for row in tile.chunks_exact_mut(count) {
                at.store(row, at.load(row) - peak);
            }
        });
        for value in tile.iter_mut() {
            *value = weight::<S, T>(*value);
        }
        for (factor, &peak) in factors.iter_mut().zip(&self.peaks) {
            *factor = weight::<S, T>(*factor - peak);
        }
        each_vector!(T::Vector<S>, count, |at| {
            let mut sum = T::Vector::<S>::zero();
            for row in tile.chunks_exact(count) {
                sum = sum + at.load(row);
            }
            sum = at.load(&self.sums).mul_add(at.load(&factors), sum);
            at.store(&mut self.sums, sum);
        });
        for (row, &factor) in total.chunks_mut((total.len() / count).max(1)).zip(&factors) {
            each_vector!(T::Vector<S>, row.len(), |at| at.store(row, at.load(row) * Vector::splat(factor)));
        }
    }

    /// [`absorb`](Self::absorb) for one query, as in decoding. The lanes are keys here, or all but one would be idle.
    #[inline(always)]
    fn absorb_alone<S: Simd>(&mut self, scores: &mut [T], total: &mut [T]) {
        let peak = self.peaks[0].max(largest::<S, T>(scores));
        let factor = weight::<S, T>(self.peaks[0] - peak);
        for score in scores.iter_mut() {
            *score = weight::<S, T>(*score - peak);
        }
        let [sum] = sums!(T::Vector<S>, scores.len(), 1, |at| [at.load(scores)]);
        (self.peaks[0], self.sums[0]) = (peak, self.sums[0] * factor + T::of(sum));
        total.iter_mut().for_each(|value| *value *= factor);
    }
}

/// What backward knows of each query's softmax.
struct Finals<T> {
    peaks: [T; QUERIES],
    inverses: [T; QUERIES],
    /// The dot product of the output and its gradient, which is the weighted mean of the weights' gradients.
    means: [T; QUERIES],
}

impl<T: Real> Finals<T> {
    #[inline(always)]
    fn new<S: Simd>(stats: &[T], grad_t: &[T], out_t: &[T]) -> Self {
        let ([mut peaks, mut inverses, mut means], count) = ([[T::zero(); QUERIES]; 3], stats.len() / 2);
        for (query, stats) in stats.chunks_exact(2).enumerate() {
            (peaks[query], inverses[query]) = (stats[0], stats[1]);
        }
        each_vector!(T::Vector<S>, count, |at| {
            let mut mean = T::Vector::<S>::zero();
            for (grad, out) in grad_t.chunks_exact(count).zip(out_t.chunks_exact(count)) {
                mean = at.load(grad).mul_add(at.load(out), mean);
            }
            at.store(&mut means, mean);
        });
        Self { peaks, inverses, means }
    }

    /// Turns scores into `weights`, and the weights' gradients in `slopes` into the scores'.
    #[inline(always)]
    fn differentiate<S: Simd>(&self, weights: &mut [T], slopes: &mut [T], count: usize) {
        for row in weights.chunks_exact_mut(count) {
            each_vector!(T::Vector<S>, count, |at| at.store(row, at.load(row) - at.load(&self.peaks)));
        }
        for value in weights.iter_mut() {
            *value = weight::<S, T>(*value);
        }
        for (weights, slopes) in weights.chunks_exact_mut(count).zip(slopes.chunks_exact_mut(count)) {
            each_vector!(T::Vector<S>, count, |at| {
                let weight = at.load(weights) * at.load(&self.inverses);
                at.store(weights, weight);
                at.store(slopes, weight * (at.load(slopes) - at.load(&self.means)));
            });
        }
    }
}
