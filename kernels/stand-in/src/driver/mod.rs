//! The driver: two GPUs, their modules, and launches.

mod graph;
pub(crate) mod memory;
pub(crate) mod stream;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, slice};

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};

use self::stream::{Stream, Work};
use crate::ptx::{self, Launch, Module, Order};
use crate::{SUCCESS, Status, answer, leak, trace};

/// The order of each GPU's threads. A race shows in at least one of the two.
const GPUS: [Order; 2] = [Order::Lockstep, Order::Reversed];

thread_local! {
    /// The GPU that this thread points at.
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

fn current() -> usize {
    CURRENT.get().expect("a thread has made a call before choosing a GPU")
}

/// Why queued work has failed.
pub(crate) struct Fault {
    pub(crate) code: CUresult,
    pub(crate) cause: String,
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: u32) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(to: &mut i32) -> Status {
    answer(to, 99_000)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(to: &mut i32) -> Status {
    answer(to, GPUS.len() as i32)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(to: &mut i32, ordinal: i32) -> Status {
    answer(to, ordinal)
}

/// The compute capability is 9.9, which no NVRTC knows. So kernels come as PTX for 9.0.
#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(to: &mut i32, name: CUdevice_attribute, _device: i32) -> Status {
    match name {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR | CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => answer(to, 9),
        _ => CUDA_ERROR_INVALID_VALUE as Status,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(to: &mut *mut usize, device: i32) -> Status {
    leak(to, device as usize)
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: &usize) -> Status {
    CURRENT.set(Some(*context));
    SUCCESS
}

/// A module, which has one kernel and stands for that too.
pub(super) struct Function {
    module: Module,
    /// The name of its text in a trace.
    number: usize,
    gpu: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(to: &mut *mut Function, image: *const c_char) -> Status {
    static LOADED: AtomicUsize = AtomicUsize::new(0);
    let text = CStr::from_ptr(image).to_str().expect("the image is PTX");
    let number = LOADED.fetch_add(1, Relaxed);
    trace::keep_module(number, text);
    leak(to, Function { module: ptx::parse(text), number, gpu: current() })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction<'a>(
    to: &mut &'a Function,
    module: &'a Function,
    name: *const c_char,
) -> Status {
    let name = CStr::from_ptr(name).to_string_lossy();
    if name != module.module.name {
        return CUDA_ERROR_NOT_FOUND as Status;
    }
    if let Some(path) = env::var_os("STAND_IN_RECORD") {
        let record = OpenOptions::new().create(true).append(true).open(path);
        record.and_then(|mut file| file.write_all(format!("{name}\n").as_bytes())).expect("the record is writable");
    }
    answer(to, module)
}

impl Function {
    /// The work of one launch, unless its parameters have another size than the kernel's. They come as `extra`.
    unsafe fn work(&'static self, grid: [u32; 3], block: [u32; 3], extra: *const *const c_void) -> Option<Work> {
        let [buffer_tag, buffer, size_tag, size, end] = *extra.cast::<[usize; 5]>();
        assert_eq!([buffer_tag, size_tag, end], [1, 2, 0], "the parameters come as one buffer and its size");
        assert_eq!(self.gpu, current(), "{} was loaded for another GPU", self.module.name);
        let parameters = slice::from_raw_parts(buffer as *const u8, *(size as *const usize)).to_vec();
        let ([blocks @ (1..), 1, 1], [threads, 1, 1]) = (grid, block) else { return None };
        if parameters.len() != self.module.parameter_bytes {
            return None;
        }
        let launch = Launch { module: &self.module, parameters, blocks, threads, order: GPUS[self.gpu] };
        Some(Arc::new(move || if trace::is_on() { self.price(&launch) } else { launch.run() }))
    }

    fn price(&self, launch: &Launch) -> Result<(), Fault> {
        let cost = launch.sample()?;
        let fields: [(_, &dyn std::fmt::Debug); 4] = [
            ("symbol", &self.module.name),
            ("module", &self.number),
            ("instructions", &cost.instructions),
            ("bytes", &cost.bytes),
        ];
        trace::write("kernel", &fields);
        Ok(())
    }
}

#[unsafe(no_mangle)]
#[rustfmt::skip]
unsafe extern "C" fn cuLaunchKernel(
    function: &'static Function, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
    _shared_bytes: u32, stream: &Stream, _parameters: *const c_void, extra: *const *const c_void,
) -> Status {
    match function.work([grid_x, grid_y, grid_z], [block_x, block_y, block_z], extra) {
        Some(work) => stream.push(work),
        None => CUDA_ERROR_INVALID_VALUE as Status,
    }
}
