//! Sampling at arbitrary positions.

use crate::ops::prelude::*;

choices!(SampleMode { "bilinear" => Bilinear, "nearest" => Nearest, "bicubic" => Bicubic });
choices!(SamplePadding { "zeros" => Zeros, "border" => Border, "reflection" => Reflection });

bindings! {
    [Functional] {
        grid_sample(
            input: Tensor, grid: Tensor, mode: Option<SampleMode>, padding_mode: Option<SamplePadding>,
            align_corners: Option<bool>,
        ) => input.grid_sample_with(grid, given!(mode, padding_mode, align_corners));
        affine_grid(theta: Tensor, size: Vec<i64>, align_corners: Option<bool>) =>
            theta.affine_grid_with(size, given!(align_corners));
    }
}
