//! Calls into cuFFT, which is optional.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::OnceLock;

use cudarc::cufft::sys::{self, cufftResult, cufftType};
use tapegrad_core::{DType, Error, Result};

use super::cublas::pointer;
use crate::library::{Dependency, Library, call, version};
use crate::{Array, Context, Path};

pub(super) static CUFFT: Library = Library {
    title: "cuFFT",
    stems: &["cufft"],
    parts: &[],
    dependencies: &[Dependency { stem: "nvJitLink", package: "nvjitlink" }],
    symbols: "cufftPlan1d cufftSetStream cufftExecC2C cufftExecZ2Z cufftDestroy",
    version: |library| version::by_properties(library, "cufftGetProperty"),
    remedy: "install CUDA 12 or 13, or the Python package nvidia-cufft",
    outcome: OnceLock::new(),
};

/// Plans hold device memory. When there are this many, all are destroyed.
const MOST_PLANS: usize = 32;

/// By dtype, length and number of signals.
pub(super) type Plans = HashMap<(DType, i32, i32), sys::cufftHandle>;

impl Context {
    /// Queues the unscaled transform, in place, of the rows of a row-major complex array that is not empty. Returns
    /// false if cuFFT is missing or the array is too large for it.
    pub(crate) fn transform(&self, signals: &Array, len: usize, inverse: bool) -> Result<bool> {
        let Some([len, total]) =
            super::ints([len, signals.numel()]).filter(|_| self.uses_libraries && CUFFT.open().is_ok())
        else {
            return Ok(false);
        };
        self.note(Path::Cufft);
        let stream = self.stream()?;
        let mut plans = self.gpu.cufft.lock();
        let single = signals.dtype == DType::Complex64;
        // The direction is the sign of the exponent.
        let direction = if inverse { 1 } else { -1 };
        let rows = total / len;
        // SAFETY: a plan is used only between its making and its end, which waits for the stream, and it describes
        // the array.
        unsafe {
            if plans.len() >= MOST_PLANS {
                super::wait(stream)?;
                plans.drain().try_for_each(|(_, plan)| check(call!(CUFFT, cufftDestroy(plan))))?;
            }
            let plan = match plans.entry((signals.dtype, len, rows)) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(room) => {
                    let mut plan = 0;
                    let kind = if single { cufftType::CUFFT_C2C } else { cufftType::CUFFT_Z2Z };
                    check(call!(CUFFT, cufftPlan1d(&mut plan, len, kind, rows)))?;
                    check(call!(CUFFT, cufftSetStream(plan, stream.cast())))?;
                    *room.insert(plan)
                }
            };
            check(match single {
                true => call!(CUFFT, cufftExecC2C(plan, pointer(signals), pointer(signals), direction)),
                false => call!(CUFFT, cufftExecZ2Z(plan, pointer(signals), pointer(signals), direction)),
            })?;
        }
        Ok(true)
    }
}

fn check(status: cufftResult) -> Result<()> {
    match status {
        cufftResult::CUFFT_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("cuFFT reports {failure:?}"))),
    }
}
