//! The tensor itself, and what can be asked of it without running an op.

use std::sync::{Arc, LazyLock};

use tapegrad_core::Layout;
use tapegrad_cpu::Array;

use crate::lost_write::{Parent, UnreadWrite};
use crate::storage::Storage;
use crate::trace::Trace;
use crate::{DType, Device, Dim, Result, Scalar, bail};

#[doc = include_str!("tensor.md")]
#[must_use = "ops return a new tensor; the in-place forms end in `_`"]
pub struct Tensor {
    pub(crate) value: Arc<Value>,
    /// The outermost transform that is watching this tensor.
    pub(crate) trace: Option<Arc<dyn Trace>>,
    /// What this is a view of, which a write to it will not reach.
    pub(crate) parent: Option<Parent>,
}

impl Clone for Tensor {
    /// The clone is a tensor in its own right, and no view: nobody expects a write to it to reach another.
    #[inline]
    fn clone(&self) -> Self {
        Self { value: Arc::clone(&self.value), trace: self.trace.clone(), parent: None }
    }
}

pub(crate) struct Value {
    pub(crate) storage: Storage,
    /// Whether this stands for a [`Scalar`] argument, which yields its precision to any tensor.
    pub(crate) is_number: bool,
    /// Whether the last write changed only a small part, so that more such writes are likely.
    pub(crate) is_being_filled: bool,
    /// The write to a view that made this value.
    pub(crate) unread_write: Option<Box<UnreadWrite>>,
}

impl Clone for Value {
    /// The note of the last write stays with the original.
    fn clone(&self) -> Self {
        Self { storage: self.storage.clone(), unread_write: None, ..*self }
    }
}

/// # Properties
impl Tensor {
    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.value.storage.dtype()
    }

    /// Where the elements live.
    #[doc(alias("get_device"))]
    #[inline]
    pub fn device(&self) -> Device {
        self.value.storage.device()
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.layout().shape
    }

    /// The shape as an array, for destructuring: `let [b, t, c] = x.dims()?`. Another rank is an error.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        let Ok(dims) = self.shape().try_into() else {
            bail!(Shape, "dims", "expected {N} dimensions, but the shape is {:?}", self.shape());
        };
        Ok(dims)
    }

    /// The number of dimensions.
    #[doc(alias("rank", "ndimension"))]
    #[inline]
    pub fn dim(&self) -> usize {
        self.shape().len()
    }

    /// The size of one dimension.
    #[track_caller]
    pub fn size(&self, dim: impl Dim) -> Result<usize> {
        Ok(self.shape()[dim.resolve_strictly("size", self.dim())?])
    }

    /// The number of elements.
    #[doc(alias("nelement"))]
    #[inline]
    pub fn numel(&self) -> usize {
        self.layout().numel()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.numel() == 0
    }

    /// Whether `other` has the same shape.
    #[inline]
    pub fn is_same_size(&self, other: &Tensor) -> bool {
        self.layout().shape == other.layout().shape
    }

    /// The bytes that one element takes.
    pub fn element_size(&self) -> usize {
        self.dtype().size()
    }

    /// The bytes that all elements take, if none shares its memory with another.
    pub fn nbytes(&self) -> usize {
        self.numel().saturating_mul(self.element_size())
    }

    /// Whether the dtype is a real floating-point type.
    pub fn is_floating_point(&self) -> bool {
        self.dtype().is_floating_point()
    }

    /// Whether the dtype is complex.
    pub fn is_complex(&self) -> bool {
        self.dtype().is_complex()
    }

    /// Whether the dtype is an integer type.
    pub fn is_integer(&self) -> bool {
        self.dtype().is_integer()
    }

    /// The step in memory of each dimension, in elements. An op may return any strides that suit it.
    pub fn stride(&self) -> &[usize] {
        &self.layout().strides
    }

    /// How many elements into its storage the first element lies.
    pub fn storage_offset(&self) -> usize {
        self.layout().offset
    }

    /// Whether the elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout().is_contiguous()
    }

    /// Whether the elements lie in column-major order without gaps.
    pub fn is_fortran_contiguous(&self) -> bool {
        self.layout().is_ordered(&(0..self.dim()).rev().collect::<Vec<_>>())
    }

    /// Whether both tensors look at the same block of memory, as a view and its parent do until one is written.
    #[doc(alias("storage"))]
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        self.value.storage.block() == other.value.storage.block()
    }

    /// Whether both tensors are the same view of the same memory.
    pub fn is_set_to(&self, other: &Tensor) -> bool {
        let layout = |x: &Tensor| (x.storage_offset(), x.dtype());
        let is_same_view = self.is_same_size(other) && self.stride() == other.stride() && layout(self) == layout(other);
        self.shares_storage(other) && is_same_view
    }

    /// The address of the first element on its device, for reading only. It is null under `vmap` and on the meta device.
    pub fn data_ptr(&self) -> *const u8 {
        self.mark_read();
        self.value.storage.address()
    }

    /// The same values, cut off from their history: no gradient flows through the result.
    pub fn detach(&self) -> Tensor {
        let mut alias = self.alias();
        alias.detach_();
        alias
    }

    /// Cuts this tensor off from its history.
    pub fn detach_(&mut self) {
        if let Some(trace) = &self.trace {
            self.recast_as(trace.detach(self));
        }
    }

    /// Ends an in-place op that changes how the values are seen, and not the values. A view stays a view.
    #[doc(hidden)]
    pub fn recast_as(&mut self, result: Tensor) {
        *self = Self { parent: self.parent.take(), ..result };
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        self.value.storage.layout()
    }

    #[inline]
    pub(crate) fn wrap(storage: Storage) -> Self {
        let value = Value { storage, is_number: false, is_being_filled: false, unread_write: None };
        Self { value: Arc::new(value), trace: None, parent: None }
    }

    /// The storage, for a kernel to change. This tensor's clones stay as they are.
    #[inline]
    pub(crate) fn storage_mut(&mut self) -> &mut Storage {
        &mut Arc::make_mut(&mut self.value).storage
    }

    #[inline]
    pub(crate) fn has_no_clone(&self) -> bool {
        Arc::strong_count(&self.value) == 1
    }

    /// A scalar argument as a tensor.
    pub(crate) fn number(value: Scalar) -> Result<Self> {
        Ok(Self::from(value.to_array()?).into_number())
    }

    pub(crate) fn into_number(mut self) -> Self {
        Arc::make_mut(&mut self.value).is_number = true;
        self
    }

    /// Whether this stands for a scalar argument.
    #[inline]
    pub(crate) fn is_number(&self) -> bool {
        self.value.is_number
    }

    /// Moves the tensor out, so that an op can reuse its buffer, and leaves a placeholder.
    #[doc(hidden)]
    pub fn move_out(&mut self) -> Tensor {
        static PLACEHOLDER: LazyLock<Tensor> = LazyLock::new(|| absent(&[0], DType::F32, Device::cpu()));
        std::mem::replace(self, PLACEHOLDER.clone())
    }
}

/// A tensor without elements, for a trace that keeps them itself.
pub fn absent(shape: &[usize], dtype: DType, device: Device) -> Tensor {
    Tensor::wrap(Storage::absent(shape, dtype, device))
}

#[doc(hidden)]
impl From<Array> for Tensor {
    #[inline]
    fn from(array: Array) -> Self {
        Self::wrap(Storage::Cpu(array))
    }
}
