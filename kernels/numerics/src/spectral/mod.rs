//! Singular values and eigenvalues of one matrix.
//!
//! Matrices are column-major and not empty, and the input is spoilt. An empty slice for the vectors asks for the
//! values alone.

mod balance;
mod general;
mod inverse_iteration;
mod single;
mod singular;
mod tridiagonal;

use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Par};
use num_complex::{Complex64, ComplexFloat};
pub use single::eigh_in_single_precision;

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
        singular::svd(a, rows, s, u, v)
    }

    #[inline(never)]
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: &mut [Self]) -> Result {
        hermitian(a, values, vectors)
    }

    #[inline(never)]
    fn eig(a: &mut [Self], values: &mut [Complex64], vectors: &mut [Complex64]) -> Result {
        general::eig(a, values, vectors, general::of_real)
    }
}

impl Spectral for Complex64 {
    #[inline(never)]
    fn svd(a: &mut [Self], rows: usize, s: &mut [f64], u: &mut [Self], v: &mut [Self]) -> Result {
        singular::svd(a, rows, s, u, v)
    }

    #[inline(never)]
    fn eigh(a: &mut [Self], values: &mut [f64], vectors: &mut [Self]) -> Result {
        hermitian(a, values, vectors)
    }

    #[inline(never)]
    fn eig(a: &mut [Self], values: &mut [Complex64], vectors: &mut [Complex64]) -> Result {
        general::eig(a, values, vectors, general::of_complex)
    }
}

trait Scalar: ComplexField<Real = f64> + ComplexFloat<Real = f64> {}

impl Scalar for f64 {}
impl Scalar for Complex64 {}

fn real<T: Scalar>(value: f64) -> T {
    T::from_real_impl(&value)
}

fn hermitian<T: Scalar>(a: &mut [T], values: &mut [f64], vectors: &mut [T]) -> Result {
    let n = values.len();
    keep_lower_triangle(a, n);
    let scale = normalize(a)?;
    let need = evd::self_adjoint_evd_scratch::<T>(n, asked(vectors), Par::Seq, Default::default());
    let mut decompose = |a: &[T]| {
        let a = MatRef::from_column_major_slice(a, n, n);
        real_values(values, scale, need, |values, stack| {
            evd::self_adjoint_evd(a, values, wanted(vectors, n), Par::Seq, stack, Default::default()).is_ok()
        })
    };
    decompose(a).or_else(|_| {
        // The iteration stalls where products of tiny elements underflow. They are far below its rounding.
        a.iter_mut().filter(|x| x.l1_norm() < f64::EPSILON * f64::EPSILON).for_each(|x| *x = real(0.0));
        decompose(a)
    })
}

/// Clears what a Hermitian matrix's lower triangle does not determine, so that no value there can matter.
fn keep_lower_triangle<T: Scalar>(a: &mut [T], n: usize) {
    for (j, column) in a.chunks_mut(n).enumerate() {
        column[..j].fill(real::<T>(0.0));
        column[j] = real::<T>(column[j].re());
    }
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

/// Element `index` of a fixed sequence between -1 and 1, which follows no pattern that a matrix is likely to share.
fn scattered(index: usize) -> f64 {
    (index as f64 + 1.0).powi(2).sin()
}

fn copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(values.len()).map_err(|_| Failure::OutOfMemory(size_of_val(values)))?;
    copy.extend_from_slice(values);
    Ok(copy)
}

fn workspace(need: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(need).map_err(|_| Failure::OutOfMemory(need.size_bytes()))
}
