//! The shape rules of convolution, resampling and pooling.

use tapegrad_core::DType;
use tapegrad_core::ops::conv::{Conv, ConvPart, Geometry};
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::resample::Axis;

use super::{Signature, require, with_optional};
use crate::Tensor;

/// The sizes of the images need not agree with the geometry, as whatever lies outside an image counts as zero.
pub(super) fn conv(conv: &Conv, inputs: &[Tensor]) -> Option<Signature> {
    let ([first, second], bias) = with_optional(inputs)?;
    let [input, weight, output] = match conv.result {
        ConvPart::Input => [&conv.shape, second.shape(), first.shape()],
        ConvPart::Weight => [first.shape(), &conv.shape, second.shape()],
        ConvPart::Output => [first.shape(), second.shape(), &conv.shape],
    };
    let Geometry { stride, padding, dilation, groups } = &conv.geometry;
    let dims = stride.len();
    require((1..=3).contains(&dims) && padding.len() == dims && dilation.len() == dims)?;
    require(!stride.contains(&0) && !dilation.contains(&0))?;
    require([input, weight, output].iter().all(|shape| shape.len() == 2 + dims))?;

    let &[batch, in_channels] = input.first_chunk()?;
    let &[out_channels, group_channels] = weight.first_chunk()?;
    require(output[..2] == [batch, out_channels])?;
    require(out_channels.checked_rem(*groups)? == 0 && group_channels.checked_mul(*groups)? == in_channels)?;

    let dtype = first.dtype();
    require(dtype.is_floating_point() && second.dtype() == dtype)?;
    let fits =
        |bias: &Tensor| conv.result != ConvPart::Weight && Signature::new(&[conv.shape[1]], dtype).describes(bias);
    bias.is_none_or(fits).then(|| Signature::new(&conv.shape, dtype))
}

pub(super) fn resample(axes: &[Axis], x: &Tensor) -> Option<Signature> {
    let mut output = Signature::of(x);
    for (position, axis) in axes.iter().enumerate() {
        let is_distinct = axes[..position].iter().all(|earlier| earlier.dim != axis.dim);
        require(is_distinct && *x.shape().get(axis.dim)? == axis.transpose().result_size())?;
        output = output.with_size(axis.dim, axis.result_size())?;
    }
    Some(output)
}

pub(super) fn max_pool(windows: &[Windows], sizes: &[usize], x: &Tensor) -> Option<[Signature; 2]> {
    require(windows.len() == sizes.len())?;
    let values = Signature::of(x).with_last(sizes.len(), sizes)?;
    Some([values.clone(), values.with_dtype(DType::I64)])
}

pub(super) fn max_pool_backward(
    windows: &[Windows],
    sizes: &[usize],
    [grad, indices]: &[Tensor; 2],
) -> Option<Signature> {
    require(windows.len() == sizes.len() && Signature::of(grad).with_dtype(DType::I64).describes(indices))?;
    Signature::of(grad).with_last(sizes.len(), sizes)
}

pub(super) fn unfold_backward(windows: &Tensor, dim: usize, len: usize, step: usize) -> Option<Signature> {
    let (&size, leading) = windows.shape().split_last()?;
    require(*leading.get(dim)? == len.checked_sub(size)?.checked_div(step)? + 1)?;
    Signature::new(leading, windows.dtype()).with_size(dim, len)
}
