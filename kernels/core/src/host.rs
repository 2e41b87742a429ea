//! Arrays whose elements the host can read and write.

use std::sync::Arc;

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::array::unshared;
use crate::{Array, Bool, DType, Element, Error, Layout, Memory, Result};

/// Initialised bytes in the host's memory, aligned for any dtype.
pub trait HostMemory: Memory {
    /// `len` bytes, which are zero if `zeroed` and arbitrary otherwise.
    fn allocate(len: usize, zeroed: bool) -> Result<Self>;

    /// An empty `Vec` with room for `capacity` values, or an error where the standard library would abort.
    fn vec_with_capacity<T>(capacity: usize) -> Result<Vec<T>>;

    /// The contents, as whole values of `T`.
    fn values<T: Pod>(&self) -> &[T];

    /// The contents, for writing. Panics if they are foreign.
    fn values_mut<T: Pod>(&mut self) -> &mut [T];
}

impl<M: HostMemory> Array<M> {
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
        fn buffer<M: HostMemory>(dtype: DType, shape: &[usize], zeroed: bool) -> Result<Arc<M>> {
            let len = Layout::count(shape)?.checked_mul(dtype.size()).ok_or(Error::SizeOverflow)?;
            Ok(Arc::new(M::allocate(len, zeroed)?))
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
            return Ok(vec![self.first()]);
        }
        let dense = self.cast(T::DTYPE)?.contiguous()?;
        let mut values = M::vec_with_capacity(self.numel())?;
        values.extend_from_slice(&dense.data()[..self.numel()]);
        Ok(values)
    }

    /// The first element, cast to `T`. Panics if there is none.
    pub fn first<T: Element>(&self) -> T {
        macro_rules! read {
            ($($dtype:ident: $stored:ty),*) => {
                match self.dtype { $(DType::$dtype => self.data::<$stored>()[0].cast(),)* }
            };
        }
        read!(
            Bool: Bool, U8: u8, U16: u16, U32: u32, I8: i8, I16: i16, I32: i32, I64: i64,
            F16: f16, BF16: bf16, F32: f32, F64: f64, Complex64: Complex32, Complex128: Complex64
        )
    }

    /// The buffer from the first element on. It may go on past the last.
    #[inline]
    pub fn data<T: Pod>(&self) -> &[T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        &self.buffer.values()[self.layout.offset..]
    }

    /// The buffer from the first element on, for writing. Panics if it is shared: see [`Array::make_writable`].
    #[inline]
    pub fn data_mut<T: Pod>(&mut self) -> &mut [T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        let buffer = unshared(&mut self.buffer).expect("a shared buffer is never written");
        &mut buffer.values_mut()[self.layout.offset..]
    }

    /// The bytes of a dense array's elements, in memory order.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer.values()[self.layout.offset * self.dtype.size()..][..self.numel() * self.dtype.size()]
    }

    /// The bytes of a dense array's elements, for writing. Panics if the buffer is shared.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.layout.offset * self.dtype.size();
        let len = self.numel() * self.dtype.size();
        let buffer = unshared(&mut self.buffer).expect("a shared buffer is never written");
        &mut buffer.values_mut()[start..][..len]
    }
}
