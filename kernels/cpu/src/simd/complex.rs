//! Products of whole slices of complex64, rounded once from double precision.

use num_complex::{Complex32, Complex64};

use crate::Element;

/// Fills `out` with the products of as many elements of `a` and `b`.
pub(crate) fn multiply(a: &[Complex32], b: &[Complex32], out: &mut [Complex32]) {
    let done = std::cfg_select! {
        target_arch = "x86_64" => match super::Level::current() {
            // SAFETY: both levels have AVX and FMA.
            super::Level::Avx512 | super::Level::Avx2 => unsafe { multiply_by_twos(a, b, out) },
            _ => 0,
        },
        _ => 0,
    };
    for (out, (a, b)) in out[done..].iter_mut().zip(a[done..].iter().zip(&b[done..])) {
        *out = (a.cast::<Complex64>() * b.cast::<Complex64>()).cast();
    }
}

/// Returns how many it has multiplied. The compiler would separate the real from the imaginary parts, which takes twice
/// as long. A product of two f32 is exact in f64, so the fused instruction changes no bit.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx,fma")]
fn multiply_by_twos(a: &[Complex32], b: &[Complex32], out: &mut [Complex32]) -> usize {
    use std::arch::x86_64::*;

    let widened = |two: &[Complex32; 2]| _mm256_cvtps_pd(bytemuck::cast(*two));
    let (twos, _) = out.as_chunks_mut::<2>();
    for (out, (a, b)) in twos.iter_mut().zip(a.as_chunks().0.iter().zip(b.as_chunks().0)) {
        let a = widened(a);
        let b = widened(b);
        let real = _mm256_permute_pd::<0b0000>(a);
        let imaginary = _mm256_permute_pd::<0b1111>(a);
        let swapped = _mm256_permute_pd::<0b0101>(b);
        *out = bytemuck::cast(_mm256_cvtpd_ps(_mm256_fmaddsub_pd(real, b, _mm256_mul_pd(imaginary, swapped))));
    }
    2 * twos.len()
}
