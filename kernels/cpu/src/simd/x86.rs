//! AVX-512 and AVX2 vectors.
//!
//! Every `unsafe` block here calls an intrinsic of the vector's instruction set. That is sound because these
//! types are named only by `dispatch!`, for a level that [`available`] found.

use std::arch::x86_64::*;
use std::ops::{Add, Div, Mul, Sub};

use super::{Level, Simd, Vector};

pub(super) fn available() -> impl Iterator<Item = Level> {
    macro_rules! has {
        ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
    }
    let avx2 = has!("avx2", "fma", "f16c");
    let avx512 = avx2 && has!("avx512f", "avx512bw", "avx512dq", "avx512vl");
    [avx512.then_some(Level::Avx512), avx2.then_some(Level::Avx2)].into_iter().flatten()
}

macro_rules! instruction_set {
    ($name:ident = $level:ident, $features:literal, $registers:literal, $f32:ty, $f64:ty) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl $name {
            #[inline(always)]
            pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $features)]
                fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: see the module's documentation.
                unsafe { enabled(body) }
            }
        }

        impl Simd for $name {
            const LEVEL: Level = Level::$level;
            const REGISTERS: usize = $registers;
            type F32 = $f32;
            type F64 = $f64;
        }
    };
}

instruction_set!(Avx512 = Avx512, "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c", 32, F32x16, F64x8);
instruction_set!(Avx512Pairs = Avx512, "avx512bf16,avx512f,avx512bw,avx512dq,avx512vl,fma", 32, F32x16<true>, F64x8);
instruction_set!(Avx2 = Avx2, "avx2,fma,f16c", 16, F32x8, F64x4);

macro_rules! vector {
    (
        $name:ident($register:ty) = [$element:ty; $lanes:literal],
        $splat:ident, $read:ident, $write:ident, $fma:ident, $max:ident,
        [$($operator:ident $method:ident $intrinsic:ident),*],
        mask: |$count:ident| $mask:expr,
        load: |$load_mask:ident, $from:ident| $load:expr,
        store: |$store_mask:ident, $to:ident, $stored:ident| $store:expr,
        sum: |$summed:ident| $sum:expr,
        interleave: |$a:ident, $b:ident| $interleave:expr,
        $(pair_term: $pair_term:ident,)?
    ) => {
        /// If `PAIRED`, each lane of a product's factors holds two `bf16`.
        #[derive(Clone, Copy)]
        pub(crate) struct $name<const PAIRED: bool = false>($register);

        $(impl<const PAIRED: bool> $operator for $name<PAIRED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        })*

        impl<const PAIRED: bool> Vector for $name<PAIRED> {
            type Element = $element;
            const LANES: usize = $lanes;

            #[inline(always)]
            fn splat(value: $element) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn read(from: *const $element) -> Self {
                // SAFETY: the caller vouches for the memory.
                Self(unsafe { $read(from) })
            }

            #[inline(always)]
            unsafe fn write(self, to: *mut $element) {
                // SAFETY: the caller vouches for the memory.
                unsafe { $write(to, self.0) }
            }

            #[inline(always)]
            fn load_partial(from: &[$element]) -> Self {
                let $count = from.len().min($lanes);
                let $from = from.as_ptr();
                // SAFETY: the mask covers only elements of the slice.
                Self(unsafe {
                    let $load_mask = $mask;
                    $load
                })
            }

            #[inline(always)]
            fn store_partial(self, to: &mut [$element]) {
                let $count = to.len().min($lanes);
                let $to = to.as_mut_ptr();
                let $stored = self.0;
                // SAFETY: the mask covers only elements of the slice.
                unsafe {
                    let $store_mask = $mask;
                    $store
                }
            }

            #[inline(always)]
            fn mul_add(self, b: Self, c: Self) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $fma(self.0, b.0, c.0) })
            }

            $(#[inline(always)]
            fn add_term(self, b: Self, c: Self) -> Self {
                if !PAIRED {
                    return self.mul_add(b, c);
                }
                // SAFETY: see the module's documentation. Any bits are a vector of either type.
                Self(unsafe {
                    let [a, b] = std::mem::transmute::<[$register; 2], [__m512bh; 2]>([self.0, b.0]);
                    $pair_term(c.0, a, b)
                })
            })?

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $max(self.0, other.0) })
            }

            #[inline(always)]
            fn sum(self) -> $element {
                let $summed = self.0;
                // SAFETY: see the module's documentation.
                unsafe { $sum }
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                let $a = self.0;
                let $b = other.0;
                // SAFETY: see the module's documentation.
                let (low, high) = unsafe { $interleave };
                [Self(low), Self(high)]
            }
        }
    };
}

vector! {
    F32x16(__m512) = [f32; 16],
    _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_fmadd_ps, _mm512_max_ps,
    [Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps],
    mask: |count| ((1u32 << count) - 1) as __mmask16,
    load: |mask, from| _mm512_maskz_loadu_ps(mask, from),
    store: |mask, to, v| _mm512_mask_storeu_ps(to, mask, v),
    sum: |v| _mm512_reduce_add_ps(v),
    interleave: |a, b| {
        let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        (_mm512_permutex2var_ps(a, low, b), _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b))
    },
    pair_term: _mm512_dpbf16_ps,
}

vector! {
    F64x8(__m512d) = [f64; 8],
    _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd, _mm512_fmadd_pd, _mm512_max_pd,
    [Add add _mm512_add_pd, Sub sub _mm512_sub_pd, Mul mul _mm512_mul_pd, Div div _mm512_div_pd],
    mask: |count| ((1u32 << count) - 1) as __mmask8,
    load: |mask, from| _mm512_maskz_loadu_pd(mask, from),
    store: |mask, to, v| _mm512_mask_storeu_pd(to, mask, v),
    sum: |v| _mm512_reduce_add_pd(v),
    interleave: |a, b| {
        let low = _mm512_setr_epi64(0, 8, 1, 9, 2, 10, 3, 11);
        (_mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, _mm512_add_epi64(low, _mm512_set1_epi64(4)), b))
    },
}

vector! {
    F32x8(__m256) = [f32; 8],
    _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_fmadd_ps, _mm256_max_ps,
    [Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps],
    mask: |count| _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)),
    load: |mask, from| _mm256_maskload_ps(from, mask),
    store: |mask, to, v| _mm256_maskstore_ps(to, mask, v),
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
}

vector! {
    F64x4(__m256d) = [f64; 4],
    _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd, _mm256_fmadd_pd, _mm256_max_pd,
    [Add add _mm256_add_pd, Sub sub _mm256_sub_pd, Mul mul _mm256_mul_pd, Div div _mm256_div_pd],
    mask: |count| _mm256_cmpgt_epi64(_mm256_set1_epi64x(count as i64), _mm256_setr_epi64x(0, 1, 2, 3)),
    load: |mask, from| _mm256_maskload_pd(from, mask),
    store: |mask, to, v| _mm256_maskstore_pd(to, mask, v),
    sum: |v| {
        let two = _mm_add_pd(_mm256_castpd256_pd128(v), _mm256_extractf128_pd::<1>(v));
        _mm_cvtsd_f64(_mm_add_sd(two, _mm_unpackhi_pd(two, two)))
    },
    interleave: |a, b| {
        let low = _mm256_unpacklo_pd(a, b);
        let high = _mm256_unpackhi_pd(a, b);
        (_mm256_permute2f128_pd::<0x20>(low, high), _mm256_permute2f128_pd::<0x31>(low, high))
    },
}
