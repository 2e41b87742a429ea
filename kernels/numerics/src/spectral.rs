//! Singular values and eigenvalues of one matrix.
//!
//! Matrices are column-major and not empty, and the input is spoilt. An empty slice for the vectors asks for the
//! values alone.

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par};
use num_complex::{Complex64, ComplexFloat};

/// Why a matrix was not decomposed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It holds a NaN or an infinity.
    NotFinite,
    /// The iteration did not settle.
    NoConvergence,
    /// A workspace of this many bytes was refused.
    OutOfMemory(usize),
}

type Result<T = ()> = std::result::Result<T, Failure>;

/// The decompositions, for `f64` and its complex type.
pub trait Spectral: Sized {
    /// `a = u diag(s) vᴴ` with `s` descending. The lengths of `u` and `v` choose between thin and square factors.
    fn svd(a: &mut [Self], rows: usize, s: &mut [f64], u: &mut [Self], v: &mut [Self]) -> Result;

    /// The ascending eigenvalues and the eigenvectors of the Hermitian matrix with the lower triangle of `a`.
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: &mut [Self]) -> Result;

    /// The eigenvalues, and eigenvectors of unit length whose largest component is real.
    fn eig(a: &mut [Self], values: &mut [Complex64], vectors: &mut [Complex64]) -> Result;
}

impl Spectral for f64 {
    #[inline(never)]
    fn svd(a: &mut [Self], rows: usize, s: &mut [f64], u: &mut [Self], v: &mut [Self]) -> Result {
        singular(a, rows, s, u, v)
    }

    #[inline(never)]
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: &mut [Self]) -> Result {
        hermitian(a, values, vectors)
    }

    #[inline(never)]
    fn eig(a: &mut [Self], values: &mut [Complex64], vectors: &mut [Complex64]) -> Result {
        general(a, values, vectors, real_eig)
    }
}

impl Spectral for Complex64 {
    #[inline(never)]
    fn svd(a: &mut [Self], rows: usize, s: &mut [f64], u: &mut [Self], v: &mut [Self]) -> Result {
        singular(a, rows, s, u, v)
    }

    #[inline(never)]
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: &mut [Self]) -> Result {
        hermitian(a, values, vectors)
    }

    #[inline(never)]
    fn eig(a: &mut [Self], values: &mut [Complex64], vectors: &mut [Complex64]) -> Result {
        general(a, values, vectors, |a, values, vectors, stack| {
            let n = values.len();
            let values = DiagMut::from_slice_mut(values);
            evd::evd_cplx(a, values, None, wanted(vectors, n), Par::Seq, stack, Default::default())
                .map_err(|_| Failure::NoConvergence)
        })
    }
}

trait Scalar: ComplexField<Real = f64> + ComplexFloat<Real = f64> {}

impl Scalar for f64 {}
impl Scalar for Complex64 {}

fn real<T: Scalar>(value: f64) -> T {
    T::from_real_impl(&value)
}

fn singular<T: Scalar>(a: &mut [T], rows: usize, s: &mut [f64], u: &mut [T], v: &mut [T]) -> Result {
    let columns = a.len() / rows;
    let scale = normalize(a)?;
    let extent = |factor: &[T], side: usize| match factor.len() {
        0 => ComputeSvdVectors::No,
        len if len == side * s.len() => ComputeSvdVectors::Thin,
        _ => ComputeSvdVectors::Full,
    };
    let need = svd::svd_scratch::<T>(rows, columns, extent(u, rows), extent(v, columns), Par::Seq, Default::default());
    let a = MatRef::from_column_major_slice(a, rows, columns);
    let u = wanted(u, rows);
    let v = wanted(v, columns);
    real_values(s, scale, need, |s, stack| svd::svd(a, s, u, v, Par::Seq, stack, Default::default()).is_ok())
}

fn hermitian<T: Scalar>(a: &mut [T], values: &mut [f64], vectors: &mut [T]) -> Result {
    let n = values.len();
    for (j, column) in a.chunks_mut(n).enumerate() {
        column[..j].fill(real::<T>(0.0));
        column[j] = real::<T>(column[j].re());
    }
    let scale = normalize(a)?;
    let need = evd::self_adjoint_evd_scratch::<T>(n, asked(vectors), Par::Seq, Default::default());
    let a = MatRef::from_column_major_slice(a, n, n);
    let vectors = wanted(vectors, n);
    real_values(values, scale, need, |values, stack| {
        evd::self_adjoint_evd(a, values, vectors, Par::Seq, stack, Default::default()).is_ok()
    })
}

/// Runs a routine that writes real values as `T` and says whether it converged, and scales those values.
fn real_values<T: Scalar>(
    values: &mut [f64],
    scale: f64,
    need: StackReq,
    routine: impl FnOnce(DiagMut<'_, T>, &mut MemStack) -> bool,
) -> Result {
    let mut found = vec![real::<T>(0.0); values.len()];
    if !routine(DiagMut::from_slice_mut(&mut found), MemStack::new(&mut workspace(need)?)) {
        return Err(Failure::NoConvergence);
    }
    values.iter_mut().zip(found).for_each(|(value, found)| *value = found.re() * scale);
    Ok(())
}

type Eig<T> = fn(MatRef<'_, T>, &mut [Complex64], &mut [Complex64], &mut MemStack) -> Result;

fn general<T: Scalar>(a: &mut [T], values: &mut [Complex64], vectors: &mut [Complex64], routine: Eig<T>) -> Result {
    let n = values.len();
    let mut scale = normalize(a)?;
    let weights = balance(a, n);
    scale *= normalize(a)?;
    let need = evd::evd_scratch::<T>(n, ComputeEigenvectors::No, asked(vectors), Par::Seq, Default::default());
    let need = need.and(StackReq::new::<f64>(vectors.len()));
    routine(MatRef::from_column_major_slice(a, n, n), values, vectors, MemStack::new(&mut workspace(need)?))?;
    values.iter_mut().for_each(|value| *value *= scale);
    for vector in vectors.chunks_mut(n) {
        vector.iter_mut().zip(&weights).for_each(|(x, weight)| *x *= weight);
        normalize(vector).map_err(|_| Failure::NoConvergence)?;
        let largest = (0..n).rev().max_by(|&i, &j| vector[i].norm_sqr().total_cmp(&vector[j].norm_sqr())).unwrap_or(0);
        let length = vector.iter().map(Complex64::norm_sqr).sum::<f64>().sqrt();
        let factor = vector[largest].conj() / (vector[largest].norm() * length);
        vector.iter_mut().for_each(|x| *x *= factor);
        vector[largest].im = 0.0;
    }
    Ok(())
}

fn real_eig(a: MatRef<'_, f64>, values: &mut [Complex64], vectors: &mut [Complex64], stack: &mut MemStack) -> Result {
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

/// Replaces `a` by `D⁻¹ a D` such that each row is about as large as its column, and returns the diagonal of `D`.
/// The eigenvalues stay, but their rounding errors follow the norm, which can shrink a great deal.
fn balance<T: Scalar>(a: &mut [T], n: usize) -> Vec<f64> {
    /// Balancing only improves accuracy, so it may stop early where it converges slowly.
    const MOST_SWEEPS: usize = 20;
    /// A scaling must shrink its row and column to this share, as in LAPACK. That makes the sweeps end.
    const LEAST_GAIN: f64 = 0.95;

    let mut weights = vec![1.0; n];
    for _ in 0..MOST_SWEEPS {
        let mut settled = true;
        for i in 0..n {
            let column: f64 = (0..n).map(|k| a[i * n + k].l1_norm()).sum();
            let row: f64 = (0..n).map(|k| a[k * n + i].l1_norm()).sum();
            let factor = (0.5 * (row / column).log2()).round().exp2();
            if (weights[i] * factor).is_normal() && column * factor + row / factor < LEAST_GAIN * (column + row) {
                for k in 0..n {
                    a[i * n + k] *= real::<T>(factor);
                    a[k * n + i] *= real::<T>(1.0 / factor);
                }
                weights[i] *= factor;
                settled = false;
            }
        }
        if settled {
            break;
        }
    }
    weights
}

/// Divides by the power of two that brings the largest part near one, so that no square overflows, and returns it.
fn normalize<T: Scalar>(a: &mut [T]) -> Result<f64> {
    const EXPONENT_BITS: u64 = 0x7ff << 52;
    if !a.iter().all(|&x| ComplexFloat::is_finite(x)) {
        return Err(Failure::NotFinite);
    }
    let largest = a.iter().map(|x| x.re().abs().max(x.im().abs())).fold(f64::MIN_POSITIVE, f64::max);
    let scale = f64::from_bits(largest.to_bits() & EXPONENT_BITS);
    a.iter_mut().for_each(|x| *x *= real::<T>(1.0 / scale));
    Ok(scale)
}

fn wanted<T>(vectors: &mut [T], rows: usize) -> Option<MatMut<'_, T>> {
    let columns = vectors.len() / rows;
    (columns > 0).then(|| MatMut::from_column_major_slice_mut(vectors, rows, columns))
}

fn asked<T>(vectors: &[T]) -> ComputeEigenvectors {
    if vectors.is_empty() { ComputeEigenvectors::No } else { ComputeEigenvectors::Yes }
}

fn workspace(need: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(need).map_err(|_| Failure::OutOfMemory(need.size_bytes()))
}
