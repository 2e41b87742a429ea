use tapegrad_core::DType;
use tapegrad_core::ops::triangular::{Triangle, TriangularKernels};
use tapegrad_cpu::matmul::matmul;
use tapegrad_cpu::{Array, Cpu};

use crate::matmul::integers;

#[test]
fn solving_undoes_multiplying_and_ignores_the_other_triangle() {
    let cases = [(1, 1, DType::F32), (7, 3, DType::Complex128), (45, 1, DType::F64), (37, 70, DType::F32)];
    for ((n, k, dtype), flags) in cases.into_iter().flat_map(|case| (0..4).map(move |flags| (case, flags))) {
        let triangle = Triangle { upper: flags & 1 != 0, unit: flags & 2 != 0 };
        // Powers of two on the diagonal keep every step exact.
        let values = integers(&[n, n], DType::F64).to_vec::<f64>().unwrap();
        let build = |outside: f64, diagonal: f64| {
            let at = |i: usize| match (i / n, i % n) {
                (row, col) if row == col => diagonal,
                (row, col) => {
                    if (row < col) == triangle.upper {
                        values[i]
                    } else {
                        outside
                    }
                }
            };
            Array::from_slice(&(0..n * n).map(at).collect::<Vec<_>>(), &[n, n]).unwrap().cast(dtype).unwrap()
        };
        let x = integers(&[2, n, k], dtype);
        let b = matmul(&build(0.0, if triangle.unit { 1.0 } else { 2.0 }), &x, None).unwrap();
        let found = Cpu.triangular_solve(&build(f64::NAN, 2.0), &b, triangle).unwrap();
        assert_eq!(found.to_vec::<f64>().unwrap(), x.to_vec::<f64>().unwrap(), "{n} {k} {triangle:?}");
    }
}

#[test]
fn a_triangle_may_end_at_any_diagonal() {
    for ([rows, columns], order) in
        [([3, 5], [0, 1, 2]), ([5, 3], [0, 2, 1]), ([130, 70], [0, 1, 2]), ([4, 4], [1, 0, 2])]
    {
        let x = integers(&[3, rows, columns], DType::I16).arranged(DType::I16, &order).unwrap();
        let values = x.to_vec::<i64>().unwrap();
        for (upper, diagonal) in
            [false, true].into_iter().flat_map(|upper| [i64::MIN, -4, -1, 0, 2, 5, i64::MAX].map(|at| (upper, at)))
        {
            let kept = |(at, &value): (usize, &i64)| {
                let own = (at % columns) as i64 - (at / columns % rows) as i64;
                if own == diagonal || (own > diagonal) == upper { value } else { 0 }
            };
            let found = Cpu.keep_triangle(&x, upper, diagonal).unwrap().to_vec::<i64>().unwrap();
            assert!(found == values.iter().enumerate().map(kept).collect::<Vec<_>>(), "{order:?} {upper} {diagonal}");
        }
    }
}
