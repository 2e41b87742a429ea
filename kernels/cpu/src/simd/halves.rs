//! Conversions of whole slices of 16-bit floats, by the processor's own instructions where it has them.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use half::f16;
use tapegrad_core::halves::{from_f16, to_f16};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::Level;
use super::{Simd, dispatch};

macro_rules! slice_conversion {
    ($(#[$doc:meta])* $name:ident: $from:ty => $to:ty, $single:ident, $sixteen:expr, $eight:expr, $four:expr) => {
        $(#[$doc])*
        pub(crate) fn $name(from: &[$from], to: &mut [$to]) {
            let done = dispatch!(S => match S::LEVEL {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: the instruction is this level's.
                Level::Avx512 => by_vectors(from, to, #[inline(always)] |x| unsafe { $sixteen(x) }),
                #[cfg(target_arch = "x86_64")]
                // SAFETY: as above.
                Level::Avx2 => by_vectors(from, to, #[inline(always)] |x| unsafe { $eight(x) }),
                #[cfg(target_arch = "aarch64")]
                // SAFETY: as above.
                Level::Neon => by_vectors(from, to, #[inline(always)] |x| unsafe { $four(x) }),
                _ => 0,
            });
            to[done..].iter_mut().zip(&from[done..]).for_each(|(to, &from)| *to = $single(from));
        }
    };
}

slice_conversion! {
    /// Widens a slice, by the processor's own instruction where there is one.
    widen_f16: f16 => f32, from_f16, _mm512_cvtph_ps, _mm256_cvtph_ps, vcvt_f32_f16
}

slice_conversion! {
    /// Narrows a slice, likewise.
    narrow_f16: f32 => f16, to_f16,
    _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>, vcvt_f16_f32
}

/// Converts whole vectors `U` of `A` to vectors `V` of as many `B`, and returns how many elements they hold.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn by_vectors<A, B, U, V>(from: &[A], to: &mut [B], convert: impl Fn(U) -> V) -> usize {
    let lanes = size_of::<U>() / size_of::<A>();
    for (from, to) in from.chunks_exact(lanes).zip(to.chunks_exact_mut(lanes)) {
        // SAFETY: each chunk is as large as its vector, and any bits are a vector or a float.
        unsafe { to.as_mut_ptr().cast::<V>().write_unaligned(convert(from.as_ptr().cast::<U>().read_unaligned())) };
    }
    from.len() / lanes * lanes
}
