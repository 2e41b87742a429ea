//! Sixteen bytes in a register. The compiler does not find these instructions in plain loops.
//!
//! Every x86-64 processor has SSE2, and every 64-bit Arm processor has NEON. Wider instructions are used only under the
//! [`Simd`] type that has them.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::cast;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::simd::Level;
use crate::simd::Simd;

pub(super) const LANES: usize = 16;

pub(super) type Bytes = std::cfg_select! {
    target_arch = "x86_64" => __m128i,
    target_arch = "aarch64" => uint8x16_t,
    _ => [u8; LANES],
};

/// Of each byte, `bits` bits from bit `from`, moved to bit `to`.
#[inline(always)]
pub(super) fn field(bytes: Bytes, from: usize, bits: usize, to: usize) -> Bytes {
    let mask = u8::MAX >> (8 - bits) << to;
    std::cfg_select! {
        // SAFETY: SSE2.
        target_arch = "x86_64" => unsafe {
            let lowered = _mm_srl_epi16(bytes, _mm_cvtsi32_si128(from as i32));
            _mm_and_si128(_mm_sll_epi16(lowered, _mm_cvtsi32_si128(to as i32)), _mm_set1_epi8(mask as i8))
        },
        // SAFETY: NEON.
        target_arch = "aarch64" => unsafe {
            vandq_u8(vshlq_u8(bytes, vdupq_n_s8(to as i8 - from as i8)), vdupq_n_u8(mask))
        },
        _ => bytes.map(|byte| (byte >> from << to) & mask),
    }
}

/// The wrapping sum of each pair of bytes.
#[inline(always)]
pub(super) fn add(a: Bytes, b: Bytes) -> Bytes {
    std::cfg_select! {
        // SAFETY: SSE2.
        target_arch = "x86_64" => unsafe { _mm_add_epi8(a, b) },
        // SAFETY: NEON.
        target_arch = "aarch64" => unsafe { vaddq_u8(a, b) },
        _ => std::array::from_fn(|i| a[i].wrapping_add(b[i])),
    }
}

/// The bytes as signed numbers.
#[inline(always)]
pub(super) fn widen<S: Simd>(bytes: Bytes) -> [f32; LANES] {
    match S::LEVEL {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `S` is AVX-512, whose vector is sixteen floats.
        Level::Avx512 => unsafe {
            std::mem::transmute::<__m512, [f32; LANES]>(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(bytes)))
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `S` is AVX2.
        Level::Avx2 => cast(unsafe {
            let upper = _mm_unpackhi_epi64(bytes, bytes);
            [_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes)), _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(upper))]
        }),
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON.
        Level::Neon => cast(unsafe {
            let [low, high] = [vmovl_s8(vget_low_s8(cast(bytes))), vmovl_high_s8(cast(bytes))];
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
                .map(|integers| vcvtq_f32_s32(integers))
        }),
        _ => cast::<_, [i8; LANES]>(bytes).map(f32::from),
    }
}

/// Sixteen little-endian `f16`s.
#[inline(always)]
pub(super) fn widen_halves<S: Simd>(halves: [Bytes; 2]) -> [f32; LANES] {
    match S::LEVEL {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `S` is AVX-512, whose vector is sixteen floats.
        Level::Avx512 => unsafe { std::mem::transmute::<__m512, [f32; LANES]>(_mm512_cvtph_ps(cast(halves))) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `S` is AVX2, which implies F16C here.
        Level::Avx2 => cast(unsafe { [_mm256_cvtph_ps(halves[0]), _mm256_cvtph_ps(halves[1])] }),
        #[cfg(target_arch = "aarch64")]
        // SAFETY: NEON.
        Level::Neon => unsafe {
            cast(cast::<_, [uint16x4_t; 4]>(halves).map(|four| vcvt_f32_f16(vreinterpret_f16_u16(four))))
        },
        _ => cast::<_, [half::f16; LANES]>(halves).map(tapegrad_core::halves::from_f16),
    }
}

/// Of each byte, the four bits from bit `from` pick an entry of `table`. `None` where that is not one instruction.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn look_up<S: Simd>(table: S::F32, bytes: Bytes, from: usize) -> Option<S::F32> {
    #[cfg(target_arch = "x86_64")]
    if const { matches!(S::LEVEL, Level::Avx512) } {
        use crate::simd::Vector;

        let mut lanes = [0.0; LANES];
        table.store(&mut lanes);
        // SAFETY: `S` is AVX-512, whose vector is sixteen floats.
        unsafe {
            // Only four bits of an index count. Shifting 32-bit lanes would be compiled to a second widening.
            let index = _mm512_srl_epi64(_mm512_cvtepu8_epi32(bytes), _mm_cvtsi32_si128(from as i32));
            _mm512_storeu_ps(lanes.as_mut_ptr(), _mm512_permutexvar_ps(index, _mm512_loadu_ps(lanes.as_ptr())));
        }
        return Some(S::F32::load(&lanes));
    }
    None
}
