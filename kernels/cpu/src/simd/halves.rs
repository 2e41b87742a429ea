//! Loops over whole slices of f16, by the processor's own conversions where it has them.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::f16;
use tapegrad_core::halves::{from_f16, to_f16};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::Level;
use super::{MOST_LANES, Simd, dispatch};

macro_rules! block_conversion {
    ($name:ident: $from:ty => $to:ty, $single:ident, $sixteen:expr, $eight:expr, $four:expr) => {
        #[inline(always)]
        fn $name<S: Simd>(from: &[$from; MOST_LANES]) -> [$to; MOST_LANES] {
            match S::LEVEL {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => by_vectors(from, block_conversion!(@instruction $sixteen)),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => by_vectors(from, block_conversion!(@instruction $eight)),
                #[cfg(target_arch = "aarch64")]
                Level::Neon => by_vectors(from, block_conversion!(@instruction $four)),
                _ => from.map($single),
            }
        }
    };
    (@instruction $intrinsic:expr) => {
        #[inline(always)]
        // SAFETY: the instruction is that of the level `S`.
        |x| unsafe { $intrinsic(x) }
    };
}

block_conversion!(widened: f16 => f32, from_f16, _mm512_cvtph_ps, _mm256_cvtph_ps, vcvt_f32_f16);
block_conversion! {
    narrowed: f32 => f16, to_f16,
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, vcvt_f16_f32
}

/// Converts a block of `A` as vectors `U`, each of which gives a vector `V` of as many `B`.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn by_vectors<A, B: Copy + Default, U, V>(from: &[A; MOST_LANES], convert: impl Fn(U) -> V) -> [B; MOST_LANES] {
    let lanes = size_of::<U>() / size_of::<A>();
    let mut block = [B::default(); MOST_LANES];
    for (from, to) in from.chunks_exact(lanes).zip(block.chunks_exact_mut(lanes)) {
        // SAFETY: each chunk is as large as its vector, and any bits are a vector or a float.
        unsafe { to.as_mut_ptr().cast::<V>().write_unaligned(convert(from.as_ptr().cast::<U>().read_unaligned())) };
    }
    block
}

/// Fills `to` from as many elements of `from`.
pub(crate) fn widen_f16(from: &[f16], to: &mut [f32]) {
    let (blocks, rest) = to.as_chunks_mut();
    dispatch!(S => for (to, from) in blocks.iter_mut().zip(from.as_chunks().0) {
        *to = widened::<S>(from);
    });
    rest.iter_mut().zip(&from[blocks.len() * MOST_LANES..]).for_each(|(to, &from)| *to = from_f16(from));
}

/// The same, the other way.
pub(crate) fn narrow_f16(from: &[f32], to: &mut [f16]) {
    let (blocks, rest) = to.as_chunks_mut();
    dispatch!(S => for (to, from) in blocks.iter_mut().zip(from.as_chunks().0) {
        *to = narrowed::<S>(from);
    });
    rest.iter_mut().zip(&from[blocks.len() * MOST_LANES..]).for_each(|(to, &from)| *to = to_f16(from));
}

/// Fills `out` with a `function` of as many elements of `a` and `b`, which is computed in f32.
pub(crate) fn zip_f16(a: &[f16], b: &[f16], out: &mut [f16], function: impl Fn(f32, f32) -> f32) {
    let (blocks, rest) = out.as_chunks_mut();
    dispatch!(S => for ((out, a), b) in blocks.iter_mut().zip(a.as_chunks().0).zip(b.as_chunks().0) {
        let mut results = widened::<S>(a);
        for (result, b) in results.iter_mut().zip(widened::<S>(b)) {
            *result = function(*result, b);
        }
        *out = narrowed::<S>(&results);
    });
    for (out, at) in rest.iter_mut().zip(blocks.len() * MOST_LANES..) {
        *out = to_f16(function(from_f16(a[at]), from_f16(b[at])));
    }
}
