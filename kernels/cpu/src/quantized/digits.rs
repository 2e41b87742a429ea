//! Dot products of blocks with activations, by Arm's instruction for products of bytes.
//!
//! NEON takes eighteen instructions to widen, scale and multiply sixteen levels as floats, and one to multiply them as
//! bytes. Rounding the activations to bytes would lose most of their precision. So each run of 32 is written as
//! integers of three signed base-256 digits, times a power of two. That keeps 22 bits below the run's largest value,
//! which is about what adding the products in `f32` would keep.

use std::arch::aarch64::*;

use bytemuck::cast;
use tapegrad_core::ops::quantized::BLOCKS;

use super::bytes::LANES as CHUNK;
use super::decode::{AHEAD, Groups, HALVES, ReadIntegers};
use crate::simd::arm::{Neon, add_byte_products, has_byte_products};
use crate::simd::prefetch;

/// The activations that share a unit. Every block is a whole number of these.
const RUN: usize = 2 * CHUNK;
/// A run's largest magnitude is below two to this power, in its units. Three signed digits reach almost twice that.
const BITS: u32 = 22;

/// A run of activations. Holding one proves that the processor has the instruction.
pub(super) struct Digits {
    /// For each half of the run, its high, middle and low digits.
    digits: [[int8x16_t; 3]; 2],
    /// The sum of each half, for the formats that have offsets.
    sums: [f32; 2],
    unit: f32,
}

impl Digits {
    /// `None` if the processor lacks the instruction, or a run is not finite or too near to zero to have a unit.
    pub(super) fn of(x: &[f32]) -> Option<Vec<Self>> {
        has_byte_products().then(|| x.as_chunks().0.iter().map(Self::of_run).collect())?
    }

    fn of_run(run: &[f32; RUN]) -> Option<Self> {
        const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        // The bits of magnitudes are ordered as they are, with NaN above all.
        let largest = run.iter().fold(0, |largest, value| largest.max(value.abs().to_bits()));
        let exponent = if largest == 0 { 1f32.to_bits() } else { largest } >> MANTISSA_BITS;
        // A unit near the least normal number would lose bits when it is multiplied by a block's scale.
        if !(3 * BITS..u32::from(u8::MAX)).contains(&exponent) {
            return None;
        }
        let unit = f32::from_bits((exponent + 1 - BITS) << MANTISSA_BITS);
        let per_unit = unit.recip();
        let halves: &[[f32; CHUNK]; 2] = bytemuck::cast_ref(run);
        let digits_of = |half: &[f32; CHUNK]| {
            // With 128 added to each lower digit, the digits are the bytes of the number.
            let biased = half.map(|value| (value * per_unit).round_ties_even() as i32 + 0x8080);
            [(16, 0), (8, 0x80), (0, 0x80)].map(|(shift, bias)| cast(biased.map(|value| (value >> shift) as u8 ^ bias)))
        };
        Some(Self { digits: halves.each_ref().map(digits_of), sums: halves.map(|half| half.iter().sum()), unit })
    }

    /// Four numbers whose sum is the dot product of some halves of the run with their `levels`, in units.
    #[inline(always)]
    fn dot<const HALVES: usize>(&self, first: usize, levels: [int8x16_t; HALVES]) -> float32x4_t {
        // SAFETY: every processor has NEON, and `Digits::of` has found the instruction.
        unsafe {
            let add = |digit: usize, sum| {
                (0..HALVES)
                    .fold(sum, |sum, half| add_byte_products(levels[half], self.digits[first + half][digit], sum))
            };
            // All three digits together would overflow 32 bits.
            let upper = add(1, vshlq_n_s32::<8>(add(0, vdupq_n_s32(0))));
            vfmaq_n_f32(vcvtq_f32_s32(add(2, vdupq_n_s32(0))), vcvtq_f32_s32(upper), 256.0)
        }
    }
}

/// The dot product of `x` with each row of `blocks`, whose format is the `B`-th.
pub(super) fn dots<const B: usize>(blocks: &[u8], x: &[Digits], out: &mut [f32]) {
    let format = const { &BLOCKS[B] };
    let halves = &**HALVES;
    let runs_per_block = format.len / RUN;
    for (row, out) in blocks.chunks_exact(x.len() / runs_per_block * format.bytes).zip(out) {
        // SAFETY: every processor has NEON.
        unsafe {
            let mut total = vdupq_n_f32(0.0);
            let mut offsets = 0.0;
            for (block, x) in row.chunks_exact(format.bytes).zip(x.chunks_exact(runs_per_block)) {
                prefetch(block.as_ptr().wrapping_add(AHEAD));
                let groups = Groups::read::<Neon>(format.scales, halves, block);
                for (index, x) in x.iter().enumerate() {
                    let starts = [index * RUN, index * RUN + CHUNK];
                    let levels: [int8x16_t; 2] = starts.map(|start| cast(format.levels.read(block, start)));
                    let [first, second] = starts.map(|start| start / format.group);
                    if format.group >= RUN {
                        total = vfmaq_n_f32(total, x.dot(0, levels), groups.scales[first] * x.unit);
                    } else {
                        total = vfmaq_n_f32(total, x.dot(0, [levels[0]]), groups.scales[first] * x.unit);
                        total = vfmaq_n_f32(total, x.dot(1, [levels[1]]), groups.scales[second] * x.unit);
                    }
                    if format.has_offsets() {
                        offsets += groups.offsets[second].mul_add(x.sums[1], groups.offsets[first] * x.sums[0]);
                    }
                }
            }
            *out = vaddvq_f32(total) + offsets;
        }
    }
}
