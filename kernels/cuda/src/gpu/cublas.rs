//! Calls into cuBLAS, but for products. The arguments come ready from `blas.rs` and `lapack.rs`.

use std::ptr;
use std::sync::OnceLock;

use cudarc::cublas::sys::{self, cublasOperation_t, cublasStatus_t};
use parking_lot::MutexGuard;
use tapegrad_core::{DType, Error, Result};

use super::Handle;
use crate::blas::{FEW, Matrices, Trsm};
use crate::context::Address;
use crate::lapack::Call;
use crate::library::{Library, call, version};
use crate::{Array, Context, OnDevice, Path};

pub(super) static CUBLAS: Library = Library {
    title: "cuBLAS",
    stems: &["cublas"],
    parts: &["cublasLt"],
    dependencies: &[],
    symbols: "cublasCreate_v2 cublasSetStream_v2 cublasStrsm_v2 cublasDtrsm_v2 cublasZtrsm_v2 cublasStrsmBatched \
        cublasDtrsmBatched cublasZtrsmBatched cublasSgetrfBatched cublasDgetrfBatched cublasZgetrfBatched \
        cublasSgeqrfBatched cublasDgeqrfBatched cublasZgeqrfBatched cublasLtCreate cublasLtMatmul \
        cublasLtMatmulAlgoGetHeuristic cublasLtMatmulDescCreate cublasLtMatmulDescSetAttribute \
        cublasLtMatmulDescDestroy cublasLtMatrixLayoutCreate cublasLtMatrixLayoutSetAttribute \
        cublasLtMatrixLayoutDestroy cublasLtMatmulPreferenceCreate cublasLtMatmulPreferenceSetAttribute \
        cublasLtMatmulPreferenceDestroy",
    version: |library| version::by_properties(library, "cublasGetProperty"),
    remedy: "install CUDA 12 or 13, or the Python package nvidia-cublas",
    outcome: OnceLock::new(),
};

/// Calls one of three routines of a library: that for f32, for f64 or for complex128.
macro_rules! by_dtype {
    ($library:ident, $dtype:expr, [$single:ident, $double:ident, $complex:ident] $arguments:tt) => {
        match $dtype {
            tapegrad_core::DType::F32 => call!($library, $single $arguments),
            tapegrad_core::DType::F64 => call!($library, $double $arguments),
            _ => call!($library, $complex $arguments),
        }
    };
}

pub(super) use by_dtype;

impl Context {
    fn cublas(&self) -> Result<MutexGuard<'_, Handle<sys::cublasContext>>> {
        let stream = self.stream()?;
        let mut handle = self.gpu.cublas.lock();
        if handle.0.is_null() {
            let mut new = ptr::null_mut();
            // SAFETY: opening the GPU opened the library, and the handle is used after it is made.
            unsafe {
                check(call!(CUBLAS, cublasCreate_v2(&mut new)))?;
                check(call!(CUBLAS, cublasSetStream_v2(new, stream.cast())))?;
            }
            handle.0 = new;
        }
        Ok(handle)
    }

    /// Queues the solve, or returns false if the sizes are beyond cuBLAS.
    pub(crate) fn trsm(&self, trsm: &Trsm) -> Result<bool> {
        use sys::{cublasDiagType_t::*, cublasFillMode_t::*, cublasSideMode_t::*};
        let Trsm { a, x, .. } = trsm;
        let sizes = super::ints([trsm.m, trsm.n, trsm.count, a.form.ld]);
        let Some([m, n, count, lda]) = sizes.filter(|_| self.uses_libraries) else { return Ok(false) };
        self.note(Path::Cublas);
        let fill = if trsm.upper { CUBLAS_FILL_MODE_UPPER } else { CUBLAS_FILL_MODE_LOWER };
        let diagonal = if trsm.unit { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT };
        let starts =
            |first: u64, stride: usize| (0..trsm.count).map(move |k| first + (k * stride * x.dtype.size()) as u64);
        let all_a = starts(a.array.address(), a.form.stride);
        let all_x = starts(x.address(), trsm.m * trsm.n);
        let one = Factor::new(true, x.dtype);
        let op = operation(a);
        let side = CUBLAS_SIDE_RIGHT;
        if trsm.count <= FEW {
            for (from, to) in all_a.zip(all_x) {
                // SAFETY: the `Form` describes `a`, and `x` is dense.
                check(unsafe {
                    by_dtype!(
                        CUBLAS,
                        x.dtype,
                        [cublasStrsm_v2, cublasDtrsm_v2, cublasZtrsm_v2](
                            self.cublas()?.0,
                            side,
                            fill,
                            op,
                            diagonal,
                            m,
                            n,
                            one.pointer(),
                            from as _,
                            lda,
                            to as _,
                            m
                        )
                    )
                })?;
            }
        } else {
            let [all_a, all_x] = [all_a, all_x].map(|all| x.context().table(all.map(|address| address as i64)));
            let all_a = all_a?;
            let all_x = all_x?;
            // SAFETY: as above. The tables are freed in the stream's order, so after their use.
            check(unsafe {
                by_dtype!(
                    CUBLAS,
                    x.dtype,
                    [cublasStrsmBatched, cublasDtrsmBatched, cublasZtrsmBatched](
                        self.cublas()?.0,
                        side,
                        fill,
                        op,
                        diagonal,
                        m,
                        n,
                        one.pointer(),
                        pointer(&all_a),
                        lda,
                        pointer(&all_x),
                        m,
                        count
                    )
                )
            })?;
        }
        Ok(true)
    }

    /// Queues a batched `Routine::Getrf`, which cuSOLVER lacks.
    pub(super) fn getrf_batched(&self, call: &Call, pivots: Option<Address>, count: i32) -> Result<()> {
        let &Call { dtype, a, m, n, info, .. } = call;
        // SAFETY: the `Call` describes its arrays.
        check(unsafe {
            by_dtype!(
                CUBLAS,
                dtype,
                [cublasSgetrfBatched, cublasDgetrfBatched, cublasZgetrfBatched](
                    self.cublas()?.0,
                    n,
                    a as _,
                    m,
                    pivots.unwrap_or(0) as _,
                    info as _,
                    count
                )
            )
        })
    }

    /// Queues a batched `Routine::Geqrf`, which cuSOLVER lacks.
    pub(super) fn geqrf_batched(&self, call: &Call, tau: Address, count: i32) -> Result<()> {
        // This `info` is on the host. It tells only of a bad argument, as the status does.
        let &Call { dtype, a, m, n, .. } = call;
        let mut info = 0;
        // SAFETY: the `Call` describes its arrays.
        check(unsafe {
            by_dtype!(
                CUBLAS,
                dtype,
                [cublasSgeqrfBatched, cublasDgeqrfBatched, cublasZgeqrfBatched](
                    self.cublas()?.0,
                    m,
                    n,
                    a as _,
                    m,
                    tau as _,
                    &mut info,
                    count
                )
            )
        })
    }
}

/// A one or a zero on the host, which can be read as real or complex in the precision of a dtype's arithmetic.
#[repr(C, align(16))]
pub(super) struct Factor([u64; 2]);

impl Factor {
    pub(super) fn new(one: bool, dtype: DType) -> Self {
        let bits = if dtype.to_real() == DType::F64 { 1f64.to_bits() } else { 1f32.to_bits().into() };
        Self([if one { bits } else { 0 }, 0])
    }

    pub(super) fn pointer<T>(&self) -> *const T {
        ptr::from_ref(self).cast()
    }
}

pub(super) fn pointer<T>(x: &Array) -> *mut T {
    x.address() as *mut T
}

pub(super) fn operation(x: &Matrices) -> cublasOperation_t {
    if x.form.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

fn check(status: cublasStatus_t) -> Result<()> {
    match status {
        cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuBLAS reports {failure:?}"))),
    }
}
