//! `interpolate`, and the upsamplers with ATen's signatures.

use crate::ops::prelude::*;

choices!(InterpolateMode {
    "nearest" => Nearest,
    "nearest-exact" => NearestExact,
    "linear" => Linear,
    "bilinear" => Bilinear,
    "bicubic" => Bicubic,
    "trilinear" => Trilinear,
    "lanczos" => Lanczos,
    "area" => Area,
    "inter-area" => InterArea,
});

/// A float, or a sequence of them.
struct Floats;

arguments! {
    Floats => Vec<f64>, "_float | Sequence[_float]",
        |value| Vec::<f64>::extract(value).or_else(|| Some(vec![f64::extract(value)?]));
}

/// The table, given each upsampler's four functions, its `align_corners` if it has one, and its scales. A scale of
/// 0 is none.
macro_rules! with_upsamplers {
    ($($name:ident, $with:ident, $backward:ident, $backward_with:ident ($($align:ident)?) [$($scale:ident),*];)*) => {
        bindings! {
            [Top] {$(
                $name(input: Tensor, output_size: Ints, $($align: bool,)? $($scale: f64 = 0.0),*) =>
                    input.$with(output_size, $($align,)? |o| o.scales([$($scale),*]));
                $backward(
                    grad_output: Tensor, output_size: Ints, input_size: Ints, $($align: bool,)? $($scale: f64 = 0.0),*
                ) => grad_output.$backward_with(output_size, input_size, $($align,)? |o| o.scales([$($scale),*]));
            )*}
            [Functional] {
                interpolate(
                    input: Tensor, size: Option<Ints>, scale_factor: Option<Floats>, mode: Option<InterpolateMode>,
                    align_corners: Option<bool>, recompute_scale_factor: Option<bool>, antialias: Option<bool>,
                ) => input.interpolate(given!(size, scale_factor, mode, align_corners, recompute_scale_factor, antialias));
            }
        }
    };
}

with_upsamplers! {
    upsample_nearest1d, upsample_nearest1d_with, upsample_nearest1d_backward, upsample_nearest1d_backward_with
        () [scales];
    upsample_nearest2d, upsample_nearest2d_with, upsample_nearest2d_backward, upsample_nearest2d_backward_with
        () [scales_h, scales_w];
    upsample_nearest3d, upsample_nearest3d_with, upsample_nearest3d_backward, upsample_nearest3d_backward_with
        () [scales_d, scales_h, scales_w];
    upsample_linear1d, upsample_linear1d_with, upsample_linear1d_backward, upsample_linear1d_backward_with
        (align_corners) [scales];
    upsample_bilinear2d, upsample_bilinear2d_with, upsample_bilinear2d_backward, upsample_bilinear2d_backward_with
        (align_corners) [scales_h, scales_w];
    upsample_bicubic2d, upsample_bicubic2d_with, upsample_bicubic2d_backward, upsample_bicubic2d_backward_with
        (align_corners) [scales_h, scales_w];
    upsample_trilinear3d, upsample_trilinear3d_with, upsample_trilinear3d_backward, upsample_trilinear3d_backward_with
        (align_corners) [scales_d, scales_h, scales_w];
}
