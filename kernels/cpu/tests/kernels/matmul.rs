use num_complex::Complex64;
use tapegrad_core::{DType, Span};
use tapegrad_cpu::Array;
use tapegrad_cpu::matmul::{matmul, matmul_transposed};

/// Small integers in no simple pattern, so that sums of their products are exact in every dtype from `f32` up.
pub(crate) fn integers(shape: &[usize], dtype: DType) -> Array {
    let count: usize = shape.iter().product();
    let values: Vec<i64> = (count..2 * count)
        .map(|i| ((i as u64).wrapping_pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as i64 % 7 - 3)
        .collect();
    Array::from_slice(&values, shape).unwrap().cast(dtype).unwrap()
}

/// A matrix that is row-major, column-major or has gaps both ways.
fn matrix(rows: usize, cols: usize, dtype: DType, layout: usize) -> Array {
    let x = integers(&[[rows, cols], [cols, rows], [2 * rows, 3 * cols]][layout], dtype);
    x.view(match layout {
        0 => x.layout.clone(),
        1 => x.layout.transpose(0, 1),
        _ => x.layout.slice(&[Span { start: 1, len: rows, step: 2 }, Span { start: 0, len: cols, step: 3 }]),
    })
}

fn reference(a: &[i64], b: &[i64], bias: &[i64], m: usize) -> Vec<i64> {
    let (k, n) = (a.len() / m, bias.len());
    (0..m * n).map(|i| bias[i % n] + (0..k).map(|j| a[i / n * k + j] * b[j * n + i % n]).sum::<i64>()).collect()
}

fn check([m, k, n]: [usize; 3], dtype: DType, layouts: [usize; 2]) {
    let (a, b) = (matrix(m, k, dtype, layouts[0]), matrix(k, n, dtype, layouts[1]));
    let bias = (layouts[0] == 0).then(|| integers(&[n], dtype));
    let row = bias.as_ref().map_or(vec![0; n], |bias| bias.to_vec().unwrap());
    let expected = reference(&a.to_vec().unwrap(), &b.to_vec().unwrap(), &row, m);
    let found = matmul(&a, &b, bias.as_ref()).unwrap();
    assert!(found.dtype == dtype && found.to_vec::<i64>().unwrap() == expected, "{m} {k} {n} {dtype} {layouts:?}");
}

#[test]
fn every_tile_shape_is_exact() {
    for m in [1, 2, 3, 5, 6, 7, 8, 9, 14, 17] {
        for n in [1, 2, 16, 17, 33, 48, 64, 70] {
            for layouts in [[0, 0], [0, 1], [1, 0], [2, 2]] {
                check([m, 19, n], [DType::F32, DType::F64][(m + n) % 2], layouts);
                check([m, 20, n], [DType::F32, DType::F64][(m + n) % 2], layouts);
            }
        }
    }
}

#[test]
fn blocked_and_threaded_products_are_exact() {
    for sizes in [
        [70, 400, 131],
        [300, 30, 140],
        [270, 410, 90],
        [130, 400, 270],
        [130, 1, 600],
        [53, 9, 1100],
        [9, 9000, 18],
        [1, 7000, 3],
        [900, 500, 1],
        [1, 70, 300],
        [200, 150, 64],
        [1, 9001, 1],
    ] {
        for layouts in [[0, 0], [0, 1], [1, 0]] {
            check(sizes, DType::F32, layouts);
        }
    }
}

#[test]
fn every_dtype_multiplies() {
    for dtype in [DType::I8, DType::I64, DType::F16, DType::BF16, DType::Complex64, DType::Complex128] {
        check([5, 4, 7], dtype, [0, 1]);
        check([5, 4, 7], dtype, [2, 0]);
    }
    let i = Array::from_slice(&[Complex64::i()], &[1, 1]).unwrap();
    assert_eq!(matmul(&i, &i, None).unwrap().to_vec::<Complex64>().unwrap(), [Complex64::new(-1.0, 0.0)]);
}

#[test]
fn an_outer_product_of_halves_is_row_major_and_has_no_negative_zero() {
    let (a, b) =
        (integers(&[5, 2, 1], DType::F16), Array::from_slice(&[-2, 0, 3], &[1, 3]).unwrap().cast(DType::F16).unwrap());
    let a = a.view(a.layout.transpose(0, 1));
    let (found, expected) =
        (matmul(&a, &b, None).unwrap(), reference(&a.to_vec().unwrap(), &b.to_vec().unwrap(), &[0; 3], 10));
    assert!(found.layout.is_contiguous() && found.shape() == [2, 5, 3]);
    let expected = Array::from_slice(&expected, &[30]).unwrap().cast(DType::F16).unwrap();
    assert_eq!(found.bytes(), expected.bytes());
}

#[test]
fn bf16_products_are_rounded_once() {
    for [m, k, n] in [[1, 70, 9], [7, 1, 5], [13, 33, 70], [40, 900, 131], [300, 64, 1], [450, 600, 40]] {
        for layouts in [[0, 0], [0, 1], [1, 0], [2, 2]] {
            let factors = |dtype| [matrix(m, k, dtype, layouts[0]), matrix(k, n, dtype, layouts[1])];
            let [found, exact] = [DType::BF16, DType::F64].map(|dtype| {
                let ([a, b], bias) = (factors(dtype), integers(&[n], dtype));
                matmul(&a, &b, Some(&bias)).unwrap().cast(DType::BF16).unwrap().to_vec::<f32>().unwrap()
            });
            assert!(found == exact, "{m} {k} {n} {layouts:?}");
        }
    }
}

#[test]
fn a_few_rows_times_a_large_matrix_of_halves_are_rounded_once() {
    for [m, k, n] in [[1, 1100, 37], [3, 45, 1301], [7, 530, 70], [12, 17, 1000], [2, 9000, 2], [1, 1, 17_000]] {
        for (dtype, layouts) in [DType::F16, DType::BF16].into_iter().flat_map(|d| [(d, [0, 0]), (d, [2, 1])]) {
            let [found, exact] = [dtype, DType::F64].map(|own| {
                let [a, b] = [matrix(m, k, own, layouts[0]), matrix(k, n, own, layouts[1])];
                matmul(&a, &b, Some(&integers(&[n], own))).unwrap().cast(dtype).unwrap().to_vec::<f32>().unwrap()
            });
            assert!(found == exact, "{m} {k} {n} {dtype} {layouts:?}");
        }
    }
}

#[test]
fn complex_products_agree_in_both_precisions() {
    let complex = |shape: &[usize]| {
        let parts = integers(&[2 * shape.iter().product::<usize>()], DType::F64).to_vec::<f64>().unwrap();
        Array::from_slice::<Complex64>(bytemuck::cast_slice(&parts), shape).unwrap()
    };
    let (a, b, bias) = (complex(&[2, 1, 9, 5]), complex(&[3, 7, 5]), complex(&[7]));
    let [single, double] = [DType::Complex64, DType::Complex128].map(|dtype| {
        let [a, b, bias] = [&a, &b, &bias].map(|x| x.cast(dtype).unwrap());
        matmul_transposed([&a, &b], [false, true], Some(&bias)).unwrap().to_vec::<Complex64>().unwrap()
    });
    assert_eq!(single, double);
}

#[test]
fn batches_broadcast() {
    for (a_batch, b_batch) in [(3, 1), (1, 3), (3, 3)] {
        let (a, b) = (integers(&[2, a_batch, 4, 5], DType::F32), integers(&[b_batch, 5, 6], DType::F32));
        let (left, right) = (a.to_vec().unwrap(), b.to_vec().unwrap());
        let one = |i: usize| {
            reference(&left[(i / 3 * a_batch + i % a_batch) * 20..][..20], &right[i % b_batch * 30..], &[0; 6], 4)
        };
        assert_eq!(matmul(&a, &b, None).unwrap().to_vec::<i64>().unwrap(), (0..6).flat_map(one).collect::<Vec<_>>());
    }
}

#[test]
fn an_empty_sum_is_the_bias() {
    let [a, b, bias] = [&[2, 3, 0][..], &[0, 2], &[2]].map(|shape| integers(shape, DType::F32));
    let expected = bias.to_vec::<f32>().unwrap().repeat(6);
    assert_eq!(matmul(&a, &b, Some(&bias)).unwrap().to_vec::<f32>().unwrap(), expected);
}

#[test]
fn stacks_of_dot_products_and_of_scaled_vectors_are_exact() {
    let sizes = [[900, 1, 37, 1], [3, 1, 512, 1], [3, 1, 513, 1], [40, 1, 1, 70], [40, 70, 1, 1]];
    for ([count, m, k, n], dtype) in sizes.into_iter().flat_map(|sizes| [(sizes, DType::F32), (sizes, DType::F64)]) {
        let a = integers(&[2, count, m, k], dtype);
        let b = integers(&[count, k, n], dtype);
        let [left, right] = [&a, &b].map(|x| x.to_vec::<i64>().unwrap());
        let pairs = left.chunks(m * k).zip(right.chunks(k * n).cycle());
        let expected: Vec<i64> = pairs.flat_map(|(a, b)| reference(a, b, &vec![0; n], m)).collect();
        assert!(matmul(&a, &b, None).unwrap().to_vec::<i64>().unwrap() == expected, "{count} {m} {k} {n}");
    }
}

#[test]
fn one_row_has_the_bits_that_it_has_among_others() {
    let wavy = |shape: &[usize]| {
        let values: Vec<f32> = (0..shape[0] * shape[1]).map(|at| (at as f32).sin()).collect();
        Array::from_slice(&values, shape).unwrap()
    };
    for [k, n] in [[5, 16], [128, 50], [700, 65], [70, 135], [400, 1000]] {
        let rows = wavy(&[3, k]);
        let first = rows.view(rows.layout.clone().narrow(0, Span::new(0, 1)));
        let b = wavy(&[k, n]);
        let bias = integers(&[n], DType::F32);
        let [alone, all] = [first, rows].map(|a| matmul(&a, &b, Some(&bias)).unwrap());
        assert!(all.bytes().starts_with(alone.bytes()), "{k} {n}");
    }
}
