//! Changing the size of signals, images and volumes: the upsamplers, their backward passes, and `interpolate`.

use tapegrad_core::Sizes;
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::resample::{Axis, Curve, Divisor, Filter};

use crate::args::IntList;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::primitive::Resample;
use crate::{DType, Ints, Result, Setting, Shape, Tensor, bail, ensure, options};

/// How [`Tensor::interpolate`] makes new values from old.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterpolateMode {
    /// The input under each output's first edge, as in OpenCV.
    Nearest,
    /// The input under each output's centre, as in Pillow.
    NearestExact,
    /// Two neighbours, for signals.
    Linear,
    /// 2 × 2 neighbours, for images.
    Bilinear,
    /// 4 × 4 neighbours, for images. The result can overshoot the input's range.
    Bicubic,
    /// 2 × 2 × 2 neighbours, for volumes.
    Trilinear,
    /// A windowed sinc of three lobes, for images. It needs `antialias`.
    Lanczos,
    /// The mean of the inputs that each output touches: adaptive average pooling.
    Area,
    /// The inputs weighted by how much of them each output covers, for images: OpenCV's `INTER_AREA`.
    /// A `u8` result is rounded once, and so may differ from OpenCV's by 1.
    InterArea,
}

use InterpolateMode::*;

/// One factor for all spatial dimensions, or one for each. It is set from a number, or an array, slice or `Vec`.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Factors(Vec<f64>);

macro_rules! factor_settings {
    ($([$($generics:tt)*] $type:ty, |$value:ident| $list:expr;)*) => {$(
        impl<$($generics)*> Setting<Factors> for $type {
            fn into_setting(self) -> Factors {
                let $value = self;
                Factors($list)
            }
        }
    )*};
}

factor_settings! {
    [] f64, |value| vec![value];
    [] i32, |value| vec![value.into()];
    [] Vec<f64>, |values| values;
    [] &[f64], |values| values.to_vec();
    [const N: usize] [f64; N], |values| values.to_vec();
}

impl Factors {
    /// One factor per dimension; zeros if none was given.
    #[track_caller]
    fn per_dim(&self, op: &'static str, count: usize) -> Result<Vec<f64>> {
        let factors = &self.0;
        ensure!(factors.iter().all(|factor| factor.is_finite()), Argument, op, "the scales {factors:?} are not finite");
        match factors[..] {
            [] => Ok(vec![0.0; count]),
            [factor] => Ok(vec![factor; count]),
            _ if factors.len() == count => Ok(factors.clone()),
            _ => bail!(Argument, op, "expected one scale or {count}, but got {factors:?}"),
        }
    }
}

options! {
    /// The options of the `upsample_*` ops and their backward passes.
    UpsampleOptions {
        /// How many outputs there are to an input, in all spatial dimensions or in each. It places the outputs and
        /// does not change their number. Where it is missing or not positive, it is the ratio of the sizes.
        scales: Factors,
    }

    /// The options of [`Tensor::interpolate`]. One of `size` and `scale_factor` must be set.
    InterpolateOptions {
        /// The size of the result, in all spatial dimensions or in each.
        size: Option<IntList>,
        /// What the spatial sizes are multiplied by, all or each, before they are rounded down.
        scale_factor: Factors,
        /// How values are made.
        mode: InterpolateMode = InterpolateMode::Nearest,
        /// Whether the centres of the corner pixels coincide, and not their outer edges. Only the linear and cubic
        /// modes take it, and for them it is false unless set.
        align_corners: Option<bool>,
        /// Whether outputs are placed by the ratio of the rounded sizes, and not by `scale_factor` itself.
        recompute_scale_factor: bool = false,
        /// Whether the filter is widened when shrinking, as in Pillow. For the bilinear, bicubic and Lanczos modes.
        antialias: bool = false,
    }
}

/// A resampling of the last `spatial` dimensions of `[batch, channels, ..]`, before sizes are known.
struct Resize {
    op: &'static str,
    mode: InterpolateMode,
    spatial: usize,
    align_corners: bool,
    antialias: bool,
    scales: Factors,
}

impl Resize {
    /// The shape of the result, and the filter of each dimension that changes.
    #[track_caller]
    fn plan(&self, shape: &[usize], size: &IntList, dtype: DType) -> Result<(Sizes, Vec<Axis>)> {
        let op = self.op;
        let spatial = self.spatial;
        ensure!(
            shape.len() == spatial + 2,
            Shape,
            op,
            "expected {} dimensions, but the shape is {shape:?}",
            spatial + 2
        );
        ensure!(!shape[1..].contains(&0), Shape, op, "only the batch may be empty, but the shape is {shape:?}");
        let sizes = size.per_dim(op, "the size", spatial, usize::from(self.mode != Area))?;
        let scales = self.scales.per_dim(op, spatial)?;
        let step = |i: usize| self.step(shape[2 + i], sizes[i], scales[i]);
        let shrinks = (0..spatial).all(|i| step(i) >= 1.0);
        let mut axes = Vec::new();
        for (i, (&inputs, &outputs)) in shape[2..].iter().zip(&sizes).enumerate() {
            let step = step(i);
            let align_corners = self.align_corners;
            let filter = match self.mode {
                // PyTorch ignores the scale where an image's size is kept or doubled, and works in f32.
                Nearest if spatial == 2 && (outputs == inputs || outputs == 2 * inputs) => {
                    Filter::Nearest { step: inputs as f64 / outputs as f64, centered: false }
                }
                Nearest | NearestExact => {
                    let step = if spatial == 2 || dtype != DType::F64 { f64::from(step as f32) } else { step };
                    Filter::Nearest { step, centered: self.mode == NearestExact }
                }
                Area => Filter::Average { windows: Windows::Adaptive, divisor: Divisor::Inputs },
                InterArea if shrinks => Filter::Coverage { step },
                InterArea => Filter::Straddle { step },
                _ if inputs == outputs && (self.antialias || dtype == DType::U8) => continue,
                Lanczos => Filter::Antialiased { step, curve: Curve::Lanczos },
                Bicubic if self.antialias => Filter::Antialiased { step, curve: Curve::CatmullRom },
                Bilinear if self.antialias => Filter::Antialiased { step, curve: Curve::Triangle },
                Bicubic => Filter::Cubic { step, align_corners },
                Linear | Bilinear | Trilinear => Filter::Linear { step, align_corners },
            };
            axes.push(Axis::new(2 + i, inputs, outputs, filter));
        }
        Ok(([&shape[..2], &sizes].concat().to_sizes(op)?, axes))
    }

    /// The distance between neighbouring outputs, measured in inputs.
    fn step(&self, inputs: usize, outputs: usize, scale: f64) -> f64 {
        match (self.align_corners, outputs) {
            (true, 1) => 0.0,
            (true, _) => (inputs - 1) as f64 / (outputs - 1) as f64,
            // The bound keeps positions finite in f32, however small the scale.
            _ if scale > 0.0 => (1.0 / scale).min(1e18),
            // Inverting twice rounds as OpenCV does.
            _ if self.mode == InterArea => 1.0 / (outputs as f64 / inputs as f64),
            _ => inputs as f64 / outputs as f64,
        }
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, size: &IntList) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [x]) {
            return self.forward(&scope.cast(x)?, size);
        }
        let op = self.op;
        let dtype = x.dtype();
        let (_, axes) = self.plan(x.shape(), size, dtype)?;
        if dtype.is_inexact() || matches!(self.mode, Nearest | NearestExact) {
            return x.resampled(op, axes);
        }
        let is_image = dtype == DType::U8 && self.spatial == 2 && self.mode != Area;
        ensure!(is_image, DType, op, "the mode {:?} is not defined for {dtype}", self.mode);
        // PyTorch rounds to bytes after each dimension, the last first, except in OpenCV's mode.
        let mut y = x.clone();
        for axes in axes.rchunks(if self.mode == InterArea { 2 } else { 1 }) {
            let axes = axes.iter().map(|&axis| Axis { fixed_point: self.mode != InterArea, ..axis }).collect();
            let raised = y.to(DType::F64)?.resampled(op, axes)?.add(0.5)?;
            y = raised.gt(255)?.where_cond(255, raised.relu()?)?.to(DType::U8)?;
        }
        Ok(y)
    }

    #[track_caller]
    fn backward(&self, grad: &Tensor, size: &IntList, input_size: &IntList) -> Result<Tensor> {
        let op = self.op;
        let dtype = grad.dtype();
        let found = grad.shape();
        let (shape, axes) = self.plan(&input_size.sizes(op)?, size, dtype)?;
        ensure!(*found == *shape, Shape, op, "the gradient has shape {found:?}, but the output has {shape:?}");
        ensure!(dtype.is_inexact(), DType, op, "a gradient cannot have dtype {dtype}");
        grad.resampled(op, axes.into_iter().map(Axis::transpose).collect())
    }
}

/// Declares an upsampler and its backward pass, each with and without options.
macro_rules! upsamplers {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident, $backward:ident, $backward_with:ident =
            $mode:ident($spatial:literal $(, $align:ident)?);)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            $(#[doc = concat!(
                "\n\nWith `", stringify!($align), "`, the centres of the corner pixels coincide, and not their outer edges."
            )])?
            #[track_caller]
            pub fn $name(&self, output_size: impl Ints $(, $align: bool)?) -> Result<Tensor> {
                self.$with(output_size, $($align,)? |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with explicit scales.")]
            #[track_caller]
            pub fn $with(
                &self,
                output_size: impl Ints,
                $($align: bool,)?
                options: impl FnOnce(UpsampleOptions) -> UpsampleOptions,
            ) -> Result<Tensor> {
                let options = options(Default::default());
                let resize = options.resize(stringify!($name), $mode, $spatial, false $(|| $align)?);
                resize.forward(self, &output_size.to_list())
            }

            #[doc = concat!(
                "The gradient of [`", stringify!($name), "`](Self::", stringify!($name), ")'s input, from this one ",
                "of its output. `input_size` is the input's whole shape; `output_size` has only the spatial sizes."
            )]
            #[track_caller]
            pub fn $backward(&self, output_size: impl Ints, input_size: impl Shape $(, $align: bool)?) -> Result<Tensor> {
                self.$backward_with(output_size, input_size, $($align,)? |o| o)
            }

            #[doc = concat!("[`", stringify!($backward), "`](Self::", stringify!($backward), ") with explicit scales.")]
            #[track_caller]
            pub fn $backward_with(
                &self,
                output_size: impl Ints,
                input_size: impl Shape,
                $($align: bool,)?
                options: impl FnOnce(UpsampleOptions) -> UpsampleOptions,
            ) -> Result<Tensor> {
                let options = options(Default::default());
                let resize = options.resize(stringify!($backward), $mode, $spatial, false $(|| $align)?);
                resize.backward(self, &output_size.to_list(), &input_size.to_list())
            }
        )*}
    };
}

impl UpsampleOptions {
    fn resize(self, op: &'static str, mode: InterpolateMode, spatial: usize, align_corners: bool) -> Resize {
        Resize { op, mode, spatial, align_corners, antialias: false, scales: self.scales }
    }
}

upsamplers! {
    //! # Upsampling

    /// Resizes `[batch, channels, width]`, of any dtype: output `i` is input `floor(i * inputs / outputs)`.
    upsample_nearest1d, upsample_nearest1d_with, upsample_nearest1d_backward, upsample_nearest1d_backward_with =
        Nearest(1);
    /// Resizes `[batch, channels, height, width]`, of any dtype, by repeating or dropping rows and columns.
    upsample_nearest2d, upsample_nearest2d_with, upsample_nearest2d_backward, upsample_nearest2d_backward_with =
        Nearest(2);
    /// Resizes `[batch, channels, depth, height, width]`, of any dtype, by repeating or dropping slices.
    upsample_nearest3d, upsample_nearest3d_with, upsample_nearest3d_backward, upsample_nearest3d_backward_with =
        Nearest(3);
    /// Resizes `[batch, channels, width]` by blending two neighbours.
    upsample_linear1d, upsample_linear1d_with, upsample_linear1d_backward, upsample_linear1d_backward_with =
        Linear(1, align_corners);
    /// Resizes `[batch, channels, height, width]` by blending 2 × 2 neighbours. It takes `u8` images too.
    upsample_bilinear2d, upsample_bilinear2d_with, upsample_bilinear2d_backward, upsample_bilinear2d_backward_with =
        Bilinear(2, align_corners);
    /// Resizes `[batch, channels, height, width]` by a cubic through 4 × 4 neighbours. The result can overshoot the
    /// input's range; a `u8` one is clamped.
    upsample_bicubic2d, upsample_bicubic2d_with, upsample_bicubic2d_backward, upsample_bicubic2d_backward_with =
        Bicubic(2, align_corners);
    /// Resizes `[batch, channels, depth, height, width]` by blending 2 × 2 × 2 neighbours.
    upsample_trilinear3d, upsample_trilinear3d_with, upsample_trilinear3d_backward, upsample_trilinear3d_backward_with =
        Trilinear(3, align_corners);
}

/// # Interpolation
impl Tensor {
    /// Applies filters that are known to fit.
    #[track_caller]
    pub(crate) fn resampled(&self, op: &'static str, axes: Vec<Axis>) -> Result<Tensor> {
        if axes.is_empty() { Ok(self.clone()) } else { apply(op, Resample(axes), [self.clone()]) }
    }

    /// Resizes the one to three spatial dimensions of `[batch, channels, ..]`, up or down.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[[0.0f32, 4.0]]])?;
    /// let y = x.interpolate(|o| o.scale_factor(2).mode(InterpolateMode::Linear))?;
    /// assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 4.0]);
    /// assert_eq!(x.upsample_linear1d(3, true)?.to_vec::<f32>()?, [0.0, 2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("upsample"))]
    #[track_caller]
    pub fn interpolate(&self, options: impl FnOnce(InterpolateOptions) -> InterpolateOptions) -> Result<Tensor> {
        options(Default::default()).interpolate(self)
    }
}

impl InterpolateOptions {
    #[track_caller]
    fn interpolate(self, x: &Tensor) -> Result<Tensor> {
        let Self { size, scale_factor, mode, align_corners, recompute_scale_factor, antialias } = self;
        let op = "interpolate";
        let shape = x.shape();
        let spatial = x.dim().saturating_sub(2);
        let fits = match mode {
            Nearest | NearestExact | Area => (1..=3).contains(&spatial),
            Linear => spatial == 1,
            Bilinear | Bicubic | Lanczos | InterArea => spatial == 2,
            Trilinear => spatial == 3,
        };
        ensure!(fits, Shape, op, "the mode {mode:?} does not fit {shape:?}, which has {spatial} spatial dimensions");
        let has_corners = !matches!(mode, Nearest | NearestExact | Area | InterArea);
        ensure!(mode != Lanczos || align_corners != Some(true), Argument, op, "the mode {mode:?} cannot align corners");
        ensure!(has_corners || align_corners.is_none(), Argument, op, "the mode {mode:?} does not take align_corners");
        let can_widen = matches!(mode, Bilinear | Bicubic | Lanczos);
        ensure!(can_widen || !antialias, Argument, op, "the mode {mode:?} does not take antialias");
        ensure!(mode != Lanczos || antialias, Argument, op, "the mode {mode:?} needs antialias");
        let size = match (size, scale_factor.0.is_empty()) {
            (Some(_), true) if recompute_scale_factor => bail!(Argument, op, "there is no scale_factor to recompute"),
            (Some(size), true) => size,
            (None, false) => {
                let scaled = scale_factor.per_dim(op, spatial)?.into_iter().zip(&shape[2..]);
                IntList(scaled.map(|(factor, &size)| (size as f64 * factor) as i64).collect())
            }
            _ => bail!(Argument, op, "exactly one of size and scale_factor must be set"),
        };
        let scales = if recompute_scale_factor { Factors::default() } else { scale_factor };
        Resize { op, mode, spatial, align_corners: align_corners == Some(true), antialias, scales }.forward(x, &size)
    }
}
