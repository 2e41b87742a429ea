//! Conversions of 16-bit floats without branches, so that loops over them are vectorised. Those of `half` branch, or
//! test the processor at every call. Narrowing rounds to nearest, and a tie to even.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::{bf16, f16};

#[cfg(target_arch = "x86_64")]
use super::Level;
use super::{Simd, dispatch};

/// The difference between the exponent biases of `f32` and `f16`, in place.
const REBIAS: u32 = (127 - 15) << 23;
/// The least normal `f16`.
const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;

#[inline(always)]
pub(crate) fn from_f16(x: f16) -> f32 {
    let (sign, magnitude) = (u32::from(x.to_bits() & 0x8000) << 16, u32::from(x.to_bits() & 0x7fff));
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    // A subnormal is read with a leading one, which is then taken away.
    let subnormal = (f32::from_bits(normal + (1 << 23)) - LEAST_NORMAL).to_bits();
    f32::from_bits(sign | if magnitude < 0x0400 { subnormal } else { normal })
}

#[inline(always)]
pub(crate) fn to_f16(x: f32) -> f16 {
    let normal = round_off(x.abs().to_bits().wrapping_sub(REBIAS), 13).min(0x7c00);
    // The last place of 0.5 is that of a subnormal `f16`, so the addition does the rounding.
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if x.abs() < LEAST_NORMAL { subnormal } else { normal };
    f16::from_bits((x.to_bits() >> 16 & 0x8000 | if x.is_nan() { 0x7e00 } else { number }) as u16)
}

#[inline(always)]
pub(crate) fn to_bf16(x: f32) -> bf16 {
    bf16::from_bits(if x.is_nan() { x.to_bits() >> 16 | 0x40 } else { round_off(x.to_bits(), 16) } as u16)
}

macro_rules! slice_conversion {
    ($(#[$doc:meta])* $name:ident: $from:ty => $to:ty, $single:ident, $sixteen:expr, $eight:expr) => {
        $(#[$doc])*
        pub(crate) fn $name(from: &[$from], to: &mut [$to]) {
            let done = dispatch!(S => match S::LEVEL {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the instruction is this level's.
                Level::Avx512 => by_vectors(from, to, #[inline(always)] |x| unsafe { $sixteen(x) }),
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                Level::Avx2 => by_vectors(from, to, #[inline(always)] |x| unsafe { $eight(x) }),
                _ => 0,
            });
            to[done..].iter_mut().zip(&from[done..]).for_each(|(to, &from)| *to = $single(from));
        }
    };
}

slice_conversion! {
    /// Widens a slice, by the processor's own instruction where there is one.
    widen_f16: f16 => f32, from_f16, _mm512_cvtph_ps, _mm256_cvtph_ps
}

slice_conversion! {
    /// Narrows a slice, likewise.
    narrow_f16: f32 => f16, to_f16,
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>
}

/// Converts whole vectors `U` of `A` to vectors `V` of as many `B`, and returns how many elements they hold.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn by_vectors<A, B, U, V>(from: &[A], to: &mut [B], convert: impl Fn(U) -> V) -> usize {
    let lanes = size_of::<U>() / size_of::<A>();
    for (from, to) in from.chunks_exact(lanes).zip(to.chunks_exact_mut(lanes)) {
        // SAFETY: each chunk is as large as its vector, and any bits are a vector or a float.
        unsafe { to.as_mut_ptr().cast::<V>().write_unaligned(convert(from.as_ptr().cast::<U>().read_unaligned())) };
    }
    from.len() / lanes * lanes
}

/// Drops the last `count` bits.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}
