//! NEON vectors, and the instructions that only some 64-bit Arm processors have.
//!
//! Stable Rust has no intrinsics for those, so they are assembly. Each tells the assembler of its extension, and is
//! reached only once the processor is known to have it.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use super::register::{simd_type, vector};

simd_type!(Neon = Neon, "neon", 32, F32x4, F64x2);
simd_type!(NeonPairs = Neon, "neon", 32, F32x4<true>, F64x2);

/// Whether `BFDOT` exists and repays its use. Apple's cores start one for every four multiply-adds of `f32`, and it
/// does the work of only two.
pub(super) fn has_pair_products() -> bool {
    !cfg!(target_vendor = "apple") && is_aarch64_feature_detected!("bf16")
}

/// Adds the products of each lane's two `bf16` to `sum`.
#[inline(always)]
unsafe fn add_pair_products(a: float32x4_t, b: float32x4_t, mut sum: float32x4_t) -> float32x4_t {
    // SAFETY: only `NeonPairs` calls this.
    unsafe {
        asm!(
            ".arch_extension bf16",
            "bfdot {sum:v}.4s, {a:v}.8h, {b:v}.8h",
            sum = inout(vreg) sum, a = in(vreg) a, b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

/// Adds a multiple of `a` to `sum`, taking the factor from the lane that a plain load leaves it in. The compiler would
/// rather broadcast it, which on Neoverse cores takes a turn of a multiply-add unit. The assembly is not declared pure,
/// so that loads stay where they are written: moved up, they crowd a tile's accumulators out of their registers.
#[inline(always)]
unsafe fn add_scaled_f32<const PAIRED: bool>(a: float32x4_t, factor: f32, mut sum: float32x4_t) -> float32x4_t {
    // SAFETY: only `NeonPairs` has pairs.
    unsafe {
        if PAIRED {
            asm!(
                ".arch_extension bf16",
                "bfdot {sum:v}.4s, {a:v}.8h, {factor:v}.2h[0]",
                sum = inout(vreg) sum, a = in(vreg) a, factor = in(vreg) factor,
                options(nostack, preserves_flags),
            );
        } else {
            asm!(
                "fmla {sum:v}.4s, {a:v}.4s, {factor:v}.s[0]",
                sum = inout(vreg) sum, a = in(vreg) a, factor = in(vreg) factor,
                options(nostack, preserves_flags),
            );
        }
    }
    sum
}

/// [`add_scaled_f32`] for `f64`, which is never paired.
#[inline(always)]
unsafe fn add_scaled_f64<const PAIRED: bool>(a: float64x2_t, factor: f64, mut sum: float64x2_t) -> float64x2_t {
    // SAFETY: it touches only its operands.
    unsafe {
        asm!(
            "fmla {sum:v}.2d, {a:v}.2d, {factor:v}.d[0]",
            sum = inout(vreg) sum, a = in(vreg) a, factor = in(vreg) factor,
            options(nostack, preserves_flags),
        );
    }
    sum
}

/// Whether [`add_byte_products`] may be used.
pub(crate) fn has_byte_products() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

/// Adds the products of each lane's four signed bytes to `sum`.
///
/// # Safety
///
/// [`has_byte_products`] must hold.
#[inline(always)]
pub(crate) unsafe fn add_byte_products(a: int8x16_t, b: int8x16_t, mut sum: int32x4_t) -> int32x4_t {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            ".arch_extension dotprod",
            "sdot {sum:v}.4s, {a:v}.16b, {b:v}.16b",
            sum = inout(vreg) sum, a = in(vreg) a, b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

vector! {
    F32x4(float32x4_t) = [f32; 4],
    vdupq_n_f32, vld1q_f32, vst1q_f32,
    [Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32],
    mul_add: |a, b, c| vfmaq_f32(c, a, b),
    max: |a, b| vbslq_f32(vcgtq_f32(a, b), a, b),
    sum: |v| vaddvq_f32(v),
    interleave: |a, b| (vzip1q_f32(a, b), vzip2q_f32(a, b)),
    pair_term: add_pair_products,
    scaled_term: add_scaled_f32,
}

vector! {
    F64x2(float64x2_t) = [f64; 2],
    vdupq_n_f64, vld1q_f64, vst1q_f64,
    [Add add vaddq_f64, Sub sub vsubq_f64, Mul mul vmulq_f64, Div div vdivq_f64],
    mul_add: |a, b, c| vfmaq_f64(c, a, b),
    max: |a, b| vbslq_f64(vcgtq_f64(a, b), a, b),
    sum: |v| vaddvq_f64(v),
    interleave: |a, b| (vzip1q_f64(a, b), vzip2q_f64(a, b)),
    scaled_term: add_scaled_f64,
}
