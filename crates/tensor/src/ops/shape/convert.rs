//! Changes of dtype, device and memory layout.

use tapegrad_core::{Sizes, inverse_order};

use crate::args::Sealed;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::lost_write::{adopt, derived_from};
use crate::primitive::Primitive;
use crate::{DType, Device, Result, Tensor, ensure};

/// What [`Tensor::to`] converts to: a [`DType`], a [`Device`], both as `(device, dtype)`, or a tensor to match.
pub trait Destination: Sealed {
    #[doc(hidden)]
    fn device_and_dtype(&self) -> (Option<Device>, Option<DType>);
}

impl Sealed for DType {}
impl Sealed for Device {}

macro_rules! destinations {
    ($($type:ty, |$value:pat_param| $parts:expr;)*) => {$(
        impl Destination for $type {
            fn device_and_dtype(&self) -> (Option<Device>, Option<DType>) {
                let $value = self;
                $parts
            }
        }
    )*};
}

destinations! {
    DType, |dtype| (None, Some(*dtype));
    Device, |device| (Some(device.clone()), None);
    (Device, DType), |(device, dtype)| (Some(device.clone()), Some(*dtype));
    (&Device, DType), |(device, dtype)| (Some(Device::clone(device)), Some(*dtype));
    Tensor, |tensor| (Some(tensor.device()), Some(tensor.dtype()));
}

impl<T: Destination> Destination for &T {
    fn device_and_dtype(&self) -> (Option<Device>, Option<DType>) {
        (**self).device_and_dtype()
    }
}

/// # Dtypes, devices and copies
impl Tensor {
    /// The same values in another dtype, on another device, or both. It costs nothing if they are there already.
    ///
    /// Floats become integers by truncation, integers wrap, and a complex number loses its imaginary part.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.9f32, -1.9])?.to(DType::I64)?.to_vec::<i64>()?, [1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("cast", "to_dtype", "to_device", "type_as", "cpu", "cuda"))]
    #[track_caller]
    pub fn to(&self, destination: impl Destination) -> Result<Tensor> {
        let (device, dtype) = destination.device_and_dtype();
        self.convert(device, dtype)
    }

    /// [`to`](Self::to) in place: unlike the other in-place forms, it may change the dtype.
    #[track_caller]
    pub fn to_(&mut self, destination: impl Destination) -> Result<()> {
        let (device, dtype) = destination.device_and_dtype();
        if self.is_number()
            || dtype.is_some_and(|to| to != self.dtype())
            || device.as_ref().is_some_and(|to| *to != self.device())
        {
            self.recast_as(self.convert(device, dtype)?);
        }
        Ok(())
    }

    /// [`to`](Self::to) for a tensor that is given up, and so needs no view of it if it has the dtype already.
    #[inline]
    #[track_caller]
    pub(crate) fn into_dtype(self, dtype: DType) -> Result<Tensor> {
        if self.dtype() == dtype && !self.is_number() { Ok(self) } else { self.convert(None, Some(dtype)) }
    }

    #[track_caller]
    fn convert(&self, device: Option<Device>, dtype: Option<DType>) -> Result<Tensor> {
        // A scalar argument becomes an ordinary tensor even if it has the dtype already.
        let cast = match dtype.filter(|&dtype| dtype != self.dtype() || self.is_number()) {
            Some(dtype) => apply("to", Primitive::Cast(dtype), [self.clone()])?,
            None => self.alias(),
        };
        match device.filter(|device| *device != self.device()) {
            Some(device) => apply("to", Primitive::Transfer(device), [cast]),
            None => Ok(cast),
        }
    }

    /// The same values in row-major memory of their own: PyTorch's `clone`. Gradients flow through it.
    ///
    /// Writes never reach another tensor, so Rust's cheap `clone` nearly always serves. A copy is useful to let go
    /// of the large parent of a small view.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2])?;
    /// assert!(x.clone().shares_storage(&x));
    /// assert!(!x.copy()?.shares_storage(&x));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn copy(&self) -> Result<Tensor> {
        apply("copy", Primitive::Copy, [self.clone()])
    }

    /// This result, or a copy of it if it is still a view of `input`. An op that PyTorch defines as a copy ends with
    /// this, so that a small result does not keep a large input's memory alive.
    #[track_caller]
    pub(crate) fn unshared_with(mut self, input: &Tensor) -> Result<Tensor> {
        adopt(&mut self);
        if self.shares_storage(input) { self.copy() } else { Ok(self) }
    }

    /// This tensor if it [is row-major](Self::is_contiguous), and otherwise a copy that is. No op needs it.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let transposed = Tensor::zeros([2, 3])?.t()?;
    /// assert!(!transposed.is_contiguous());
    /// assert!(transposed.contiguous()?.is_contiguous());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn contiguous(&self) -> Result<Tensor> {
        if self.is_contiguous() { Ok(self.alias()) } else { self.copy() }
    }

    /// The same bytes read as another dtype: PyTorch's `view(dtype)`. If the element sizes differ, the last
    /// dimension grows or shrinks to match. Only between a complex type and its parts does a gradient flow.
    #[track_caller]
    pub fn view_dtype(&self, dtype: DType) -> Result<Tensor> {
        let own = self.dtype();
        let shape = self.shape();
        if dtype == own {
            return Ok(self.alias());
        }
        let divisible = shape.last().is_some_and(|last| last.wrapping_mul(own.size()).is_multiple_of(dtype.size()));
        let fits = dtype.size() == own.size() || divisible;
        ensure!(fits, Shape, "view_dtype", "the last dimension of {own} {shape:?} is not a whole number of {dtype}");
        if dtype == DType::Bool {
            // Kernels rely on a stored boolean being 0 or 1.
            return self.view_dtype(DType::U8)?.to(dtype);
        }
        Ok(derived_from(self, apply("view_dtype", Primitive::Bitcast(dtype), [self.clone()])?))
    }

    /// A complex tensor as a real one with a last dimension of 2: the real and the imaginary part.
    #[doc(alias("as_real"))]
    #[track_caller]
    pub fn view_as_real(&self) -> Result<Tensor> {
        ensure!(self.is_complex(), DType, "view_as_real", "expected a complex tensor, but it is {}", self.dtype());
        self.unsqueeze(-1)?.view_dtype(self.dtype().to_real())
    }

    /// The inverse of [`view_as_real`](Self::view_as_real).
    #[doc(alias("as_complex"))]
    #[track_caller]
    pub fn view_as_complex(&self) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL, [self]) {
            return scope.cast(self)?.view_as_complex();
        }
        let op = "view_as_complex";
        let dtype = self.dtype();
        let shape = self.shape();
        ensure!(matches!(dtype, DType::F32 | DType::F64), DType, op, "expected f32 or f64, but the tensor is {dtype}");
        ensure!(shape.last() == Some(&2), Shape, op, "the last dimension must have size 2, but the shape is {shape:?}");
        self.view_dtype(dtype.to_complex())?.squeeze(-1)
    }
}

/// A tensor's dimensions from outermost to innermost in memory.
pub fn order(tensor: &Tensor) -> Sizes {
    tensor.layout().order()
}

/// The same values without gaps, and with the dimensions nested in `order`, outermost first.
#[track_caller]
pub fn arranged(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    tensor.permute(order)?.contiguous()?.permute(inverse_order(order))
}
