//! Arrays in the host's memory.

use bytemuck::Pod;
use tapegrad_core::{HostMemory, Memory};

use crate::{Buffer, DType, Result, copy, try_with_capacity};

/// What CPU kernels take and return.
pub type Array = tapegrad_core::Array<Buffer>;

impl Memory for Buffer {
    #[inline]
    fn copy(x: &Array, dtype: DType, order: &[usize]) -> Result<Array> {
        copy::copy(x, dtype, order)
    }

    #[inline]
    fn is_foreign(&self) -> bool {
        self.is_foreign()
    }
}

impl HostMemory for Buffer {
    #[inline]
    fn allocate(len: usize, zeroed: bool) -> Result<Self> {
        Self::new(len, zeroed)
    }

    fn vec_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
        try_with_capacity(capacity)
    }

    #[inline]
    fn values<T: Pod>(&self) -> &[T] {
        self.as_slice()
    }

    #[inline]
    fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        self.as_mut_slice()
    }
}
