//! That NVIDIA's libraries get the work that is theirs, and are asked for the right thing.

use tapegrad_core::ops::attention::Attention;
use tapegrad_core::ops::conv::{ConvKernels, Geometry};
use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_cpu::Cpu;
use tapegrad_cuda::{linalg, matmul};

use super::fused::{DROPOUT, check_attention};
use super::*;

fn padded_by_one() -> Geometry {
    Geometry { stride: [1; 2][..].into(), padding: [1; 2][..].into(), dilation: [1; 2][..].into(), groups: 1 }
}

fn channels_last(dtype: DType, shape: [usize; 4], seed: u64) -> Array {
    sample(dtype, &shape, seed).arranged(dtype, &[0, 2, 3, 1]).unwrap()
}

#[test]
fn a_product_with_a_bias_is_one_call() {
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        let [a, b, bias] =
            [&[24, 16][..], &[16, 32], &[32]].map(|shape| mirror(devices()[0], &sample(dtype, shape, 1)));
        let product = || drop(matmul::matmul(&a, &b, Some(&bias)).unwrap());
        assert_eq!((counted(Path::Cublas, product), counted(Path::Kernel, product)), ([1, 0], [0, 0]));
    }
}

#[test]
fn channels_last_convolutions_copy_nothing() {
    let device = devices()[0];
    let geometry = padded_by_one();
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let shapes = [[2, 8, 5, 6], [16, 8, 3, 3], [2, 16, 5, 6]];
        let [x, w, y] = shapes.map(|shape| mirror(device, &channels_last(dtype, shape, 1)));
        let all_three = || {
            let results = [
                device.conv_transpose(&y, &w, None, &geometry, x.shape()),
                device.conv_weight(&x, &y, &geometry, w.shape(), &w.layout.order()),
                device.conv(&x, &w, None, &geometry, y.shape()),
            ];
            assert_eq!(results.map(|result| result.unwrap().layout), [&x, &w, &y].map(|part| part.layout.clone()));
        };
        assert_eq!((counted(Path::Cudnn, all_three), counted(Path::Kernel, all_three)), ([3, 0], [0, 0]));
    }
}

#[test]
fn tf32_is_used_only_where_it_is_allowed() {
    let device = devices()[0];
    let (x, w) = (channels_last(DType::F32, [2, 32, 6, 6], 1), channels_last(DType::F32, [32, 32, 3, 3], 2));
    let convolved = Cpu.conv(&x, &w, None, &padded_by_one(), x.shape()).unwrap();
    let a = sample(DType::F32, &[64, 64], 3);
    let squared = tapegrad_cpu::matmul::matmul(&a, &a, None).unwrap();
    let [x, w, a] = [&x, &w, &a].map(|host| mirror(device, host));
    // In the second round each plan is a remembered one.
    for tf32 in [true, false, true, false] {
        device.set_tf32(tf32);
        let results = [device.conv(&x, &w, None, &padded_by_one(), x.shape()), matmul::matmul(&a, &a, None)];
        for (found, expected) in results.into_iter().zip([&convolved, &squared]) {
            assert_eq!(difference(&found.unwrap(), expected, Scale::Largest).unwrap().is_some(), tf32);
        }
    }
}

#[test]
fn transforms_and_decompositions_are_the_libraries() {
    let on_both = |x: Array| devices().map(|device| mirror(device, &x));
    let signals = on_both(sample(DType::Complex64, &[3, 8], 1));
    let transform = |x: &tapegrad_cuda::Array| drop(x.context().fft(x, Transform::Forward, 8, 1.0).unwrap());
    assert_eq!(counted(Path::Cufft, || signals.iter().for_each(transform)), [1, 0]);
    let matrices = on_both(sample(DType::F32, &[4, 4], 1));
    assert_eq!(counted(Path::Cusolver, || matrices.iter().for_each(|a| drop(linalg::lu(a, true).unwrap()))), [1, 0]);
}

/// The forward pass and two backward passes must each be one call of cuDNN's.
#[track_caller]
fn by_cudnn(options: Attention, inputs: [&Array; 3], mask: Option<&Array>) {
    assert_eq!(counted(Path::Cudnn, || check_attention(options, inputs, mask)), [3, 0]);
}

const PLAIN: Attention = Attention { scale: 0.25, causal: false, dropout: None };

#[test]
fn attention_in_half_precision_is_cudnns() {
    for (dtype, causal, dropout) in
        [(DType::F16, false, None), (DType::BF16, true, None), (DType::BF16, true, Some(DROPOUT))]
    {
        // The heads lie side by side, as a projection leaves them.
        let heads = |rows, seed| sample(dtype, &[2, 3, rows, 16], seed).arranged(dtype, &[0, 2, 1, 3]).unwrap();
        let options = Attention { causal, dropout, ..PLAIN };
        by_cudnn(options, [&heads(21, 1), &heads(37, 2), &scattered(&heads(37, 3))], None);
    }
}

#[test]
fn groups_of_queries_share_keys_and_values() {
    let q = sample(DType::BF16, &[2, 2, 3, 9, 8], 1);
    let [k, v] = [2, 3].map(|seed| sample(DType::BF16, &[2, 2, 1, 11, 8], seed));
    let [k, v] = [k, v].map(|x| x.view(x.layout.broadcast(&[2, 2, 3, 11, 8])));
    by_cudnn(PLAIN, [&q, &k, &v], None);
}

#[test]
fn masks_may_hide_all_keys_or_be_huge() {
    let [q, k, v] = [1, 2, 3].map(|seed| sample(DType::BF16, &[3, 2, 10, 8], seed));
    // The first sample is padded in front, the second behind with the lowest finite number, and the third all over.
    let mut padding = [[0.5f32; 10]; 3];
    padding[0][..4].fill(f32::NEG_INFINITY);
    padding[1][7..].fill(f32::MIN);
    padding[2].fill(f32::NEG_INFINITY);
    let padding = Array::from_slice(padding.as_flattened(), &[3, 1, 1, 10]).unwrap();
    let bias = sample(DType::F32, &[2, 10, 10], 4);
    for (mask, causal) in [(&padding, false), (&padding, true), (&bias, false)] {
        let mask = mask.view(mask.layout.broadcast(&[3, 2, 10, 10]));
        by_cudnn(Attention { causal, ..PLAIN }, [&q, &k, &v], Some(&mask));
    }
}
