//! The eigenvalues and eigenvectors of any square matrix.
//!
//! `faer` decomposes the balanced matrix. Its vectors overflow where a value is repeated many times and has only one,
//! and undoing the balancing can magnify their errors. So each is checked, and found again if it fails.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use num_complex::Complex64;

use super::balance::balance;
use super::inverse_iteration::Hessenberg;
use super::{Failure, Result, Scalar, asked, copied, normalize, wanted, workspace};

type Routine<T> = fn(MatRef<'_, T>, &mut [Complex64], &mut [Complex64], &mut MemStack) -> Result;

/// See [`Spectral::eig`](super::Spectral::eig).
pub(super) fn eig<T: Scalar>(
    a: &mut [T],
    values: &mut [Complex64],
    vectors: &mut [Complex64],
    routine: Routine<T>,
) -> Result {
    let n = values.len();
    let scale = normalize(a)?;
    vectors.iter_mut().zip(&*a).for_each(|(to, x)| *to = Complex64::new(x.re(), x.im()));
    let original = copied(vectors)?;

    let balancing = balance(a, n);
    let balanced_scale = normalize(a)?;
    let need = evd::evd_scratch::<T>(n, ComputeEigenvectors::No, asked(vectors), Par::Seq, Default::default());
    let need = need.and(StackReq::new::<f64>(vectors.len()));
    routine(MatRef::from_column_major_slice(a, n, n), values, vectors, MemStack::new(&mut workspace(need)?))?;
    values.iter_mut().for_each(|value| *value *= balanced_scale);

    if !vectors.is_empty() {
        let mut balanced = vec![Complex64::ZERO; n];
        for vector in vectors.chunks_mut(n) {
            balanced.copy_from_slice(vector);
            (0..n).for_each(|row| vector[balancing.origins[row]] = balanced[row] * balancing.weights[row]);
            standardize(vector);
        }
        replace_inaccurate(&original, values, vectors)?;
    }
    values.iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

pub(super) fn of_real(
    a: MatRef<'_, f64>,
    values: &mut [Complex64],
    vectors: &mut [Complex64],
    stack: &mut MemStack,
) -> Result {
    let n = values.len();
    let mut re = vec![0.0; n];
    let mut im = vec![0.0; n];
    let (mut parts, stack) = stack.make_with(vectors.len(), |_| 0.0);
    let re_out = DiagMut::from_slice_mut(&mut re);
    let im_out = DiagMut::from_slice_mut(&mut im);
    evd::evd_real(a, re_out, im_out, None, wanted(&mut parts, n), Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoConvergence)?;
    // A conjugate pair shares two columns: the real and the imaginary part of its first vector.
    let mut j = 0;
    while j < n {
        let paired = im[j] != 0.0 && j + 1 < n;
        values[j] = Complex64::new(re[j], im[j]);
        if paired {
            values[j + 1] = values[j].conj();
        }
        for at in (j * n..(j + 1) * n).take(vectors.len()) {
            vectors[at] = Complex64::new(parts[at], if paired { parts[at + n] } else { 0.0 });
            if paired {
                vectors[at + n] = vectors[at].conj();
            }
        }
        j += 1 + usize::from(paired);
    }
    Ok(())
}

pub(super) fn of_complex(
    a: MatRef<'_, Complex64>,
    values: &mut [Complex64],
    vectors: &mut [Complex64],
    stack: &mut MemStack,
) -> Result {
    let vectors = wanted(vectors, values.len());
    evd::evd_cplx(a, DiagMut::from_slice_mut(values), None, vectors, Par::Seq, stack, Default::default())
        .map_err(|_| Failure::NoConvergence)
}

/// Gives a vector unit length, and makes its largest component real. One that is zero or not finite stays useless.
fn standardize(vector: &mut [Complex64]) {
    if normalize(vector).is_ok() {
        let sizes = vector.iter().map(Complex64::norm_sqr);
        let length = sizes.clone().sum::<f64>().sqrt();
        let (largest, _) = sizes.enumerate().rev().max_by(|a, b| a.1.total_cmp(&b.1)).expect("the vector is not empty");
        let factor = vector[largest].conj() / (vector[largest].norm() * length);
        vector.iter_mut().for_each(|x| *x *= factor);
        vector[largest].im = 0.0;
    }
}

/// Tries inverse iteration for each of the unit `vectors` that does not solve its equation, and keeps the better one.
fn replace_inaccurate(a: &[Complex64], values: &[Complex64], vectors: &mut [Complex64]) -> Result {
    let n = values.len();
    // The largest element of `a` is about 1, and a sound vector's residual is up to a tenth of this.
    let tolerance = 64.0 * n as f64 * f64::EPSILON;
    let errors = residuals(a, values, vectors)?;
    if errors.iter().all(|&error| error <= tolerance) {
        return Ok(());
    }
    let mut hessenberg = Hessenberg::new(a, n)?;
    for (index, vector) in vectors.chunks_mut(n).enumerate().filter(|&(index, _)| errors[index] > tolerance) {
        let value = values[index];
        // With the same start, the two vectors of a real matrix's conjugate pair are conjugate too.
        let is_second_of_pair = value.im < 0.0 && index > 0 && values[index - 1] == value.conj();
        let mut other = hessenberg.eigenvector(value, index - usize::from(is_second_of_pair))?;
        standardize(&mut other);
        if residuals(a, &[value], &other)?[0] < errors[index] {
            vector.copy_from_slice(&other);
        } else if errors[index].is_infinite() {
            return Err(Failure::NoConvergence);
        }
    }
    Ok(())
}

/// The length of `a x - λ x` for each value and its vector. It is infinite in place of NaN.
fn residuals(a: &[Complex64], values: &[Complex64], vectors: &[Complex64]) -> Result<Vec<f64>> {
    let n = vectors.len() / values.len();
    let mut gaps = copied(vectors)?;
    gaps.chunks_mut(n).zip(values).for_each(|(gap, value)| gap.iter_mut().for_each(|x| *x *= -value));
    matmul(
        MatMut::from_column_major_slice_mut(&mut gaps, n, values.len()),
        Accum::Add,
        MatRef::from_column_major_slice(a, n, n),
        MatRef::from_column_major_slice(vectors, n, values.len()),
        Complex64::ONE,
        Par::Seq,
    );
    let length = |gap: &[Complex64]| gap.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt().min(f64::INFINITY);
    Ok(gaps.chunks(n).map(length).collect())
}
