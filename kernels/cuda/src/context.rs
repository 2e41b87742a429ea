//! A device: its memory, its one stream of work, and the faults that its kernels report.

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tapegrad_core::{DType, Error, Result};

use crate::catalog::Kernel;
use crate::gpu::{self, Gpu};
use crate::lapack::Lapack;
use crate::launch::{Param, Params, Work};

/// An address in a device's memory.
pub(crate) type Address = u64;

/// What a GPU and the emulator have in common. Calls take effect in the order in which they are made, but only
/// `download` waits for that.
pub(crate) trait Machine: Send + Sync {
    fn allocate(&self, len: usize) -> Result<Address>;
    fn free(&self, address: Address);
    fn zero(&self, address: Address, len: usize) -> Result<()>;
    fn upload(&self, address: Address, bytes: &[u8]) -> Result<()>;
    fn download(&self, parts: &mut [(Address, &mut [u8])]) -> Result<()>;
    /// Kernels loop over their work, so a machine may start fewer `blocks` than it is asked to.
    fn launch(&self, kernel: Kernel, blocks: usize, params: &Params) -> Result<()>;
    /// The way to NVIDIA's libraries.
    fn gpu(&self) -> Option<&Gpu>;
    /// What decomposes matrices, if it is installed.
    fn lapack(&self) -> Option<&dyn Lapack>;
}

/// One device. It is opened once and lives as long as the process.
pub struct Context {
    pub(crate) machine: Box<dyn Machine>,
    ordinal: usize,
    /// A `Fault` of `work.cuh`: a code, and two numbers that describe it.
    fault: Address,
    live_bytes: AtomicUsize,
    waits: AtomicUsize,
    tf32: AtomicBool,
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
        let context = Self::new(Box::new(Gpu::open(ordinal)?), ordinal)?;
        open.push(context);
        Ok(context)
    }

    pub(crate) fn new(machine: Box<dyn Machine>, ordinal: usize) -> Result<&'static Self> {
        let fault = machine.allocate(FAULT_BYTES)?;
        machine.zero(fault, FAULT_BYTES)?;
        Ok(Box::leak(Box::new(Self {
            machine,
            ordinal,
            fault,
            live_bytes: 0.into(),
            waits: 0.into(),
            tf32: false.into(),
        })))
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
        self.machine.gpu().map_or(Ok(None), Gpu::cudnn_description)
    }

    /// The bytes that arrays hold on this device.
    pub fn live_bytes(&self) -> usize {
        self.live_bytes.load(Relaxed)
    }

    /// How often the host has waited for this device.
    pub fn waits(&self) -> usize {
        self.waits.load(Relaxed)
    }

    /// Waits for all work so far, and reports the first fault since the last wait.
    pub fn synchronize(&self) -> Result<()> {
        self.download(self.fault, &mut [])
    }

    /// Kernels never stop the host, so their faults surface here, before any value that they spoiled is seen.
    pub(crate) fn download(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
        self.waits.fetch_add(1, Relaxed);
        let mut fault = [[0; 8]; 3];
        self.machine.download(&mut [(address, bytes), (self.fault, fault.as_flattened_mut())])?;
        let error = match fault.map(i64::from_ne_bytes) {
            [0, ..] => return Ok(()),
            [1, index, size] => Error::IndexOutOfRange { index, size: size as usize },
            _ => Error::Numerical("integer division by zero".into()),
        };
        self.machine.zero(self.fault, FAULT_BYTES)?;
        Err(error)
    }

    /// Queues the kernel `name` for values of `dtype`. `params` are its parameters after the first, the `Work`.
    pub(crate) fn launch(&self, name: &'static str, dtype: DType, work: Work, params: &[&dyn Param]) -> Result<()> {
        if work.count == 0 {
            return Ok(());
        }
        let mut packed = Params::default();
        packed.push(&[work.count as u64, work.team as u64, self.fault]);
        params.iter().for_each(|param| packed.push(*param));
        self.machine.launch(Kernel::new(name, dtype), work.blocks(), &packed)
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
    pub(crate) address: Address,
    len: usize,
}

impl Buffer {
    pub(crate) fn new(context: &'static Context, len: usize) -> Result<Self> {
        // Even an empty array has an address, as null stands for an absent operand.
        let address = context.machine.allocate(len.max(1))?;
        context.live_bytes.fetch_add(len, Relaxed);
        Ok(Self { context, address, len })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.context.live_bytes.fetch_sub(self.len, Relaxed);
        self.context.machine.free(self.address);
    }
}
