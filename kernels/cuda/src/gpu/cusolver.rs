//! Calls into cuSOLVER, which is optional. The arguments come ready from `lapack.rs`.

use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::cusolver::sys::cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER;
use cudarc::cusolver::sys::{self, cusolverEigMode_t, cusolverStatus_t};
use parking_lot::{MappedMutexGuard, MutexGuard};
use tapegrad_core::{Error, Result};

use super::Handle;
use super::cublas::{by_dtype, pointer};
use crate::lapack::{Call, Routine};
use crate::library::{Dependency, Library, call, version};
use crate::{Context, Path};

pub(super) static CUSOLVER: Library = Library {
    title: "cuSOLVER",
    stems: &["cusolver"],
    parts: &[],
    dependencies: &[
        Dependency { stem: "nvJitLink", package: "nvjitlink" },
        Dependency { stem: "cusparse", package: "cusparse" },
        Dependency { stem: "cublasLt", package: "cublas" },
        Dependency { stem: "cublas", package: "cublas" },
    ],
    symbols: "cusolverDnCreate cusolverDnSetStream cusolverDnCreateSyevjInfo cusolverDnCreateGesvdjInfo \
        cusolverDnSpotrf_bufferSize cusolverDnDpotrf_bufferSize cusolverDnZpotrf_bufferSize cusolverDnSpotrf \
        cusolverDnDpotrf cusolverDnZpotrf cusolverDnSpotrfBatched cusolverDnDpotrfBatched cusolverDnZpotrfBatched \
        cusolverDnSgetrf_bufferSize cusolverDnDgetrf_bufferSize cusolverDnZgetrf_bufferSize cusolverDnSgetrf \
        cusolverDnDgetrf cusolverDnZgetrf cusolverDnSgeqrf_bufferSize cusolverDnDgeqrf_bufferSize \
        cusolverDnZgeqrf_bufferSize cusolverDnSgeqrf cusolverDnDgeqrf cusolverDnZgeqrf cusolverDnSorgqr_bufferSize \
        cusolverDnDorgqr_bufferSize cusolverDnZungqr_bufferSize cusolverDnSorgqr cusolverDnDorgqr cusolverDnZungqr \
        cusolverDnSsyevd_bufferSize cusolverDnDsyevd_bufferSize cusolverDnZheevd_bufferSize cusolverDnSsyevd \
        cusolverDnDsyevd cusolverDnZheevd cusolverDnSsyevjBatched_bufferSize cusolverDnDsyevjBatched_bufferSize \
        cusolverDnZheevjBatched_bufferSize cusolverDnSsyevjBatched cusolverDnDsyevjBatched cusolverDnZheevjBatched \
        cusolverDnSgesvdj_bufferSize cusolverDnDgesvdj_bufferSize cusolverDnZgesvdj_bufferSize cusolverDnSgesvdj \
        cusolverDnDgesvdj cusolverDnZgesvdj cusolverDnSgesvdjBatched_bufferSize cusolverDnDgesvdjBatched_bufferSize \
        cusolverDnZgesvdjBatched_bufferSize cusolverDnSgesvdjBatched cusolverDnDgesvdjBatched \
        cusolverDnZgesvdjBatched",
    version: |library| version::by_properties(library, "cusolverGetProperty"),
    remedy: "install CUDA 12 or 13, or the Python package nvidia-cusolver",
    outcome: OnceLock::new(),
};

pub(super) struct Cusolver {
    handle: Handle<sys::cusolverDnContext>,
    /// The default settings of the Jacobi methods: they go on to the dtype's precision, and sort their values.
    syevj: Handle<sys::syevjInfo>,
    gesvdj: Handle<sys::gesvdjInfo>,
}

impl Context {
    /// Whether matrices are decomposed on the device.
    pub(crate) fn has_solver(&self) -> bool {
        self.uses_libraries && CUSOLVER.open().is_ok()
    }

    fn cusolver(&self) -> Result<MappedMutexGuard<'_, Cusolver>> {
        let stream = self.stream()?;
        let mut solver = self.gpu.cusolver.lock();
        if solver.is_none() {
            let mut handle = null_mut();
            let mut syevj = null_mut();
            let mut gesvdj = null_mut();
            // SAFETY: `has_solver` opened the library, and the handle is used after it is made.
            unsafe {
                check(call!(CUSOLVER, cusolverDnCreate(&mut handle)))?;
                check(call!(CUSOLVER, cusolverDnSetStream(handle, stream.cast())))?;
                check(call!(CUSOLVER, cusolverDnCreateSyevjInfo(&mut syevj)))?;
                check(call!(CUSOLVER, cusolverDnCreateGesvdjInfo(&mut gesvdj)))?;
            }
            *solver = Some(Cusolver { handle: Handle(handle), syevj: Handle(syevj), gesvdj: Handle(gesvdj) });
        }
        Ok(MutexGuard::map(solver, |solver| solver.as_mut().expect("it has been made")))
    }

    /// Queues a routine, if the context [has a solver](Self::has_solver).
    #[rustfmt::skip]
    pub(crate) fn solve(&'static self, call: &Call) -> Result<()> {
        let &Call { dtype, a, m, n, info, .. } = call;
        self.note(Path::Cusolver);
        let solver = self.cusolver()?;
        let handle = solver.handle.0;
        let syevj = solver.syevj.0;
        let gesvdj = solver.gesvdj.0;
        let info = info as *mut i32;
        // The size of the workspace, in elements, which each routine is asked for first.
        let mut len = 0;
        // It is freed in the stream's order, so after its use.
        let workspace = |len: i32| self.empty(dtype, &[len as usize]);
        macro_rules! solve {
            ($routines:tt $arguments:tt) => {
                // SAFETY: the `Call` describes its arrays, and the workspace has the size that was asked for.
                check(unsafe { by_dtype!(CUSOLVER, dtype, $routines $arguments) })
            };
        }
        match (call.routine, call.count) {
            (Routine::Potrf, None) => {
                solve!([cusolverDnSpotrf_bufferSize, cusolverDnDpotrf_bufferSize, cusolverDnZpotrf_bufferSize]
                    (handle, LOWER, n, a as _, m, &mut len))?;
                let work = workspace(len)?;
                solve!([cusolverDnSpotrf, cusolverDnDpotrf, cusolverDnZpotrf]
                    (handle, LOWER, n, a as _, m, pointer(&work), len, info))
            }
            (Routine::Potrf, Some(count)) => {
                solve!([cusolverDnSpotrfBatched, cusolverDnDpotrfBatched, cusolverDnZpotrfBatched]
                    (handle, LOWER, n, a as _, m, info, count))
            }
            (Routine::Getrf { pivots }, None) => {
                solve!([cusolverDnSgetrf_bufferSize, cusolverDnDgetrf_bufferSize, cusolverDnZgetrf_bufferSize]
                    (handle, m, n, a as _, m, &mut len))?;
                let work = workspace(len)?;
                solve!([cusolverDnSgetrf, cusolverDnDgetrf, cusolverDnZgetrf]
                    (handle, m, n, a as _, m, pointer(&work), pivots.unwrap_or(0) as _, info))
            }
            (Routine::Getrf { pivots }, Some(count)) => self.getrf_batched(call, pivots, count),
            (Routine::Geqrf { tau }, None) => {
                solve!([cusolverDnSgeqrf_bufferSize, cusolverDnDgeqrf_bufferSize, cusolverDnZgeqrf_bufferSize]
                    (handle, m, n, a as _, m, &mut len))?;
                let work = workspace(len)?;
                solve!([cusolverDnSgeqrf, cusolverDnDgeqrf, cusolverDnZgeqrf]
                    (handle, m, n, a as _, m, tau as _, pointer(&work), len, info))
            }
            (Routine::Geqrf { tau }, Some(count)) => self.geqrf_batched(call, tau, count),
            (Routine::Orgqr { tau, reflectors }, _) => {
                solve!([cusolverDnSorgqr_bufferSize, cusolverDnDorgqr_bufferSize, cusolverDnZungqr_bufferSize]
                    (handle, m, n, reflectors, a as _, m, tau as _, &mut len))?;
                let work = workspace(len)?;
                solve!([cusolverDnSorgqr, cusolverDnDorgqr, cusolverDnZungqr]
                    (handle, m, n, reflectors, a as _, m, tau as _, pointer(&work), len, info))
            }
            (Routine::Syev { values, vectors }, None) => {
                solve!([cusolverDnSsyevd_bufferSize, cusolverDnDsyevd_bufferSize, cusolverDnZheevd_bufferSize]
                    (handle, job(vectors), LOWER, n, a as _, m, values as _, &mut len))?;
                let work = workspace(len)?;
                solve!([cusolverDnSsyevd, cusolverDnDsyevd, cusolverDnZheevd]
                    (handle, job(vectors), LOWER, n, a as _, m, values as _, pointer(&work), len, info))
            }
            (Routine::Syev { values, vectors }, Some(count)) => {
                solve!([cusolverDnSsyevjBatched_bufferSize, cusolverDnDsyevjBatched_bufferSize,
                        cusolverDnZheevjBatched_bufferSize]
                    (handle, job(vectors), LOWER, n, a as _, m, values as _, &mut len, syevj, count))?;
                let work = workspace(len)?;
                solve!([cusolverDnSsyevjBatched, cusolverDnDsyevjBatched, cusolverDnZheevjBatched]
                    (handle, job(vectors), LOWER, n, a as _, m, values as _, pointer(&work), len, info, syevj, count))
            }
            (Routine::Gesvd { s, u, v, vectors, thin }, None) => {
                solve!([cusolverDnSgesvdj_bufferSize, cusolverDnDgesvdj_bufferSize, cusolverDnZgesvdj_bufferSize]
                    (handle, job(vectors), thin.into(), m, n, a as _, m, s as _, u as _, m, v as _, n,
                     &mut len, gesvdj))?;
                let work = workspace(len)?;
                solve!([cusolverDnSgesvdj, cusolverDnDgesvdj, cusolverDnZgesvdj]
                    (handle, job(vectors), thin.into(), m, n, a as _, m, s as _, u as _, m, v as _, n,
                     pointer(&work), len, info, gesvdj))
            }
            (Routine::Gesvd { s, u, v, vectors, .. }, Some(count)) => {
                solve!([cusolverDnSgesvdjBatched_bufferSize, cusolverDnDgesvdjBatched_bufferSize,
                        cusolverDnZgesvdjBatched_bufferSize]
                    (handle, job(vectors), m, n, a as _, m, s as _, u as _, m, v as _, n, &mut len, gesvdj, count))?;
                let work = workspace(len)?;
                solve!([cusolverDnSgesvdjBatched, cusolverDnDgesvdjBatched, cusolverDnZgesvdjBatched]
                    (handle, job(vectors), m, n, a as _, m, s as _, u as _, m, v as _, n,
                     pointer(&work), len, info, gesvdj, count))
            }
        }
    }
}

fn job(vectors: bool) -> cusolverEigMode_t {
    if vectors { cusolverEigMode_t::CUSOLVER_EIG_MODE_VECTOR } else { cusolverEigMode_t::CUSOLVER_EIG_MODE_NOVECTOR }
}

fn check(status: cusolverStatus_t) -> Result<()> {
    match status {
        cusolverStatus_t::CUSOLVER_STATUS_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuSOLVER reports {failure:?}"))),
    }
}
