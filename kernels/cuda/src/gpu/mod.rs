//! A GPU, through the driver API: its streams, its memory, its kernels and NVIDIA's libraries.

mod command;
mod cublas;
mod cublas_lt;
mod cudnn;
mod cufft;
mod cusolver;
mod flag;
mod memory;
pub mod nccl;
mod queue;
mod replay;
mod staging;

use std::collections::HashMap;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult, CUstream};
use parking_lot::{Mutex, RwLock};
use tapegrad_core::{Error, Result};

pub use self::flag::Flag;
pub(crate) use self::memory::Block;
pub use self::memory::MemoryUse;
pub use self::queue::hold;
use self::staging::Staging;
use crate::catalog::Kernel;
use crate::library::{Library, call, version};
use crate::nvrtc;
use crate::variant::Variant;

static DRIVER: Library = Library {
    title: "the NVIDIA driver (libcuda)",
    stems: &["cuda", "nvcuda"],
    parts: &[],
    dependencies: &[],
    symbols: "cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxRetain \
        cuCtxSetCurrent cuStreamCreate cuStreamSynchronize cuDeviceGetDefaultMemPool cuMemPoolSetAttribute \
        cuMemPoolTrimTo cuMemAllocFromPoolAsync cuMemFreeAsync cuMemsetD8Async cuMemHostAlloc cuMemcpyHtoDAsync_v2 \
        cuMemcpyDtoHAsync_v2 cuEventCreate cuEventRecord cuEventSynchronize cuModuleLoadData cuModuleGetFunction \
        cuLaunchKernel cuStreamWaitEvent cuEventQuery cuEventDestroy_v2 cuMemPoolGetAttribute cuGraphCreate \
        cuGraphAddKernelNode_v2 cuGraphAddChildGraphNode cuStreamBeginCapture_v2 cuStreamEndCapture \
        cuGraphInstantiateWithFlags cuGraphExecKernelNodeSetParams_v2 cuGraphExecChildGraphNodeSetParams cuGraphLaunch \
        cuGraphDestroy cuGraphExecDestroy",
    version: version::of_driver,
    remedy: "install a driver for CUDA 12 or later",
    outcome: OnceLock::new(),
};

/// A pointer that only NVIDIA's libraries follow.
pub(crate) struct Handle<T>(pub(crate) *mut T);

// SAFETY: handles of the driver may be used from any thread; those of the libraries sit behind mutexes.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// The kernels that have been loaded.
type Functions = HashMap<(Kernel, Option<Variant>), Handle<sys::CUfunc_st>>;

pub(crate) struct Gpu {
    context: Handle<sys::CUctx_st>,
    /// Where all kernels run.
    stream: Handle<sys::CUstream_st>,
    /// Where uploads run, and the reading of a [`Flag`], so that they need not wait for the kernels.
    upload_stream: Handle<sys::CUstream_st>,
    /// Where a library's call is recorded for a graph. Nothing runs there.
    capture_stream: Handle<sys::CUstream_st>,
    pool: Handle<sys::CUmemPoolHandle_st>,
    /// The compute capability without its point.
    pub(crate) architecture: u32,
    functions: RwLock<Functions>,
    queue: Mutex<queue::Queue>,
    uploads: Mutex<Staging>,
    downloads: Mutex<Staging>,
    cublas_lt: Mutex<cublas_lt::Plans>,
    /// Null until it is first needed.
    cublas: Mutex<Handle<cudarc::cublas::sys::cublasContext>>,
    cudnn: Mutex<Option<cudnn::Cudnn>>,
    cufft: Mutex<cufft::Plans>,
    cusolver: Mutex<Option<cusolver::Cusolver>>,
}

/// The version and the files of each of NVIDIA's libraries, or why it cannot be used. This loads them all, and needs
/// no GPU.
pub fn libraries() -> String {
    // cuBLAS is loaded before cuSOLVER, as it is when a GPU is used, or cuSOLVER would bring its own.
    let all =
        [&DRIVER, &nvrtc::NVRTC, &cublas::CUBLAS, &cudnn::CUDNN, &cufft::CUFFT, &cusolver::CUSOLVER, &nccl::LIBRARY];
    all.map(ToString::to_string).join("\n")
}

pub(crate) fn count() -> Result<usize> {
    DRIVER.open()?;
    // SAFETY: the driver is open.
    match unsafe { call!(DRIVER, cuInit(0)) } {
        CUresult::CUDA_ERROR_NO_DEVICE => return Ok(0),
        status => check("start", status)?,
    }
    // SAFETY: the driver is initialised.
    Ok(output("count the GPUs", 0, |count| unsafe { call!(DRIVER, cuDeviceGetCount(count)) })? as usize)
}

impl Gpu {
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let count = count()?;
        if ordinal >= count {
            return Err(Error::Device(format!("there is no GPU {ordinal}: the NVIDIA driver sees {count}")));
        }
        let (compiler, _) = nvrtc::version()?;
        cublas::CUBLAS.open()?;
        // SAFETY: the driver is initialised, each handle is used after the call that made it, and the threshold is
        // the `u64` that its attribute calls for.
        unsafe {
            let driver = output("read its version", 0, |version| call!(DRIVER, cuDriverGetVersion(version)))? / 1000;
            if driver < compiler {
                return Err(Error::Device(format!(
                    "the NVIDIA driver supports CUDA {driver}, but NVRTC is from CUDA {compiler}: \
                     update the driver, or install the libraries of CUDA {driver}"
                )));
            }
            let device = output("find the GPU", 0, |device| call!(DRIVER, cuDeviceGet(device, ordinal as i32)))?;
            let attribute =
                |name| output("describe the GPU", 0, |to| call!(DRIVER, cuDeviceGetAttribute(to, name, device)));
            let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            if major < 7 {
                return Err(Error::Device(format!("GPU {ordinal} has compute capability {major}.{minor}, below 7.0")));
            }
            let context =
                output("open the GPU", ptr::null_mut(), |to| call!(DRIVER, cuDevicePrimaryCtxRetain(to, device)))?;
            check("open the GPU", call!(DRIVER, cuCtxSetCurrent(context)))?;
            let pool =
                output("pool memory", ptr::null_mut(), |to| call!(DRIVER, cuDeviceGetDefaultMemPool(to, device)))?;
            // By default the pool hands its memory back at every wait, and each step would have to map it anew.
            let name = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let mut keep = u64::MAX;
            check("pool memory", call!(DRIVER, cuMemPoolSetAttribute(pool, name, (&raw mut keep).cast())))?;
            Ok(Self {
                context: Handle(context),
                stream: new_stream()?,
                upload_stream: new_stream()?,
                capture_stream: new_stream()?,
                pool: Handle(pool),
                architecture: (major * 10 + minor) as u32,
                functions: RwLock::default(),
                queue: Mutex::default(),
                uploads: Mutex::new(Staging::new()?),
                downloads: Mutex::new(Staging::new()?),
                cublas_lt: Mutex::default(),
                cublas: Mutex::new(Handle(ptr::null_mut())),
                cudnn: Mutex::new(None),
                cufft: Mutex::default(),
                cusolver: Mutex::new(None),
            })
        }
    }

    /// Points the calling thread at this GPU, as every call to NVIDIA's code needs.
    fn enter(&self) -> Result<()> {
        // SAFETY: the context is never released.
        check("switch to the GPU", unsafe { call!(DRIVER, cuCtxSetCurrent(self.context.0)) })
    }
}

/// A stream of the current GPU, which does not wait for the default stream of another library.
fn new_stream() -> Result<Handle<sys::CUstream_st>> {
    let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
    // SAFETY: the driver writes one pointer.
    output("create a stream", ptr::null_mut(), |to| unsafe { call!(DRIVER, cuStreamCreate(to, flags)) }).map(Handle)
}

/// Waits for all work on a stream.
fn wait(stream: CUstream) -> Result<()> {
    // SAFETY: streams are never destroyed.
    check("finish its work", unsafe { call!(DRIVER, cuStreamSynchronize(stream)) })
}

/// A mark in a stream. Until it is first recorded, it counts as reached.
struct Event(Handle<sys::CUevent_st>);

impl Event {
    fn new() -> Result<Self> {
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the driver writes one pointer.
        let create = |to: &mut _| unsafe { call!(DRIVER, cuEventCreate(to, flags)) };
        Ok(Self(Handle(output("create an event", ptr::null_mut(), create)?)))
    }

    /// Moves the mark to the end of what is on `stream`.
    fn record(&self, stream: CUstream) -> Result<()> {
        // SAFETY: the event is live, and streams are never destroyed.
        check("record an event", unsafe { call!(DRIVER, cuEventRecord(self.0.0, stream)) })
    }

    fn is_reached(&self) -> bool {
        // SAFETY: the event is live.
        unsafe { call!(DRIVER, cuEventQuery(self.0.0)) != CUresult::CUDA_ERROR_NOT_READY }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        check("finish its work", unsafe { call!(DRIVER, cuEventSynchronize(self.0.0)) })
    }

    /// Makes what is queued on `second` from now on wait for what is on `first`. The host does not wait.
    fn order(&self, first: CUstream, second: CUstream) -> Result<()> {
        self.record(first)?;
        // SAFETY: as in `record`. A wait keeps the mark that the event had then.
        check("order its streams", unsafe { call!(DRIVER, cuStreamWaitEvent(second, self.0.0, 0)) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live, and is not used again. The driver frees it once it is reached.
        unsafe { call!(DRIVER, cuEventDestroy_v2(self.0.0)) };
    }
}

fn check(action: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        failure => Err(Error::Device(format!("the NVIDIA driver reports {failure:?} (asked to: {action})"))),
    }
}

/// Calls a driver function that answers through a pointer.
fn output<T>(action: &str, mut value: T, call: impl FnOnce(&mut T) -> CUresult) -> Result<T> {
    check(action, call(&mut value))?;
    Ok(value)
}

/// Sizes as the 32-bit integers that the libraries take, if they all fit.
fn ints<const N: usize>(sizes: [usize; N]) -> Option<[i32; N]> {
    sizes.iter().all(|&size| i32::try_from(size).is_ok()).then(|| sizes.map(|size| size as i32))
}
