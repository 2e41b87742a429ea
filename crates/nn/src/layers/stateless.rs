//! Layers without parameters: each calls one op, whose options it takes. Their arguments are checked by that op.

use std::fmt;
use std::sync::Arc;

use tapegrad_tensor::ops::*;
use tapegrad_tensor::seam::IntList;
use tapegrad_tensor::{Dim, Ints, Result, Tensor, options};

use crate::module::{OwnAddress, reported};
use crate::{Forward, Module};

options! {
    /// The options of [`Flatten`].
    FlattenOptions {
        /// The first dimension to merge.
        start_dim: i64 = 1,
        /// The last dimension to merge.
        end_dim: i64 = -1,
    }
}

/// The type that a layer stores each kind of argument as.
macro_rules! argument {
    (given list) => { impl Ints };
    (given dim) => { impl Dim };
    (given $plain:ident) => { $plain };
    (stored list) => { IntList };
    (stored dim) => { i64 };
    (stored $plain:ident) => { $plain };
    (store list $value:ident) => { $value.to_list() };
    (store dim $value:ident) => { $value.to_i64() };
    (store $plain:ident $value:ident) => { $value };
    (read list $value:expr) => { &$value[..] };
    (read $plain:ident $value:expr) => { $value };
}

/// `Name(arguments) = op;` calls `x.op(arguments)`. With `, op_with(Options)` the layer has a `new_with` too.
macro_rules! layers {
    ($($(#[$doc:meta])* $name:ident $arguments:tt = $op:ident $(, $with:ident($options:ident))?;)*) => {
        $(layers!(@layer $(#[$doc])* $name $arguments $op $($with $options)?);)*
    };
    (@layer $(#[$doc:meta])* $name:ident ($($argument:ident: $kind:ident),*) $op:ident) => {
        layers!(@type $(#[$doc])* $name ($($argument: $kind),*) $op (()) |x, layer| {
            x.$op($(argument!(read $kind layer.$argument)),*)
        });
    };
    (@layer $(#[$doc:meta])* $name:ident ($($argument:ident: $kind:ident),*) $op:ident $with:ident $options:ident) => {
        layers!(@type $(#[$doc])* $name ($($argument: $kind),*) $op ($options) |x, layer| {
            x.$with($(argument!(read $kind layer.$argument),)* |_| layer.options.clone())
        });
        layers!(@with $name ($($argument: $kind),*) $options);
    };
    (
        @type $(#[$doc:meta])* $name:ident ($($argument:ident: $kind:ident),*) $op:ident ($options:ty)
        |$x:ident, $layer:ident| $call:expr
    ) => {
        #[doc = concat!("[`Tensor::", stringify!($op), "`] as a layer.")]
        ///
        $(#[$doc])*
        #[derive(Clone, Debug, Module)]
        pub struct $name {
            $(#[module(skip)] $argument: argument!(stored $kind),)*
            #[module(skip)]
            options: $options,
            #[module(skip)]
            _address: OwnAddress,
        }

        impl $name {
            /// A new layer.
            #[allow(clippy::new_without_default, reason = "layers are made alike, with or without arguments")]
            pub fn new($($argument: argument!(given $kind)),*) -> Self {
                Self {
                    $($argument: argument!(store $kind $argument),)*
                    options: Default::default(),
                    _address: OwnAddress::default(),
                }
            }
        }

        impl Forward for $name {
            #[track_caller]
            fn forward(&self, $x: &Tensor) -> Result<Tensor> {
                #[allow(unused_variables, reason = "some layers have no fields to read")]
                let $layer = self;
                reported(self, $call)
            }
        }
    };
    (@with $name:ident ($($argument:ident: $kind:ident),*) $options:ident) => {
        impl $name {
            /// [`new`](Self::new) with options.
            pub fn new_with($($argument: argument!(given $kind),)* options: impl FnOnce($options) -> $options) -> Self {
                Self {
                    $($argument: argument!(store $kind $argument),)*
                    options: options(Default::default()),
                    _address: OwnAddress::default(),
                }
            }
        }
    };
}

layers! {
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert_eq!(nn::ReLU::new().forward(&Tensor::new([-1.0f32, 2.0])?)?.to_vec::<f32>()?, [0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ReLU() = relu;
    ReLU6() = relu6;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let layer = nn::LeakyReLU::new_with(|o| o.negative_slope(0.5));
    /// assert_eq!(layer.forward(&Tensor::new([-1.0f32, 2.0])?)?.to_vec::<f32>()?, [-0.5, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    LeakyReLU() = leaky_relu, leaky_relu_with(LeakyReluOptions);
    ELU() = elu, elu_with(EluOptions);
    CELU() = celu, celu_with(EluOptions);
    SELU() = selu;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert!(nn::GELU::new().forward(&Tensor::new(1.0f32)?)?.allclose(0.841345)?);
    /// # Ok::<(), Error>(())
    /// ```
    GELU() = gelu, gelu_with(GeluOptions);
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert!(nn::SiLU::new().forward(&Tensor::new(1.0f32)?)?.allclose(0.731059)?);
    /// # Ok::<(), Error>(())
    /// ```
    SiLU() = silu;
    Mish() = mish;
    GLU(dim: dim) = glu;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert!(nn::Sigmoid::new().forward(&Tensor::new(0.0f32)?)?.allclose(0.5)?);
    /// # Ok::<(), Error>(())
    /// ```
    Sigmoid() = sigmoid;
    LogSigmoid() = logsigmoid;
    Hardsigmoid() = hardsigmoid;
    Hardswish() = hardswish;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert!(nn::Tanh::new().forward(&Tensor::new(1.0f32)?)?.allclose(0.761594)?);
    /// # Ok::<(), Error>(())
    /// ```
    Tanh() = tanh;
    Hardtanh() = hardtanh, hardtanh_with(HardtanhOptions);
    Softplus() = softplus, softplus_with(SoftplusOptions);
    Softsign() = softsign;
    Tanhshrink() = tanhshrink;
    Hardshrink() = hardshrink, hardshrink_with(ShrinkOptions);
    Softshrink() = softshrink, softshrink_with(ShrinkOptions);
    Threshold(threshold: f64, value: f64) = threshold;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert!(nn::Softmax::new(-1).forward(&Tensor::randn([2, 5])?)?.sum(-1)?.allclose(1)?);
    /// # Ok::<(), Error>(())
    /// ```
    Softmax(dim: dim) = softmax;
    Softmin(dim: dim) = softmin;
    LogSoftmax(dim: dim) = log_softmax;

    MaxPool1d(kernel_size: list) = max_pool1d, max_pool1d_with(MaxPoolOptions);
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let x = Tensor::new([[[1.0f32, 2.0], [3.0, 6.0]]])?;
    /// assert_eq!(nn::MaxPool2d::new(2).forward(&x)?.to_vec::<f32>()?, [6.0]);
    /// # Ok::<(), Error>(())
    /// ```
    MaxPool2d(kernel_size: list) = max_pool2d, max_pool2d_with(MaxPoolOptions);
    MaxPool3d(kernel_size: list) = max_pool3d, max_pool3d_with(MaxPoolOptions);
    AvgPool1d(kernel_size: list) = avg_pool1d, avg_pool1d_with(AvgPoolOptions);
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let x = Tensor::new([[[1.0f32, 2.0], [3.0, 6.0]]])?;
    /// assert_eq!(nn::AvgPool2d::new(2).forward(&x)?.to_vec::<f32>()?, [3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    AvgPool2d(kernel_size: list) = avg_pool2d, avg_pool2d_with(AvgPoolOptions);
    AvgPool3d(kernel_size: list) = avg_pool3d, avg_pool3d_with(AvgPoolOptions);
    LPPool1d(norm_type: f64, kernel_size: list) = lp_pool1d, lp_pool1d_with(LpPoolOptions);
    LPPool2d(norm_type: f64, kernel_size: list) = lp_pool2d, lp_pool2d_with(LpPoolOptions);
    LPPool3d(norm_type: f64, kernel_size: list) = lp_pool3d, lp_pool3d_with(LpPoolOptions);
    AdaptiveMaxPool1d(output_size: list) = adaptive_max_pool1d;
    AdaptiveMaxPool2d(output_size: list) = adaptive_max_pool2d;
    AdaptiveMaxPool3d(output_size: list) = adaptive_max_pool3d;
    AdaptiveAvgPool1d(output_size: list) = adaptive_avg_pool1d;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert_eq!(nn::AdaptiveAvgPool2d::new(1).forward(&Tensor::randn([2, 3, 7, 5])?)?.shape(), [2, 3, 1, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    AdaptiveAvgPool2d(output_size: list) = adaptive_avg_pool2d;
    AdaptiveAvgPool3d(output_size: list) = adaptive_avg_pool3d;

    LocalResponseNorm(size: usize) = local_response_norm, local_response_norm_with(LocalResponseNormOptions);
    Unfold(kernel_size: list) = im2col, im2col_with(FoldOptions);
    Fold(output_size: list, kernel_size: list) = col2im, col2im_with(FoldOptions);
    PixelShuffle(upscale_factor: usize) = pixel_shuffle;
    PixelUnshuffle(downscale_factor: usize) = pixel_unshuffle;
    ChannelShuffle(groups: usize) = channel_shuffle;
    Unflatten(dim: dim, sizes: list) = unflatten;
}

layers!(@type Identity () clone (()) |x, layer| Ok(x.clone()));
layers! {
    @type
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// assert_eq!(nn::Flatten::new().forward(&Tensor::zeros([2, 3, 4, 4])?)?.shape(), [2, 48]);
    /// # Ok::<(), Error>(())
    /// ```
    Flatten () flatten (FlattenOptions) |x, layer| x.flatten(layer.options.start_dim, layer.options.end_dim)
}
layers!(@with Flatten () FlattenOptions);

/// Padding layers take one size for every side, or a pair for each dimension, last dimension first.
macro_rules! paddings {
    ($($mode:ident: $($name:ident $dims:literal),*;)*) => {$($(
        layers!(@type $name (padding: list) pad (()) |x, layer| {
            x.pad_with(sides(&layer.padding, $dims), |o| o.mode(PadMode::$mode))
        });
    )*)*};
}

paddings! {
    Constant: ZeroPad1d 1, ZeroPad2d 2, ZeroPad3d 3;
    Reflect: ReflectionPad1d 1, ReflectionPad2d 2, ReflectionPad3d 3;
    Replicate: ReplicationPad1d 1, ReplicationPad2d 2, ReplicationPad3d 3;
    Circular: CircularPad1d 1, CircularPad2d 2, CircularPad3d 3;
}

macro_rules! constant_paddings {
    ($($name:ident $dims:literal),*) => {$(
        layers!(@type $name (padding: list, value: f64) pad (()) |x, layer| {
            x.pad_with(sides(&layer.padding, $dims), |o| o.value(layer.value))
        });
    )*};
}

constant_paddings!(ConstantPad1d 1, ConstantPad2d 2, ConstantPad3d 3);

fn sides(padding: &[i64], dims: usize) -> Vec<i64> {
    padding.repeat(if padding.len() == 1 { 2 * dims } else { 1 })
}

/// [`Tensor::interpolate`] as a layer.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::Upsample::new_with(|o| o.scale_factor(2.0));
/// assert_eq!(layer.forward(&Tensor::new([[[1.0f32, 2.0]]])?)?.to_vec::<f32>()?, [1.0, 1.0, 2.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Module)]
pub struct Upsample(#[module(skip)] InterpolateOptions);

impl Upsample {
    /// A layer for a size or a scale: `Upsample::new_with(|o| o.scale_factor(2.0))`.
    pub fn new_with(options: impl FnOnce(InterpolateOptions) -> InterpolateOptions) -> Self {
        Self(options(Default::default()))
    }
}

impl Forward for Upsample {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        reported(self, x.interpolate(|_| self.0.clone()))
    }
}

type Function = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

/// Any function as a layer. Parameters that the function captures do not belong to the module, so they are not listed
/// or saved with it.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let net = nn::sequential![nn::Conv2d::new(3, 8, 3)?, nn::Lambda::new(|x| x.mean([2, 3]))];
/// assert_eq!(net.forward(&Tensor::randn([2, 3, 6, 6])?)?.shape(), [2, 8]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Module)]
pub struct Lambda(#[module(skip)] Arc<Function>);

impl Lambda {
    /// A layer that calls `function`: `Lambda::new(|x| x.mean([2, 3]))`.
    pub fn new(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Self {
        Self(Arc::new(function))
    }
}

impl Forward for Lambda {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        reported(self, (self.0)(x))
    }
}

impl fmt::Debug for Lambda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lambda").finish_non_exhaustive()
    }
}
