use tapegrad_cpu::linalg::{eig, eigh, svd};

use super::*;

fn scale_columns(a: &Array, scales: &Array) -> Array {
    let (at, scale) = (elements(a), elements(scales));
    build([a.shape()[0], a.shape()[1]], a.dtype, |i, j| at(i, j) * scale(0, j))
}

#[test]
fn spectral_decompositions_multiply_back_at_any_scale() {
    for (dtype, scale) in [(DType::F32, 1.0), (DType::F64, 1e200), (DType::Complex128, 1e-200), (DType::F64, 0.0)] {
        let at = elements(&noise([12, 12], dtype));
        for [m, n] in [[1, 1], [12, 3], [5, 7]] {
            let a = build([m, n], dtype, |i, j| at(i, j) * scale);
            let [u, s, v] = svd(&a, [m.min(n); 2]).unwrap();
            assert_close(&times(&scale_columns(&u, &s), &adjoint(&v)), &a);
            assert_orthonormal(&svd(&a, [m, n]).unwrap()[0]);
        }
        let a = build([12, 12], dtype, |i, j| (at(i, j) + at(j, i).conj()) * scale);
        let [values, vectors] = eigh(&a, true).unwrap();
        assert_close(&times(&a, &vectors), &scale_columns(&vectors, &values));
        let a = build([12, 12], dtype, |i, j| at(i, j) * scale);
        let [values, vectors] = eig(&a, true).unwrap();
        assert_close(&times(&a.cast(vectors.dtype).unwrap(), &vectors), &scale_columns(&vectors, &values));
    }
}

#[test]
fn nan_is_an_error() {
    let a = Array::from_slice(&[1.0, 0.0, 0.0, 1.0, 1.0, f64::NAN, f64::NAN, 1.0], &[2, 2, 2]).unwrap();
    for error in [svd(&a, [0; 2]).err(), eigh(&a, true).err(), eig(&a, true).err()] {
        assert_eq!(error.unwrap().to_string(), "batch element [1]: the matrix holds a NaN or an infinity");
    }
}
