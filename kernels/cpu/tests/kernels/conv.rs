use tapegrad_core::ops::conv::{ConvKernels, Geometry};
use tapegrad_core::{DType, Layout, Sizes};
use tapegrad_cpu::conv::weight_order;
use tapegrad_cpu::{Array, Cpu};

use crate::matmul::integers;

/// An input shape, a weight shape, and a stride, padding and dilation that hold for every dimension.
type Case<'a> = (&'a [usize], &'a [usize], [usize; 3]);

fn geometry((x, w, [stride, padding, dilation]): Case) -> (Geometry, Sizes) {
    let all = |value| Sizes::from_elem(value, x.len() - 2);
    let size = |dim: usize| (x[dim] + 2 * padding - dilation * (w[dim] - 1) - 1) / stride + 1;
    let geometry =
        Geometry { stride: all(stride), padding: all(padding), dilation: all(dilation), groups: x[1] / w[1] };
    (geometry, [x[0], w[0]].into_iter().chain((2..x.len()).map(size)).collect())
}

/// Calls `visit` with the row-major positions in the input, the weight and the output of every product.
fn for_each_product(case @ (x, w, [stride, padding, dilation]): Case, y: &[usize], mut visit: impl FnMut([usize; 3])) {
    let [inputs, taps, outputs] = [x, w, y].map(|shape| shape[2..].iter().product::<usize>());
    let per_group = w[0] / geometry(case).0.groups;
    for (output, tap) in (0..outputs).flat_map(|output| (0..taps).map(move |tap| (output, tap))) {
        let input = (2..x.len()).try_fold(0, |input, dim| {
            let along = |index: usize, shape: &[usize]| index / shape[dim + 1..].iter().product::<usize>() % shape[dim];
            let at = (along(output, y) * stride + along(tap, w) * dilation).checked_sub(padding)?;
            (at < x[dim]).then_some(input * x[dim] + at)
        });
        let Some(input) = input else { continue };
        for (n, o) in (0..x[0] * w[0]).map(|i| (i / w[0], i % w[0])) {
            for c in 0..w[1] {
                let channel = n * x[1] + o / per_group * w[1] + c;
                visit([channel * inputs + input, (o * w[1] + c) * taps + tap, (n * w[0] + o) * outputs + output]);
            }
        }
    }
}

/// Compares all three kernels with plain loops, in PyTorch's layouts and in their own.
fn check(case: Case, dtype: DType, tolerance: f64) {
    let (geometry, shape) = geometry(case);
    let arrays = [case.0, case.1, &shape].map(|shape| integers(shape, dtype));
    let [x, w, y] = arrays.each_ref().map(|array| array.to_vec::<f64>().unwrap());
    let bias = integers(&shape[1..2], dtype);
    let (row, pixels) = (bias.to_vec::<f64>().unwrap(), shape[2..].iter().product::<usize>());
    let biased = (0..y.len()).map(|i| row[i / pixels % row.len()]).collect();
    let mut expected = [vec![0.0; x.len()], vec![0.0; w.len()], biased];
    for_each_product(case, &shape, |[i, j, k]| {
        expected[0][i] += w[j] * y[k];
        expected[1][j] += x[i] * y[k];
        expected[2][k] += x[i] * w[j];
    });
    let (last, rank) = (Layout::channels_last_order(shape.len()), shape.len());
    for [images, weights] in [[(0..rank).collect(), (0..rank).collect()], [last, weight_order(rank)]] {
        let [x, w, y] =
            [(0, &images), (1, &weights), (2, &images)].map(|(i, order)| arrays[i].arranged(dtype, order).unwrap());
        let found = [
            Cpu.conv_transpose(&y, &w, None, &geometry, case.0),
            Cpu.conv_weight(&x, &y, &geometry, case.1, &weights),
            Cpu.conv(&x, &w, Some(&bias), &geometry, &shape),
        ];
        for (kernel, (found, expected)) in found.into_iter().zip(&expected).enumerate() {
            let (found, scale) =
                (found.unwrap().to_vec::<f64>().unwrap(), expected.iter().fold(0.0, |m, v| v.abs().max(m)));
            let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * scale);
            assert!(close && found.len() == expected.len(), "kernel {kernel} on {case:?} in order {weights:?}");
        }
    }
}

#[test]
fn direct_convolution_is_exact() {
    let cases: [Case; _] = [
        (&[2, 3, 9], &[5, 3, 3], [1, 1, 1]),
        (&[1, 2, 2000], &[3, 2, 4], [1, 2, 3]),
        (&[2, 4, 20], &[6, 2, 2], [1, 30, 25]),
        (&[1, 1, 3], &[2, 1, 2], [1000, 1000, 1]),
        (&[1, 400, 5], &[3, 400, 3], [1, 1, 1]),
        (&[3, 1, 21, 20], &[17, 1, 3, 3], [1, 1, 1]),
        (&[2, 6, 9, 8], &[4, 3, 3, 2], [2, 1, 1]),
        (&[2, 3, 11, 12], &[3, 3, 3, 3], [4, 3, 2]),
        (&[2, 100, 5, 5], &[70, 100, 1, 1], [2, 0, 1]),
        (&[2, 16, 6, 1], &[32, 16, 1, 1], [1, 0, 1]),
        (&[2, 140, 3, 4], &[105, 4, 2, 2], [1, 1, 1]),
        (&[1, 140, 4], &[140, 70, 2], [1, 0, 1]),
        (&[2, 20, 9, 11], &[150, 20, 3, 3], [2, 1, 1]),
        (&[1, 2, 8, 8], &[5, 2, 4, 4], [4, 0, 1]),
        (&[2, 3, 4, 5, 6], &[6, 1, 2, 3, 2], [2, 1, 1]),
        // The result is one pixel high or wide.
        (&[3, 20, 4, 4], &[7, 20, 4, 4], [1, 0, 1]),
        (&[2, 4, 4, 9], &[6, 2, 3, 2], [2, 1, 2]),
        (&[5, 30, 1, 1], &[19, 30, 1, 1], [1, 0, 1]),
        (&[1, 30, 3], &[19, 30, 3], [2, 0, 1]),
    ];
    for (index, case) in cases.into_iter().enumerate() {
        check(case, [DType::F32, DType::F64][index % 2], 0.0);
        // The sums are still exact, and are rounded once to eight bits.
        check(case, DType::BF16, 1.0 / 256.0);
    }
}

#[test]
fn depthwise_convolution_is_exact() {
    check((&[2, 70, 7, 6], &[70, 1, 3, 3], [1, 1, 1]), DType::F32, 0.0);
    check((&[3, 3, 30, 28], &[3, 1, 5, 2], [2, 2, 1]), DType::F64, 0.0);
    check((&[1, 4, 6], &[4, 1, 3], [1, 0, 2]), DType::BF16, 0.0);
    // Vectors of channels slide along lines, whose ends are cut off where they are long and the padding is little.
    check((&[1, 100, 21, 30], &[100, 1, 3, 3], [1, 1, 1]), DType::F32, 0.0);
    check((&[1, 32, 40, 75], &[32, 1, 3, 5], [2, 1, 1]), DType::F64, 0.0);
    for channels in [2, 4, 7, 12] {
        check((&[2, channels, 9, 21], &[channels, 1, 3, 3], [1 + channels % 2, 1, 1]), DType::F32, 0.0);
    }
    check((&[1, 19, 21, 30], &[19, 1, 3, 3], [1, 1, 1]), DType::F32, 0.0);
    check((&[1, 16, 40, 37], &[16, 1, 3, 5], [2, 1, 1]), DType::F64, 0.0);
    check((&[2, 32, 3, 13], &[32, 1, 2, 7], [1, 3, 1]), DType::F32, 0.0);
    check((&[1, 16, 50], &[16, 1, 4], [2, 2, 1]), DType::F32, 0.0);
    check((&[1, 16, 50], &[16, 1, 4], [2, 3, 2]), DType::F32, 0.0);
}

#[test]
fn convolution_with_few_channels_is_exact() {
    let cases: [Case; _] = [
        (&[2, 1, 40, 150], &[1, 1, 3, 3], [1, 1, 1]),
        (&[2, 3, 30, 28], &[3, 1, 5, 4], [1, 2, 1]),
        (&[2, 70, 9, 20], &[3, 70, 3, 3], [1, 1, 2]),
        (&[1, 3, 41, 39], &[40, 3, 7, 7], [2, 3, 1]),
        (&[2, 2, 24, 36], &[5, 2, 12, 12], [12, 0, 1]),
        (&[1, 1, 5000], &[2, 1, 900], [1, 30, 1]),
        (&[3, 1, 3000], &[34, 1, 200], [70, 10, 1]),
        (&[2, 44, 12, 13], &[22, 4, 3, 3], [1, 1, 1]),
        (&[1, 20, 17, 30], &[40, 1, 3, 5], [2, 1, 1]),
        (&[1, 2, 9, 10, 11], &[4, 2, 3, 2, 3], [1, 1, 1]),
        // A window is as wide as the image, so the lines of results run down it.
        (&[4, 1, 30, 20], &[6, 1, 3, 20], [1, 0, 1]),
    ];
    for case in cases {
        check(case, DType::F32, 0.0);
        check(case, DType::F64, 0.0);
    }
}

#[test]
fn convolution_that_is_mostly_padding_is_exact() {
    check((&[40, 64, 2, 2], &[70, 64, 3, 3], [1, 1, 1]), DType::F32, 0.0);
    check((&[33, 65, 1, 1], &[64, 65, 3, 3], [1, 1, 1]), DType::F64, 0.0);
    check((&[2, 64, 9, 12], &[64, 64, 3, 3], [1, 10, 10]), DType::F32, 0.0);
    check((&[34, 64, 4, 3], &[64, 64, 4, 3], [2, 2, 1]), DType::BF16, 1.0 / 256.0);
    check((&[8, 24, 6, 7], &[24, 1, 9, 9], [1, 4, 1]), DType::F32, 0.0);
}

#[test]
fn random_geometries_are_exact() {
    let mut state = 1u64;
    let mut pick = |choices: &[usize]| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        choices[(state >> 33) as usize % choices.len()]
    };
    for _ in 0..150 {
        let options @ [_, padding, dilation] = [pick(&[1, 1, 2, 3, 5]), pick(&[0, 1, 2, 7]), pick(&[1, 1, 2, 4])];
        let groups = pick(&[1, 1, 2, 3]);
        let inputs = pick(&[1, 2, 3, 9]);
        let mut x = vec![pick(&[1, 3, 20]), groups * inputs];
        let mut w = vec![groups * pick(&[1, 2, 4, 10]), inputs];
        for _ in 0..pick(&[1, 2, 2]) {
            let taps = pick(&[1, 2, 3, 6]);
            w.push(taps);
            x.push((dilation * (taps - 1) + 1).saturating_sub(2 * padding).max(1) + pick(&[0, 1, 6, 21]));
        }
        check((&x, &w, options), DType::F32, 0.0);
    }
}

#[test]
fn winograd_convolution_is_close() {
    check((&[2, 16, 7, 8], &[80, 16, 3, 3], [1, 1, 1]), DType::F32, 1e-5);
    check((&[2, 48, 9, 10], &[16, 48, 3, 3], [1, 0, 1]), DType::F32, 1e-5);
    // Several bands of input channels, and more panels of output channels than one task has.
    check((&[2, 144, 7, 8], &[80, 144, 3, 3], [1, 1, 1]), DType::F32, 1e-5);
    check((&[1, 16, 36, 32], &[80, 16, 3, 3], [1, 1, 1]), DType::F32, 1e-5);
    check((&[1, 16, 28, 31], &[32, 16, 3, 3], [1, 3, 1]), DType::F32, 1e-5);
}

#[test]
fn an_infinity_reaches_only_the_windows_that_hold_it() {
    check_infinity((&[2, 32, 8, 8], &[32, 32, 3, 3], [1, 1, 1]), 0);
    // At the end of a line, it lies next to the start of the next one.
    check_infinity((&[2, 3, 20, 20], &[2, 3, 3, 3], [1, 1, 1]), 19);
}

/// The infinity lies at this `position`, in a corner, which four windows and four taps reach.
fn check_infinity(case: Case, position: usize) {
    let (geometry, shape) = geometry(case);
    let mut x = integers(case.0, DType::F32);
    x.data_mut::<f32>()[position] = f32::INFINITY;
    let not_finite = |y: Array| y.to_vec::<f32>().unwrap().iter().filter(|value| !value.is_finite()).count();
    assert_eq!(not_finite(Cpu.conv(&x, &integers(case.1, DType::F32), None, &geometry, &shape).unwrap()), 4 * shape[1]);
    let y = integers(&shape, DType::F32);
    assert_eq!(not_finite(Cpu.conv_weight(&x, &y, &geometry, case.1, &[0, 1, 2, 3]).unwrap()), 4 * shape[1]);
}
