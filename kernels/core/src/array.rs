//! A shared buffer seen through a dtype and a layout.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use crate::{DType, Layout, Result, Sizes};

/// The memory of one back end.
pub trait Memory: Sized {
    /// A dense copy of `x` as `dtype`, with its dimensions nested in `order`, outermost first.
    fn copy(x: &Array<Self>, dtype: DType, order: &[usize]) -> Result<Array<Self>>;

    /// Whether it is borrowed from a memory map or another library, and so is never written.
    fn is_foreign(&self) -> bool {
        false
    }
}

/// What kernels take and return. Cloning shares the buffer, which is written only while it is not shared.
pub struct Array<M> {
    /// The memory. No weak pointer to it may be made.
    pub buffer: Arc<M>,
    /// The type of the elements.
    pub dtype: DType,
    /// Where the elements lie.
    pub layout: Layout,
}

impl<M> Clone for Array<M> {
    fn clone(&self) -> Self {
        self.view(self.layout.clone())
    }
}

impl<M> Array<M> {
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

impl<M: Memory> Array<M> {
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
            *self = M::copy(self, self.dtype, &self.layout.order())?;
        }
        Ok(())
    }

    /// A row-major copy.
    pub fn row_major_copy(&self) -> Result<Self> {
        M::copy(self, self.dtype, &(0..self.layout.rank()).collect::<Sizes>())
    }

    /// This array if it is row-major, and otherwise a copy that is.
    pub fn contiguous(&self) -> Result<Self> {
        if self.layout.is_contiguous() { Ok(self.clone()) } else { self.row_major_copy() }
    }

    /// This array if it has `dtype` and is dense with its dimensions nested in `order`, and otherwise such a copy.
    pub fn arranged(&self, dtype: DType, order: &[usize]) -> Result<Self> {
        if dtype == self.dtype && self.layout.is_ordered(order) {
            Ok(self.clone())
        } else {
            M::copy(self, dtype, order)
        }
    }

    /// This array if it has `dtype`, and otherwise a dense converted copy in the same order.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype { Ok(self.clone()) } else { M::copy(self, dtype, &self.layout.order()) }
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
#[allow(unsafe_code)]
pub(crate) fn unshared<M>(buffer: &mut Arc<M>) -> Option<&mut M> {
    (Arc::strong_count(buffer) == 1).then(|| {
        debug_assert_eq!(Arc::weak_count(buffer), 0);
        fence(Ordering::Acquire);
        // SAFETY: this is the only strong pointer, no weak one to a buffer is ever made, and the fence puts this
        // after the last use by any earlier owner.
        unsafe { &mut *Arc::as_ptr(buffer).cast_mut() }
    })
}
