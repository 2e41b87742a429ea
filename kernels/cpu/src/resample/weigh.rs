//! The resampler's inner loops: weighted sums of rows, or of single elements in the innermost dimension.
//!
//! A sum has as few as two terms, so a bounds check on each would double its cost. [`run`] checks the table once.

use std::ops::Range;

use super::Pass;
use crate::iterate::narrower;
use crate::simd::{Simd, Vector, dispatch};
use crate::threads::{self, GRAIN};
use crate::{Array, Real, Result};

/// How many lines share one reading of the taps, when the resampled dimension is the innermost. Their sums are
/// independent, which hides the latency of a multiply-add, and more would not fit the registers.
pub(super) const LINES: usize = 8;

/// Runs all passes with their weights rounded to `T`.
pub(super) fn run<T: Real>(passes: &[Pass], x: &[T], out: &mut [T]) -> Result<()> {
    let round = |Pass { taps, inputs, .. }: &Pass| {
        let mut rounded = Array::empty(T::DTYPE, &[taps.weights.len()])?;
        let last_source = dispatch!(_S => taps.sources.iter().fold(0, |last, &source| last.max(source)));
        assert!(last_source < *inputs, "a filter reads only its input");
        threads::for_chunks(rounded.bytes_mut(), GRAIN * size_of::<T>(), |piece, bytes| {
            narrower::<f64>(T::DTYPE)(&taps.weights[piece * GRAIN..][..bytes.len() / size_of::<T>()], bytes);
        });
        Ok(rounded)
    };
    let weights = passes.iter().map(round).collect::<Result<Vec<_>>>()?;
    super::run(passes, x, out, &|pass, x, first, out| {
        let table =
            Table { starts: &pass.taps.starts, sources: &pass.taps.sources, weights: weights[pass.number].data() };
        match pass.width {
            1 => dispatch!(S => table.elements::<S>(pass, x, first, out)),
            _ => dispatch!(S => table.rows::<S>(pass, x, first, out)),
        }
    })
}

/// A pass's taps, whose sources are all below its `inputs`.
#[derive(Clone, Copy)]
struct Table<'a, T> {
    starts: &'a [usize],
    sources: &'a [usize],
    weights: &'a [T],
}

impl<'a, T: Real> Table<'a, T> {
    /// The sources and weights of each of `rows`.
    #[inline(always)]
    fn terms(self, rows: Range<usize>) -> impl Iterator<Item = (&'a [usize], &'a [T])> {
        let weights = &self.weights[..self.sources.len()];
        let bounds = self.starts[rows.start..=rows.end].windows(2);
        bounds.map(move |bounds| (&self.sources[bounds[0]..bounds[1]], &weights[bounds[0]..bounds[1]]))
    }

    /// A pass of width 1.
    #[inline(always)]
    fn elements<S: Simd>(self, pass: &Pass, x: &[T], mut first: usize, mut out: &mut [T]) {
        let rows = pass.rows;
        while first.is_multiple_of(rows)
            && let Some(group) = out.split_off_mut(..LINES * rows)
        {
            self.lines::<S, LINES>(&x[first / rows * pass.inputs..], pass.inputs, 0..rows, group);
            first += group.len();
        }
        for (line, rows, out) in pass.lines(x, first, out) {
            self.lines::<S, 1>(line, pass.inputs, rows, out);
        }
    }

    /// The same `rows` of `N` neighbouring lines of `inputs` elements.
    #[inline(always)]
    fn lines<S: Simd, const N: usize>(self, x: &[T], inputs: usize, rows: Range<usize>, out: &mut [T]) {
        let count = rows.len();
        let x = x[..N * inputs].as_ptr();
        let out = out[..N * count].as_mut_ptr();
        for (at, (sources, weights)) in self.terms(rows).enumerate() {
            let mut sums = [T::zero(); N];
            for (&source, &weight) in sources.iter().zip(weights) {
                for (line, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `source < inputs` and `line < N`.
                    *sum = S::mul_add(unsafe { *x.add(source).add(line * inputs) }, weight, *sum);
                }
            }
            for (line, sum) in sums.into_iter().enumerate() {
                // SAFETY: `at < count` and `line < N`.
                unsafe { *out.add(at).add(line * count) = sum };
            }
        }
    }

    /// A pass of any width.
    #[inline(always)]
    fn rows<S: Simd>(self, pass: &Pass, x: &[T], first: usize, out: &mut [T]) {
        let width = pass.width;
        for (line, rows, out) in pass.lines(x, first, out) {
            let line = &line[..pass.inputs * width];
            let done = self.columns::<S, 4>(line, width, 0, rows.clone(), out);
            let done = self.columns::<S, 2>(line, width, done, rows.clone(), out);
            let done = self.columns::<S, 1>(line, width, done, rows.clone(), out);
            if done == width {
                continue;
            }
            for (at, (sources, weights)) in self.terms(rows).enumerate() {
                let mut sum = T::Vector::<S>::zero();
                for (&source, &weight) in sources.iter().zip(weights) {
                    let values = T::Vector::<S>::load_partial(&line[source * width..][done..width]);
                    sum = values.mul_add(Vector::splat(weight), sum);
                }
                sum.store_partial(&mut out[at * width..][done..width]);
            }
        }
    }

    /// Fills `rows` from column `start` on, `N` vectors at a time while that many fit. Returns the next column.
    #[inline(always)]
    fn columns<S: Simd, const N: usize>(
        self,
        line: &[T],
        width: usize,
        start: usize,
        rows: Range<usize>,
        out: &mut [T],
    ) -> usize {
        let lanes = T::Vector::<S>::LANES;
        let end = width - (width - start) % (N * lanes);
        if start == end {
            return end;
        }
        let out = out[..rows.len() * width].as_mut_ptr();
        for (at, (sources, weights)) in self.terms(rows).enumerate() {
            let mut column = start;
            while column < end {
                let mut sums = [T::Vector::<S>::zero(); N];
                for (&source, &weight) in sources.iter().zip(weights) {
                    for (i, sum) in sums.iter_mut().enumerate() {
                        // SAFETY: `line` has `inputs` rows, `source` is one of them, and the vector ends by `end`.
                        let values =
                            unsafe { T::Vector::<S>::read(line.as_ptr().add(source * width + column + i * lanes)) };
                        *sum = values.mul_add(Vector::splat(weight), *sum);
                    }
                }
                for (i, sum) in sums.into_iter().enumerate() {
                    // SAFETY: `out` has a row `at`, and the vector ends by `end`.
                    unsafe { sum.write(out.add(at * width + column + i * lanes)) };
                }
                column += N * lanes;
            }
        }
        end
    }
}
