//! A real GPU, through the driver API: one stream, the driver's memory pool, and kernels compiled on first use.

mod cublas;
mod cudnn;
mod cufft;
mod cusolver;
pub mod nccl;
mod staging;

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tapegrad_core::{Error, Result};

use self::staging::Staging;
use crate::cache::Cache;
use crate::catalog::Kernel;
use crate::context::{Address, Machine};
use crate::lapack::Lapack;
use crate::launch::{BLOCK, Params};
use crate::library::{Library, call, version};
use crate::nvrtc;

static DRIVER: Library = Library {
    title: "the NVIDIA driver (libcuda)",
    stems: &["cuda", "nvcuda"],
    parts: &[],
    dependencies: &[],
    symbols: "cuInit cuDriverGetVersion cuDeviceGetCount cuDeviceGet cuDeviceGetAttribute cuDevicePrimaryCtxRetain \
        cuCtxSetCurrent cuStreamCreate cuStreamSynchronize cuDeviceGetDefaultMemPool cuMemPoolSetAttribute \
        cuMemPoolTrimTo cuMemAllocFromPoolAsync cuMemFreeAsync cuMemsetD8Async cuMemHostAlloc cuMemcpyHtoDAsync_v2 \
        cuMemcpyDtoHAsync_v2 cuEventCreate cuEventRecord cuEventSynchronize cuModuleLoadData cuModuleGetFunction \
        cuLaunchKernel cuStreamWaitEvent",
    version: version::of_driver,
    remedy: "install a driver for CUDA 12 or later",
    outcome: OnceLock::new(),
};

/// Enough blocks to fill any GPU many times over. Beyond that, threads loop.
const MOST_BLOCKS: usize = 1 << 20;

/// A pointer that only NVIDIA's libraries follow.
pub(crate) struct Handle<T>(pub(crate) *mut T);

// SAFETY: handles of the driver may be used from any thread; those of the libraries sit behind mutexes.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

pub(crate) struct Gpu {
    context: Handle<sys::CUctx_st>,
    stream: Handle<sys::CUstream_st>,
    pool: Handle<sys::CUmemPoolHandle_st>,
    /// The compute capability without its point.
    architecture: u32,
    functions: RwLock<HashMap<Kernel, Handle<sys::CUfunc_st>>>,
    staging: Mutex<Staging>,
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
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            let stream = output("create a stream", ptr::null_mut(), |to| call!(DRIVER, cuStreamCreate(to, flags)))?;
            let pool =
                output("pool memory", ptr::null_mut(), |to| call!(DRIVER, cuDeviceGetDefaultMemPool(to, device)))?;
            // By default the pool hands its memory back at every wait, and each step would have to map it anew.
            let name = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let mut keep = u64::MAX;
            check("pool memory", call!(DRIVER, cuMemPoolSetAttribute(pool, name, (&raw mut keep).cast())))?;
            Ok(Self {
                context: Handle(context),
                stream: Handle(stream),
                pool: Handle(pool),
                architecture: (major * 10 + minor) as u32,
                functions: RwLock::default(),
                staging: Mutex::new(Staging::new()?),
                cublas: Mutex::new(Handle(ptr::null_mut())),
                cudnn: Mutex::new(None),
                cufft: Mutex::default(),
                cusolver: Mutex::new(None),
            })
        }
    }

    /// Points the calling thread at this GPU, and returns the stream. Every call to NVIDIA's code needs both.
    fn enter(&self) -> Result<sys::CUstream> {
        // SAFETY: the context is never released.
        check("switch to the GPU", unsafe { call!(DRIVER, cuCtxSetCurrent(self.context.0)) })?;
        Ok(self.stream.0)
    }

    /// Waits for all work on the stream.
    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        check("finish its work", unsafe { call!(DRIVER, cuStreamSynchronize(self.enter()?)) })
    }

    fn function(&self, kernel: Kernel) -> Result<sys::CUfunction> {
        if let Some(function) = self.functions.read().get(&kernel) {
            return Ok(function.0);
        }
        let (symbol, image) = nvrtc::cached(&Cache::of_user(), kernel, self.architecture)?;
        let null = ptr::null_mut();
        // SAFETY: the image is a whole CUBIN, which its checksum vouches for. Modules are never unloaded.
        let function = unsafe {
            let module = output("load a kernel", ptr::null_mut(), |to| {
                call!(DRIVER, cuModuleLoadData(to, image.as_ptr().cast()))
            })?;
            output("load a kernel", null, |to| call!(DRIVER, cuModuleGetFunction(to, module, symbol.as_ptr())))?
        };
        self.functions.write().insert(kernel, Handle(function));
        Ok(function)
    }
}

impl Machine for Gpu {
    fn allocate(&self, len: usize) -> Result<Address> {
        let stream = self.enter()?;
        let mut address = 0;
        for _attempt in 0..2 {
            // SAFETY: the pool and the stream are live.
            match unsafe { call!(DRIVER, cuMemAllocFromPoolAsync(&mut address, len, self.pool.0, stream)) } {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => {}
                status => return check("allocate", status).map(|()| address),
            }
            // Once queued frees are done, the pool can give up its scattered blocks.
            self.wait()?;
            // SAFETY: as above.
            check("release memory", unsafe { call!(DRIVER, cuMemPoolTrimTo(self.pool.0, 0)) })?;
        }
        Err(Error::OutOfMemory(len))
    }

    fn free(&self, address: Address) {
        // This fails only when the device is lost or the process is ending, and then nothing is left to free.
        if let Ok(stream) = self.enter() {
            // SAFETY: the address came from `allocate`, and all its uses are queued on this stream already.
            unsafe { call!(DRIVER, cuMemFreeAsync(address, stream)) };
        }
    }

    fn zero(&self, address: Address, len: usize) -> Result<()> {
        // SAFETY: the caller owns `len` bytes at the address.
        check("clear memory", unsafe { call!(DRIVER, cuMemsetD8Async(address, 0, len, self.enter()?)) })
    }

    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()> {
        self.staging.lock().upload(self.enter()?, address, bytes)
    }

    fn download(&self, parts: &mut [(Address, &mut [u8])]) -> Result<()> {
        self.staging.lock().download(self.enter()?, parts)
    }

    fn launch(&self, kernel: Kernel, blocks: usize, params: &Params) -> Result<()> {
        let stream = self.enter()?;
        let function = self.function(kernel)?;
        let mut pointers: SmallVec<[*mut c_void; 24]> = params.iter().map(|words| words.as_ptr() as _).collect();
        let grid = blocks.min(MOST_BLOCKS) as u32;
        let pointers = pointers.as_mut_ptr();
        // SAFETY: the driver copies the parameters before it returns. That they match the kernel's, and that the
        // kernel stays within its arrays, is what the emulator checks.
        let status = unsafe {
            call!(
                DRIVER,
                cuLaunchKernel(function, grid, 1, 1, BLOCK as u32, 1, 1, 0, stream, pointers, ptr::null_mut())
            )
        };
        check(kernel.name, status)
    }

    fn gpu(&self) -> Option<&Gpu> {
        Some(self)
    }

    fn lapack(&self) -> Option<&dyn Lapack> {
        cusolver::CUSOLVER.open().is_ok().then_some(self)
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
