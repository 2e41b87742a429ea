//! WebAssembly's SIMD128 vectors. A module cannot ask for them at run time, so they are chosen when it is compiled.
//!
//! There is no fused multiply-add. The engine maps the vectors to the registers of its processor, which may be only 16.

use std::arch::wasm32::*;

use super::register::{simd_type, vector};

simd_type!(Simd128 = Simd128, "simd128", 16, F32x4, F64x2);

vector! {
    F32x4(v128) = [f32; 4],
    f32x4_splat, v128_load, v128_store,
    [Add add f32x4_add, Sub sub f32x4_sub, Mul mul f32x4_mul, Div div f32x4_div],
    mul_add: |a, b, c| f32x4_add(f32x4_mul(a, b), c),
    max: |a, b| f32x4_pmax(b, a),
    sum: |v| {
        let two = f32x4_add(v, i32x4_shuffle::<2, 3, 0, 1>(v, v));
        f32x4_extract_lane::<0>(two) + f32x4_extract_lane::<1>(two)
    },
    interleave: |a, b| (i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)),
}

vector! {
    F64x2(v128) = [f64; 2],
    f64x2_splat, v128_load, v128_store,
    [Add add f64x2_add, Sub sub f64x2_sub, Mul mul f64x2_mul, Div div f64x2_div],
    mul_add: |a, b, c| f64x2_add(f64x2_mul(a, b), c),
    max: |a, b| f64x2_pmax(b, a),
    sum: |v| f64x2_extract_lane::<0>(v) + f64x2_extract_lane::<1>(v),
    interleave: |a, b| (i64x2_shuffle::<0, 2>(a, b), i64x2_shuffle::<1, 3>(a, b)),
}
