//! Arrays in a device's memory, and their way to and from the host.

use std::sync::Arc;

use tapegrad_core::{DType, Element, Error, Layout, Memory, Result};

use crate::gpu::Block;
use crate::{Buffer, Context, copy};

/// What CUDA kernels take and return.
pub type Array = tapegrad_core::Array<Buffer>;

impl Context {
    /// A row-major array of arbitrary values, for a kernel to fill.
    pub fn empty(&'static self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.allocate(dtype, Layout::contiguous(shape))
    }

    /// A row-major array of zeros.
    pub fn zeros(&'static self, dtype: DType, shape: &[usize]) -> Result<Array> {
        let array = self.empty(dtype, shape)?;
        copy::fill(&array, 0)?;
        Ok(array)
    }

    /// A new array of arbitrary values, with a dense layout.
    pub fn allocate(&'static self, dtype: DType, layout: Layout) -> Result<Array> {
        let len = Layout::count(&layout.shape)?.checked_mul(dtype.size()).ok_or(Error::SizeOverflow)?;
        Ok(self.array_in(self.new_block(len)?, dtype, layout))
    }

    fn array_in(&'static self, block: Block, dtype: DType, layout: Layout) -> Array {
        Array { buffer: Arc::new(Buffer { context: self, block }), dtype, layout: Layout { offset: 0, ..layout } }
    }

    /// Copies a host array to this device without waiting for it. Repeated elements travel once.
    pub fn upload(&'static self, host: &tapegrad_cpu::Array) -> Result<Array> {
        let distinct = host.view(without_repeats(&host.layout));
        let dense = distinct.arranged(host.dtype, &distinct.layout.order())?;
        let bytes = if dense.numel() > 0 { dense.bytes() } else { &[] };
        let block = self.making_room(|| self.gpu.upload(bytes))?;
        let array = self.array_in(block, host.dtype, dense.layout.clone());
        Ok(array.view(array.layout.broadcast(host.shape())))
    }

    /// A table for a kernel to read.
    pub(crate) fn table<T: Element>(&'static self, values: impl ExactSizeIterator<Item = T>) -> Result<Array> {
        let mut host = tapegrad_cpu::Array::empty(T::DTYPE, &[values.len()])?;
        host.data_mut().iter_mut().zip(values).for_each(|(to, value)| *to = value);
        self.upload(&host)
    }
}

/// `layout` with each broadcast dimension cut to one element.
pub(crate) fn without_repeats(layout: &Layout) -> Layout {
    let sizes = layout.shape.iter().zip(&layout.strides);
    Layout {
        shape: sizes.map(|(&size, &stride)| if stride == 0 { size.min(1) } else { size }).collect(),
        ..layout.clone()
    }
}

/// What only an array on a GPU can do.
pub trait OnDevice: Sized {
    /// The device.
    fn context(&self) -> &'static Context;
    /// The address of the first element.
    fn address(&self) -> u64;
    /// Waits for the device, and copies the elements to the host.
    fn download(&self) -> Result<tapegrad_cpu::Array>;
    /// A dense array of arbitrary values with this one's shape and memory order.
    fn like(&self, dtype: DType) -> Result<Self>;
}

impl OnDevice for Array {
    fn context(&self) -> &'static Context {
        self.buffer.context
    }

    fn address(&self) -> u64 {
        self.buffer.block.address + (self.layout.offset * self.dtype.size()) as u64
    }

    fn download(&self) -> Result<tapegrad_cpu::Array> {
        let dense = self.arranged(self.dtype, &self.layout.order())?;
        let mut host = tapegrad_cpu::Array::allocate(self.dtype, dense.layout.clone(), false)?;
        self.context().download(dense.address(), host.bytes_mut())?;
        Ok(host)
    }

    fn like(&self, dtype: DType) -> Result<Self> {
        self.context().allocate(dtype, Layout::ordered(self.shape(), &self.layout.order()))
    }
}

impl Memory for Buffer {
    fn copy(x: &Array, dtype: DType, order: &[usize]) -> Result<Array> {
        copy::copy(x, dtype, order)
    }
}
