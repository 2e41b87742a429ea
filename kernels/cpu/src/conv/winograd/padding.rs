//! The method for any numbers of channels: those that do not fill whole vectors are padded with zeros.

use super::{CHANNEL_UNIT, forward, weight};
use crate::conv::views::{Correlation, Filter};
use crate::conv::weight_order;
use crate::{Array, DType, Layout, Result, Sizes, Span, copy};

/// A convolution of the channels-last `source`, or its transpose. The weight is `[out, in, taps]`.
pub(in crate::conv) fn correlate(
    source: &Array,
    weight: &Array,
    transposed: bool,
    bias: Option<&Array>,
    whole: &Correlation,
    shape: &[usize],
) -> Result<Array> {
    let weight = padded(weight, &[0, 1])?;
    let bias = bias.map(|bias| padded(bias, &[0])).transpose()?;
    let mut out = Array::allocate(DType::F32, Layout::channels_last(&padded_shape(shape, &[1])), false)?;
    let filter = Filter::new(&weight, 1, transposed);
    forward::correlate(&padded(source, &[1])?, filter, bias.as_ref().map(Array::data), whole, &mut out)?;
    cropped(out, Layout::channels_last(shape))
}

/// The gradient of a weight of `shape`, or `None` if the method is not accurate for these values.
pub(in crate::conv) fn gradient(x: &Array, dy: &Array, whole: &Correlation, shape: &[usize]) -> Result<Option<Array>> {
    let order = weight_order(shape.len());
    let mut out = Array::allocate(DType::F32, Layout::ordered(&padded_shape(shape, &[0, 1]), &order), false)?;
    let is_accurate = weight::gradient(&padded(x, &[1])?, &padded(dy, &[1])?, whole, out.data_mut())?;
    is_accurate.then(|| cropped(out, Layout::ordered(shape, &order))).transpose()
}

fn padded_shape(shape: &[usize], dims: &[usize]) -> Sizes {
    let mut shape = Sizes::from_slice(shape);
    dims.iter().for_each(|&dim| shape[dim] = shape[dim].next_multiple_of(CHANNEL_UNIT));
    shape
}

fn spans(shape: &[usize]) -> Vec<Span> {
    shape.iter().map(|&size| Span::new(0, size)).collect()
}

fn padded(x: &Array, dims: &[usize]) -> Result<Array> {
    let shape = padded_shape(x.shape(), dims);
    if shape == x.layout.shape {
        return Ok(x.clone());
    }
    let mut larger = Array::allocate(x.dtype, Layout::ordered(&shape, &x.layout.order()), true)?;
    copy::assign(&mut larger, &spans(x.shape()), x)?;
    Ok(larger)
}

/// The first elements of each dimension, in this dense `layout`.
fn cropped(x: Array, layout: Layout) -> Result<Array> {
    if x.layout == layout {
        return Ok(x);
    }
    let part = x.view(x.layout.slice(&spans(&layout.shape)));
    Ok(copy::copy(&part, x.dtype, &layout.order())?.view(layout))
}
