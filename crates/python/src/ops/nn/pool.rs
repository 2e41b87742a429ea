//! Pooling and unpooling.

use crate::ops::prelude::*;

/// An output size, in which `None` keeps the input's.
struct OutputSize;

arguments! {
    OutputSize => Vec<Option<i64>>, "_int | Sequence[_int | None]",
        |value| Vec::<Option<i64>>::extract(value).or_else(|| Some(vec![Some(i64::extract(value)?)]));
}

fn sizes(input: &Tensor, wanted: Vec<Option<i64>>) -> Result<Vec<i64>> {
    let dims = -(wanted.len() as i64)..;
    dims.zip(wanted).map(|(dim, size)| size.map_or_else(|| Ok(input.size(dim)? as i64), Ok)).collect()
}

fn with_indices(Selected { values, indices, .. }: Selected) -> Value {
    (values, indices).into_value()
}

/// The table, given the functions of each rank.
macro_rules! with_ranks {
    ($($max:ident = $max_with:ident, $max_indices:ident, $avg:ident = $avg_with:ident, $lp:ident = $lp_with:ident,
        $adaptive_max:ident = $adaptive_max_indices:ident, $adaptive_avg:ident, $unpool:ident = $unpool_with:ident;)*) => {
        bindings! {
            [Functional] {$(
                $max(
                    input: Tensor, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>,
                    dilation: Option<Ints>, ceil_mode: Option<bool>, return_indices: bool = false,
                ) => match return_indices {
                    true => input.$max_indices(kernel_size, given!(stride, padding, dilation, ceil_mode))
                        .map(with_indices),
                    false => input.$max_with(kernel_size, given!(stride, padding, dilation, ceil_mode))
                        .map(Tensor::into_value),
                };
                $avg(
                    input: Tensor, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>,
                    ceil_mode: Option<bool>, count_include_pad: Option<bool>, divisor_override: Option<i64>,
                ) => input.$avg_with(kernel_size, given!(stride, padding, ceil_mode, count_include_pad, divisor_override));
                $lp(input: Tensor, norm_type: f64, kernel_size: Ints, stride: Option<Ints>, ceil_mode: Option<bool>) =>
                    input.$lp_with(norm_type, kernel_size, given!(stride, ceil_mode));
                $adaptive_max(input: Tensor, output_size: OutputSize, return_indices: bool = false) =>
                    match return_indices {
                        true => input.$adaptive_max_indices(sizes(&input, output_size)?).map(with_indices),
                        false => input.$adaptive_max(sizes(&input, output_size)?).map(Tensor::into_value),
                    };
                $adaptive_avg(input: Tensor, output_size: OutputSize) => input.$adaptive_avg(sizes(&input, output_size)?);
                $unpool(
                    input: Tensor, indices: Tensor, kernel_size: Ints, stride: Option<Ints>, padding: Option<Ints>,
                    output_size: Option<Ints>,
                ) => input.$unpool_with(indices, kernel_size, given!(stride, padding, output_size));
            )*}
        }
    };
}

with_ranks! {
    max_pool1d = max_pool1d_with, max_pool1d_with_indices, avg_pool1d = avg_pool1d_with,
        lp_pool1d = lp_pool1d_with, adaptive_max_pool1d = adaptive_max_pool1d_with_indices,
        adaptive_avg_pool1d, max_unpool1d = max_unpool1d_with;
    max_pool2d = max_pool2d_with, max_pool2d_with_indices, avg_pool2d = avg_pool2d_with,
        lp_pool2d = lp_pool2d_with, adaptive_max_pool2d = adaptive_max_pool2d_with_indices,
        adaptive_avg_pool2d, max_unpool2d = max_unpool2d_with;
    max_pool3d = max_pool3d_with, max_pool3d_with_indices, avg_pool3d = avg_pool3d_with,
        lp_pool3d = lp_pool3d_with, adaptive_max_pool3d = adaptive_max_pool3d_with_indices,
        adaptive_avg_pool3d, max_unpool3d = max_unpool3d_with;
}
