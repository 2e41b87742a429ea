//! Moving values between Rust and tensors.

use std::panic::Location;

use half::{bf16, f16};
use num_complex::Complex;
use tapegrad_core::{Bool, Sizes};
use tapegrad_cpu::{Array, try_collect, try_reserve, try_with_capacity};

use crate::args::Sealed;
use crate::call::host_array;
use crate::storage::Storage;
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
    fn flatten_into(&self, values: &mut Vec<Self::Element>, shape: &mut Sizes, depth: usize) -> Result<bool>;
}

macro_rules! elements {
    ($($type:ty),*) => {$(
        impl Element for $type {
            const DTYPE: DType = <$type as tapegrad_core::Element>::DTYPE;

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
        let bytes = array.cast(DType::Bool)?.contiguous()?;
        Ok(try_collect(bytes.bytes().iter().map(|&byte| byte != 0))?)
    }
}

impl<T: Element> Data for T {
    type Element = T;
    const RANK: usize = 0;

    fn flatten_into(&self, values: &mut Vec<T>, _: &mut Sizes, _: usize) -> Result<bool> {
        try_reserve(values, 1)?;
        values.push(*self);
        Ok(true)
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T: Data, $($generics)*> Data for $type {
            type Element = T::Element;
            const RANK: usize = T::RANK + 1;

            fn flatten_into(&self, values: &mut Vec<T::Element>, shape: &mut Sizes, depth: usize) -> Result<bool> {
                if shape.len() == depth {
                    shape.push(self.len());
                }
                for item in self.iter() {
                    if !item.flatten_into(values, shape, depth + 1)? {
                        return Ok(false);
                    }
                }
                Ok(shape[depth] == self.len())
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

/// # From and to Rust values
impl Tensor {
    /// A tensor from a number or from nested arrays, slices or `Vec`s.
    ///
    /// The dtype is that of the Rust values. Rust takes a bare `1.0` to be an `f64` and a bare `1` an `i32`, so
    /// write `Tensor::new([1.0f32, 2.0])` for PyTorch's default.
    #[doc(alias("tensor", "to_tensor", "create_tensor"))]
    #[track_caller]
    pub fn new<D: Data>(data: D) -> Result<Tensor> {
        let mut values = Vec::new();
        let mut shape = Sizes::new();
        let regular = data.flatten_into(&mut values, &mut shape, 0)?;
        ensure!(regular, Shape, "new", "the rows differ in length; the first ones give the shape {shape:?}");
        shape.resize(D::RANK, 0);
        Self::from_slice(&values, shape)
    }

    /// [`new`](Self::new), converted to a dtype or placed on a device. A value that overflows an integer dtype is an
    /// error.
    #[track_caller]
    pub fn new_with(data: impl Data, options: impl FnOnce(CreationOptions) -> CreationOptions) -> Result<Tensor> {
        let caller = Location::caller();
        let tensor = Self::new(data)?;
        let options = options(CreationOptions::default());
        let dtype = options.dtype.unwrap_or(tensor.dtype());
        if dtype.is_integer() && dtype != tensor.dtype() {
            visit_scalars(&host_array("new", &tensor)?, |value| value.require_fits("new", dtype))
                .map_err(|error| error.blame("new", caller))?;
        }
        tensor.to(dtype)?.to(options.device.unwrap_or_default())
    }

    /// A copy of `values`, in row-major order under `shape`. One size may be -1.
    #[track_caller]
    pub fn from_slice<T: Element>(values: &[T], shape: impl Shape) -> Result<Tensor> {
        let shape = crate::ops::shape::view::infer_shape("from_slice", &shape.to_list(), &[values.len()])?;
        Ok(T::store(values, &shape)?.into())
    }

    /// The elements in row-major order.
    ///
    /// They are converted to `T`, unless that would drop a fraction or an imaginary part, or a value lies outside the
    /// range of `T`. Those are errors: convert with [`to`](Self::to) first to truncate or wrap.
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
        let array = host_array("to_scalars", self)?;
        let mut scalars = try_with_capacity(array.numel())?;
        visit_scalars(&array, |value| {
            scalars.push(value);
            Ok(())
        })?;
        Ok(scalars)
    }

    /// The elements, if they can be read without waiting for a GPU and are not a batch under `vmap`.
    pub(crate) fn host_values(&self) -> Option<Array> {
        self.are_values_on_host().then(|| self.download().ok())?
    }

    /// Whether there are [`host_values`](Self::host_values), without computing any that `compile` has put off.
    pub(crate) fn are_values_on_host(&self) -> bool {
        matches!(self.value.storage, Storage::Cpu(_) | Storage::Deferred(_)) && self.device().is_cpu()
    }

    #[track_caller]
    fn readable_as(&self, op: &'static str, dtype: DType) -> Result<Array> {
        let own = self.dtype();
        ensure!(own.can_cast(dtype), DType, op, "cannot read {own} values as {dtype}; convert them with `to` first");
        let array = host_array(op, self)?;
        let holds_every_value = own.promote(dtype) == dtype && !(own.is_integer() && dtype == DType::F16);
        if !holds_every_value {
            let caller = Location::caller();
            let require_within = |value: Scalar| {
                ensure!(
                    value.is_within(dtype),
                    Numerical,
                    op,
                    "the {own} value {} does not fit in {dtype}",
                    value.text()
                );
                Ok(())
            };
            visit_scalars(&array, require_within).map_err(|error| error.blame(op, caller))?;
        }
        Ok(array)
    }
}

/// Calls `visit` with each element in row-major order, until it fails.
fn visit_scalars(array: &Array, mut visit: impl FnMut(Scalar) -> Result<()>) -> Result<()> {
    fn visit_as<T: tapegrad_core::Element>(array: &Array, visit: impl FnMut(&T) -> Result<()>) -> Result<()> {
        array.cast(T::DTYPE)?.contiguous()?.data()[..array.numel()].iter().try_for_each(visit)
    }
    match array.dtype {
        _ if array.numel() == 0 => Ok(()),
        DType::Bool => visit_as(array, |value: &Bool| visit(Scalar::Bool(value.0 != 0))),
        dtype if dtype.is_integer() => visit_as(array, |&value| visit(Scalar::Int(value))),
        dtype if dtype.is_complex() => visit_as(array, |&value| visit(Scalar::Complex(value))),
        _ => visit_as(array, |&value| visit(Scalar::Float(value))),
    }
}
