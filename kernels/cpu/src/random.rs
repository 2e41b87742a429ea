//! Fills arrays with the draws that [`tapegrad_core::ops::random`] defines, a tile of words at a time.

use tapegrad_core::ops::attention::Dropout;
use tapegrad_core::ops::random::{Distribution, Stream, uniform_limit};

use crate::iterate::{TILE, narrower};
use crate::simd::{Simd, dispatch, math};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Real, Result, Wide};

/// A row-major array of independent draws.
pub fn fill(distribution: Distribution, stream: Stream, dtype: DType, shape: &[usize]) -> Result<Array> {
    let mut out = Array::empty(dtype, shape)?;
    let source = Source { stream, words: distribution.words(dtype) };
    match distribution {
        Distribution::Uniform { low, high } if dtype == DType::F64 => uniform::<f64>(source, low, high, &mut out),
        Distribution::Uniform { low, high } => uniform::<f32>(source, low, high, &mut out),
        Distribution::Normal { mean, std } if dtype == DType::F64 => normal::<f64>(source, mean, std, &mut out),
        Distribution::Normal { mean, std } => normal::<f32>(source, mean, std, &mut out),
        Distribution::Bernoulli { p, value } if dtype.to_real() == DType::F64 => coins(source, p, value, &mut out),
        Distribution::Bernoulli { p, value } => coins(source, p, value as f32, &mut out),
        Distribution::Integers { low, high } => source.draw::<i64>(&mut out, &|words, tile| {
            let count = u128::from(high.abs_diff(low)) + 1;
            for (to, pair) in tile.iter_mut().zip(words.as_chunks().0) {
                *to = low.wrapping_add(((u128::from(join(pair)) * count) >> 64) as i64);
            }
        }),
    }
    Ok(out)
}

#[derive(Clone, Copy)]
struct Source {
    stream: Stream,
    /// Per element.
    words: usize,
}

/// Makes a tile of values from its words. Both hold a whole number of blocks.
type Transform<'a, W> = dyn Fn(&[u32], &mut [W]) + Sync + 'a;

impl Source {
    fn draw<W: Wide>(self, out: &mut Array, transform: &Transform<'_, W>) {
        let narrow = narrower::<W>(out.dtype);
        let size = out.dtype.size();
        threads::for_chunks(out.bytes_mut(), GRAIN * size, |piece, bytes| {
            let mut blocks = [[0; 4]; TILE / 2];
            let mut tile = [W::zero(); TILE];
            for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
                let start = piece * GRAIN + index * TILE;
                let len = bytes.len() / size;
                let blocks = &mut blocks[..(len * self.words).div_ceil(4)];
                generate(self.stream.skip((start * self.words / 4) as u64), blocks);
                transform(blocks.as_flattened(), &mut tile[..4 * blocks.len() / self.words]);
                narrow(&tile[..len], bytes);
            }
        });
    }
}

fn generate(stream: Stream, blocks: &mut [[u32; 4]]) {
    dispatch!(_S => for (index, block) in blocks.iter_mut().enumerate() {
        *block = stream.skip(index as u64).block();
    });
}

#[inline(always)]
fn join(&[low, high]: &[u32; 2]) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

/// Stores each element's `u` in `tile`.
#[inline(always)]
fn units<T: Real>(words: &[u32], tile: &mut [T]) {
    if T::DTYPE == DType::F32 {
        for (to, word) in tile.iter_mut().zip(words) {
            *to = T::narrow((word >> 8) as i32 as f32 / (1 << 24) as f32);
        }
    } else {
        for (to, pair) in tile.iter_mut().zip(words.as_chunks().0) {
            *to = T::narrow((join(pair) >> 11) as i64 as f64 / (1u64 << 53) as f64);
        }
    }
}

fn uniform<T: Real>(source: Source, low: f64, high: f64, out: &mut Array) {
    let [low, width, limit] = [low, high - low, uniform_limit(low, high, out.dtype)].map(T::of);
    source.draw::<T>(out, &|words, tile| {
        dispatch!(_S => {
            units(words, tile);
            tile.iter_mut().for_each(|u| *u = limit.min(low + *u * width));
        })
    });
}

fn normal<T: Real>(source: Source, mean: f64, std: f64, out: &mut Array) {
    let [mean, std] = [mean, std].map(T::of);
    source.draw::<T>(out, &|words, tile| {
        dispatch!(S => {
            units(words, tile);
            for [first, second] in tile.as_chunks_mut().0 {
                let radius = std * (T::of(-2.0) * math::log::<S, T>(T::one() - *first)).sqrt();
                let (sin, cos) = on_circle::<S, T>(*second);
                *first = mean + radius * cos;
                *second = mean + radius * sin;
            }
        })
    });
}

/// The sine and cosine of `2πu`, for `u` in `[0, 1)`.
#[inline(always)]
fn on_circle<S: Simd, T: Real>(u: T) -> (T, T) {
    if T::DTYPE == DType::F64 {
        return (u * T::TAU()).sin_cos();
    }
    let (sin, cos) = math::sin_cos_turns::<S, T>(u);
    (T::narrow(sin), T::narrow(cos))
}

fn coins<T: Real>(source: Source, p: f64, value: T, out: &mut Array) {
    source.draw::<T>(out, &|words, tile| toss(words, p, value, tile));
}

fn toss<T: Real>(words: &[u32], p: f64, value: T, tile: &mut [T]) {
    dispatch!(_S => {
        // Copies, so that the compiler sees that the stores below leave them alone.
        let threshold = (p * (1u64 << 32) as f64) as u32;
        let success = value;
        let failure = if p < 1.0 { T::zero() } else { value };
        for (to, &word) in tile.iter_mut().zip(words) {
            *to = if word < threshold { success } else { failure };
        }
    })
}

/// Fills each of `rows`, which have at most [`TILE`] elements, with a dropout mask from its position on.
pub(crate) fn mask_rows<'a, T: Real>(dropout: Dropout, rows: impl Iterator<Item = (usize, &'a mut [T])>) {
    /// The generator's loop is vectorised for whole batches of this many blocks.
    const BATCH: usize = 8;

    let Distribution::Bernoulli { p, value } = dropout.distribution else { unreachable!("a mask is made of coins") };
    let mut blocks = [[0; 4]; TILE / 4 + BATCH];
    for (start, row) in rows {
        let blocks = &mut blocks[..(start % 4 + row.len()).div_ceil(4).next_multiple_of(BATCH)];
        generate(dropout.stream.skip(start as u64 / 4), blocks);
        toss(&blocks.as_flattened()[start % 4..], p, T::of(value), row);
    }
}
