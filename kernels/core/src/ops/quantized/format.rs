//! GGML's block formats, as one table.
//!
//! A block holds groups of small integers, the levels. A value is `scale * level + offset`, with one scale and
//! offset per group. The K formats have many groups, whose scales are themselves multiples of one number.

use std::fmt;
use std::str::FromStr;

/// How a quantized tensor stores its values. Each has the layout of the GGML type of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum QFormat {
    /// 4.5 bits a value, in blocks of 32 with a scale.
    Q4_0,
    /// 5 bits a value, in blocks of 32 with a scale and an offset.
    Q4_1,
    /// 5.5 bits a value, in blocks of 32 with a scale.
    Q5_0,
    /// 6 bits a value, in blocks of 32 with a scale and an offset.
    Q5_1,
    /// 8.5 bits a value, in blocks of 32 with a scale.
    Q8_0,
    /// 9 bits a value: `Q8_0` with the sum of each block.
    Q8_1,
    /// 2.6 bits a value, in blocks of 256.
    Q2K,
    /// 3.4 bits a value, in blocks of 256.
    Q3K,
    /// 4.5 bits a value, in blocks of 256.
    Q4K,
    /// 5.5 bits a value, in blocks of 256.
    Q5K,
    /// 6.6 bits a value, in blocks of 256.
    Q6K,
    /// 9.1 bits a value, in blocks of 256 with partial sums.
    Q8K,
    /// Plain half precision.
    F16,
    /// Plain single precision.
    F32,
}

use QFormat::*;

impl QFormat {
    /// Every format.
    pub const ALL: &[QFormat] = &[Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K, F16, F32];

    /// The values in one block. A quantized tensor's last dimension is a multiple of it.
    pub const fn block_len(self) -> usize {
        if matches!(self, F16 | F32) { 1 } else { BLOCKS[self as usize].len }
    }

    /// The bytes that one block takes.
    pub const fn block_bytes(self) -> usize {
        match self {
            F16 => 2,
            F32 => 4,
            _ => BLOCKS[self as usize].bytes,
        }
    }
}

impl fmt::Display for QFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Takes a name in any letter case. GGML's `Q4_K` is `q4k` too.
impl FromStr for QFormat {
    type Err = ParseQFormatError;

    fn from_str(text: &str) -> Result<Self, ParseQFormatError> {
        let wanted = text.to_lowercase().replace("_k", "k");
        let found = Self::ALL.iter().find(|format| format.to_string() == wanted);
        found.copied().ok_or_else(|| ParseQFormatError(text.into()))
    }
}

/// The error for a name that no [`QFormat`] has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseQFormatError(String);

impl fmt::Display for ParseQFormatError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<String> = QFormat::ALL.iter().map(QFormat::to_string).collect();
        write!(f, "{:?} is not a quantized format: choose from {}", self.0, names.join(", "))
    }
}

impl std::error::Error for ParseQFormatError {}

/// The most values in a block.
pub const MOST_VALUES: usize = 256;
/// The most groups in a block.
pub const MOST_GROUPS: usize = 16;

/// The layout of one block of `len` values. Positions are in bytes.
#[allow(missing_docs, reason = "the comment above covers the fields")]
pub struct Block {
    pub len: usize,
    pub bytes: usize,
    /// The values that share a scale.
    pub group: usize,
    pub levels: Integers,
    pub scales: Scales,
}

/// Integers whose low and high bits lie apart. `zero` is the stored form of 0.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the comment above covers the fields")]
pub struct Integers {
    pub low: Plane,
    pub high: Option<Plane>,
    pub zero: u8,
}

/// Bit fields from position `at`: `run` neighbours fill the lowest bits of `run` bytes, the next ones the bits
/// above those, and so on until the bytes are full. Fields of 8 bits are signed.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the comment above covers the fields")]
pub struct Plane {
    pub at: usize,
    pub bits: usize,
    pub run: usize,
}

/// Where the scales and offsets lie.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the comment above covers the fields")]
pub enum Scales {
    /// The block starts with an `f16` scale.
    Half,
    /// The block starts with an `f16` scale and an `f16` offset.
    HalfAndOffset,
    /// The block starts with an `f16` scale and the `f16` sum of its values.
    HalfAndSum,
    /// The block starts with an `f32` scale, and ends with the `i16` sum of every 16 levels.
    SingleAndSums,
    /// Signed multiples of the `f16` at `unit`.
    Signed { unit: usize, multiples: Integers },
    /// The block starts with a byte per group: 4-bit multiples of the `f16` at `units`, for the scale, and of the
    /// one after it, for the negated offset.
    Nibbles { units: usize },
    /// The block starts with those two units. Twelve bytes of 6-bit multiples follow.
    SixBits,
}

const fn plane(at: usize, bits: usize, run: usize) -> Plane {
    Plane { at, bits, run }
}

const fn whole(low: Plane, zero: u8) -> Integers {
    Integers { low, high: None, zero }
}

const fn split(low: Plane, high: Plane, zero: u8) -> Integers {
    Integers { low, high: Some(high), zero }
}

const fn block(len: usize, bytes: usize, group: usize, levels: Integers, scales: Scales) -> Block {
    Block { len, bytes, group, levels, scales }
}

const Q3K_SCALES: Scales = Scales::Signed { unit: 108, multiples: split(plane(96, 4, 8), plane(104, 2, 4), 32) };
const Q6K_SCALES: Scales = Scales::Signed { unit: 208, multiples: whole(plane(192, 8, 16), 0) };

/// In the order of [`QFormat`].
pub const BLOCKS: [Block; 12] = [
    block(32, 18, 32, whole(plane(2, 4, 16), 8), Scales::Half),
    block(32, 20, 32, whole(plane(4, 4, 16), 0), Scales::HalfAndOffset),
    block(32, 22, 32, split(plane(6, 4, 16), plane(2, 1, 1), 16), Scales::Half),
    block(32, 24, 32, split(plane(8, 4, 16), plane(4, 1, 1), 0), Scales::HalfAndOffset),
    block(32, 34, 32, whole(plane(2, 8, 32), 0), Scales::Half),
    block(32, 36, 32, whole(plane(4, 8, 32), 0), Scales::HalfAndSum),
    block(256, 84, 16, whole(plane(16, 2, 32), 0), Scales::Nibbles { units: 80 }),
    block(256, 110, 16, split(plane(32, 2, 32), plane(0, 1, 32), 4), Q3K_SCALES),
    block(256, 144, 32, whole(plane(16, 4, 32), 0), Scales::SixBits),
    block(256, 176, 32, split(plane(48, 4, 32), plane(16, 1, 32), 0), Scales::SixBits),
    block(256, 210, 16, split(plane(0, 4, 64), plane(128, 2, 32), 32), Q6K_SCALES),
    block(256, 292, 256, whole(plane(4, 8, 256), 0), Scales::SingleAndSums),
];

impl Block {
    /// Whether a value is `scale * level + offset`, and not just `scale * level`.
    #[inline]
    pub const fn has_offsets(&self) -> bool {
        matches!(self.scales, Scales::HalfAndOffset | Scales::Nibbles { .. } | Scales::SixBits)
    }
}
