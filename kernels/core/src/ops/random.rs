//! Random arrays, as a pure function of a key, a counter and each element's row-major position.
//!
//! Word `i` of a [`Stream`] is word `i % 4` of Philox4x32-10 (Salmon et al., 2011) at block `counter + i / 4`.
//! Element `i` takes word `i`; where [`Distribution::words`] is two, it takes words `2i` and `2i + 1`, low first.
//! Nothing is carried from one element to the next, so threads and other devices draw the same values.

use half::{bf16, f16};

use crate::DType;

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
            let a = 0xD251_1F53 * words[0] as u64;
            let b = 0xCD9E_8D57 * words[2] as u64;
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
