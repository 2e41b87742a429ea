//! A stand-in for NVIDIA's driver and libraries, on which the unchanged CUDA back end runs without a GPU.
//!
//! It is one shared library, which `scripts/stand-in` installs under the name of each of NVIDIA's. NVRTC is the real
//! one.
//!
//! - The driver interprets NVRTC's PTX. It checks what a GPU would let pass: the bounds and the alignment of each
//!   access, the size of the parameters, and that all threads reach each barrier. New memory is full of NaNs. Like a
//!   busy GPU, it does queued work only when that is waited for.
//! - The libraries are plain loops that follow NVIDIA's manuals. They end the process if an argument breaks a rule
//!   there.
//!
//! | Variable | Effect |
//! |---|---|
//! | `STAND_IN_RECORD` | A file, to which the symbol of each kernel that is used is appended |
//! | `STAND_IN_TRACE` | A folder, to which the cost of all work is written. Large work is then only sampled, so results are wrong. |
//! | `STAND_IN_CUDNN` | The real cuDNN, which then makes all plans, for an H100. They still run on the plain loops. |

#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks, clippy::too_many_arguments)]
// As with NVIDIA's own, every exported function trusts the pointers of its caller.

mod cublas;
mod cublas_lt;
mod cudnn;
mod cufft;
mod cusolver;
mod driver;
mod nccl;
mod ptx;
mod trace;
mod values;

/// What a function of any of the libraries returns. Zero is success in all of them.
type Status = u32;
const SUCCESS: Status = 0;

/// Answers through a pointer.
fn answer<T>(to: &mut T, value: T) -> Status {
    *to = value;
    SUCCESS
}

/// Answers with a handle on a value that is never freed.
fn leak<T>(to: &mut *mut T, value: T) -> Status {
    answer(to, Box::into_raw(Box::new(value)))
}
