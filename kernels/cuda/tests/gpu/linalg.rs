//! Decompositions, which fail without cuSOLVER.

use tapegrad_core::Error;
use tapegrad_core::ops::linalg::{Linalg, LinalgKernels};
use tapegrad_cpu::linalg as cpu;
use tapegrad_cuda::linalg;

use super::*;

const INEXACT: [DType; 4] = [DType::F32, DType::F64, DType::Complex64, DType::Complex128];
/// One matrix, a few that are taken one by one, and many for the batched routines.
const BATCHES: [&[usize]; 3] = [&[], &[2], &[3, 3]];
/// The last is too large for the batched Jacobi methods.
const SIDES: [[usize; 2]; 5] = [[1, 1], [4, 4], [5, 3], [3, 5], [33, 2]];

/// Well-conditioned matrices with distinct spectra, in each dtype, batch and layout. Their large entries lie on the
/// diagonal if `definite`, and otherwise where rows must be exchanged.
fn stacks(definite: bool) -> impl Iterator<Item = Array> {
    let shapes = SIDES.into_iter().filter(move |[rows, columns]| !definite || rows == columns);
    let cases = shapes.flat_map(|sides| BATCHES.into_iter().flat_map(move |batch| INEXACT.map(|d| (d, batch, sides))));
    cases.flat_map(move |(dtype, batch, [rows, columns])| {
        let shape = [batch, &[rows, columns]].concat();
        let mut values = sample(dtype, &shape, 1).to_vec::<Complex64>().unwrap();
        for (at, x) in values.iter_mut().enumerate() {
            let (row, column) = (at / columns % rows, at % columns);
            let is_large = column == if definite { row } else { rows - 1 - row };
            *x = if is_large { (2.0 + column as f64 + x.re / 8.0).into() } else { *x / (8 * rows) as f64 };
        }
        layouts(Array::from_slice(&values, &shape).unwrap().cast(dtype).unwrap())
    })
}

/// Only the first device uses the libraries.
#[track_caller]
fn check<const N: usize, const M: usize>(
    inputs: [&Array; N],
    expected: &[Array; M],
    run: impl Fn([&tapegrad_cuda::Array; N]) -> Result<[tapegrad_cuda::Array; M]>,
) {
    check_on(devices()[0], inputs, expected, run);
}

#[track_caller]
fn solved<T>(outcome: Result<Option<T>>) -> Result<T> {
    outcome.map(|parts| parts.expect("cuSOLVER is missing, or has failed"))
}

/// Vectors are unique only up to a phase, so this turns each column of `found` towards that of `expected`.
fn aligned(found: &tapegrad_cuda::Array, expected: &Array) -> Result<tapegrad_cuda::Array> {
    let (mut values, model) = (found.download()?.to_vec::<Complex64>()?, expected.to_vec::<Complex64>()?);
    let &[rows, columns] = expected.shape().last_chunk().unwrap();
    for first in (0..values.len()).filter(|at| at / columns % rows == 0) {
        let column = (first..).step_by(columns).take(rows);
        let overlap: Complex64 = column.clone().map(|at| values[at].conj() * model[at]).sum();
        column.for_each(|at| values[at] *= overlap / overlap.norm());
    }
    found.context().upload(&Array::from_slice(&values, found.shape())?.cast(found.dtype)?)
}

#[test]
fn factorizations() -> Result<()> {
    for a in stacks(true) {
        check([&a], &[cpu::cholesky(&a)?], |[a]| solved(linalg::cholesky(a)));
        check([&a], &cpu::lu(&a, false, true)?, |[a]| solved(linalg::lu(a, false)));
    }
    for a in stacks(false) {
        let (factors, rows) = (cpu::lu(&a, true, true)?, a.shape()[a.layout.rank() - 2]);
        check([&a], &factors, |[a]| solved(linalg::lu(a, true)));
        let pivots = scattered(&factors[1]);
        same!(k: pivots => k.decompose(Linalg::Permutation { rows }, pivots)?);
        check([&a], &cpu::geqrf(&a)?, |[a]| solved(linalg::geqrf(a)));
        for complete in [false, true] {
            check([&a], &cpu::qr(&a, complete)?, |[a]| solved(linalg::qr(a, complete)));
        }
    }
    Ok(())
}

#[test]
fn eigenvalues() -> Result<()> {
    for (a, with_vectors) in stacks(true).flat_map(|a| [(a.clone(), false), (a, true)]) {
        let expected = cpu::eigh(&a, with_vectors)?;
        check([&a], &expected, |[a]| {
            let [values, vectors] = solved(linalg::eigh(a, with_vectors))?;
            Ok([values, aligned(&vectors, &expected[1])?])
        });
    }
    Ok(())
}

#[test]
fn singular_values() -> Result<()> {
    for a in stacks(false) {
        let (&[rows, columns], last) = (a.shape().last_chunk().unwrap(), a.layout.rank() - 1);
        let side = rows.min(columns);
        for widths in [[0, 0], [side, side], [rows, columns]] {
            // The columns that complete a square factor are any basis of the rest.
            let kept = widths[0].min(side);
            let expected = cpu::svd(&a, [kept; 2])?;
            check([&a], &expected, |[a]| {
                let [u, s, v] = solved(linalg::svd(a, widths))?;
                assert_eq!([u.shape()[last], v.shape()[last]], widths);
                let [u, v] = [u, v].map(|x| x.view(x.layout.clone().narrow(last, Span::new(0, kept))));
                Ok([aligned(&u, &expected[0])?, s, aligned(&v, &expected[2])?])
            });
        }
    }
    Ok(())
}

#[test]
fn one_bad_matrix_leaves_the_stack_to_the_cpu() -> Result<()> {
    for (device, count) in [2, 9].map(|count| (devices()[0], count)) {
        let ending_in = |last: f64| {
            let values = [&[1.0, 0.0, 0.0, 1.0].repeat(count - 1)[..], &[1.0, 0.0, 0.0, last]].concat();
            device.upload(&Array::from_slice(&values, &[count, 2, 2])?)
        };
        assert!(linalg::cholesky(&ending_in(2.0)?)?.is_some() && linalg::cholesky(&ending_in(-2.0)?)?.is_none());
        assert!(linalg::lu(&ending_in(-2.0)?, true)?.is_some() && linalg::lu(&ending_in(0.0)?, true)?.is_none());
        assert!(linalg::svd(&ending_in(f64::NAN)?, [2, 2])?.is_none());
        assert!(linalg::eigh(&ending_in(f64::INFINITY)?, true)?.is_none());
        assert!(linalg::qr(&device.empty(DType::F32, &[count, 0, 2])?, true)?.is_none());
    }
    Ok(())
}

#[test]
fn a_bad_pivot_is_reported_by_the_next_wait() -> Result<()> {
    for device in devices() {
        let order = linalg::permutation(&device.upload(&Array::from_slice(&[2i32, 4], &[2])?)?, 3)?;
        assert_eq!(order.download().err(), Some(Error::IndexOutOfRange { index: 3, size: 3 }));
    }
    Ok(())
}
