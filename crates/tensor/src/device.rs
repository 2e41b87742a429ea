//! Where a tensor's elements live.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

#[cfg(feature = "cuda")]
use tapegrad_cuda::Context;

use crate::{Error, ErrorKind, Result};

/// The processor that holds a tensor and runs the ops on it. The default is the CPU.
///
/// It parses from `cpu`, `cuda`, `cuda:1`, `meta` and `best`. Ops on a GPU are queued and return at once, so a fault
/// that depends on the data, such as an index out of range, is reported by whatever next reads a value.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) Kind);

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    #[default]
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(&'static Context),
    Meta,
}

/// The result of [`Device::memory_stats`], in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// What tensors hold now, with the workspaces of ops.
    pub allocated: usize,
    /// The most that they have held.
    pub peak_allocated: usize,
    /// What has been taken from the driver for them, whether or not it is in use.
    pub reserved: usize,
}

impl Device {
    /// The host's processor.
    pub const fn cpu() -> Self {
        Self(Kind::Cpu)
    }

    /// The device whose tensors have a shape and a dtype, but no values. An op there only works out the shape and the
    /// dtype of its result, so a model of any size can be built and traced without memory or arithmetic. Reading a
    /// value is an error, and so is an op whose shape depends on values, such as `nonzero`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::zeros_with([1 << 20, 1 << 20], |o| o.device(Device::meta()))?;
    /// assert_eq!(x.matmul(&x)?.sum(0)?.shape(), [1 << 20]);
    /// assert!(x.sum(..)?.item::<f32>().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn meta() -> Self {
        Self(Kind::Meta)
    }

    /// An NVIDIA GPU, counting from 0. The error says what is missing: the GPU, its driver or a library.
    #[track_caller]
    pub fn cuda(index: usize) -> Result<Self> {
        #[cfg(feature = "cuda")]
        let found = Context::get(index).map(Self::from);
        #[cfg(not(feature = "cuda"))]
        let found = Err(format!("GPU {index} cannot be used, as tapegrad was built without its feature `cuda`"));
        match found {
            Ok(device) => Ok(device),
            Err(cause) => Err(Error::new(ErrorKind::Device, "Device::cuda", cause)),
        }
    }

    /// How many NVIDIA GPUs the driver sees: 0 if there is no driver.
    #[doc(alias("device_count"))]
    pub fn cuda_count() -> usize {
        #[cfg(feature = "cuda")]
        if let Ok(count) = Context::count() {
            return count;
        }
        0
    }

    /// Which of NVIDIA's libraries a GPU is used through, as text to print: the version and the files of each, or why
    /// it cannot be used. This loads all that are installed, and needs no GPU.
    ///
    /// ```
    /// println!("{}", tapegrad_tensor::Device::cuda_libraries());
    /// ```
    pub fn cuda_libraries() -> String {
        #[cfg(feature = "cuda")]
        return tapegrad_cuda::libraries();
        #[cfg(not(feature = "cuda"))]
        return "tapegrad was built without its feature `cuda`".into();
    }

    /// Has NVIDIA's libraries looked for in `folder`: after the folders in `TAPEGRAD_CUDA_PATH` and those added before,
    /// but ahead of the system's. Each library is looked for only once, so call this before the first use of a GPU.
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn add_cuda_folder(folder: impl Into<PathBuf>) {
        #[cfg(feature = "cuda")]
        tapegrad_cuda::add_folder(folder.into());
    }

    /// The first GPU if [`cuda`](Self::cuda) can open it, and otherwise the CPU.
    pub fn best() -> Self {
        Self::cuda(0).unwrap_or_default()
    }

    /// Whether this is the host's processor.
    pub fn is_cpu(&self) -> bool {
        self.0 == Kind::Cpu
    }

    /// Whether this is an NVIDIA GPU.
    pub fn is_cuda(&self) -> bool {
        !self.is_cpu() && !self.is_meta()
    }

    /// Whether this is the [meta](Self::meta) device.
    pub fn is_meta(&self) -> bool {
        self.0 == Kind::Meta
    }

    /// Waits for all ops queued on this device, and reports the first fault among them. Reading a value does the
    /// same, so this is needed only for timing, and to find which op was at fault.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        match self.0 {
            Kind::Cpu | Kind::Meta => Ok(()),
            #[cfg(feature = "cuda")]
            Kind::Cuda(context) => Ok(context.synchronize()?),
        }
    }

    /// How much of a GPU's memory this process uses. It is an error for any other device.
    ///
    /// ```no_run
    /// # use tapegrad_tensor::*;
    /// let device = Device::cuda(0)?;
    /// println!("at most {} MiB so far", device.memory_stats()?.peak_allocated >> 20);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("memory_allocated", "max_memory_allocated", "memory_reserved"))]
    #[track_caller]
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        #[cfg(feature = "cuda")]
        if let Kind::Cuda(context) = self.0 {
            let tapegrad_cuda::MemoryUse { allocated, peak, reserved } = context.memory_use()?;
            return Ok(MemoryStats { allocated, peak_allocated: peak, reserved });
        }
        crate::bail!(Device, "memory_stats", "only a GPU counts its memory, but the device is {self}")
    }

    /// Starts [`MemoryStats::peak_allocated`] again, from what is allocated now.
    pub fn reset_peak_memory_stats(&self) {
        #[cfg(feature = "cuda")]
        if let Kind::Cuda(context) = self.0 {
            context.reset_peak();
        }
    }

    /// Waits for a GPU, and gives the memory that no tensor uses back to its driver, for other programs to use. This
    /// program gains nothing: running out of memory does the same before it fails. The CPU gives memory back by itself.
    #[track_caller]
    pub fn empty_cache(&self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Kind::Cuda(context) = self.0 {
            context.empty_cache()?;
        }
        Ok(())
    }

    /// Lets f32 products and convolutions on this device round their inputs to 10 bits of precision, which is
    /// several times faster on recent GPUs. It is off at first, and means nothing to the CPU.
    #[doc(alias("allow_tf32"))]
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
    pub fn set_tf32(&self, allowed: bool) {
        #[cfg(feature = "cuda")]
        if let Kind::Cuda(context) = self.0 {
            context.set_tf32(allowed);
        }
    }
}

#[cfg(feature = "cuda")]
#[doc(hidden)]
impl From<&'static Context> for Device {
    fn from(context: &'static Context) -> Self {
        Self(Kind::Cuda(context))
    }
}

impl FromStr for Device {
    type Err = Error;

    #[track_caller]
    fn from_str(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("cuda:").map(str::parse)) {
            ("cpu", _) => Ok(Self::cpu()),
            ("meta", _) => Ok(Self::meta()),
            ("best", _) => Ok(Self::best()),
            ("cuda", _) => Self::cuda(0),
            (_, Some(Ok(index))) => Self::cuda(index),
            _ => crate::bail!(Argument, "", "{text:?} is not a device: write cpu, cuda, cuda:INDEX, meta or best"),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Kind::Cpu => f.write_str("cpu"),
            Kind::Meta => f.write_str("meta"),
            #[cfg(feature = "cuda")]
            Kind::Cuda(context) => write!(f, "cuda:{}", context.ordinal()),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
