//! A device: its memory, its one stream of work, and the faults that its kernels report.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tapegrad_core::{DType, Error, Result};

use crate::catalog::Kernel;
use crate::gpu::{self, Block, Gpu, MemoryUse};
use crate::launch::{Param, Params, Work};

/// An address in a device's memory.
pub(crate) type Address = u64;

/// One device. It is opened once and lives as long as the process. Its work takes effect in the order in which it is
/// asked for, but only a download waits for that.
pub struct Context {
    pub(crate) gpu: Gpu,
    ordinal: usize,
    /// A `Fault` of `work.cuh`: a code, and two numbers that describe it.
    fault: Address,
    /// Why no value on this device can be trusted any more.
    pub(crate) loss: OnceLock<Error>,
    /// Whether NVIDIA's libraries run in place of our own kernels. Tests turn it off, to check those.
    pub(crate) uses_libraries: bool,
    tf32: AtomicBool,
    /// How often each [`Path`] has been taken.
    counts: [AtomicUsize; Path::Wait as usize + 1],
}

/// The ways that work can take. A context counts them, so that a test can see which one ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// The general variant of one of our kernels.
    Kernel,
    /// A specialised variant.
    SpecialisedKernel,
    /// A product or a triangular solve.
    Cublas,
    /// A convolution, or attention.
    Cudnn,
    /// A Fourier transform.
    Cufft,
    /// A decomposition.
    Cusolver,
    /// Many of the above, launched as one CUDA graph.
    Graph,
    /// The host has waited for the device.
    Wait,
}

/// The record in which a kernel reports a fault: three 8-byte words.
const FAULT_BYTES: usize = 24;

impl Context {
    /// How many GPUs there are, or what is missing to use any.
    pub fn count() -> Result<usize> {
        gpu::count()
    }

    /// A GPU, or what is missing to use it.
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        if let Some(context) = open.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let context = Self::open(ordinal, true)?;
        open.push(context);
        Ok(context)
    }

    pub(crate) fn open(ordinal: usize, uses_libraries: bool) -> Result<&'static Self> {
        let gpu = Gpu::open(ordinal)?;
        let fault = gpu.reserve(FAULT_BYTES)?;
        let (loss, tf32, counts) = Default::default();
        Ok(Box::leak(Box::new(Self { gpu, ordinal, fault, loss, uses_libraries, tf32, counts })))
    }

    /// The device's number.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// Lets f32 products and convolutions round their inputs to 10 bits of precision.
    pub fn set_tf32(&self, allowed: bool) {
        self.tf32.store(allowed, Relaxed);
    }

    pub(crate) fn tf32(&self) -> bool {
        self.tf32.load(Relaxed)
    }

    /// What cuDNN knows of this GPU, as JSON, if it is installed and can tell. With that, cuDNN can plan for this GPU
    /// on a machine that has none.
    pub fn cudnn_description(&self) -> Result<Option<String>> {
        self.gpu.cudnn_description()
    }

    /// How much of the device's memory is in use.
    pub fn memory_use(&self) -> Result<MemoryUse> {
        self.gpu.memory_use()
    }

    /// Starts the peak of [`memory_use`](Self::memory_use) again, from what is in use now.
    pub fn reset_peak(&self) {
        self.gpu.reset_peak();
    }

    /// How often work has taken a path.
    pub fn count_of(&self, path: Path) -> usize {
        self.counts[path as usize].load(Relaxed)
    }

    pub(crate) fn note(&self, path: Path) {
        self.counts[path as usize].fetch_add(1, Relaxed);
    }

    /// Waits for all work so far, and reports the first fault since the last wait.
    pub fn synchronize(&self) -> Result<()> {
        self.download(self.fault, &mut [])
    }

    /// Kernels never stop the host, so their faults surface here, before any value that they spoiled is seen.
    pub(crate) fn download(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        self.note(Path::Wait);
        let mut fault = [[0; 8]; 3];
        self.gpu.download(self.stream()?, &mut [(address, bytes), (self.fault, fault.as_flattened_mut())])?;
        if let Some(loss) = self.loss.get() {
            return Err(loss.clone());
        }
        let error = match fault.map(i64::from_ne_bytes) {
            [0, ..] => return Ok(()),
            [1, index, size] => Error::IndexOutOfRange { index, size: size as usize },
            _ => Error::Numerical("integer division by zero".into()),
        };
        self.gpu.zero(self.stream()?, self.fault, FAULT_BYTES)?;
        Err(error)
    }

    /// Queues the kernel `name` for values of `dtype`. `params` are its parameters after the first, the `Work`.
    pub(crate) fn launch(
        &'static self,
        name: &'static str,
        dtype: DType,
        work: Work,
        params: &[&dyn Param],
    ) -> Result<()> {
        if work.count == 0 {
            return Ok(());
        }
        let params = Params::new(work, self.fault, params);
        let variant = work.access.is_specialised().then(|| params.variant(work.access.pack));
        self.note(if variant.is_some() { Path::SpecialisedKernel } else { Path::Kernel });
        let command = self.gpu.launch_of(Kernel::new(name, dtype), variant, work.blocks(), params.words)?;
        self.submit(command, work.count.max(work.access.elements))
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Context {}

impl Hash for Context {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// Memory on a device. Dropping it returns it to the pool once the work queued so far is done.
pub struct Buffer {
    pub(crate) context: &'static Context,
    pub(crate) block: Block,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.context.gpu.free(&self.block);
    }
}
