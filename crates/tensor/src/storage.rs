//! Where a tensor's elements are kept. A new back end adds a variant here, and one to `Device`.

use std::sync::Arc;

use tapegrad_core::{Array, DType, Layout, Memory};

use crate::device::Kind;
use crate::promise::{Promise, redeem};
use crate::supplied::{Supply, fetch};
use crate::{Device, Result, Tensor, bail};

/// The message of the error for reading a tensor on the meta device.
pub const NO_VALUES_ON_META: &str = "a tensor on the meta device has a shape and a dtype, but no values";

#[derive(Clone)]
pub(crate) enum Storage {
    Cpu(tapegrad_cpu::Array),
    #[cfg(feature = "cuda")]
    Cuda(tapegrad_cuda::Array),
    /// A shape and a dtype, on the meta device.
    Meta(Array<()>),
    /// A shape, dtype and device without elements: under `vmap`, the trace holds those of the whole batch.
    Absent(Array<Device>),
    /// The result of an op that `compile` has put off. Its layout is the one that the op will give.
    Deferred(Array<Promise>),
    /// Elements that are fetched for each read.
    Supplied(Array<Supply>),
}

/// Evaluates `$body` with the array of a storage, whatever its kind of memory.
macro_rules! with_array {
    ($storage:expr, $array:ident => $body:expr) => {
        match $storage {
            Storage::Cpu($array) => $body,
            #[cfg(feature = "cuda")]
            Storage::Cuda($array) => $body,
            Storage::Meta($array) => $body,
            Storage::Absent($array) => $body,
            Storage::Deferred($array) => $body,
            Storage::Supplied($array) => $body,
        }
    };
}

impl Storage {
    pub(crate) fn meta(shape: &[usize], dtype: DType) -> Result<Self> {
        Layout::count(shape)?;
        Ok(Self::Meta(Array { buffer: Arc::new(()), dtype, layout: Layout::contiguous(shape) }))
    }

    pub(crate) fn absent(shape: &[usize], dtype: DType, device: Device) -> Self {
        Self::Absent(Array { buffer: Arc::new(device), dtype, layout: Layout::contiguous(shape) })
    }

    #[inline]
    pub(crate) fn dtype(&self) -> DType {
        with_array!(self, array => array.dtype)
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        with_array!(self, array => &array.layout)
    }

    /// A number that all views of one block of memory have in common.
    pub(crate) fn block(&self) -> usize {
        if let Self::Deferred(array) = self
            && let Some(Ok(computed)) = array.buffer.outcome.get()
        {
            return computed.block();
        }
        with_array!(self, array => Arc::as_ptr(&array.buffer).addr())
    }

    /// The same memory through another layout.
    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        let mut storage = self.clone();
        with_array!(&mut storage, array => array.layout = layout);
        storage
    }

    /// The same memory through a layout whose offset counts from this one's first element.
    pub(crate) fn viewed(&self, layout: &Layout) -> Self {
        self.with_layout(Layout { offset: self.layout().offset + layout.offset, ..layout.clone() })
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        match self {
            Self::Cpu(_) => Device::cpu(),
            #[cfg(feature = "cuda")]
            Self::Cuda(array) => tapegrad_cuda::OnDevice::context(array).into(),
            Self::Meta(_) => Device::meta(),
            Self::Absent(array) => Device::clone(&array.buffer),
            Self::Deferred(array) => array.buffer.device.clone(),
            Self::Supplied(array) => array.buffer.device.clone(),
        }
    }

    /// The address of the first element on its device, or null if there are no elements to point to.
    pub(crate) fn address(&self) -> *const u8 {
        match self {
            Self::Cpu(array) => {
                array.buffer.as_slice::<u8>().as_ptr().wrapping_add(array.layout.offset * array.dtype.size())
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(array) => tapegrad_cuda::OnDevice::address(array) as *const u8,
            Self::Meta(_) | Self::Absent(_) | Self::Supplied(_) => std::ptr::null(),
            Self::Deferred(array) => redeem(array).map_or(std::ptr::null(), |computed| computed.address()),
        }
    }
}

impl Tensor {
    /// The elements in host memory. For a tensor on a GPU, this waits for the device.
    pub(crate) fn download(&self) -> Result<tapegrad_cpu::Array> {
        match &self.value.storage {
            Storage::Cpu(array) => Ok(array.clone()),
            #[cfg(feature = "cuda")]
            Storage::Cuda(array) => Ok(tapegrad_cuda::OnDevice::download(array)?),
            Storage::Meta(_) => bail!(Device, "", "{NO_VALUES_ON_META}"),
            Storage::Absent(_) => bail!(Autograd, "", "a tensor's values cannot be read under vmap"),
            Storage::Deferred(array) => Tensor::wrap(redeem(array)?).download(),
            Storage::Supplied(array) => Tensor::wrap(fetch(array)?).download(),
        }
    }

    /// Makes a deferred or supplied tensor an ordinary one, and returns whether it was not.
    pub(crate) fn settle(&mut self) -> Result<bool> {
        let storage = match &self.value.storage {
            Storage::Deferred(array) => redeem(array)?,
            Storage::Supplied(array) => fetch(array)?,
            _ => return Ok(false),
        };
        *self.storage_mut() = storage;
        Ok(true)
    }
}

/// What two tensors have in common if they are the same view of the same memory. It holds only while that memory lives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewKey {
    block: usize,
    dtype: DType,
    offset: usize,
    shape_and_strides: Vec<usize>,
}

impl ViewKey {
    /// The key of a tensor.
    pub fn of(tensor: &Tensor) -> Self {
        let shape_and_strides = [tensor.shape(), tensor.stride()].concat();
        Self {
            block: tensor.value.storage.block(),
            dtype: tensor.dtype(),
            offset: tensor.storage_offset(),
            shape_and_strides,
        }
    }
}

impl Device {
    /// A tensor on this device with the values of a host array.
    pub(crate) fn place(&self, host: tapegrad_cpu::Array) -> Result<Tensor> {
        Ok(Tensor::wrap(match self.0 {
            Kind::Cpu => Storage::Cpu(host),
            #[cfg(feature = "cuda")]
            Kind::Cuda(context) => Storage::Cuda(context.upload(&host)?),
            Kind::Meta => Storage::meta(host.shape(), host.dtype)?,
        }))
    }
}

/// The memory of a back end, with its variant of [`Storage`].
pub(crate) trait Stored: Memory {
    fn within(storage: &Storage) -> Option<&Array<Self>>;
    fn within_mut(storage: &mut Storage) -> Option<&mut Array<Self>>;
    fn store(array: Array<Self>) -> Storage;
}

macro_rules! stored {
    ($variant:ident, $memory:ty) => {
        impl Stored for $memory {
            #[inline]
            fn within(storage: &Storage) -> Option<&Array<Self>> {
                if let Storage::$variant(array) = storage { Some(array) } else { None }
            }

            #[inline]
            fn within_mut(storage: &mut Storage) -> Option<&mut Array<Self>> {
                if let Storage::$variant(array) = storage { Some(array) } else { None }
            }

            #[inline]
            fn store(array: Array<Self>) -> Storage {
                Storage::$variant(array)
            }
        }
    };
}

stored!(Cpu, tapegrad_cpu::Buffer);
#[cfg(feature = "cuda")]
stored!(Cuda, tapegrad_cuda::Buffer);
