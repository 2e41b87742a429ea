//! Random arrays, as a pure function of a key, a counter and each element's row-major position.
//!
//! Word `i` of a [`Stream`] is word `i % 4` of Philox4x32-10 (Salmon et al., 2011) at block `counter + i / 4`.
//! Element `i` takes word `i`; where [`Distribution::words`] is two, it takes words `2i` and `2i + 1`, low first.
//! Nothing is carried from one element to the next, so threads and other devices draw the same values.

use half::{bf16, f16};

use crate::iterate::{TILE, narrower};
use crate::simd::{Simd, dispatch, math};
use crate::threads::{self, GRAIN};
use crate::{Array, DType, Real, Result, Wide};

/// A position in the sequence of random words that a key selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    /// Which sequence.
    pub key: u64,
    /// The next block of four words.
    pub counter: u64,
}

impl Stream {
    /// The same sequence, this many blocks later.
    #[inline(always)]
    pub fn skip(self, blocks: u64) -> Self {
        Self { counter: self.counter.wrapping_add(blocks), ..self }
    }

    /// The next four words. The upper half of Philox's counter is zero.
    #[inline(always)]
    pub fn block(self) -> [u32; 4] {
        let mut words = [self.counter as u32, (self.counter >> 32) as u32, 0, 0];
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        let mut round = 0;
        while round < 10 {
            let (a, b) = (0xD251_1F53 * words[0] as u64, 0xCD9E_8D57 * words[2] as u64);
            words = [(b >> 32) as u32 ^ words[1] ^ key[0], b as u32, (a >> 32) as u32 ^ words[3] ^ key[1], a as u32];
            key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
            round += 1;
        }
        words
    }
}

/// How random words become elements. Below, `u` is the top 24 bits of a word, or 53 of two, scaled to `[0, 1)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// `low + u * (high - low)`, at most [`uniform_limit`]. For floating-point dtypes.
    Uniform {
        /// The least value.
        low: f64,
        /// The bound that no value reaches.
        high: f64,
    },
    /// Box and Muller's transform, for floating-point dtypes. Elements `2j` and `2j + 1` are the cosine and sine of
    /// `2πu` of the second, times `sqrt(-2 ln(1 - u))` of the first.
    Normal {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        std: f64,
    },
    /// `value` where a word is below `p * 2³²` truncated, and otherwise zero: a coin, or dropout's mask.
    Bernoulli {
        /// The probability of `value`.
        p: f64,
        /// What a success stores.
        value: f64,
    },
    /// `low` plus the upper half of the product of two words and `high - low + 1`.
    Integers {
        /// The least value.
        low: i64,
        /// The greatest value.
        high: i64,
    },
}

impl Distribution {
    /// The words that one element takes.
    pub fn words(self, dtype: DType) -> usize {
        match self {
            Self::Uniform { .. } | Self::Normal { .. } if dtype == DType::F64 => 2,
            Self::Uniform { .. } | Self::Normal { .. } | Self::Bernoulli { .. } => 1,
            Self::Integers { .. } => 2,
        }
    }

    /// The blocks that `count` elements take.
    pub fn blocks(self, dtype: DType, count: usize) -> u64 {
        count.div_ceil(4 / self.words(dtype)) as u64
    }
}

/// The greatest value of a floating-point dtype below `high`, or `low` if that is greater. Capping draws at it
/// keeps rounding from reaching `high`.
pub fn uniform_limit(low: f64, high: f64, dtype: DType) -> f64 {
    let step = |bits: u16| if high > 0.0 { bits.saturating_sub(1) } else { (bits | 0x8000) + 1 };
    let (nearest, before) = match dtype {
        DType::F16 => (f16::from_f64(high).into(), f16::from_bits(step(f16::from_f64(high).to_bits())).into()),
        DType::BF16 => (bf16::from_f64(high).into(), bf16::from_bits(step(bf16::from_f64(high).to_bits())).into()),
        DType::F32 => (f64::from(high as f32), f64::from((high as f32).next_down())),
        _ => (high, high.next_down()),
    };
    low.max(if nearest < high { nearest } else { before })
}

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
        let (narrow, size) = (narrower::<W>(out.dtype), out.dtype.size());
        threads::for_chunks(out.bytes_mut(), GRAIN * size, |piece, bytes| {
            let (mut blocks, mut tile) = ([[0; 4]; TILE / 2], [W::zero(); TILE]);
            for (index, bytes) in bytes.chunks_mut(TILE * size).enumerate() {
                let (start, len) = (piece * GRAIN + index * TILE, bytes.len() / size);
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
                (*first, *second) = (mean + radius * cos, mean + radius * sin);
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
    let (threshold, failure) = ((p * (1u64 << 32) as f64) as u32, if p < 1.0 { T::zero() } else { value });
    source.draw::<T>(out, &|words, tile| {
        dispatch!(_S => {
            // Copies, so that the compiler sees that the stores below leave them alone.
            let (threshold, success, failure) = (threshold, value, failure);
            for (to, &word) in tile.iter_mut().zip(words) {
                *to = if word < threshold { success } else { failure };
            }
        })
    });
}
