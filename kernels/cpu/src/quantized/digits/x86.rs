//! The kernel for AVX2, which multiplies unsigned bytes by signed ones and adds neighbours in 16 bits.
//!
//! It takes eight rows of weights at once, and transposes their levels so that each row has one 32-bit lane. A block's
//! sums are then converted and scaled for all eight together. Levels stay as they are stored, without a sign, and the
//! stored form of zero is taken off afterwards.

use std::arch::x86_64::*;
use std::mem::transmute;

use bytemuck::{cast, pod_read_unaligned};
use tapegrad_core::ops::quantized::{BLOCKS, Block, Plane, Scales};

use super::panels::{ByteProducts, MOST_ROWS, MicroKernel, micro_kernel, multiply_panel};
use super::{CHUNK, Digits, ROUNDED, RUN};
use crate::quantized::ROWS;
use crate::quantized::decode::{AHEAD, Groups, HALVES, ReadPlane};
use crate::simd::x86::{Avx2, Avx512Bytes, F32x8, F32x16};
use crate::simd::{Level, prefetch};

/// Repeats `$body` for each value of a constant. Left to itself, the compiler would keep a loop, and work out the
/// positions and shifts of the fields at run time.
macro_rules! unrolled {
    ($name:ident in [$($value:literal)*] $body:block) => {$({
        const $name: usize = $value;
        $body
    })*};
}

/// One block of each row.
struct Blocks<'a> {
    /// From the first row's block to the end of the last row.
    bytes: &'a [u8],
    row_bytes: usize,
    block_bytes: usize,
}

impl<'a> Blocks<'a> {
    #[inline(always)]
    fn of_row(&self, row: usize) -> &'a [u8] {
        assert!(row < ROWS);
        // SAFETY: `bytes` has each row's block.
        unsafe { self.bytes.get_unchecked(row * self.row_bytes..).get_unchecked(..self.block_bytes) }
    }

    /// The two bytes at one position of each block. Each load starts where it puts its pair in the right lane, so a
    /// blend can take the place of two shuffles, of which the loop has too many.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn pairs_at(&self, at: usize) -> __m128i {
        /// A longer block's product is bound by memory, where the wider loads make it about a twentieth slower.
        const LONGEST_BLENDED: usize = 32;

        if self.block_bytes > LONGEST_BLENDED {
            return cast::<[u16; ROWS], _>(std::array::from_fn(|row| {
                pod_read_unaligned(&self.of_row(row)[at..at + 2])
            }));
        }
        assert!(at + size_of::<__m128i>() <= self.block_bytes);
        // SAFETY: a load ends within its row's block. A row is longer than a pair, so it starts within `bytes`.
        let load = |row: usize| unsafe {
            _mm_loadu_si128(self.bytes.as_ptr().add(row * self.row_bytes + at - 2 * row).cast())
        };
        let mut pairs = load(0);
        unrolled!(ROW in [1 2 3 4 5 6 7] {
            pairs = _mm_blend_epi16::<{ 1 << ROW }>(pairs, load(ROW));
        });
        pairs
    }
}

/// With three digits, floats are as quick for levels of eight bits, and for all levels with AVX-512, which looks
/// sixteen up at once.
pub(super) fn serves(format: &Block, digits: usize) -> bool {
    let is_quicker = match Level::current() {
        Level::Avx2 => digits == ROUNDED || format.levels.low.bits < 8,
        level => level == Level::Avx512 && digits == ROUNDED,
    };
    is_quicker && format.group <= RUN
}

/// The kernel for many rows, where it is quicker than that of floats.
pub(super) fn for_panels(format: &Block) -> Option<MicroKernel> {
    let is_signed = format.levels.low.bits == 8;
    let bias = if is_signed { 0x80 } else { format.levels.zero };
    match Level::current() {
        Level::Avx512 if is_x86_feature_detected!("avx512vnni") => Some(micro_kernel!(Avx512Bytes, format, bias)),
        // Two products of whole bytes could overflow its sums of 16 bits.
        Level::Avx2 if !is_signed => Some(micro_kernel!(Avx2, format, bias)),
        _ => None,
    }
}

impl ByteProducts for Avx512Bytes {
    const ROWS: usize = MOST_ROWS;

    #[inline(always)]
    fn add_products(sums: F32x16, levels: F32x16, digits: i32) -> F32x16 {
        // SAFETY: `for_panels` has found the instruction. Any bits are a vector of either type.
        unsafe {
            let [sums, levels] = transmute::<[F32x16; 2], [__m512i; 2]>([sums, levels]);
            transmute::<__m512i, F32x16>(_mm512_dpbusd_epi32(sums, levels, _mm512_set1_epi32(digits)))
        }
    }

    #[inline(always)]
    fn to_floats(sums: F32x16) -> F32x16 {
        // SAFETY: as above.
        unsafe { transmute::<__m512, F32x16>(_mm512_cvtepi32_ps(transmute::<F32x16, __m512i>(sums))) }
    }
}

impl ByteProducts for Avx2 {
    const ROWS: usize = MOST_ROWS / 2;

    #[inline(always)]
    fn add_products(sums: F32x8, levels: F32x8, digits: i32) -> F32x8 {
        // SAFETY: `for_panels` has found the instructions. Any bits are a vector of either type.
        unsafe {
            let [sums, levels] = transmute::<[F32x8; 2], [__m256i; 2]>([sums, levels]);
            let pairs = _mm256_maddubs_epi16(levels, _mm256_set1_epi32(digits));
            transmute::<__m256i, F32x8>(_mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
        }
    }

    #[inline(always)]
    fn to_floats(sums: F32x8) -> F32x8 {
        // SAFETY: as above.
        unsafe { transmute::<__m256, F32x8>(_mm256_cvtepi32_ps(transmute::<F32x8, __m256i>(sums))) }
    }
}

/// The dot product of `x` with each row of `blocks`, whose format is the `B`-th.
pub(crate) fn dots<const B: usize, const N: usize>(blocks: &[u8], x: &[Digits<N>], out: &mut [f32]) {
    let format = const { &BLOCKS[B] };
    let row_bytes = x.len() / (format.len / RUN) * format.bytes;
    // SAFETY: `Digits::of` has found the instructions, and each row has a block for each `format.len` activations.
    let multiply = |rows: &[u8]| unsafe { dots_of_rows::<B, N>(&rows[..ROWS * row_bytes], x) };
    let (whole, rest) = out.as_chunks_mut();
    for (index, out) in whole.iter_mut().enumerate() {
        *out = multiply(&blocks[index * ROWS * row_bytes..]);
    }
    if !rest.is_empty() {
        // The last rows are too few, and so are repeated.
        let rows = blocks[whole.len() * ROWS * row_bytes..].repeat(ROWS.div_ceil(rest.len()));
        rest.copy_from_slice(&multiply(&rows)[..rest.len()]);
    }
}

/// # Safety
///
/// There must be [`ROWS`] of the `rows`, each with just the blocks that `x` calls for.
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn dots_of_rows<const B: usize, const N: usize>(rows: &[u8], x: &[Digits<N>]) -> [f32; ROWS] {
    let format = const { &BLOCKS[B] };
    let row_bytes = rows.len() / ROWS;

    let mut totals = _mm256_setzero_ps();
    // The next rows are asked for in the order of memory, at the pace at which these are read.
    let mut ahead = rows.as_ptr().wrapping_add(AHEAD.max(rows.len()));
    let mut groups = [Groups::default(); ROWS];
    for (index, x) in x.chunks_exact(format.len / RUN).enumerate() {
        for line in 0..(ROWS * format.bytes).div_ceil(64) {
            prefetch(ahead.wrapping_add(64 * line));
        }
        ahead = ahead.wrapping_add(ROWS * format.bytes);
        // SAFETY: the caller's promise.
        let bytes = unsafe { rows.get_unchecked(index * format.bytes..) };
        let blocks = Blocks { bytes, row_bytes, block_bytes: format.bytes };
        if format.group < format.len {
            for (row, groups) in groups.iter_mut().enumerate() {
                *groups = Groups::read::<Avx2>(format.scales, &HALVES, blocks.of_row(row));
            }
        }
        unrolled!(INDEX in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] {
            if const { starts_group(&BLOCKS[B], INDEX * CHUNK) } {
                // SAFETY: this function has the instructions.
                totals = unsafe { add_group::<B, N>(totals, &blocks, &groups, INDEX * CHUNK, &x[INDEX * CHUNK / RUN]) };
            }
        });
    }
    cast(totals)
}

const fn starts_group(format: &Block, position: usize) -> bool {
    position < format.len && position.is_multiple_of(format.group)
}

/// Adds each row's dot product for the group at `start`, which lies within the run `x`. Only blocks of several groups
/// need `groups`.
///
/// # Safety
///
/// The processor must have AVX2, FMA and F16C.
#[inline(always)]
unsafe fn add_group<const B: usize, const N: usize>(
    totals: __m256,
    blocks: &Blocks<'_>,
    groups: &[Groups; ROWS],
    start: usize,
    x: &Digits<N>,
) -> __m256 {
    let format = const { &BLOCKS[B] };
    let group = start / format.group;
    // SAFETY: the caller's promise.
    unsafe {
        let sum_of_x = _mm256_set1_ps(if format.group == RUN { x.sum } else { x.sums[group % 2] });
        let mut products = _mm256_mul_ps(products::<B, N>(blocks, start, x), _mm256_set1_ps(x.unit));
        if format.levels.zero != 0 {
            products = _mm256_fnmadd_ps(sum_of_x, _mm256_set1_ps(format.levels.zero.into()), products);
        }
        let [scales, offsets] = match format.scales {
            Scales::Half | Scales::HalfAndOffset | Scales::HalfAndSum => {
                [_mm256_cvtph_ps(blocks.pairs_at(0)), _mm256_cvtph_ps(blocks.pairs_at(2))]
            }
            _ => [
                cast(groups.each_ref().map(|groups| groups.scales[group])),
                cast(groups.each_ref().map(|groups| groups.offsets[group])),
            ],
        };
        let rest = if format.has_offsets() { _mm256_fmadd_ps(offsets, sum_of_x, totals) } else { totals };
        _mm256_fmadd_ps(products, scales, rest)
    }
}

/// For each row, the dot product in units of the stored levels of the group at `start` with their part of the run `x`.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
unsafe fn products<const B: usize, const N: usize>(blocks: &Blocks<'_>, start: usize, x: &Digits<N>) -> __m256 {
    let format = const { &BLOCKS[B] };
    let levels = format.levels;
    let bits = levels.low.bits + levels.high.map_or(0, |high| high.bits);
    // A digit has a size of at most 2⁷, and each instruction adds two products to a sum of at most 2¹⁵.
    let steps_in_16_bits = 1 << (7 - bits.min(7));
    let chunks = format.group / CHUNK;
    // SAFETY: the caller's promise.
    unsafe {
        let mut short = [_mm256_setzero_si256(); N];
        let [mut upper, mut lower] = [_mm256_setzero_si256(); 2];
        for chunk in 0..chunks {
            let start = start + chunk * CHUNK;
            let low = fields(levels.low, blocks, start, 0);
            let high = match levels.high {
                Some(high) => fields(high, blocks, start, levels.low.bits),
                None => [_mm256_setzero_si256(); 4],
            };
            let digits: &[[i32; 4]] = bytemuck::cast_slice(&x.digits[start % RUN / CHUNK]);
            for step in 0..4 {
                let levels = _mm256_or_si256(low[step], high[step]);
                for digit in 0..N {
                    let digits = _mm256_set1_epi32(digits[digit][step]);
                    // Levels of eight bits are stored with a sign, which is moved to the digits.
                    let products = match bits {
                        8 => _mm256_maddubs_epi16(_mm256_abs_epi8(levels), _mm256_sign_epi8(digits, levels)),
                        _ => _mm256_maddubs_epi16(levels, digits),
                    };
                    short[digit] = _mm256_add_epi16(short[digit], products);
                }
                let done = 4 * chunk + step + 1;
                if done % steps_in_16_bits == 0 || done == 4 * chunks {
                    let full = std::mem::replace(&mut short, [_mm256_setzero_si256(); N]);
                    lower = _mm256_add_epi32(lower, _mm256_madd_epi16(full[N - 1], _mm256_set1_epi16(1)));
                    // All three digits together would overflow 32 bits.
                    if let [high, middle, _] = full[..] {
                        upper = _mm256_add_epi32(upper, _mm256_madd_epi16(high, _mm256_set1_epi16(256)));
                        upper = _mm256_add_epi32(upper, _mm256_madd_epi16(middle, _mm256_set1_epi16(1)));
                    }
                }
            }
        }
        let lower = _mm256_cvtepi32_ps(lower);
        if N == ROUNDED { lower } else { _mm256_fmadd_ps(_mm256_cvtepi32_ps(upper), _mm256_set1_ps(256.0), lower) }
    }
}

/// Sixteen fields from `start` of each block, each moved to bit `to` of a byte. A vector has four of each row's.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
unsafe fn fields(plane: Plane, blocks: &Blocks<'_>, start: usize, to: usize) -> [__m256i; 4] {
    if plane.run == 1 {
        // SAFETY: the caller's promise.
        return unsafe { single_bits(blocks, plane.at + start / 8, to) };
    }
    let (_, from) = plane.locate(blocks.of_row(0), start);
    // SAFETY: the caller's promise.
    unsafe {
        let mut rows = [_mm256_setzero_si256(); 4];
        for (row, both) in rows.iter_mut().enumerate() {
            *both = _mm256_set_m128i(
                plane.locate(blocks.of_row(row + 4), start).0,
                plane.locate(blocks.of_row(row), start).0,
            );
        }
        let early = [_mm256_unpacklo_epi32(rows[0], rows[1]), _mm256_unpacklo_epi32(rows[2], rows[3])];
        let late = [_mm256_unpackhi_epi32(rows[0], rows[1]), _mm256_unpackhi_epi32(rows[2], rows[3])];
        let mut columns = [
            _mm256_unpacklo_epi64(early[0], early[1]),
            _mm256_unpackhi_epi64(early[0], early[1]),
            _mm256_unpacklo_epi64(late[0], late[1]),
            _mm256_unpackhi_epi64(late[0], late[1]),
        ];
        let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
        let mask = _mm256_set1_epi8((u8::MAX >> (8 - plane.bits) << to) as i8);
        for bytes in &mut columns {
            let moved = if from > to { _mm256_srl_epi16(*bytes, distance) } else { _mm256_sll_epi16(*bytes, distance) };
            *bytes = _mm256_and_si256(moved, mask);
        }
        columns
    }
}

/// [`fields`] of one bit, which fill the two bytes at `at` in order.
#[inline]
#[target_feature(enable = "avx2")]
fn single_bits(blocks: &Blocks<'_>, at: usize, to: usize) -> [__m256i; 4] {
    let words = _mm256_cvtepu16_epi32(blocks.pairs_at(at));
    let mut columns = [_mm256_setzero_si256(); 4];
    for (column, bytes) in columns.iter_mut().enumerate() {
        // Each byte of a lane gets a copy of the byte that holds its bit, and tests that bit.
        let holder = std::array::from_fn::<u8, 32, _>(|byte| (byte % 16 / 4 * 4 + column / 2) as u8);
        let bit = _mm256_set1_epi32(0x0804_0201 << (4 * (column % 2)));
        let is_set = _mm256_cmpeq_epi8(_mm256_and_si256(_mm256_shuffle_epi8(words, cast(holder)), bit), bit);
        *bytes = _mm256_and_si256(is_set, _mm256_set1_epi8(1 << to));
    }
    columns
}

/// The high, middle and low digits of sixteen numbers, which are their three lowest bytes.
///
/// # Safety
///
/// The processor must have AVX2.
#[inline(always)]
pub(super) unsafe fn split(numbers: [u32; CHUNK]) -> [__m128i; 3] {
    // SAFETY: the caller's promise.
    unsafe {
        let by_digit = _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        let [a, b, c, d]: [__m128i; 4] = cast(numbers);
        let [a, b] = [_mm_shuffle_epi8(a, by_digit), _mm_shuffle_epi8(b, by_digit)];
        let [c, d] = [_mm_shuffle_epi8(c, by_digit), _mm_shuffle_epi8(d, by_digit)];
        let lower = [_mm_unpacklo_epi32(a, b), _mm_unpacklo_epi32(c, d)];
        let high = _mm_unpacklo_epi64(_mm_unpackhi_epi32(a, b), _mm_unpackhi_epi32(c, d));
        [high, _mm_unpackhi_epi64(lower[0], lower[1]), _mm_unpacklo_epi64(lower[0], lower[1])]
    }
}
