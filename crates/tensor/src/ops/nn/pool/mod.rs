//! Pooling over the last one, two or three dimensions of `[batch, channels, ..]` or `[channels, ..]`.

mod compute;

use compute::Pooling;
pub(crate) use compute::spatial_sizes;
use tapegrad_core::ops::resample::Divisor;

use crate::args::IntList;
use crate::{AsTensor, Ints, Result, Selected, Tensor, options};

options! {
    /// The options of max pooling. Each list has one value for all pooled dimensions, or one for each.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1.0f32, 4.0, 3.0, 2.0]])?;
    /// assert_eq!(x.max_pool1d_with(2, |o| o.stride(1))?.to_vec::<f32>()?, [4.0, 4.0, 3.0]);
    /// let found = x.max_pool1d_with_indices(2, |o| o)?;
    /// assert_eq!(found.values.max_unpool1d(found.indices, 2)?.to_vec::<f32>()?, [0.0, 4.0, 3.0, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    MaxPoolOptions {
        /// The distance between windows. The default is the kernel's size.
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
        /// The distance between windows. The default is the kernel's size.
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

    /// The options of power-average pooling.
    LpPoolOptions {
        /// The distance between windows, in all pooled dimensions or in each. The default is the kernel's size.
        stride: IntList,
        /// Whether a last window that runs past the end is kept.
        ceil_mode: bool = false,
    }

    /// The options of unpooling, which repeat those of the pooling that it undoes.
    MaxUnpoolOptions {
        /// The distance between windows. The default is the kernel's size.
        stride: IntList,
        /// The padding at each end.
        padding: IntList = 0,
        /// The spatial sizes of the result, or its whole batched shape. The default is the least that fits.
        output_size: Option<IntList>,
    }
}

/// An example in which a pooling op over two dimensions gives `$expected`. The ops of other ranks have none.
macro_rules! example {
    (2, $call:literal, $expected:literal) => {
        concat!(
            "\n```\n",
            "# use tapegrad_tensor::*;\n",
            "let image = Tensor::new([[[1.0f32, 2.0, 5.0, 6.0], [3.0, 4.0, 7.0, 8.0]]])?;\n",
            concat!("assert_eq!(image.", $call, "?.to_vec::<f32>()?, ", $expected, ");\n"),
            "# Ok::<(), Error>(())\n",
            "```"
        )
    };
    ($spatial:literal, $call:literal, $expected:literal) => {
        ""
    };
}

/// Declares the pooling ops of one rank.
macro_rules! pools {
    (
        #![$heading:meta]
        $($spatial:tt, $dims:literal: $max:ident, $max_with:ident, $max_indices:ident, $avg:ident, $avg_with:ident,
            $adaptive_max:ident, $adaptive_max_indices:ident, $adaptive_avg:ident,
            $lp:ident, $lp_with:ident, $unpool:ident, $unpool_with:ident;)*
    ) => {
        #[$heading]
        impl Tensor {$(
            #[doc = concat!("The maximum of each window over ", $dims, ". The first of equal values gets the ")]
            #[doc = "gradient, and NaN beats every number."]
            #[doc = example!($spatial, "max_pool2d(2)", "[4.0, 8.0]")]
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
                let options = options(Default::default());
                Pooling::sliding(stringify!($max), self, $spatial, &kernel_size.to_list(), options)?.max(self)
            }

            #[doc = concat!("[`", stringify!($max_with), "`](Self::", stringify!($max_with), ") and the position ")]
            #[doc = "of each maximum, in row-major order over the pooled dimensions. It is -1 if dilation leaves"]
            #[doc = "nothing but padding in a window."]
            #[track_caller]
            pub fn $max_indices(
                &self,
                kernel_size: impl Ints,
                options: impl FnOnce(MaxPoolOptions) -> MaxPoolOptions,
            ) -> Result<Selected> {
                let options = options(Default::default());
                let pooling = Pooling::sliding(stringify!($max), self, $spatial, &kernel_size.to_list(), options)?;
                pooling.max_with_indices(self)
            }

            #[doc = concat!("The mean of each window over ", $dims, ".")]
            #[doc = example!($spatial, "avg_pool2d(2)", "[2.5, 6.5]")]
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
            #[doc = example!($spatial, "adaptive_max_pool2d(1)", "[8.0]")]
            #[track_caller]
            pub fn $adaptive_max(&self, output_size: impl Ints) -> Result<Tensor> {
                Pooling::adaptive(stringify!($adaptive_max), self, $spatial, &output_size.to_list())?.max(self)
            }

            #[doc = concat!("[`", stringify!($adaptive_max), "`](Self::", stringify!($adaptive_max), ") and the ")]
            #[doc = "position of each maximum."]
            #[track_caller]
            pub fn $adaptive_max_indices(&self, output_size: impl Ints) -> Result<Selected> {
                let pooling = Pooling::adaptive(stringify!($adaptive_max), self, $spatial, &output_size.to_list())?;
                pooling.max_with_indices(self)
            }

            #[doc = concat!("Average pooling over ", $dims, ", with windows chosen to give `output_size`.")]
            #[doc = example!($spatial, "adaptive_avg_pool2d(1)", "[4.5]")]
            #[track_caller]
            pub fn $adaptive_avg(&self, output_size: impl Ints) -> Result<Tensor> {
                let pooling = Pooling::adaptive(stringify!($adaptive_avg), self, $spatial, &output_size.to_list())?;
                pooling.average(self, Divisor::Inputs)
            }

            #[doc = concat!("`sum(x ^ norm_type) ^ (1 / norm_type)` of each window over ", $dims, ".")]
            #[track_caller]
            pub fn $lp(&self, norm_type: f64, kernel_size: impl Ints) -> Result<Tensor> {
                self.$lp_with(norm_type, kernel_size, |o| o)
            }

            #[doc = concat!("[`", stringify!($lp), "`](Self::", stringify!($lp), ") with options.")]
            #[track_caller]
            pub fn $lp_with(
                &self,
                norm_type: f64,
                kernel_size: impl Ints,
                options: impl FnOnce(LpPoolOptions) -> LpPoolOptions,
            ) -> Result<Tensor> {
                options(Default::default()).pool(stringify!($lp), self, $spatial, norm_type, &kernel_size.to_list())
            }

            #[doc = concat!("Puts the results of [`", stringify!($max_indices), "`](Self::", stringify!($max_indices))]
            #[doc = ") back where they were found, among zeros."]
            #[track_caller]
            pub fn $unpool(&self, indices: impl AsTensor, kernel_size: impl Ints) -> Result<Tensor> {
                self.$unpool_with(indices, kernel_size, |o| o)
            }

            #[doc = concat!("[`", stringify!($unpool), "`](Self::", stringify!($unpool), ") with options.")]
            #[track_caller]
            pub fn $unpool_with(
                &self,
                indices: impl AsTensor,
                kernel_size: impl Ints,
                options: impl FnOnce(MaxUnpoolOptions) -> MaxUnpoolOptions,
            ) -> Result<Tensor> {
                let indices = indices.to_tensor()?;
                let kernel = kernel_size.to_list();
                options(Default::default()).unpool(stringify!($unpool), self, &indices, $spatial, &kernel)
            }
        )*}
    };
}

pools! {
    //! # Pooling

    1, "the last dimension": max_pool1d, max_pool1d_with, max_pool1d_with_indices, avg_pool1d, avg_pool1d_with,
        adaptive_max_pool1d, adaptive_max_pool1d_with_indices, adaptive_avg_pool1d,
        lp_pool1d, lp_pool1d_with, max_unpool1d, max_unpool1d_with;
    2, "the last two dimensions": max_pool2d, max_pool2d_with, max_pool2d_with_indices, avg_pool2d, avg_pool2d_with,
        adaptive_max_pool2d, adaptive_max_pool2d_with_indices, adaptive_avg_pool2d,
        lp_pool2d, lp_pool2d_with, max_unpool2d, max_unpool2d_with;
    3, "the last three dimensions": max_pool3d, max_pool3d_with, max_pool3d_with_indices, avg_pool3d, avg_pool3d_with,
        adaptive_max_pool3d, adaptive_max_pool3d_with_indices, adaptive_avg_pool3d,
        lp_pool3d, lp_pool3d_with, max_unpool3d, max_unpool3d_with;
}
