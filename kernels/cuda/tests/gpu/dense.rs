//! Products, triangular systems, convolution and Fourier transforms.

use std::f64::consts::TAU;

use tapegrad_core::ops::conv::{ConvKernels, Geometry};
use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_core::ops::quantized::{Product, QFormat, QuantizedKernels};
use tapegrad_core::ops::triangular::{Triangle, TriangularKernels};

use super::*;

#[test]
fn products() {
    let shapes: [(&[usize], &[usize]); 7] = [
        (&[70, 19], &[19, 66]),
        (&[1, 5], &[5, 1]),
        (&[3, 4, 5], &[5, 6]),
        (&[4, 5], &[3, 5, 6]),
        (&[2, 1, 4, 5], &[3, 5, 2]),
        (&[3, 0], &[0, 2]),
        (&[0, 2, 3], &[3, 2]),
    ];
    for (dtype, (left, right)) in
        NUMBERS.into_iter().chain([DType::BF16]).flat_map(|dtype| shapes.map(|pair| (dtype, pair)))
    {
        let bias = sample(dtype, &right[right.len() - 1..], 3);
        for a in layouts(sample(dtype, left, 1)) {
            for b in layouts(sample(dtype, right, 2)) {
                same!(k: a, b, bias => [None, Some(bias)].map(|bias| k.matmul([a, b], [false; 2], bias).unwrap()));
            }
        }
    }
}

#[test]
fn triangles() {
    for x in [DType::Bool, DType::F16, DType::F64, DType::Complex64].map(|dtype| sample(dtype, &[2, 4, 5], 1)) {
        for (x, diagonal) in layouts(x).into_iter().zip([0, 2, -1, i64::MIN].into_iter().cycle()) {
            same!(k: x => [false, true].map(|upper| k.keep_triangle(x, upper, diagonal).unwrap()));
        }
    }
}

#[test]
fn triangular_systems() {
    for dtype in [DType::F32, DType::F64, DType::Complex64] {
        for (left, right) in [(&[12, 12][..], &[12, 3][..]), (&[10, 3, 3], &[3, 2]), (&[4, 4], &[2, 4, 1])] {
            // Small entries and a diagonal near one keep the system well conditioned.
            let (mut values, n) = (sample(dtype, left, 1).to_vec::<Complex64>().unwrap(), left[1]);
            values.iter_mut().enumerate().for_each(|(at, x)| *x = *x / 8.0 + f64::from(at / n % n == at % n));
            let b = scattered(&sample(dtype, right, 2));
            for a in layouts(Array::from_slice(&values, left).unwrap().cast(dtype).unwrap()) {
                let triangles = [0, 1, 2, 3].map(|bits| Triangle { upper: bits & 1 == 1, unit: bits > 1 });
                same!(k: a, b => triangles.map(|triangle| k.triangular_solve(a, b, triangle).unwrap()));
            }
        }
    }
}

#[test]
fn convolutions() {
    let geometry = |stride: &[usize], padding: &[usize], dilation: &[usize], groups| Geometry {
        stride: stride.into(),
        padding: padding.into(),
        dilation: dilation.into(),
        groups,
    };
    let cases: [(Geometry, [&[usize]; 3]); 5] = [
        (geometry(&[2], &[1], &[3], 2), [&[3, 4, 11], &[6, 2, 3], &[3, 6, 4]]),
        (geometry(&[1], &[0], &[1], 1), [&[2, 2, 5], &[3, 2, 2], &[2, 3, 5]]),
        (geometry(&[1, 2], &[1, 0], &[1, 1], 1), [&[2, 3, 6, 7], &[5, 3, 3, 2], &[2, 5, 6, 3]]),
        (geometry(&[1, 2, 1], &[0, 1, 1], &[2, 1, 1], 3), [&[1, 3, 4, 4, 3], &[3, 1, 2, 3, 2], &[1, 3, 2, 2, 4]]),
        (geometry(&[1], &[0], &[1], 1), [&[0, 2, 5], &[3, 2, 2], &[0, 3, 4]]),
    ];
    for (dtype, (g, [input, weight, output])) in
        FLOATS.into_iter().flat_map(|dtype| cases.iter().map(move |case| (dtype, case)))
    {
        let (w, order) = (scattered(&sample(dtype, weight, 1)), tapegrad_cpu::conv::weight_order(weight.len()));
        let (x_bias, y_bias) = (sample(dtype, &input[1..2], 2), sample(dtype, &output[1..2], 3));
        for (x, y) in layouts(sample(dtype, input, 4)).into_iter().zip(layouts(sample(dtype, output, 5))) {
            same!(k: x, w, y_bias => [None, Some(y_bias)].map(|bias| k.conv(x, w, bias, g, output).unwrap()));
            same!(k: y, w, x_bias => {
                [None, Some(x_bias)].map(|bias| k.conv_transpose(y, w, bias, g, input).unwrap())
            });
            same!(k: x, y => [k.conv_weight(x, y, g, weight, &order).unwrap()]);
        }
    }
}

#[test]
fn quantized_products() {
    for &format in QFormat::ALL {
        let blocks = tapegrad_cpu::quantized::quantize(&sample(DType::F32, &[5, 512], 1), format).unwrap();
        same!(k: blocks => [k.dequantize(blocks, format).unwrap()]);
        for (dtype, rows, transposed) in [
            (DType::F32, 2, true),
            (DType::F16, 9, true),
            (DType::F64, 9, false),
            (DType::F64, 1, false),
            (DType::F64, 1, true),
            (DType::F32, 1, false),
        ] {
            let x = sample(dtype, &[rows, if transposed { 512 } else { 5 }], 2);
            same!(k: x, blocks => [k.quantized_matmul(x, blocks, Product { format, transposed, may_round: false }).unwrap()]);
        }
    }
}

/// The definition of each transform, term by term, times a half.
fn fourier_sum(x: &Array, transform: Transform, len: usize) -> Array {
    let given = x.shape()[1];
    let (sign, kept, dtype) = match transform {
        Transform::Forward => (-1.0, len, x.dtype),
        Transform::Inverse => (1.0, len, x.dtype),
        Transform::RealForward => (-1.0, len / 2 + 1, x.dtype.to_complex()),
        Transform::RealInverse => (1.0, len, x.dtype.to_real()),
    };
    let mut sums = Vec::new();
    for row in x.to_vec::<Complex64>().unwrap().chunks(given) {
        let value = |j: usize| if j < given { row[j] } else { row[len - j].conj() };
        let term =
            |j: usize, k: usize| value(j) * Complex64::from_polar(0.5, sign * TAU * (j * k % len) as f64 / len as f64);
        sums.extend((0..kept).map(|k| (0..len).map(|j| term(j, k)).sum::<Complex64>()));
    }
    Array::from_slice(&sums, &[x.shape()[0], kept]).unwrap().cast(dtype).unwrap()
}

#[test]
fn fourier_transforms() {
    for (dtype, len) in
        [DType::Complex64, DType::Complex128].into_iter().flat_map(|dtype| [1, 7, 60].map(|len| (dtype, len)))
    {
        for (transform, dtype, given) in [
            (Transform::Forward, dtype, len),
            (Transform::Inverse, dtype, len),
            (Transform::RealForward, dtype.to_real(), len),
            (Transform::RealInverse, dtype, len / 2 + 1),
        ] {
            for x in layouts(sample(dtype, &[3, given], 1)) {
                check([&x], &[fourier_sum(&x, transform, len)], |[x]| Ok([x.context().fft(x, transform, len, 0.5)?]));
            }
        }
    }
}
