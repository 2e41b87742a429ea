//! One piece of work for a stream, which can be issued at once, later, or as a node of a graph.

use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{self, CUstream};
use smallvec::SmallVec;
use tapegrad_core::Result;

use super::{DRIVER, Gpu, Handle, check, output};
use crate::cache::Cache;
use crate::catalog::Kernel;
use crate::launch::{BLOCK, Words};
use crate::library::call;
use crate::nvrtc;
use crate::variant::Variant;

/// Enough blocks to fill any GPU many times over. Beyond that, threads loop.
const MOST_BLOCKS: usize = 1 << 20;

#[allow(clippy::large_enum_variant, reason = "a launch is the common case, and should not allocate")]
pub(crate) enum Command {
    Launch(Launch),
    Library(LibraryCall),
}

/// A launch of one of our kernels.
pub(crate) struct Launch {
    name: &'static str,
    function: Handle<sys::CUfunc_st>,
    blocks: u32,
    words: SmallVec<[u64; 128]>,
}

/// A call that has cuBLASLt or cuDNN carry out a plan.
pub(crate) struct LibraryCall {
    /// The address of the plan, which `run` keeps alive.
    pub(super) plan: usize,
    /// All else that the call depends on.
    pub(super) arguments: SmallVec<[u64; 16]>,
    pub(super) run: Box<dyn Fn(CUstream) -> Result<()> + Send>,
}

impl Gpu {
    /// The command that launches a kernel, which is compiled and loaded if this is its first use.
    pub(crate) fn launch_of(
        &self,
        kernel: Kernel,
        variant: Option<Variant>,
        blocks: usize,
        words: Words,
    ) -> Result<Command> {
        let key = (kernel, variant);
        let known = self.functions.read().get(&key).map(|function| function.0);
        let function = Handle(known.map_or_else(|| self.load(key), Ok)?);
        let blocks = blocks.min(MOST_BLOCKS) as u32;
        Ok(Command::Launch(Launch { name: kernel.name, function, blocks, words: words.values }))
    }

    fn load(&self, key: (Kernel, Option<Variant>)) -> Result<sys::CUfunction> {
        let (symbol, image) = nvrtc::cached(&Cache::of_user(), key.0, key.1.as_ref(), self.architecture)?;
        self.enter()?;
        let action = "load a kernel";
        // SAFETY: the image is whole, which its checksum vouches for. Modules are never unloaded.
        let function = unsafe {
            let module =
                output(action, ptr::null_mut(), |to| call!(DRIVER, cuModuleLoadData(to, image.as_ptr().cast())))?;
            output(action, ptr::null_mut(), |to| call!(DRIVER, cuModuleGetFunction(to, module, symbol.as_ptr())))?
        };
        Ok(self.functions.write().entry(key).or_insert(Handle(function)).0)
    }
}

impl Command {
    /// Which kernel or plan it runs.
    pub(super) fn kind(&self) -> usize {
        match self {
            Self::Launch(launch) => launch.function.0.addr(),
            Self::Library(call) => call.plan,
        }
    }

    /// Whether a command of the same kind does just what this one does.
    pub(super) fn has_arguments_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Launch(own), Self::Launch(other)) => own.blocks == other.blocks && own.words == other.words,
            (Self::Library(own), Self::Library(other)) => own.arguments == other.arguments,
            _ => false,
        }
    }

    /// Queues it on a stream of the current GPU.
    pub(super) fn issue(&self, stream: CUstream) -> Result<()> {
        let launch = match self {
            Self::Launch(launch) => launch,
            Self::Library(call) => return (call.run)(stream),
        };
        // SAFETY: the driver copies the parameters before it returns. That they match the kernel's, and that the kernel
        // stays within its arrays, is what the tests check on the stand-in for the driver.
        let status = launch.as_node(|node| unsafe {
            let grid = node.gridDimX;
            let block = node.blockDimX;
            call!(DRIVER, cuLaunchKernel(node.func, grid, 1, 1, block, 1, 1, 0, stream, node.kernelParams, node.extra))
        });
        check(launch.name, status)
    }
}

impl Launch {
    /// Lends the driver's description of this launch. All parameters go as one buffer, whose size the driver checks.
    pub(super) fn as_node<R>(&self, take: impl FnOnce(&sys::CUDA_KERNEL_NODE_PARAMS) -> R) -> R {
        const END: *mut c_void = ptr::null_mut();
        const BUFFER: *mut c_void = ptr::without_provenance_mut(1);
        const BUFFER_SIZE: *mut c_void = ptr::without_provenance_mut(2);

        let mut size = size_of_val(&self.words[..]);
        let mut extra = [BUFFER, self.words.as_ptr().cast_mut().cast(), BUFFER_SIZE, (&raw mut size).cast(), END];
        take(&sys::CUDA_KERNEL_NODE_PARAMS {
            func: self.function.0,
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: BLOCK as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: ptr::null_mut(),
            extra: extra.as_mut_ptr(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        })
    }
}
