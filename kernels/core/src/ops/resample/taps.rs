//! A filter written out as a sparse matrix, which every back end multiplies by.

use std::ops::Range;

use super::Filter;
use crate::{DType, Error, Result};

/// How one dimension is resampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Axis {
    /// The dimension.
    pub dim: usize,
    /// Its size before the filter.
    pub inputs: usize,
    /// Its size after the filter.
    pub outputs: usize,
    /// The map from the one to the other.
    pub filter: Filter,
    /// Whether the transposed map is meant, from `outputs` back to `inputs`. That is the filter's backward pass.
    pub transposed: bool,
    /// Whether weights are rounded to 16-bit fixed point, as PyTorch's are for `u8` images.
    pub fixed_point: bool,
}

impl Axis {
    /// A filter applied forward, with exact weights.
    pub fn new(dim: usize, inputs: usize, outputs: usize, filter: Filter) -> Self {
        Self { dim, inputs, outputs, filter, transposed: false, fixed_point: false }
    }

    /// The adjoint map.
    pub fn transpose(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    /// The size of the dimension in the result.
    pub fn result_size(&self) -> usize {
        if self.transposed { self.inputs } else { self.outputs }
    }

    /// Whether each result is a copy of one element, so that the dtype does not matter.
    pub fn selects(&self) -> bool {
        self.filter.selects() && (!self.transposed || self.filter == Filter::Reverse)
    }

    /// The matrix for data of `dtype`, which decides the precision of positions.
    pub fn taps(&self, dtype: DType) -> Result<Taps> {
        let row = |at, tap: &mut dyn FnMut(usize, f64)| match dtype.to_real() {
            DType::F64 => self.filter.taps::<f64>(at, self.inputs, self.outputs, tap),
            _ => self.filter.taps::<f32>(at, self.inputs, self.outputs, tap),
        };
        let mut taps = Taps { starts: filled(self.outputs + 1, 0)?, sources: Vec::new(), weights: Vec::new() };
        // Nearly every row has a term.
        let mut fits = taps.sources.try_reserve(self.outputs).is_ok() && taps.weights.try_reserve(self.outputs).is_ok();
        for at in 0..self.outputs {
            row(at, &mut |source, weight| {
                fits = fits && taps.sources.try_reserve(1).is_ok() && taps.weights.try_reserve(1).is_ok();
                if fits {
                    taps.sources.push(source);
                    taps.weights.push(weight);
                }
            });
            if !fits {
                return Err(Error::OutOfMemory(2 * size_of::<usize>() * taps.sources.len().max(self.outputs)));
            }
            taps.starts[at + 1] = taps.sources.len();
        }
        if self.fixed_point {
            taps.round_weights();
        }
        if self.transposed { taps.transpose(self.inputs) } else { Ok(taps) }
    }
}

/// A matrix in compressed rows: result `i` is the sum of `weights[t] * x[sources[t]]` over `t` in
/// `starts[i]..starts[i + 1]`.
#[derive(Clone, Debug, Default)]
pub struct Taps {
    /// Where each row begins, and then where the last ends.
    pub starts: Vec<usize>,
    /// The position that each term reads.
    pub sources: Vec<usize>,
    /// The factor of each term.
    pub weights: Vec<f64>,
}

impl Taps {
    /// The number of results.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// The terms of one result.
    #[inline(always)]
    pub fn row(&self, at: usize) -> Range<usize> {
        self.starts[at]..self.starts[at + 1]
    }

    /// A counting sort of the terms by source, which keeps each new row in ascending order.
    fn transpose(&self, columns: usize) -> Result<Self> {
        let count = self.sources.len();
        let mut starts = filled(columns + 1, 0)?;
        let mut sources = filled(count, 0)?;
        let mut weights = filled(count, 0.0)?;
        self.sources.iter().for_each(|&source| starts[source] += 1);
        (0..columns).for_each(|column| starts[column + 1] += starts[column]);
        for at in (0..self.rows()).rev() {
            for term in self.row(at).rev() {
                let slot = &mut starts[self.sources[term]];
                *slot -= 1;
                sources[*slot] = at;
                weights[*slot] = self.weights[term];
            }
        }
        Ok(Self { starts, sources, weights })
    }

    /// Merges repeated sources, and rounds to the finest binary fraction that lets every weight fit in an `i16`.
    fn round_weights(&mut self) {
        let mut largest = 0.0f64;
        for at in 0..self.rows() {
            for term in self.row(at) {
                if term > self.starts[at] && self.sources[term - 1] == self.sources[term] {
                    self.weights[term] += std::mem::take(&mut self.weights[term - 1]);
                }
                largest = largest.max(self.weights[term]);
            }
        }
        let bits = (0..22).find(|bits| (largest * f64::from(2 << bits)).round() > f64::from(i16::MAX)).unwrap_or(22);
        let unit = f64::from(1 << bits);
        self.weights.iter_mut().for_each(|weight| *weight = (*weight * unit).round() / unit);
    }
}

/// `vec![value; len]`, with an error in place of an abort.
fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(len.saturating_mul(size_of::<T>())))?;
    values.resize(len, value);
    Ok(values)
}
