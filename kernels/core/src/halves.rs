//! Conversions of 16-bit floats without branches, so that loops over them are vectorised. Those of `half` branch, or
//! test the processor at every call. Narrowing rounds to nearest, and a tie to even.

use half::{bf16, f16};

/// The difference between the exponent biases of `f32` and `f16`, in place.
const REBIAS: u32 = (127 - 15) << 23;
/// The least normal `f16`.
const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;

/// The same value in single precision.
#[inline(always)]
pub fn from_f16(x: f16) -> f32 {
    let sign = u32::from(x.to_bits() & 0x8000) << 16;
    let magnitude = u32::from(x.to_bits() & 0x7fff);
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * REBIAS } else { REBIAS };
    // A subnormal is read with a leading one, which is then taken away.
    let subnormal = (f32::from_bits(normal + (1 << 23)) - LEAST_NORMAL).to_bits();
    f32::from_bits(sign | if magnitude < 0x0400 { subnormal } else { normal })
}

/// The nearest `f16`.
#[inline(always)]
pub fn to_f16(x: f32) -> f16 {
    let normal = round_off(x.abs().to_bits().wrapping_sub(REBIAS), 13).min(0x7c00);
    // The last place of 0.5 is that of a subnormal `f16`, so the addition does the rounding.
    let subnormal = (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let number = if x.abs() < LEAST_NORMAL { subnormal } else { normal };
    f16::from_bits((x.to_bits() >> 16 & 0x8000 | if x.is_nan() { 0x7e00 } else { number }) as u16)
}

/// The nearest `bf16`.
#[inline(always)]
pub fn to_bf16(x: f32) -> bf16 {
    bf16::from_bits(if x.is_nan() { x.to_bits() >> 16 | 0x40 } else { round_off(x.to_bits(), 16) } as u16)
}

/// Drops the last `count` bits.
#[inline(always)]
fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}
