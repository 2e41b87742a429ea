//! cuDNN's descriptors. Each is made, given its attributes and finalised, and is constant from then on.

use std::ffi::c_void;
use std::ptr;

use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as Type, *};
use cudarc::cudnn::sys::{self, cudnnBackendAttributeName_t as Name};
use tapegrad_core::Result;

use super::{CUDNN, check};
use crate::gpu::Handle;
use crate::library::call;

#[repr(transparent)]
pub(super) struct Descriptor(Handle<c_void>);

/// A descriptor as the value of another's attribute.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Link(pub(super) *mut c_void);

/// A `cudnnBackendNumericalNote_t`, which a later release may have more of.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub(super) struct Note(pub(super) u32);

/// What an attribute can hold.
pub(super) trait Value {
    const TYPE: Type;
}

macro_rules! values {
    ($($type:ty: $name:ident,)*) => { $(impl Value for $type { const TYPE: Type = $name; })* };
}

values! {
    bool: CUDNN_TYPE_BOOLEAN,
    u8: CUDNN_TYPE_CHAR,
    i64: CUDNN_TYPE_INT64,
    f32: CUDNN_TYPE_FLOAT,
    f64: CUDNN_TYPE_DOUBLE,
    *mut c_void: CUDNN_TYPE_VOID_PTR,
    Link: CUDNN_TYPE_BACKEND_DESCRIPTOR,
    Descriptor: CUDNN_TYPE_BACKEND_DESCRIPTOR,
    Note: CUDNN_TYPE_NUMERICAL_NOTE,
    sys::cudnnHandle_t: CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t: CUDNN_TYPE_DATA_TYPE,
    sys::cudnnBackendHeurMode_t: CUDNN_TYPE_HEUR_MODE,
    sys::cudnnConvolutionMode_t: CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnPointwiseMode_t: CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnReduceTensorOp_t: CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
}

impl Descriptor {
    pub(super) fn new(kind: sys::cudnnBackendDescriptorType_t) -> Result<Self> {
        let mut made = ptr::null_mut();
        // SAFETY: the library is open, and writes one pointer.
        check(unsafe { call!(CUDNN, cudnnBackendCreateDescriptor(kind, &mut made)) })?;
        Ok(Self(Handle(made)))
    }

    /// It must outlive the descriptor that it is given to.
    pub(super) fn link(&self) -> Link {
        Link(self.0.0)
    }

    pub(super) fn with<T: Value>(self, name: Name, values: &[T]) -> Result<Self> {
        let count = values.len() as i64;
        let values = values.as_ptr().cast();
        // SAFETY: the descriptor is live, and the list has `count` values of the type that is named.
        check(unsafe { call!(CUDNN, cudnnBackendSetAttribute(self.0.0, name, T::TYPE, count, values)) })?;
        Ok(self)
    }

    pub(super) fn with_sizes(self, name: Name, sizes: &[usize]) -> Result<Self> {
        self.with(name, &sizes.iter().map(|&size| size as i64).collect::<Vec<_>>())
    }

    pub(super) fn finish(self) -> Result<Self> {
        // SAFETY: the descriptor is live.
        check(unsafe { call!(CUDNN, cudnnBackendFinalize(self.0.0)) })?;
        Ok(self)
    }

    /// Fills the first of `room` with an attribute's values, and says how many it has. Descriptors are filled in place.
    pub(super) fn read<T: Value>(&self, name: Name, room: &mut [T]) -> Result<usize> {
        let capacity = room.len() as i64;
        let room = if room.is_empty() { ptr::null_mut() } else { room.as_mut_ptr().cast() };
        let mut count = 0;
        // SAFETY: the descriptor is live, and there is room for `capacity` values of the type that is named.
        check(unsafe { call!(CUDNN, cudnnBackendGetAttribute(self.0.0, name, T::TYPE, capacity, &mut count, room)) })?;
        Ok(count as usize)
    }

    /// All values of an attribute.
    pub(super) fn list<T: Value + Copy + Default>(&self, name: Name) -> Result<Vec<T>> {
        let mut values = vec![T::default(); self.read::<T>(name, &mut [])?];
        let count = self.read(name, &mut values)?;
        values.truncate(count);
        Ok(values)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is live, and is not used again.
        unsafe { call!(CUDNN, cudnnBackendDestroyDescriptor(self.0.0)) };
    }
}
