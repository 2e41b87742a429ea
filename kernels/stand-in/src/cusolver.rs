//! cuSOLVER's routines, on the CPU's decompositions. Whatever their manual leaves undefined is filled with NaNs.

use cudarc::cusolver::sys::cublasFillMode_t::{self, CUBLAS_FILL_MODE_LOWER as LOWER};
use cudarc::cusolver::sys::cusolverEigMode_t::{self, CUSOLVER_EIG_MODE_VECTOR as VECTORS};
use num_complex::Complex64;
use tapegrad_core::{DType, Error, Result};
use tapegrad_cpu::{Array, linalg};

use crate::cublas::Handle;
use crate::driver::memory::{self, Address, POISON};
use crate::driver::stream::Stream;
use crate::values::{Strided, listed, nth};
use crate::{Status, answer, leak};

/// The elements of workspace that every routine asks for.
const WORKSPACE: u32 = 8;
/// The longest side that the batched Jacobi methods take.
const JACOBI_SIDE: u32 = 32;

#[unsafe(no_mangle)]
extern "C" fn cusolverDnCreate(to: &mut *mut Handle) -> Status {
    leak(to, Handle::default())
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnSetStream(handle: &mut Handle, stream: &'static Stream) -> Status {
    answer(handle, Handle(Some(stream)))
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnCreateSyevjInfo(to: &mut *mut u8) -> Status {
    leak(to, 0)
}

#[unsafe(no_mangle)]
extern "C" fn cusolverDnCreateGesvdjInfo(to: &mut *mut u8) -> Status {
    leak(to, 0)
}

/// Sets the `index`th of the flags at `info` unless a routine has succeeded.
pub(crate) fn report(info: Address, index: usize, outcome: Result<()>) {
    let flag: i32 = match outcome {
        Err(Error::Numerical(_)) => 1,
        outcome => outcome.map(|()| 0).expect("the host has room"),
    };
    memory::bytes(nth(info, DType::I32, 1, index), 4).copy_from_slice(&flag.to_ne_bytes());
}

/// The matrix that a routine is about to overwrite.
fn take(a: &Strided) -> Array {
    assert!(a.numbers().iter().all(|value| value.is_finite()), "the libraries need finite matrices");
    let matrix = a.get();
    a.bytes().fill(POISON);
    matrix
}

fn shorter_side(a: &Strided) -> usize {
    a.layout.shape[0].min(a.layout.shape[1])
}

fn potrf(a: &Strided) -> Result<()> {
    let side = a.layout.shape[0];
    let mut factor = linalg::cholesky(&take(a))?.to_vec::<Complex64>()?;
    factor.chunks_mut(side).enumerate().for_each(|(row, values)| values[row + 1..].fill(f64::NAN.into()));
    a.set_numbers(&factor);
    Ok(())
}

/// Without room for `pivots`, rows stay in place.
pub(crate) fn getrf(a: &Strided, pivots: Address) -> Result<()> {
    let [factors, exchanges] = linalg::lu(&take(a), pivots != 0, true)?;
    if pivots != 0 {
        Strided::vector(pivots, DType::I32, shorter_side(a)).set(&exchanges);
    }
    a.set(&factors);
    Ok(())
}

pub(crate) fn geqrf(a: &Strided, tau: Address) -> Result<()> {
    let [packed, factors] = linalg::geqrf(&take(a))?;
    Strided::vector(tau, a.dtype, shorter_side(a)).set(&factors);
    a.set(&packed);
    Ok(())
}

/// The first columns of `h₀ h₁ ..`, where `hⱼ = 1 - tauⱼ vⱼ vⱼᴴ` and `vⱼ` goes on from a one on the diagonal.
fn orgqr(a: &Strided, tau: &Strided) -> Result<()> {
    let [m, n] = [a.layout.shape[0], a.layout.shape[1]];
    assert!(m >= n && n >= tau.layout.numel());
    let packed = a.numbers();
    let mut q: Vec<Complex64> = (0..m * n).map(|at| f64::from(at / n == at % n).into()).collect();
    for (j, tau) in tau.numbers().into_iter().enumerate().rev() {
        let v = |i: usize| if i == j { 1.0.into() } else { packed[i * n + j] };
        for column in 0..n {
            let weight = tau * (j..m).map(|i| v(i).conj() * q[i * n + column]).sum::<Complex64>();
            (j..m).for_each(|i| q[i * n + column] -= weight * v(i));
        }
    }
    a.set_numbers(&q);
    Ok(())
}

fn syev(a: &Strided, values: Address, job: cusolverEigMode_t) -> Result<()> {
    let [found, basis] = linalg::eigh(&take(a), true)?;
    Strided::vector(values, a.dtype.to_real(), shorter_side(a)).set(&found);
    if job == VECTORS {
        a.set(&basis);
    }
    Ok(())
}

fn gesvd(a: &Strided, values: Address, factors: [Strided; 2], job: cusolverEigMode_t) -> Result<()> {
    let [left, found, right] = linalg::svd(&take(a), factors.each_ref().map(|factor| factor.layout.shape[1]))?;
    for (to, factor) in factors.iter().zip([left, right]) {
        if job == VECTORS { to.set(&factor) } else { to.bytes().fill(POISON) }
    }
    Strided::vector(values, a.dtype.to_real(), shorter_side(a)).set(&found);
    Ok(())
}

/// The `index`th of some matrices that follow one another.
fn matrix(first: Address, dtype: DType, [rows, columns, ld]: [u32; 3], index: usize) -> Strided {
    let [rows, columns, ld] = [rows, columns, ld].map(|size| size as usize);
    Strided::matrix(nth(first, dtype, ld * columns, index), dtype, [rows, columns], ld)
}

/// Declares a routine for each of the three dtypes, and beside it the function that gives its workspace. That takes
/// the same first parameters. The body runs for each of `count` matrices.
macro_rules! routine {
    (
        [$($name:ident $measure:ident)*] $first:tt $between:tt $last:tt $more:tt
        for $count:tt |$dtype:ident, $index:ident| $body:expr
    ) => {
        routine!(
            @each [F32 F64 Complex128] [$($name $measure)*] $first $between $last $more $count $dtype $index $body
        );
    };
    (@each [] [] $($rest:tt)*) => {};
    (
        @each [$own:ident $($dtypes:ident)*] [$name:ident $measure:ident $($names:ident)*]
        ($($first:ident: $first_type:ty),*) ($($between:ident: $between_type:ty),*)
        ($work:ident, $($len:ident)?; $($after:ident: $after_type:ty),*; $info:ident)
        ($($more:ident: $more_type:ty),*) $count:tt $dtype:ident $index:ident $body:expr
    ) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        extern "C" fn $measure(
            _handle: &Handle, $($first: $first_type,)* len: &mut u32, $($more: $more_type),*
        ) -> Status {
            answer(len, WORKSPACE)
        }

        #[unsafe(no_mangle)]
        #[allow(unused_variables)]
        extern "C" fn $name(
            handle: &Handle, $($first: $first_type,)* $($between: $between_type,)* $work: Address, $($len: u32,)?
            $($after: $after_type,)* $info: Address, $($more: $more_type),*
        ) -> Status {
            let $dtype = DType::$own;
            $(assert!($len >= WORKSPACE);)?
            handle.later(move || {
                memory::bytes($work, WORKSPACE as usize * $dtype.size()).fill(POISON);
                (0..$count as usize).for_each(|$index| report($info, $index, $body));
            })
        }

        routine!(
            @each [$($dtypes)*] [$($names)*] ($($first: $first_type),*) ($($between: $between_type),*)
            ($work, $($len)?; $($after: $after_type),*; $info) ($($more: $more_type),*) $count $dtype $index $body
        );
    };
}

routine! {
    [cusolverDnSpotrf cusolverDnSpotrf_bufferSize cusolverDnDpotrf cusolverDnDpotrf_bufferSize
     cusolverDnZpotrf cusolverDnZpotrf_bufferSize]
    (fill: cublasFillMode_t, n: u32, a: Address, lda: u32) () (work, len; ; info) ()
    for 1 |dtype, index| {
        assert_eq!(fill, LOWER);
        potrf(&matrix(a, dtype, [n, n, lda], index))
    }
}

routine! {
    [cusolverDnSgetrf cusolverDnSgetrf_bufferSize cusolverDnDgetrf cusolverDnDgetrf_bufferSize
     cusolverDnZgetrf cusolverDnZgetrf_bufferSize]
    (m: u32, n: u32, a: Address, lda: u32) () (work, ; pivots: Address; info) ()
    for 1 |dtype, index| getrf(&matrix(a, dtype, [m, n, lda], index), pivots)
}

routine! {
    [cusolverDnSgeqrf cusolverDnSgeqrf_bufferSize cusolverDnDgeqrf cusolverDnDgeqrf_bufferSize
     cusolverDnZgeqrf cusolverDnZgeqrf_bufferSize]
    (m: u32, n: u32, a: Address, lda: u32) (tau: Address) (work, len; ; info) ()
    for 1 |dtype, index| geqrf(&matrix(a, dtype, [m, n, lda], index), tau)
}

routine! {
    [cusolverDnSorgqr cusolverDnSorgqr_bufferSize cusolverDnDorgqr cusolverDnDorgqr_bufferSize
     cusolverDnZungqr cusolverDnZungqr_bufferSize]
    (m: u32, n: u32, k: u32, a: Address, lda: u32, tau: Address) () (work, len; ; info) ()
    for 1 |dtype, index| orgqr(&matrix(a, dtype, [m, n, lda], index), &Strided::vector(tau, dtype, k as usize))
}

routine! {
    [cusolverDnSsyevd cusolverDnSsyevd_bufferSize cusolverDnDsyevd cusolverDnDsyevd_bufferSize
     cusolverDnZheevd cusolverDnZheevd_bufferSize]
    (job: cusolverEigMode_t, fill: cublasFillMode_t, n: u32, a: Address, lda: u32, values: Address) ()
    (work, len; ; info) ()
    for 1 |dtype, index| {
        assert_eq!(fill, LOWER);
        syev(&matrix(a, dtype, [n, n, lda], index), values, job)
    }
}

routine! {
    [cusolverDnSsyevjBatched cusolverDnSsyevjBatched_bufferSize cusolverDnDsyevjBatched
     cusolverDnDsyevjBatched_bufferSize cusolverDnZheevjBatched cusolverDnZheevjBatched_bufferSize]
    (job: cusolverEigMode_t, fill: cublasFillMode_t, n: u32, a: Address, lda: u32, values: Address) ()
    (work, len; ; info) (settings: &'static u8, count: u32)
    for count |dtype, index| {
        assert!(fill == LOWER && n <= JACOBI_SIDE);
        syev(&matrix(a, dtype, [n, n, lda], index), nth(values, dtype.to_real(), n as usize, index), job)
    }
}

routine! {
    [cusolverDnSgesvdj cusolverDnSgesvdj_bufferSize cusolverDnDgesvdj cusolverDnDgesvdj_bufferSize
     cusolverDnZgesvdj cusolverDnZgesvdj_bufferSize]
    (job: cusolverEigMode_t, thin: u32, m: u32, n: u32, a: Address, lda: u32, values: Address, u: Address, ldu: u32,
     v: Address, ldv: u32) ()
    (work, len; ; info) (settings: &'static u8)
    for 1 |dtype, index| {
        let factor = |at, side: u32, ld| matrix(at, dtype, [side, if thin == 1 { m.min(n) } else { side }, ld], index);
        gesvd(&matrix(a, dtype, [m, n, lda], index), values, [factor(u, m, ldu), factor(v, n, ldv)], job)
    }
}

routine! {
    [cusolverDnSgesvdjBatched cusolverDnSgesvdjBatched_bufferSize cusolverDnDgesvdjBatched
     cusolverDnDgesvdjBatched_bufferSize cusolverDnZgesvdjBatched cusolverDnZgesvdjBatched_bufferSize]
    (job: cusolverEigMode_t, m: u32, n: u32, a: Address, lda: u32, values: Address, u: Address, ldu: u32, v: Address,
     ldv: u32) ()
    (work, len; ; info) (settings: &'static u8, count: u32)
    for count |dtype, index| {
        assert!(m.max(n) <= JACOBI_SIDE);
        let factors = [matrix(u, dtype, [m, m, ldu], index), matrix(v, dtype, [n, n, ldv], index)];
        let values = nth(values, dtype.to_real(), m.min(n) as usize, index);
        gesvd(&matrix(a, dtype, [m, n, lda], index), values, factors, job)
    }
}

macro_rules! potrf_batched {
    ($($name:ident $dtype:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            handle: &Handle, fill: cublasFillMode_t, n: u32, all: Address, lda: u32, info: Address, count: u32,
        ) -> Status {
            assert_eq!(fill, LOWER);
            let one = move |index| potrf(&matrix(listed(all, index), DType::$dtype, [n, n, lda], 0));
            handle.later(move || (0..count as usize).for_each(|index| report(info, index, one(index))))
        }
    )*};
}

potrf_batched!(cusolverDnSpotrfBatched F32 cusolverDnDpotrfBatched F64 cusolverDnZpotrfBatched Complex128);
