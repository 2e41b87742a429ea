//! AVX-512 and AVX2 vectors.

use std::arch::x86_64::*;

use super::Level;
use super::register::{simd_type, vector};

pub(super) fn available() -> impl Iterator<Item = Level> {
    macro_rules! has {
        ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    let avx2 = has!("avx2", "fma", "f16c");
    let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
    [avx512.then_some(Level::Avx512), avx2.then_some(Level::Avx2)].into_iter().flatten()
}

simd_type!(Avx512 = Avx512, "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c", 32, F32x16, F64x8);
simd_type!(Avx512Pairs = Avx512, "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,fma", 32, F32x16<true>, F64x8);
simd_type!(Avx512Bytes = Avx512, "avx512vnni,avx512f,avx512bw,avx512dq,avx512vl,fma", 32, F32x16, F64x8);
simd_type!(Avx2 = Avx2, "avx2,fma,f16c", 16, F32x8, F64x4);

/// Adds the products of each lane's two `bf16` to `sum`.
#[inline(always)]
unsafe fn add_pair_products(a: __m512, b: __m512, sum: __m512) -> __m512 {
    // SAFETY: only `Avx512Pairs` calls this. Any bits are a vector of either type.
    unsafe {
        let [a, b] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([a, b]);
        _mm512_dpbf16_ps(sum, a, b)
    }
}

vector! {
    F32x16(__m512) = [f32; 16],
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps,
    [Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps],
    mul_add: |a, b, c| _mm512_fmadd_ps(a, b, c),
    max: |a, b| _mm512_max_ps(a, b),
    sum: |v| _mm512_reduce_add_ps(v),
    interleave: |a, b| {
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        (_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b))
    },
    mask: |count| ((1u32 << count) - 1) as __mmask16,
    load: |mask, from| _mm512_maskz_loadu_ps(mask, from),
    store: |mask, to, v| _mm512_mask_storeu_ps(to, mask, v),
    pair_term: add_pair_products,
}

vector! {
    F64x8(__m512d) = [f64; 8],
    _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd,
    [Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd],
    mul_add: |a, b, c| _mm512_fmadd_pd(a, b, c),
    max: |a, b| _mm512_max_pd(a, b),
    sum: |v| _mm512_reduce_add_pd(v),
    interleave: |a, b| {
        let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
        (_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, _mm512_add_epi64(low, _mm512_set1_epi64(4)), b))
    },
    mask: |count| ((1u32 << count) - 1) as __mmask8,
    load: |mask, from| _mm512_maskz_loadu_pd(mask, from),
    store: |mask, to, v| _mm512_mask_storeu_pd(to, mask, v),
}

vector! {
    F32x8(__m256) = [f32; 8],
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps,
    [Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps],
    mul_add: |a, b, c| _mm256_fmadd_ps(a, b, c),
    max: |a, b| _mm256_max_ps(a, b),
    sum: |v| {
        let four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps::<1>(v));
        let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
    },
    interleave: |a, b| {
        let low = _mm256_unpacklo_ps(a, b);
        let high = _mm256_unpackhi_ps(a, b);
        (_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high))
    },
    mask: |count| _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
    load: |mask, from| _mm256_maskload_ps(from, mask),
    store: |mask, to, v| _mm256_maskstore_ps(to, mask, v),
    transpose: transpose_eights,
}

/// AVX2 shuffles within the halves of a vector more quickly than across them. So this transposes the four quarters of
/// the square where they lie, and then swaps two of them.
#[inline(always)]
unsafe fn transpose_eights(rows: [__m256; 8]) -> [__m256; 8] {
    #[inline(always)]
    unsafe fn within_halves(a: __m256, b: __m256, c: __m256, d: __m256) -> [__m256; 4] {
        // SAFETY: only `Avx2` calls this.
        unsafe {
            let [ac_low, ac_high] = [_mm256_unpacklo_ps(a, c), _mm256_unpackhi_ps(a, c)];
            let [bd_low, bd_high] = [_mm256_unpacklo_ps(b, d), _mm256_unpackhi_ps(b, d)];
            [
                _mm256_unpacklo_ps(ac_low, bd_low),
                _mm256_unpackhi_ps(ac_low, bd_low),
                _mm256_unpacklo_ps(ac_high, bd_high),
                _mm256_unpackhi_ps(ac_high, bd_high),
            ]
        }
    }
    // SAFETY: as above.
    unsafe {
        let upper = within_halves(rows[0], rows[1], rows[2], rows[3]);
        let lower = within_halves(rows[4], rows[5], rows[6], rows[7]);
        let mut columns = rows;
        for i in 0..4 {
            columns[i] = _mm256_permute2f128_ps::<0x20>(upper[i], lower[i]);
            columns[i + 4] = _mm256_permute2f128_ps::<0x31>(upper[i], lower[i]);
        }
        columns
    }
}

vector! {
    F64x4(__m256d) = [f64; 4],
    _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd,
    [Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd],
    mul_add: |a, b, c| _mm256_fmadd_pd(a, b, c),
    max: |a, b| _mm256_max_pd(a, b),
    sum: |v| {
        let two = _mm_add_pd(_mm256_castpd256_pd128(v), _mm256_extractf128_pd::<1>(v));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    },
    interleave: |a, b| {
        let low = _mm256_unpacklo_pd(a, b);
        let high = _mm256_unpackhi_pd(a, b);
        (_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high))
    },
    mask: |count| _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), _mm256_setr_epi64x(0, 1, 2, 3)),
    load: |mask, from| _mm256_maskload_pd(from, mask),
    store: |mask, to, v| _mm256_maskstore_pd(to, mask, v),
}
