//! Convolution layers.

use tapegrad_autograd::Param;
use tapegrad_tensor::ops::{ConvPadding, PadMode};
use tapegrad_tensor::seam::kernels::conv::weight_order;
use tapegrad_tensor::seam::{IntList, arranged};
use tapegrad_tensor::{Device, Ints, Result, Tensor, bail, ensure, options};

use super::plain_constructor;
use crate::build::uniform_param;
use crate::module::{finished, located};
use crate::{Forward, Module};

options! {
    /// The options of [`Conv1d`], [`Conv2d`] and [`Conv3d`]. Sizes are one number, or one per dimension.
    ConvOptions {
        /// The step between windows.
        stride: IntList = 1,
        /// What is added to both sides of the input: sizes, `"valid"` or `"same"`.
        padding: ConvPadding = 0,
        /// The step within a window.
        dilation: IntList = 1,
        /// Into how many independent groups the channels are split.
        groups: usize = 1,
        /// Whether there is a bias.
        bias: bool = true,
        /// What the padding holds. `Constant` means zeros.
        padding_mode: PadMode = PadMode::Constant,
    }

    /// The options of the transposed convolutions. Sizes are one number, or one per dimension.
    ConvTransposeOptions {
        /// The step between the windows of the output.
        stride: IntList = 1,
        /// What is cut from both sides of the output.
        padding: IntList = 0,
        /// What is added to the far side of the output.
        output_padding: IntList = 0,
        /// Into how many independent groups the channels are split.
        groups: usize = 1,
        /// Whether there is a bias.
        bias: bool = true,
        /// The step within a window.
        dilation: IntList = 1,
    }
}

/// The weight `[outer, inner / groups, kernel..]`, and a bias of the given length. On the CPU the weight lies in
/// memory as the kernels read it.
#[track_caller]
fn parameters(
    name: &'static str,
    [outer, inner]: [usize; 2],
    kernel: &[usize],
    groups: usize,
    bias: Option<usize>,
) -> Result<(Param, Option<Param>)> {
    let divides = groups > 0 && outer.is_multiple_of(groups) && inner.is_multiple_of(groups);
    ensure!(divides, Argument, name, "{groups} groups do not divide both {inner} and {outer} channels");
    let shape = [&[outer, inner / groups], kernel].concat();
    let fan = shape[1..].iter().fold(1, |fan: usize, &size| fan.saturating_mul(size));
    let weight = uniform_param(&shape, fan)?;
    weight.update(|weight| {
        if weight.device() == Device::cpu() {
            *weight = arranged(weight, &weight_order(shape.len()))?;
        }
        Ok(())
    })?;
    Ok((weight, bias.map(|len| uniform_param(len, fan)).transpose()?))
}

impl ConvOptions {
    /// The input and the padding left for the convolution, which itself pads only with zeros.
    #[track_caller]
    fn pad(&self, name: &'static str, x: &Tensor, weight: &Param) -> Result<(Tensor, ConvPadding)> {
        if self.padding_mode == PadMode::Constant {
            return Ok((x.clone(), self.padding.clone()));
        }
        let kernel = weight.tensor()?.shape()[2..].to_vec();
        let dilation = self.dilation.per_dim(name, "dilation", kernel.len(), 1)?;
        let totals: Vec<usize> = match &self.padding {
            ConvPadding::Sizes(sizes) => {
                sizes.per_dim(name, "padding", kernel.len(), 0)?.iter().map(|side| 2 * side).collect()
            }
            ConvPadding::Named(word) if word == "valid" => Vec::new(),
            ConvPadding::Named(word) if word == "same" && self.stride.iter().all(|&stride| stride == 1) => {
                kernel.iter().zip(dilation).map(|(size, step)| step.saturating_mul(size - 1)).collect()
            }
            other => bail!(Argument, name, "the padding {other:?} is not \"valid\", nor \"same\" with a stride of 1"),
        };
        let sides: Vec<usize> = totals.iter().rev().flat_map(|total| [total / 2, total - total / 2]).collect();
        let padded = if sides.is_empty() { x.clone() } else { x.pad_with(sides, |o| o.mode(self.padding_mode))? };
        Ok((padded, ConvPadding::Sizes(0.to_list())))
    }
}

macro_rules! layers {
    ($options:ident, $what:literal, $weight:literal, $channels:expr; $($(#[$doc:meta])* $name:ident, $dims:literal;)*) => {$(
        #[doc = concat!("A ", $what, " over ", $dims, " spatial dimension(s) of `[N, C, ..]` or `[C, ..]`.")]
        ///
        $(#[$doc])*
        #[derive(Debug, Module)]
        pub struct $name {
            #[doc = $weight]
            pub weight: Param,
            /// `[out_channels]`.
            pub bias: Option<Param>,
            #[module(skip)]
            options: $options,
        }

        impl $name {
            plain_constructor! {
                /// A layer with a bias, a stride of 1 and no padding.
                (in_channels: usize, out_channels: usize, kernel_size: impl Ints)
            }

            /// [`new`](Self::new) with options.
            #[track_caller]
            pub fn new_with(
                in_channels: usize,
                out_channels: usize,
                kernel_size: impl Ints,
                options: impl FnOnce($options) -> $options,
            ) -> Result<Self> {
                let name = stringify!($name);
                let options = options(Default::default());
                let kernel = kernel_size.to_list().per_dim(name, "the kernel size", $dims, 1)?;
                let channels = $channels(in_channels, out_channels);
                let bias = options.bias.then_some(out_channels);
                let (weight, bias) = parameters(name, channels, &kernel, options.groups, bias)?;
                Ok(Self { weight, bias, options })
            }
        }
    )*};
}

layers! {
    ConvOptions, "convolution", "`[out_channels, in_channels / groups, kernel..]`.", |from, to| [to, from];
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let conv = nn::Conv1d::new_with(2, 4, 5, |o| o.padding("same"))?;
    /// assert_eq!(conv.forward(&Tensor::randn([1, 2, 20])?)?.shape(), [1, 4, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    Conv1d, 1;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let conv = nn::Conv2d::new_with(3, 8, 3, |o| o.stride(2).padding(1))?;
    /// assert_eq!(conv.forward(&Tensor::randn([1, 3, 16, 16])?)?.shape(), [1, 8, 8, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    Conv2d, 2;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let conv = nn::Conv3d::new(1, 4, [1, 3, 3])?;
    /// assert_eq!(conv.forward(&Tensor::randn([1, 1, 2, 8, 8])?)?.shape(), [1, 4, 2, 6, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    Conv3d, 3;
}

layers! {
    ConvTransposeOptions, "transposed convolution", "`[in_channels, out_channels / groups, kernel..]`.", |from, to| [from, to];
    ConvTranspose1d, 1;
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let conv = nn::ConvTranspose2d::new_with(8, 3, 2, |o| o.stride(2))?;
    /// assert_eq!(conv.forward(&Tensor::randn([1, 8, 4, 4])?)?.shape(), [1, 3, 8, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    ConvTranspose2d, 2;
    ConvTranspose3d, 3;
}

macro_rules! forward {
    ($($conv:ident $conv_op:ident, $transposed:ident $transposed_op:ident;)*) => {$(
        impl Forward for $conv {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let ConvOptions { stride, dilation, groups, .. } = self.options.clone();
                let (x, padding) = located(self, self.options.pad(stringify!($conv), x, &self.weight))?;
                let y = x.$conv_op(&self.weight, |o| {
                    o.bias(&self.bias).stride(stride).padding(padding).dilation(dilation).groups(groups)
                });
                finished(self, y)
            }
        }

        impl Forward for $transposed {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Result<Tensor> {
                let ConvTransposeOptions { stride, padding, output_padding, dilation, groups, .. } = self.options.clone();
                let y = x.$transposed_op(&self.weight, |o| {
                    o.bias(&self.bias).stride(stride).padding(padding).output_padding(output_padding).dilation(dilation).groups(groups)
                });
                finished(self, y)
            }
        }
    )*};
}

forward! {
    Conv1d conv1d_with, ConvTranspose1d conv_transpose1d_with;
    Conv2d conv2d_with, ConvTranspose2d conv_transpose2d_with;
    Conv3d conv3d_with, ConvTranspose3d conv_transpose3d_with;
}
