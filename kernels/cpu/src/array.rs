//! A shared buffer seen through a dtype and a layout.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bytemuck::Pod;

use crate::element::with_element;
use crate::{Buffer, DType, Element, Error, Layout, Result, copy, try_with_capacity};

/// What kernels take and return. Cloning shares the buffer, which is written only while it is not shared.
/// Other back ends put their own memory in `B`.
pub struct Array<B = Buffer> {
    /// The memory. No weak pointer to it may be made.
    pub buffer: Arc<B>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements lie.
    pub layout: Layout,
}

impl<B> Clone for Array<B> {
    fn clone(&self) -> Self {
        self.view(self.layout.clone())
    }
}

impl<B> Array<B> {
    /// The same buffer through another layout.
    #[inline]
    pub fn view(&self, layout: Layout) -> Self {
        Self { buffer: Arc::clone(&self.buffer), dtype: self.dtype, layout }
    }

    /// A stack of matrices as it is, or with its last two dimensions swapped.
    pub fn transpose_if(&self, swap: bool) -> Self {
        let last = self.layout.rank() - 1;
        self.view(self.layout.transpose(last - usize::from(swap), last))
    }

    /// Removes the dimensions in the bit mask `dims`, which have size 1.
    #[inline]
    pub fn squeeze(mut self, mut dims: u64) -> Self {
        while let Some(dim) = dims.checked_ilog2() {
            self.layout.shape.remove(dim as usize);
            self.layout.strides.remove(dim as usize);
            dims ^= 1 << dim;
        }
        self
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.layout.numel()
    }
}

impl Array {
    /// A row-major array of arbitrary values, for a kernel to fill.
    #[inline(always)]
    pub fn empty(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocate(dtype, Layout::contiguous(shape), false)
    }

    /// A row-major array of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocate(dtype, Layout::contiguous(shape), true)
    }

    /// A new array with a dense layout. Its values are zero if `zeroed` and arbitrary otherwise.
    #[inline(always)]
    pub fn allocate(dtype: DType, layout: Layout, zeroed: bool) -> Result<Self> {
        fn buffer(dtype: DType, shape: &[usize], zeroed: bool) -> Result<Arc<Buffer>> {
            let len = Layout::count(shape)?.checked_mul(dtype.size()).ok_or(Error::SizeOverflow)?;
            Ok(Arc::new(Buffer::new(len, zeroed)?))
        }
        Ok(Self { buffer: buffer(dtype, &layout.shape, zeroed)?, dtype, layout: Layout { offset: 0, ..layout } })
    }

    /// A row-major copy of `values`, which must be as many as `shape` has elements.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        let mut array = Self::empty(T::DTYPE, shape)?;
        array.data_mut().copy_from_slice(values);
        Ok(array)
    }

    /// The elements in row-major order, cast to `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.numel() == 1 {
            return Ok(vec![with_element!(self.dtype, Stored => self.data::<Stored>()[0].cast())]);
        }
        let row_major = self.cast(T::DTYPE)?.contiguous()?;
        let mut values = try_with_capacity(self.numel())?;
        values.extend_from_slice(&row_major.data()[..self.numel()]);
        Ok(values)
    }

    /// The buffer from the first element on. It may go on past the last.
    #[inline]
    pub fn data<T: Pod>(&self) -> &[T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        &self.buffer.as_slice()[self.layout.offset..]
    }

    /// The buffer from the first element on, for writing. Panics if it is shared: see [`Array::make_writable`].
    #[inline]
    pub fn data_mut<T: Pod>(&mut self) -> &mut [T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        let buffer = unshared(&mut self.buffer).expect("a shared buffer is never written");
        &mut buffer.as_mut_slice()[self.layout.offset..]
    }

    /// The bytes of a dense array's elements, in memory order.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.as_slice()[self.layout.offset * self.dtype.size()..][..self.numel() * self.dtype.size()]
    }

    /// The bytes of a dense array's elements, for writing. Panics if the buffer is shared.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let (start, len) = (self.layout.offset * self.dtype.size(), self.numel() * self.dtype.size());
        let buffer = unshared(&mut self.buffer).expect("a shared buffer is never written");
        &mut buffer.as_mut_slice()[start..][..len]
    }

    /// Whether nothing else can see the buffer.
    #[inline]
    pub fn is_unshared(&mut self) -> bool {
        unshared(&mut self.buffer).is_some_and(|buffer| !buffer.is_foreign())
    }

    /// Whether the layout is dense and nothing else can see the buffer.
    #[inline]
    pub fn is_writable(&mut self) -> bool {
        self.is_unshared() && self.layout.is_dense()
    }

    /// Replaces this array with a dense copy unless it [is writable](Array::is_writable).
    pub fn make_writable(&mut self) -> Result<()> {
        if !self.is_writable() {
            *self = copy::copy(self, self.dtype, &self.layout.order())?;
        }
        Ok(())
    }

    /// This array if it is row-major, and otherwise a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.layout.is_contiguous() {
            return Ok(self.clone());
        }
        copy::copy(self, self.dtype, &(0..self.layout.rank()).collect::<crate::Sizes>())
    }

    /// This array if it has `dtype` and is dense with its dimensions nested in `order`, and otherwise such a copy.
    pub fn arranged(&self, dtype: DType, order: &[usize]) -> Result<Self> {
        if dtype == self.dtype && self.layout.is_ordered(order) {
            Ok(self.clone())
        } else {
            copy::copy(self, dtype, order)
        }
    }

    /// This array if it has `dtype`, and otherwise a dense converted copy in the same order.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { copy::copy(self, dtype, &self.layout.order()) }
    }

    /// [`cast`](Array::cast) for an array that is given up.
    #[inline]
    pub fn into_dtype(self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self) } else { self.cast(dtype) }
    }

    /// The same elements under another shape: a view where strides allow it, and otherwise a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.reshape(shape) {
            Some(layout) => Ok(self.view(layout)),
            None => self.contiguous()?.reshape(shape),
        }
    }
}

/// `Arc::get_mut` without its locked instruction, which guards against weak pointers that are upgraded meanwhile.
#[inline]
fn unshared(buffer: &mut Arc<Buffer>) -> Option<&mut Buffer> {
    (Arc::strong_count(buffer) == 1).then(|| {
        debug_assert_eq!(Arc::weak_count(buffer), 0);
        fence(Ordering::Acquire);
        // SAFETY: this is the only strong pointer, no weak one to a buffer is ever made, and the fence puts this
        // after the last use by any earlier owner.
        unsafe { &mut *Arc::as_ptr(buffer).cast_mut() }
    })
}
