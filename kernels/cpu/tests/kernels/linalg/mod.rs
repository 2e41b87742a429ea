#[cfg(feature = "spectral")]
mod spectral;

use num_complex::Complex64;
use tapegrad_core::DType;
use tapegrad_cpu::Array;
use tapegrad_cpu::linalg::{cholesky, cholesky_pivoted, lu, permutation, qr};
use tapegrad_cpu::matmul::matmul;

const DTYPES: [DType; 3] = [DType::F32, DType::F64, DType::Complex128];

fn build([rows, cols]: [usize; 2], dtype: DType, element: impl Fn(usize, usize) -> Complex64) -> Array {
    let values: Vec<_> = (0..rows * cols).map(|i| element(i / cols, i % cols)).collect();
    Array::from_slice(&values, &[rows, cols]).unwrap().cast(dtype).unwrap()
}

fn noise(shape: [usize; 2], dtype: DType) -> Array {
    let wave = |x: usize| ((x * x % 10007) as f64).sin();
    build(shape, dtype, |i, j| Complex64::new(wave(131 * i + 17 * j + 3), wave(29 * i + 113 * j)))
}

fn elements(a: &Array) -> impl Fn(usize, usize) -> Complex64 + use<> {
    let (values, cols) = (a.to_vec::<Complex64>().unwrap(), *a.shape().last().unwrap());
    move |i, j| values[i * cols + j]
}

fn adjoint(a: &Array) -> Array {
    let at = elements(a);
    build([a.shape()[1], a.shape()[0]], a.dtype, |i, j| at(j, i).conj())
}

fn times(a: &Array, b: &Array) -> Array {
    matmul(a, b, None).unwrap()
}

fn one_if(condition: bool) -> Complex64 {
    f64::from(u8::from(condition)).into()
}

#[track_caller]
fn assert_close(found: &Array, expected: &Array) {
    assert_eq!(found.shape(), expected.shape());
    let tolerance = if found.dtype.to_real() == DType::F32 { 1e-4 } else { 1e-12 };
    let [found, expected] = [found, expected].map(|x| x.to_vec::<Complex64>().unwrap());
    let scale = expected.iter().map(|x| x.norm()).fold(0.0, f64::max);
    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).norm() <= tolerance * scale));
}

#[track_caller]
fn assert_orthonormal(q: &Array) {
    assert_close(&times(&adjoint(q), q), &build([q.shape()[1]; 2], q.dtype, |i, j| one_if(i == j)));
}

#[test]
fn qr_of_a_matrix_of_rank_one_is_orthonormal() {
    for (n, dtype) in (10..70).flat_map(|n| DTYPES.map(|dtype| (n, dtype))) {
        let a = build([n, n], dtype, |_, _| one_if(true));
        let [q, r] = qr(&a, false).unwrap();
        assert_orthonormal(&q);
        assert_close(&times(&q, &r), &a);
    }
}

#[test]
fn cholesky_reads_only_the_lower_triangle() {
    for (n, dtype) in [(1, DType::F32), (9, DType::Complex64), (41, DType::Complex128), (150, DType::F64)] {
        let at = elements(&noise([n, n], dtype));
        let l = build([n, n], dtype, |i, j| one_if(i > j) * at(i, j) + one_if(i == j) * 9.0);
        let at = elements(&times(&l, &adjoint(&l)));
        let a = build([n, n], dtype, |i, j| if i >= j { at(i, j) } else { f64::NAN.into() });
        assert_close(&cholesky(&a).unwrap(), &l);
    }
}

#[test]
fn pivoted_cholesky_finds_the_rank() {
    for dtype in DTYPES {
        let x = noise([12, 5], dtype);
        let a = times(&x, &adjoint(&x));
        let [l, order, rank] = cholesky_pivoted(&a, None).unwrap();
        assert_eq!(rank.to_vec::<i64>().unwrap(), [5]);
        let (at, order) = (elements(&a), order.to_vec::<i64>().unwrap());
        let permuted = build([12, 12], dtype, |i, j| at(order[i] as usize, order[j] as usize));
        assert_close(&times(&l, &adjoint(&l)), &permuted);
    }
}

#[test]
fn lu_and_qr_multiply_back() {
    let shapes = [[1, 1], [3, 7], [7, 3], [45, 45], [70, 19], [19, 70]];
    for ([m, n], dtype) in shapes.into_iter().flat_map(|shape| DTYPES.map(|dtype| (shape, dtype))) {
        let (a, k) = (noise([m, n], dtype), m.min(n));
        let [factors, pivots] = lu(&a, true, true).unwrap();
        let (at, order) = (elements(&factors), permutation(&pivots, m).unwrap().to_vec::<i64>().unwrap());
        let l = build([m, k], dtype, |i, j| one_if(i > j) * at(i, j) + one_if(i == j));
        let (u, original) = (build([k, n], dtype, |i, j| one_if(i <= j) * at(i, j)), elements(&a));
        assert_close(&times(&l, &u), &build([m, n], dtype, |i, j| original(order[i] as usize, j)));
        for complete in [false, true] {
            let [q, r] = qr(&a, complete).unwrap();
            assert_close(&times(&q, &r), &a);
            assert_orthonormal(&q);
        }
    }
}

#[test]
fn errors_name_the_first_bad_batch_element() {
    let mut values = [1.0, 0.0, 0.0, 1.0].repeat(2000);
    values[4 * 1203 + 3] = 0.0;
    values[4 * 1900] = f64::NAN;
    let a = Array::from_slice(&values, &[2, 1000, 2, 2]).unwrap();
    for error in [cholesky(&a).err(), lu(&a, true, true).err()] {
        assert!(error.unwrap().to_string().starts_with("batch element [1, 203]: the matrix is "));
    }
    assert!(cholesky_pivoted(&a, None).err().unwrap().to_string().starts_with("batch element [1, 900]"));
}
