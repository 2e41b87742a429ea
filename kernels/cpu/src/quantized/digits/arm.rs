//! The kernel for Arm's instruction that adds the products of four signed bytes.

use std::arch::aarch64::*;
use std::mem::transmute;

use bytemuck::cast;
use tapegrad_core::ops::quantized::{BLOCKS, Block};

use super::panels::{ByteProducts, MOST_ROWS, MicroKernel, micro_kernel, multiply_panel};
use super::{CHUNK, Digits, ROUNDED, RUN};
use crate::quantized::decode::{AHEAD, Groups, HALVES, ReadIntegers};
use crate::simd::arm::{F32x4, Neon, add_byte_products, has_byte_products};
use crate::simd::prefetch;

pub(super) fn serves(_: &Block, _digits: usize) -> bool {
    has_byte_products()
}

/// The kernel for many rows.
pub(super) fn for_panels(format: &Block) -> Option<MicroKernel> {
    has_byte_products().then_some(micro_kernel!(Neon, format, 0))
}

impl ByteProducts for Neon {
    const ROWS: usize = MOST_ROWS;

    #[inline(always)]
    fn add_products(sums: F32x4, levels: F32x4, digits: i32) -> F32x4 {
        // SAFETY: `for_panels` has found the instruction. Any bits are a vector of either type.
        unsafe {
            let [sums, levels] = transmute::<[F32x4; 2], [int32x4_t; 2]>([sums, levels]);
            transmute::<int32x4_t, F32x4>(add_byte_products(cast(levels), cast([digits; 4]), sums))
        }
    }

    #[inline(always)]
    fn to_floats(sums: F32x4) -> F32x4 {
        // SAFETY: as above.
        unsafe { transmute::<float32x4_t, F32x4>(vcvtq_f32_s32(transmute::<F32x4, int32x4_t>(sums))) }
    }
}

/// The high, middle and low digits of sixteen numbers, which are their three lowest bytes.
///
/// # Safety
///
/// It is always safe here, but not on x86.
#[inline(always)]
pub(super) unsafe fn split(numbers: [u32; CHUNK]) -> [uint8x16_t; 3] {
    [16, 8, 0].map(|shift| cast(numbers.map(|number| (number >> shift) as u8)))
}

impl<const N: usize> Digits<N> {
    /// Four numbers whose sum is the dot product of some halves of the run with their `levels`, in units.
    #[inline(always)]
    fn dot<const HALVES: usize>(&self, first: usize, levels: [int8x16_t; HALVES]) -> float32x4_t {
        // SAFETY: every processor has NEON, and `Digits::of` has found the instruction.
        unsafe {
            let add = |digit: usize, sum| {
                (0..HALVES)
                    .fold(sum, |sum, half| add_byte_products(levels[half], cast(self.digits[first + half][digit]), sum))
            };
            let lower = vcvtq_f32_s32(add(N - 1, vdupq_n_s32(0)));
            if N == ROUNDED {
                return lower;
            }
            // All three digits together would overflow 32 bits.
            let upper = add(1, vshlq_n_s32::<8>(add(0, vdupq_n_s32(0))));
            vfmaq_n_f32(lower, vcvtq_f32_s32(upper), 256.0)
        }
    }
}

/// The dot product of `x` with each row of `blocks`, whose format is the `B`-th.
pub(crate) fn dots<const B: usize, const N: usize>(blocks: &[u8], x: &[Digits<N>], out: &mut [f32]) {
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
                    if format.has_offsets() && format.group >= RUN {
                        offsets += groups.offsets[first] * x.sum;
                    } else if format.has_offsets() {
                        offsets += groups.offsets[second].mul_add(x.sums[1], groups.offsets[first] * x.sums[0]);
                    }
                }
            }
            *out = vaddvq_f32(total) + offsets;
        }
    }
}
