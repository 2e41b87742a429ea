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

/// `q diag(values) qᴴ` for some unitary `q`.
fn with_eigenvalues(n: usize, dtype: DType, value: impl Fn(usize) -> f64) -> Array {
    let [q, _] = qr(&noise([n, n], dtype), false).unwrap();
    times(&scale_columns(&q, &build([1, n], dtype, |_, j| value(j).into())), &adjoint(&q))
}

#[test]
fn repeated_singular_values_of_a_large_matrix_are_accurate() {
    for n in 128..134 {
        let value = |j: usize| if j < n / 3 { 0.0 } else { [1.0, -1.0][j % 2] };
        let a = with_eigenvalues(n, DType::F64, value);
        let expected = build([1, n], DType::F64, |_, j| value(n - 1 - j).abs().into()).reshape(&[n]).unwrap();
        let [u, s, v] = svd(&a, [n; 2]).unwrap();
        assert_close(&times(&scale_columns(&u, &s), &adjoint(&v)), &a);
        assert_close(&s, &expected);
        assert_close(&svd(&a, [0; 2]).unwrap()[1], &expected);
    }
}

#[test]
fn the_singular_values_of_a_large_checkerboard_descend() {
    for n in 136..141 {
        let [_, s, _] = svd(&build([n, n], DType::F64, |i, j| one_if((i + j) % 2 == 1)), [n; 2]).unwrap();
        assert!(s.to_vec::<f64>().unwrap().iter().rev().is_sorted());
    }
}

#[test]
fn eigh_converges_on_a_steeply_graded_matrix() {
    let a = build([30, 30], DType::F64, |i, j| one_if(i.abs_diff(j) < 2) * 1e-7f64.powi(29 - i.min(j) as i32));
    let [values, vectors] = eigh(&a, true).unwrap();
    assert_close(&times(&a, &vectors), &scale_columns(&vectors, &values));
}

#[test]
fn single_precision_gives_the_rounded_results_of_double() {
    let n = 21;
    let graded = |i: usize| 0.3f64.powi(i as i32);
    let matrices = [
        with_eigenvalues(n, DType::F32, |j| j as f64 - 9.0),
        with_eigenvalues(n, DType::F32, |j| (j / 3) as f64),
        // Wilkinson's matrix, whose largest eigenvalues come in very close pairs.
        build([n, n], DType::F32, |i, j| one_if(i == j) * i.abs_diff(n / 2) as f64 + one_if(i.abs_diff(j) == 1)),
        build([n, n], DType::F32, |i, j| one_if(i.abs_diff(j) == 1)),
        build([n, n], DType::F32, |i, j| one_if(i == j) * graded(i)),
        build([n, n], DType::F32, |_, _| one_if(true)),
    ];
    for a in matrices {
        let double = a.cast(DType::F64).unwrap();
        let [values, vectors] = eigh(&a, true).unwrap();
        assert_orthonormal(&vectors);
        assert_close(&times(&a, &vectors), &scale_columns(&vectors, &values));
        let results = |a: &Array| [eigh(a, false).unwrap()[0].clone(), svd(a, [0; 2]).unwrap()[1].clone()];
        for (found, expected) in results(&a).iter().zip(results(&double)) {
            let pairs = found.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap());
            pairs.for_each(|(found, expected)| assert!((found - expected).abs() <= 1e-7 * expected.abs() + 1e-14));
        }
    }
}

#[test]
fn defective_and_reducible_matrices_have_eigenvectors() {
    let n = 40;
    let mut matrices: Vec<Box<dyn Fn(usize, usize) -> bool>> =
        vec![Box::new(|i, j| j == i + 1), Box::new(|i, j| i == j || i == j + 1), Box::new(|i, j| i <= j)];
    // Directed graphs, with one edge from each node and with a few anywhere.
    for seed in 1..20 {
        matrices.push(Box::new(move |i, j| j == (i * i * seed + i / 3 + seed) % n));
        matrices.push(Box::new(move |i, j| (n * i + j + 7 * seed).pow(3) % 1009 < 38));
    }
    for (is_edge, dtype) in matrices.iter().flat_map(|is_edge| [(is_edge, DType::F64), (is_edge, DType::Complex128)]) {
        let a = build([n, n], dtype, |i, j| one_if(is_edge(i, j)));
        let [values, vectors] = eig(&a, true).unwrap();
        let found = elements(&times(&a.cast(vectors.dtype).unwrap(), &vectors));
        let expected = elements(&scale_columns(&vectors, &values));
        let at = elements(&vectors);
        for j in 0..n {
            assert!((0..n).all(|i| (found(i, j) - expected(i, j)).norm() < 1e-11));
            assert!(((0..n).map(|i| at(i, j).norm_sqr()).sum::<f64>() - 1.0).abs() < 1e-12);
        }
    }
}

#[test]
fn a_shuffled_triangular_matrix_has_exact_eigenvalues() {
    let rank = |i: usize| i * 7 % 30;
    let a = build([30, 30], DType::F64, |i, j| one_if(rank(i) <= rank(j)));
    assert_eq!(eig(&a, false).unwrap()[0].to_vec::<Complex64>().unwrap(), [Complex64::ONE; 30]);
}

#[test]
fn nan_is_an_error() {
    let a = Array::from_slice(&[1.0, 0.0, 0.0, 1.0, 1.0, f64::NAN, f64::NAN, 1.0], &[2, 2, 2]).unwrap();
    for error in [svd(&a, [0; 2]).err(), eigh(&a, true).err(), eig(&a, true).err()] {
        assert_eq!(error.unwrap().to_string(), "batch element [1]: the matrix holds a NaN or an infinity");
    }
}
