//! Dot products of blocks with activations, by the instructions for products of bytes.
//!
//! NEON and AVX2 take many instructions to widen, scale and multiply sixteen levels as floats, and one to multiply them
//! as bytes. So each run of 32 activations is written as integers times a unit, and each integer as signed base-256
//! digits. One digit rounds a run to 8 bits. Three keep 22 bits below its largest value, which is about what adding the
//! products in `f32` would keep.

#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
mod kernel;
pub(super) mod panels;

use bytemuck::{Zeroable, cast};
use tapegrad_core::ops::quantized::Block;

pub(super) use self::kernel::dots;
use super::bytes::{Bytes, LANES as CHUNK, add};
use crate::simd::{Simd, Vector, dispatch};

/// The number of digits of activations that are rounded.
pub(super) const ROUNDED: usize = 1;
/// The number of digits of those that are not.
pub(super) const EXACT: usize = 3;
/// The activations that share a unit. Every block is a whole number of these.
const RUN: usize = 2 * CHUNK;

/// A run of activations with `N` digits each. Holding one proves that the processor has the kernel's instructions.
pub(super) struct Digits<const N: usize> {
    /// For each half of the run, its digits from the highest to the lowest.
    digits: [[Bytes; N]; 2],
    /// The sum of each half, and of the whole, for what is added to all levels of a group.
    sums: [f32; 2],
    sum: f32,
    unit: f32,
}

impl<const N: usize> Digits<N> {
    /// The integer that stands for the largest magnitude of a run.
    const LARGEST: f32 = if N == ROUNDED { 127.0 } else { ((1 << 22) - (1 << 16)) as f32 };

    /// `None` if the kernel is not for this processor and format, or a run is not finite or too near to zero to have a
    /// unit.
    pub(super) fn of(x: &[f32], format: &Block) -> Option<Vec<Self>> {
        if !kernel::serves(format, N) {
            return None;
        }
        let mut runs = Vec::with_capacity(x.len() / RUN);
        dispatch!(S => {
            for run in x.as_chunks().0 {
                runs.push(Self::of_run::<S>(run)?);
            }
            Some(runs)
        })
    }

    #[inline(always)]
    fn of_run<S: Simd>(run: &[f32; RUN]) -> Option<Self> {
        /// Adding this rounds a number to an integer. The three lowest bytes of the sum are then that integer's digits,
        /// each plus its bias.
        const ROUNDER: f32 = 0xc0_8080 as f32;
        const BIASES: [u8; EXACT] = [0x40, 0x80, 0x80];
        /// A smaller run has a unit that would lose bits when it is multiplied by a block's scale.
        const SMALLEST: f32 = 1e-18;

        // The bits of magnitudes are ordered as they are, with NaN above all.
        let mut largest = 0;
        for value in run {
            largest = largest.max(value.abs().to_bits());
        }
        let largest = if largest == 0 { 1.0 } else { f32::from_bits(largest) };
        if !(SMALLEST..=f32::MAX / RUN as f32).contains(&largest) {
            return None;
        }
        let unit = largest * Self::LARGEST.recip();
        let per_unit = Self::LARGEST / largest;
        let mut digits = [[Bytes::zeroed(); N]; 2];
        let mut sums = [0.0; 2];
        for (index, half) in run.as_chunks::<CHUNK>().0.iter().enumerate() {
            let mut numbers = [0.0; CHUNK];
            let mut sum = S::F32::zero();
            for lane in (0..CHUNK).step_by(S::F32::LANES) {
                let rounded = S::F32::load(&half[lane..]).mul_add(Vector::splat(per_unit), Vector::splat(ROUNDER));
                rounded.store(&mut numbers[lane..]);
                sum = sum + (rounded - Vector::splat(ROUNDER));
            }
            sums[index] = sum.sum() * unit;
            // SAFETY: the kernel serves this processor.
            let bytes = unsafe { kernel::split(cast(numbers)) };
            for (digit, place) in digits[index].iter_mut().zip(EXACT - N..) {
                *digit = add(bytes[place], cast([BIASES[place].wrapping_neg(); CHUNK]));
            }
        }
        Some(Self { digits, sums, sum: sums[0] + sums[1], unit })
    }
}
