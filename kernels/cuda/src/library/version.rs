//! The ways in which NVIDIA's libraries tell their versions. None of them needs a GPU.

use std::ffi::c_int;

use libloading::Library;

/// From a function such as `cublasGetProperty`, whose properties 0 to 2 are the major, minor and patch level.
pub(crate) fn by_properties(library: &Library, symbol: &str) -> Option<String> {
    // SAFETY: all the libraries' `GetProperty` functions have this type.
    let property = unsafe { library.get::<unsafe extern "C" fn(c_int, *mut c_int) -> c_int>(symbol) }.ok()?;
    // SAFETY: it writes one integer.
    let level = |which| answer(|to| unsafe { property(which, to) });
    Some(format!("{}.{}.{}", level(0)?, level(1)?, level(2)?))
}

/// The newest version of CUDA that the driver supports, which it gives as 13010 for 13.1.
pub(crate) fn of_driver(library: &Library) -> Option<String> {
    let code = code(library, "cuDriverGetVersion")?;
    Some(format!("for CUDA {}.{}", code / 1000, code % 1000 / 10))
}

/// NCCL gives 22705 for 2.27.5.
pub(crate) fn of_nccl(library: &Library) -> Option<String> {
    let code = code(library, "ncclGetVersion")?;
    Some(format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100))
}

pub(crate) fn of_nvrtc(library: &Library) -> Option<String> {
    // SAFETY: this is its type in `nvrtc.h`.
    let version =
        unsafe { library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion") }.ok()?;
    let mut minor = 0;
    // SAFETY: it writes two integers.
    let major = answer(|to| unsafe { version(to, &mut minor) })?;
    Some(format!("{major}.{minor}"))
}

/// From a function that writes the whole version as one number.
fn code(library: &Library, symbol: &str) -> Option<c_int> {
    // SAFETY: the functions that are named above have this type.
    let version = unsafe { library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(symbol) }.ok()?;
    // SAFETY: it writes one integer.
    answer(|to| unsafe { version(to) })
}

/// What a function writes, if its status is 0, which is success in every library.
fn answer(function: impl FnOnce(&mut c_int) -> c_int) -> Option<c_int> {
    let mut value = 0;
    (function(&mut value) == 0).then_some(value)
}
