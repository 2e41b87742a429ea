//! Dot products of blocks with activations, by the instructions for products of bytes.
//!
//! NEON and AVX2 take many instructions to widen, scale and multiply sixteen levels as floats, and one to multiply them
//! as bytes. Rounding the activations to bytes would lose most of their precision. So each run of 32 is written as
//! integers of three signed base-256 digits, times a power of two. That keeps 22 bits below the run's largest value,
//! which is about what adding the products in `f32` would keep.

#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
mod kernel;

use bytemuck::Zeroable;
use tapegrad_core::ops::quantized::Block;

pub(super) use self::kernel::dots;
use super::bytes::{Bytes, LANES as CHUNK};
use crate::simd::{Simd, Vector, dispatch};

/// The activations that share a unit. Every block is a whole number of these.
const RUN: usize = 2 * CHUNK;
/// A run's largest magnitude is below two to this power, in its units. Three signed digits reach almost twice that.
const BITS: u32 = 22;

/// A run of activations. Holding one proves that the processor has the kernel's instructions.
pub(super) struct Digits {
    /// For each half of the run, its high, middle and low digits.
    digits: [[Bytes; 3]; 2],
    /// The sum of each half, and of the whole, for what is added to all levels of a group.
    sums: [f32; 2],
    sum: f32,
    unit: f32,
}

impl Digits {
    /// `None` if the kernel is not for this processor and format, or a run is not finite or too near to zero to have a
    /// unit.
    pub(super) fn of(x: &[f32], format: &Block) -> Option<Vec<Self>> {
        if !kernel::serves(format) {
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
        const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        /// Adding this rounds a number of [`BITS`] to an integer, which is then in the low bits of the sum.
        const ROUNDER: f32 = (3 << BITS) as f32;

        // The bits of magnitudes are ordered as they are, with NaN above all.
        let mut largest = 0;
        for value in run {
            largest = largest.max(value.to_bits() & u32::MAX >> 1);
        }
        let exponent = if largest == 0 { 1f32.to_bits() } else { largest } >> MANTISSA_BITS;
        // A unit near the least normal number would lose bits when it is multiplied by a block's scale.
        if !(3 * BITS..u32::from(u8::MAX)).contains(&exponent) {
            return None;
        }
        let unit = f32::from_bits((exponent + 1 - BITS) << MANTISSA_BITS);
        let per_unit = unit.recip();
        let mut digits = [Zeroable::zeroed(); 2];
        let mut sums = [0.0; 2];
        for (index, half) in run.as_chunks::<CHUNK>().0.iter().enumerate() {
            let mut numbers = [0; CHUNK];
            for (number, value) in numbers.iter_mut().zip(half) {
                // With 128 added to each lower digit, the digits are the bytes of the number.
                *number = (value * per_unit + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits() - 0x8080) ^ 0x8080;
            }
            // SAFETY: the kernel serves this processor.
            digits[index] = unsafe { kernel::split(numbers) };
            let mut sum = S::F32::zero();
            for values in half.chunks_exact(S::F32::LANES) {
                sum = sum + S::F32::load(values);
            }
            sums[index] = sum.sum();
        }
        Some(Self { digits, sums, sum: sums[0] + sums[1], unit })
    }
}
