//! Moving values between Rust and tensors.

use half::{bf16, f16};
use num_complex::Complex;
use tapegrad_cpu::{Array, Bool, Sizes};

use crate::args::Sealed;
use crate::seam::host_array;
use crate::{CreationOptions, DType, Result, Scalar, Shape, Tensor, ensure};

/// A Rust type that matches a [`DType`].
pub trait Element: Sealed + Copy + Send + Sync + 'static {
    /// The matching dtype.
    const DTYPE: DType;

    #[doc(hidden)]
    fn store(values: &[Self], shape: &[usize]) -> Result<Array>;

    #[doc(hidden)]
    fn load(array: &Array) -> Result<Vec<Self>>;
}

/// An [`Element`], or arrays, slices and `Vec`s of them, nested to any depth.
pub trait Data: Sealed {
    /// The type of the innermost values.
    type Element: Element;

    /// How deep the nesting is.
    #[doc(hidden)]
    const RANK: usize;

    /// Appends the values. The first list at each depth sets that size of `shape`; returns whether all agree.
    #[doc(hidden)]
    fn flatten_into(&self, values: &mut Vec<Self::Element>, shape: &mut Sizes, depth: usize) -> bool;
}

macro_rules! elements {
    ($($type:ty),*) => {$(
        impl Element for $type {
            const DTYPE: DType = <$type as tapegrad_cpu::Element>::DTYPE;

            fn store(values: &[Self], shape: &[usize]) -> Result<Array> {
                Ok(Array::from_slice(values, shape)?)
            }

            fn load(array: &Array) -> Result<Vec<Self>> {
                Ok(array.to_vec()?)
            }
        }
    )*};
}

elements!(u8, u16, u32, i8, i16, i32, i64, f16, bf16, f32, f64, Complex<f32>, Complex<f64>);

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    fn store(values: &[Self], shape: &[usize]) -> Result<Array> {
        Ok(Array::from_slice::<Bool>(bytemuck::cast_slice(values), shape)?)
    }

    fn load(array: &Array) -> Result<Vec<Self>> {
        Ok(array.to_vec::<Bool>()?.into_iter().map(|value| value.0 != 0).collect())
    }
}

impl<T: Element> Data for T {
    type Element = T;
    const RANK: usize = 0;

    fn flatten_into(&self, values: &mut Vec<T>, _: &mut Sizes, _: usize) -> bool {
        values.push(*self);
        true
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Data, $($generics)*> Data for $type {
            type Element = T::Element;
            const RANK: usize = T::RANK + 1;

            fn flatten_into(&self, values: &mut Vec<T::Element>, shape: &mut Sizes, depth: usize) -> bool {
                if shape.len() == depth {
                    shape.push(self.len());
                }
                shape[depth] == self.len() && self.iter().all(|item| item.flatten_into(values, shape, depth + 1))
            }
        }
    )*};
}

lists! {
    [] &[T];
    [] Vec<T>;
    [] &Vec<T>;
    [const N: usize] [T; N];
    [const N: usize] &[T; N];
}

impl Tensor {
    /// A tensor from a number or from nested arrays, slices or `Vec`s.
    ///
    /// The dtype is that of the Rust values. Rust takes a bare `1.0` to be an `f64` and a bare `1` an `i32`, so
    /// write `Tensor::new([1.0f32, 2.0])` for PyTorch's default.
    #[doc(alias("tensor", "to_tensor", "create_tensor"))]
    #[track_caller]
    pub fn new<D: Data>(data: D) -> Result<Tensor> {
        let (mut values, mut shape) = (Vec::new(), Sizes::new());
        let regular = data.flatten_into(&mut values, &mut shape, 0);
        ensure!(regular, Shape, "new", "the rows differ in length; the first ones give the shape {shape:?}");
        shape.resize(D::RANK, 0);
        Self::from_slice(&values, shape)
    }

    /// [`new`](Self::new), converted to a dtype or placed on a device.
    #[track_caller]
    pub fn new_with(data: impl Data, options: impl FnOnce(CreationOptions) -> CreationOptions) -> Result<Tensor> {
        let (tensor, options) = (Self::new(data)?, options(CreationOptions::default()));
        tensor.to(options.dtype.unwrap_or(tensor.dtype()))?.to(options.device.unwrap_or_default())
    }

    /// A copy of `values`, in row-major order under `shape`. One size may be -1.
    #[track_caller]
    pub fn from_slice<T: Element>(values: &[T], shape: impl Shape) -> Result<Tensor> {
        let shape = crate::ops::view::infer_shape("from_slice", &shape.to_list(), &[values.len()])?;
        Ok(T::store(values, &shape)?.into())
    }

    /// The elements in row-major order.
    ///
    /// They are converted to `T`, unless that would drop a fraction or an imaginary part, which is an error.
    #[doc(alias("tolist", "values"))]
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        T::load(&self.readable_as("to_vec", T::DTYPE)?)
    }

    /// The only element, converted as by [`to_vec`](Self::to_vec).
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.numel() == 1, Shape, "item", "expected one element, but the shape is {:?}", self.shape());
        Ok(T::load(&self.readable_as("item", T::DTYPE)?)?[0])
    }

    /// The elements in row-major order, each as the kind of number that the dtype holds.
    #[track_caller]
    pub fn to_scalars(&self) -> Result<Vec<Scalar>> {
        fn convert<T: Into<Scalar>>(values: Vec<T>) -> Vec<Scalar> {
            values.into_iter().map(Into::into).collect()
        }
        Ok(match self.dtype() {
            DType::Bool => convert(self.to_vec::<bool>()?),
            dtype if dtype.is_integer() => convert(self.to_vec::<i64>()?),
            dtype if dtype.is_complex() => convert(self.to_vec::<Complex<f64>>()?),
            _ => convert(self.to_vec::<f64>()?),
        })
    }

    #[track_caller]
    fn readable_as(&self, op: &'static str, dtype: DType) -> Result<Array> {
        let own = self.dtype();
        ensure!(own.can_cast(dtype), DType, op, "cannot read {own} values as {dtype}; convert them with `to` first");
        host_array(op, self)
    }
}
