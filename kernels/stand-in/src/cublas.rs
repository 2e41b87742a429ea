//! cuBLAS's triangular solves and batched factorizations.

use cudarc::cublas::sys::cublasDiagType_t::{self, *};
use cudarc::cublas::sys::cublasFillMode_t::{self, *};
use cudarc::cublas::sys::cublasOperation_t::{self, *};
use cudarc::cublas::sys::cublasSideMode_t::{self, *};
use num_complex::Complex64;
use tapegrad_core::DType;

use crate::cusolver::{geqrf, getrf, report};
use crate::driver::memory::Address;
use crate::driver::stream::Stream;
use crate::values::{Strided, listed, nth};
use crate::{SUCCESS, Status, answer, leak};

/// A handle of cuBLAS or of cuSOLVER.
#[derive(Default)]
pub(crate) struct Handle(pub(crate) Option<&'static Stream>);

impl Handle {
    pub(crate) fn later(&self, work: impl Fn() + Send + Sync + 'static) -> Status {
        self.0.expect("the handle has been given a stream").later(work)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cublasCreate_v2(to: &mut *mut Handle) -> Status {
    leak(to, Handle::default())
}

#[unsafe(no_mangle)]
extern "C" fn cublasSetStream_v2(handle: &mut Handle, stream: &'static Stream) -> Status {
    answer(handle, Handle(Some(stream)))
}

/// Overwrites `b` with the `x` for which `x op(a) = b`.
fn solve(a: &Strided, b: &Strided, fill: cublasFillMode_t, operation: cublasOperation_t, diagonal: cublasDiagType_t) {
    let side = a.layout.shape[0];
    let stored = a.numbers();
    let is_transposed = operation == CUBLAS_OP_T;
    let element =
        |row: usize, column: usize| stored[if is_transposed { column * side + row } else { row * side + column }];
    let mut order: Vec<usize> = (0..side).collect();
    if (fill == CUBLAS_FILL_MODE_UPPER) == is_transposed {
        order.reverse();
    }
    let mut x = b.numbers();
    for row in x.chunks_mut(side) {
        for (done, &column) in order.iter().enumerate() {
            let rest = row[column] - order[..done].iter().map(|&k| row[k] * element(k, column)).sum::<Complex64>();
            row[column] = match (diagonal, a.dtype.is_complex()) {
                (CUBLAS_DIAG_UNIT, _) => rest,
                (_, true) => rest / element(column, column),
                (_, false) => (rest.re / element(column, column).re).into(),
            };
        }
    }
    b.set_numbers(&x);
}

macro_rules! routines {
    ($dtype:expr, $real:ty: $trsm:ident $trsm_batched:ident $getrf:ident $geqrf:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $trsm(
            handle: &Handle,
            side: cublasSideMode_t,
            fill: cublasFillMode_t,
            operation: cublasOperation_t,
            diagonal: cublasDiagType_t,
            m: u32,
            n: u32,
            alpha: &$real,
            a: Address,
            lda: u32,
            b: Address,
            ldb: u32,
        ) -> Status {
            assert!(side == CUBLAS_SIDE_RIGHT && *alpha == 1.0);
            let [m, n, lda, ldb] = [m, n, lda, ldb].map(|size| size as usize);
            let a = Strided::matrix(a, $dtype, [n, n], lda);
            let b = Strided::matrix(b, $dtype, [m, n], ldb);
            handle.later(move || solve(&a, &b, fill, operation, diagonal))
        }

        #[unsafe(no_mangle)]
        extern "C" fn $trsm_batched(
            handle: &Handle,
            side: cublasSideMode_t,
            fill: cublasFillMode_t,
            operation: cublasOperation_t,
            diagonal: cublasDiagType_t,
            m: u32,
            n: u32,
            alpha: &$real,
            all_a: Address,
            lda: u32,
            all_b: Address,
            ldb: u32,
            count: u32,
        ) -> Status {
            assert!(side == CUBLAS_SIDE_RIGHT && *alpha == 1.0);
            let [m, n, lda, ldb, count] = [m, n, lda, ldb, count].map(|size| size as usize);
            handle.later(move || {
                for index in 0..count {
                    let a = Strided::matrix(listed(all_a, index), $dtype, [n, n], lda);
                    solve(&a, &Strided::matrix(listed(all_b, index), $dtype, [m, n], ldb), fill, operation, diagonal);
                }
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $getrf(
            handle: &Handle,
            n: u32,
            all: Address,
            lda: u32,
            pivots: Address,
            info: Address,
            count: u32,
        ) -> Status {
            let [n, lda, count] = [n, lda, count].map(|size| size as usize);
            handle.later(move || {
                for index in 0..count {
                    let own_pivots = if pivots == 0 { 0 } else { nth(pivots, DType::I32, n, index) };
                    report(info, index, getrf(&Strided::matrix(listed(all, index), $dtype, [n, n], lda), own_pivots));
                }
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $geqrf(
            handle: &Handle,
            m: u32,
            n: u32,
            all: Address,
            lda: u32,
            taus: Address,
            info: &mut i32,
            count: u32,
        ) -> Status {
            let [m, n, lda, count] = [m, n, lda, count].map(|size| size as usize);
            *info = SUCCESS as i32;
            handle.later(move || {
                for index in 0..count {
                    let a = Strided::matrix(listed(all, index), $dtype, [m, n], lda);
                    geqrf(&a, listed(taus, index)).expect("every matrix has this factorization");
                }
            })
        }
    };
}

routines!(DType::F32, f32: cublasStrsm_v2 cublasStrsmBatched cublasSgetrfBatched cublasSgeqrfBatched);
routines!(DType::F64, f64: cublasDtrsm_v2 cublasDtrsmBatched cublasDgetrfBatched cublasDgeqrfBatched);
routines!(DType::Complex128, f64: cublasZtrsm_v2 cublasZtrsmBatched cublasZgetrfBatched cublasZgeqrfBatched);
