//! New tensors.

use crate::call::apply;
use crate::primitive::{Primitive, Source};
use crate::{DType, Device, Result, Scalar, Shape, Tensor, options};

options! {
    /// The dtype and device of a new tensor.
    CreationOptions {
        /// The dtype. The default is that of the given values, or f32 if there are none.
        dtype: Option<DType>,
        /// The device. The default is the CPU.
        device: Option<Device>,
    }
}

/// Gives options that have a dtype and a device their `like`.
macro_rules! like {
    ($($options:ty),*) => {$(
        impl $options {
            /// Takes both the dtype and the device of `template`.
            pub fn like(self, template: &Tensor) -> Self {
                self.dtype(template.dtype()).device(template.device())
            }
        }
    )*};
}

pub(crate) use like;

like!(CreationOptions);

impl CreationOptions {
    #[track_caller]
    pub(crate) fn create(self, op: &'static str, source: Source, shape: impl Shape, dtype: DType) -> Result<Tensor> {
        let dtype = self.dtype.unwrap_or(dtype);
        let device = self.device.unwrap_or_default();
        apply(op, Primitive::Create { source, shape: shape.to_sizes(op)?, dtype, device }, [])
    }
}

/// # Constant tensors
impl Tensor {
    /// A tensor filled with zeros, in f32 on the CPU.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros([2, 2])?.to_vec::<f32>()?, [0.0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zeros(shape: impl Shape) -> Result<Tensor> {
        Self::zeros_with(shape, |o| o)
    }

    /// [`zeros`](Self::zeros) of a given dtype or device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros_with([2, 3], |o| o.dtype(DType::I64))?.dtype(), DType::I64);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zeros_with(shape: impl Shape, options: impl FnOnce(CreationOptions) -> CreationOptions) -> Result<Tensor> {
        options(Default::default()).create("zeros", Source::Fill(0.into()), shape, DType::F32)
    }

    /// Zeros with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, 8])?.zeros_like()?.to_vec::<i32>()?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn zeros_like(&self) -> Result<Tensor> {
        Self::zeros_with(self.shape(), |o| o.like(self))
    }

    /// Zeros of another shape, with this tensor's dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, 8])?.new_zeros(3)?.to_vec::<i32>()?, [0, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new_zeros(&self, shape: impl Shape) -> Result<Tensor> {
        Self::zeros_with(shape, |o| o.like(self))
    }

    /// A tensor that is meant to be overwritten. Unlike PyTorch's, it holds zeros and never uninitialised memory.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::empty([2, 3])?.to_vec::<f32>()?, [0.0; 6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn empty(shape: impl Shape) -> Result<Tensor> {
        Self::zeros(shape)
    }

    /// [`empty`](Self::empty) of a given dtype or device.
    #[track_caller]
    pub fn empty_with(shape: impl Shape, options: impl FnOnce(CreationOptions) -> CreationOptions) -> Result<Tensor> {
        Self::zeros_with(shape, options)
    }

    /// [`empty`](Self::empty) with this tensor's shape, dtype and device.
    #[track_caller]
    pub fn empty_like(&self) -> Result<Tensor> {
        self.zeros_like()
    }

    /// [`empty`](Self::empty) of another shape, with this tensor's dtype and device.
    #[track_caller]
    pub fn new_empty(&self, shape: impl Shape) -> Result<Tensor> {
        self.new_zeros(shape)
    }

    /// A tensor filled with ones, in f32 on the CPU.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::ones([2, 2])?.to_vec::<f32>()?, [1.0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn ones(shape: impl Shape) -> Result<Tensor> {
        Self::ones_with(shape, |o| o)
    }

    /// [`ones`](Self::ones) of a given dtype or device.
    #[track_caller]
    pub fn ones_with(shape: impl Shape, options: impl FnOnce(CreationOptions) -> CreationOptions) -> Result<Tensor> {
        options(Default::default()).create("ones", Source::Fill(1.into()), shape, DType::F32)
    }

    /// Ones with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, 8])?.ones_like()?.to_vec::<i32>()?, [1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn ones_like(&self) -> Result<Tensor> {
        Self::ones_with(self.shape(), |o| o.like(self))
    }

    /// Ones of another shape, with this tensor's dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, 8])?.new_ones(3)?.to_vec::<i32>()?, [1, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn new_ones(&self, shape: impl Shape) -> Result<Tensor> {
        Self::ones_with(shape, |o| o.like(self))
    }

    /// A tensor filled with `value`. The kind of number gives the dtype: bool, i64, f32 or complex64.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::full([2], 0.5)?.to_vec::<f32>()?, [0.5, 0.5]);
    /// assert_eq!(Tensor::full([2], 7)?.dtype(), DType::I64);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("fill_constant"))]
    #[track_caller]
    pub fn full(shape: impl Shape, value: impl Into<Scalar>) -> Result<Tensor> {
        Self::full_with(shape, value, |o| o)
    }

    /// [`full`](Self::full) of a given dtype or device. A value that overflows the dtype is an error.
    #[track_caller]
    pub fn full_with(
        shape: impl Shape,
        value: impl Into<Scalar>,
        options: impl FnOnce(CreationOptions) -> CreationOptions,
    ) -> Result<Tensor> {
        let value = value.into();
        let options = options(Default::default());
        let dtype = options.dtype.unwrap_or(value.default_dtype());
        value.require_fits("full", dtype)?;
        options.create("full", Source::Fill(value), shape, dtype)
    }

    /// A tensor of another shape that is filled with `value`, with this tensor's dtype and device.
    #[track_caller]
    pub fn new_full(&self, shape: impl Shape, value: impl Into<Scalar>) -> Result<Tensor> {
        Self::full_with(shape, value, |o| o.like(self))
    }

    /// A tensor filled with `value`, with this tensor's shape, dtype and device.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, 8])?.full_like(-1)?.to_vec::<i32>()?, [-1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        Self::full_with(self.shape(), value, |o| o.like(self))
    }
}
