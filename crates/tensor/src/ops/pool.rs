//! Pooling over the last one, two or three dimensions of `[batch, channels, ..]` or `[channels, ..]`.

use tapegrad_cpu::Sizes;
use tapegrad_cpu::pool::Windows;
use tapegrad_cpu::resample::{Axis, Divisor, Filter};

use crate::seam::{IntList, Primitive, apply_many};
use crate::{DType, Ints, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The options of max pooling. Each list has one value for all pooled dimensions, or one for each.
    MaxPoolOptions {
        /// The distance between windows. Without it, the kernel's size.
        stride: IntList,
        /// How many positions that never win are added at each end: at most half a kernel.
        padding: IntList = 0,
        /// The distance between the elements of a window.
        dilation: IntList = 1,
        /// Whether a last window that runs past the end is kept.
        ceil_mode: bool = false,
    }

    /// The options of average pooling. Each list has one value for all pooled dimensions, or one for each.
    AvgPoolOptions {
        /// The distance between windows. Without it, the kernel's size.
        stride: IntList,
        /// How many zeros are added at each end: at most half a kernel.
        padding: IntList = 0,
        /// Whether a last window that runs past the end is kept.
        ceil_mode: bool = false,
        /// Whether the added zeros count toward the divisor.
        count_include_pad: bool = true,
        /// What each sum is divided by, in place of the window's size.
        divisor_override: Option<i64>,
    }
}

/// The maximum of each window, and where it was found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pooled {
    /// The maxima.
    pub values: Tensor,
    /// Their row-major positions within the pooled dimensions, in i64.
    pub indices: Tensor,
}

/// The windows of each pooled dimension, and how many there are.
struct Pooling {
    op: &'static str,
    windows: Vec<Windows>,
    outputs: Sizes,
}

/// The sizes of the last `spatial` dimensions, which must follow the channels and perhaps a batch.
#[track_caller]
pub(crate) fn spatial_sizes<'a>(op: &'static str, x: &'a Tensor, spatial: usize) -> Result<&'a [usize]> {
    let (shape, least) = (x.shape(), spatial + 1);
    let fits = (least..=least + 1).contains(&shape.len());
    ensure!(fits, Shape, op, "expected {least} or {} dimensions, but the shape is {shape:?}", least + 1);
    let sizes = &shape[shape.len() - spatial..];
    ensure!(!sizes.contains(&0), Shape, op, "a spatial dimension of {shape:?} is empty");
    Ok(sizes)
}

impl Pooling {
    #[track_caller]
    fn sliding(
        op: &'static str,
        x: &Tensor,
        spatial: usize,
        kernel: &IntList,
        options: MaxPoolOptions,
    ) -> Result<Self> {
        let inputs = spatial_sizes(op, x, spatial)?;
        let sizes = kernel.per_dim(op, "the kernel size", spatial, 1)?;
        let strides =
            if options.stride.is_empty() { kernel } else { &options.stride }.per_dim(op, "stride", spatial, 1)?;
        let paddings = options.padding.per_dim(op, "padding", spatial, 0)?;
        let dilations = options.dilation.per_dim(op, "dilation", spatial, 1)?;
        let (mut windows, mut outputs) = (Vec::new(), Sizes::new());
        for i in 0..spatial {
            let (size, stride, padding, dilation) = (sizes[i], strides[i], paddings[i], dilations[i]);
            ensure!(
                padding <= size / 2,
                Argument,
                op,
                "padding {paddings:?} is more than half of the kernel {sizes:?}"
            );
            let [input, step, pad] = [inputs[i], stride, padding].map(|value| value as i128);
            let room = input + 2 * pad - (size - 1) as i128 * dilation as i128 - 1;
            let count = (room + if options.ceil_mode { step - 1 } else { 0 }).div_euclid(step) + 1;
            // No window may start in the padding at the far end.
            let count = count.min((input + pad - 1) / step + 1);
            if count < 1 {
                bail!(Shape, op, "a kernel of {sizes:?} with dilation {dilations:?} does not fit {:?}", x.shape());
            }
            windows.push(Windows::Sliding { size, stride, padding, dilation });
            outputs.push(count as usize);
        }
        Self { op, windows, outputs }.checked(x)
    }

    #[track_caller]
    fn adaptive(op: &'static str, x: &Tensor, spatial: usize, size: &IntList) -> Result<Self> {
        spatial_sizes(op, x, spatial)?;
        let outputs = size.per_dim(op, "the output size", spatial, 0)?;
        Self { op, windows: vec![Windows::Adaptive; spatial], outputs }.checked(x)
    }

    #[track_caller]
    fn checked(self, x: &Tensor) -> Result<Self> {
        [&x.shape()[..x.dim() - self.outputs.len()], &self.outputs].concat().to_sizes(self.op)?;
        Ok(self)
    }

    #[track_caller]
    fn max(self, x: &Tensor) -> Result<Pooled> {
        let Self { op, windows, outputs } = self;
        ensure!(!x.is_complex(), DType, op, "complex numbers have no maximum");
        let [values, indices] = apply_many(op, Primitive::MaxPool { windows, outputs }, [x.clone()])?;
        Ok(Pooled { values, indices })
    }

    #[track_caller]
    fn average(&self, x: &Tensor, divisor: Divisor) -> Result<Tensor> {
        ensure!(x.dtype().is_inexact(), DType, self.op, "it is not defined for {}", x.dtype());
        let dims = (x.dim() - self.outputs.len()..).zip(&self.windows).zip(&self.outputs);
        let axis =
            |((dim, &windows), &outputs)| Axis::new(dim, x.shape()[dim], outputs, Filter::Average { windows, divisor });
        x.resampled(self.op, dims.map(axis).collect())
    }
}

impl AvgPoolOptions {
    #[track_caller]
    pub(crate) fn pool(self, op: &'static str, x: &Tensor, spatial: usize, kernel: &IntList) -> Result<Tensor> {
        let Self { stride, padding, ceil_mode, count_include_pad, divisor_override } = self;
        let options = MaxPoolOptions { stride, padding, ceil_mode, ..Default::default() };
        let pooling = Pooling::sliding(op, x, spatial, kernel, options)?;
        let divisor = if count_include_pad { Divisor::InputsAndPadding } else { Divisor::Inputs };
        ensure!(divisor_override != Some(0), Argument, op, "divisor_override is 0");
        if divisor_override.is_none() && x.dtype() != DType::I64 {
            return pooling.average(x, divisor);
        }
        let exact = if x.dtype() == DType::I64 { x.to(DType::F64)? } else { x.clone() };
        let sums = pooling.average(&exact, Divisor::One)?;
        let Some(count) = divisor_override else {
            // A quotient of integers is truncated, so it must not fall short by a rounding error.
            let ones = exact.ones_like()?;
            let counts = pooling.average(&ones, Divisor::One)?.div(pooling.average(&ones, divisor)?)?;
            return sums.div(counts.add(0.5)?.to(DType::I64)?)?.to(DType::I64);
        };
        sums.div(count)?.to(x.dtype())
    }
}

/// Declares the pooling ops of one rank.
macro_rules! pools {
    ($($spatial:literal, $dims:literal: $max:ident, $max_with:ident, $max_indices:ident, $avg:ident, $avg_with:ident,
        $adaptive_max:ident, $adaptive_max_indices:ident, $adaptive_avg:ident;)*) => {
        impl Tensor {$(
            #[doc = concat!("The maximum of each window over ", $dims, ". The first of equal values gets the ")]
            #[doc = "gradient, and NaN beats every number."]
            #[track_caller]
            pub fn $max(&self, kernel_size: impl Ints) -> Result<Tensor> {
                self.$max_with(kernel_size, |o| o)
            }

            #[doc = concat!("[`", stringify!($max), "`](Self::", stringify!($max), ") with options.")]
            #[track_caller]
            pub fn $max_with(
                &self,
                kernel_size: impl Ints,
                options: impl FnOnce(MaxPoolOptions) -> MaxPoolOptions,
            ) -> Result<Tensor> {
                Ok(self.$max_indices(kernel_size, options)?.values)
            }

            #[doc = concat!("[`", stringify!($max_with), "`](Self::", stringify!($max_with), ") and the position ")]
            #[doc = "of each maximum. That is -1 if dilation leaves nothing but padding in a window."]
            #[track_caller]
            pub fn $max_indices(
                &self,
                kernel_size: impl Ints,
                options: impl FnOnce(MaxPoolOptions) -> MaxPoolOptions,
            ) -> Result<Pooled> {
                let options = options(Default::default());
                Pooling::sliding(stringify!($max), self, $spatial, &kernel_size.to_list(), options)?.max(self)
            }

            #[doc = concat!("The mean of each window over ", $dims, ".")]
            #[track_caller]
            pub fn $avg(&self, kernel_size: impl Ints) -> Result<Tensor> {
                self.$avg_with(kernel_size, |o| o)
            }

            #[doc = concat!("[`", stringify!($avg), "`](Self::", stringify!($avg), ") with options.")]
            #[track_caller]
            pub fn $avg_with(
                &self,
                kernel_size: impl Ints,
                options: impl FnOnce(AvgPoolOptions) -> AvgPoolOptions,
            ) -> Result<Tensor> {
                options(Default::default()).pool(stringify!($avg), self, $spatial, &kernel_size.to_list())
            }

            #[doc = concat!("Max pooling over ", $dims, ", with windows chosen to give `output_size`.")]
            #[track_caller]
            pub fn $adaptive_max(&self, output_size: impl Ints) -> Result<Tensor> {
                Ok(self.$adaptive_max_indices(output_size)?.values)
            }

            #[doc = concat!("[`", stringify!($adaptive_max), "`](Self::", stringify!($adaptive_max), ") and the ")]
            #[doc = "position of each maximum."]
            #[track_caller]
            pub fn $adaptive_max_indices(&self, output_size: impl Ints) -> Result<Pooled> {
                Pooling::adaptive(stringify!($adaptive_max), self, $spatial, &output_size.to_list())?.max(self)
            }

            #[doc = concat!("Average pooling over ", $dims, ", with windows chosen to give `output_size`.")]
            #[track_caller]
            pub fn $adaptive_avg(&self, output_size: impl Ints) -> Result<Tensor> {
                let pooling = Pooling::adaptive(stringify!($adaptive_avg), self, $spatial, &output_size.to_list())?;
                pooling.average(self, Divisor::Inputs)
            }
        )*}
    };
}

pools! {
    1, "the last dimension": max_pool1d, max_pool1d_with, max_pool1d_with_indices, avg_pool1d, avg_pool1d_with,
        adaptive_max_pool1d, adaptive_max_pool1d_with_indices, adaptive_avg_pool1d;
    2, "the last two dimensions": max_pool2d, max_pool2d_with, max_pool2d_with_indices, avg_pool2d, avg_pool2d_with,
        adaptive_max_pool2d, adaptive_max_pool2d_with_indices, adaptive_avg_pool2d;
    3, "the last three dimensions": max_pool3d, max_pool3d_with, max_pool3d_with_indices, avg_pool3d, avg_pool3d_with,
        adaptive_max_pool3d, adaptive_max_pool3d_with_indices, adaptive_avg_pool3d;
}
