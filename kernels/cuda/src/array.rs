//! Arrays in a device's memory, and their way to and from the host.

use std::sync::Arc;

use tapegrad_cpu::{DType, Element, Error, Layout, Result, Sizes};

use crate::{Buffer, Context, copy};

/// What CUDA kernels take and return.
pub type Array = tapegrad_cpu::Array<Buffer>;

impl Context {
    /// A row-major array of arbitrary values, for a kernel to fill.
    pub fn empty(&'static self, dtype: DType, shape: &[usize]) -> Result<Array> {
        self.allocate(dtype, Layout::contiguous(shape))
    }

    /// A row-major array of zeros.
    pub fn zeros(&'static self, dtype: DType, shape: &[usize]) -> Result<Array> {
        let array = self.empty(dtype, shape)?;
        self.machine.zero(array.address(), array.numel() * dtype.size())?;
        Ok(array)
    }

    /// A new array of arbitrary values, with a dense layout.
    pub fn allocate(&'static self, dtype: DType, layout: Layout) -> Result<Array> {
        let len = Layout::count(&layout.shape)?.checked_mul(dtype.size()).ok_or(Error::SizeOverflow)?;
        Ok(Array { buffer: Arc::new(Buffer::new(self, len)?), dtype, layout: Layout { offset: 0, ..layout } })
    }

    /// Copies a host array to this device without waiting for it. Repeated elements travel once.
    pub fn upload(&'static self, host: &tapegrad_cpu::Array) -> Result<Array> {
        let distinct = host.view(without_repeats(&host.layout));
        let dense = distinct.arranged(host.dtype, &distinct.layout.order())?;
        let array = self.allocate(host.dtype, dense.layout.clone())?;
        if array.numel() > 0 {
            self.machine.upload(array.address(), dense.bytes())?;
        }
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

/// The methods of a host array, for one on a device.
pub trait OnDevice: Sized {
    /// The device.
    fn context(&self) -> &'static Context;
    /// The address of the first element.
    fn address(&self) -> u64;
    /// Waits for the device, and copies the elements to the host.
    fn download(&self) -> Result<tapegrad_cpu::Array>;
    /// A dense array of arbitrary values with this one's shape and memory order.
    fn like(&self, dtype: DType) -> Result<Self>;
    /// Whether the layout is dense and nothing else can see the buffer.
    fn is_writable(&mut self) -> bool;
    /// Replaces this array with a dense copy unless it is writable.
    fn make_writable(&mut self) -> Result<()>;
    /// This array if it is row-major, and otherwise a copy that is.
    fn contiguous(&self) -> Result<Self>;
    /// This array if it has `dtype` and is dense with its dimensions nested in `order`, and otherwise such a copy.
    fn arranged(&self, dtype: DType, order: &[usize]) -> Result<Self>;
    /// This array if it has `dtype`, and otherwise a dense converted copy in the same order.
    fn cast(&self, dtype: DType) -> Result<Self>;
    /// The same elements under another shape: a view where strides allow it, and otherwise a copy.
    fn reshape(&self, shape: &[usize]) -> Result<Self>;
}

impl OnDevice for Array {
    fn context(&self) -> &'static Context {
        self.buffer.context
    }

    fn address(&self) -> u64 {
        self.buffer.address + (self.layout.offset * self.dtype.size()) as u64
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

    fn is_writable(&mut self) -> bool {
        Arc::get_mut(&mut self.buffer).is_some() && self.layout.is_dense()
    }

    fn make_writable(&mut self) -> Result<()> {
        if !self.is_writable() {
            *self = copy::copy(self, self.dtype, &self.layout.order())?;
        }
        Ok(())
    }

    fn contiguous(&self) -> Result<Self> {
        self.arranged(self.dtype, &(0..self.layout.rank()).collect::<Sizes>())
    }

    fn arranged(&self, dtype: DType, order: &[usize]) -> Result<Self> {
        if dtype == self.dtype && self.layout.is_ordered(order) {
            Ok(self.clone())
        } else {
            copy::copy(self, dtype, order)
        }
    }

    fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { copy::copy(self, dtype, &self.layout.order()) }
    }

    fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.reshape(shape) {
            Some(layout) => Ok(self.view(layout)),
            None => self.contiguous()?.reshape(shape),
        }
    }
}
