//! Convolution over one to three dimensions, and its two gradients, in the real floating-point dtypes.
//!
//! Images are `[batch, channels, ..]` and weights `[out channels, in channels / groups, ..]`. Any strides will do.
//! Images are returned channels-last and are quickest so; weights are quickest in [`weight_order`].

mod depthwise;
mod direct;
mod patch;
mod views;
mod weight;
mod winograd;
use tapegrad_core::ops::conv::Geometry;

use crate::matmul::pairs;
use crate::{Array, DType, Layout, Real, Result, Sizes, matmul, threads};
use views::{Correlation, Filter, Image};

/// The memory order of a weight that needs the least copying: taps outermost, output channels innermost.
pub fn weight_order(rank: usize) -> Sizes {
    (2..rank).chain([1, 0]).collect()
}

/// Convolves `x` and adds `bias`, `[out channels]`. The result has `shape`.
pub fn conv(x: &Array, weight: &Array, bias: Option<&Array>, geometry: &Geometry, shape: &[usize]) -> Result<Array> {
    let run = if x.dtype == DType::F64 { image::<f64> } else { image::<f32> };
    run(x, weight, bias, geometry, shape, false)?.cast(x.dtype)
}

/// The adjoint of [`conv`] in its input, which has `shape`: a transposed convolution. `bias` is added.
pub fn conv_transpose(
    y: &Array,
    weight: &Array,
    bias: Option<&Array>,
    geometry: &Geometry,
    shape: &[usize],
) -> Result<Array> {
    let run = if y.dtype == DType::F64 { image::<f64> } else { image::<f32> };
    run(y, weight, bias, geometry, shape, true)?.cast(y.dtype)
}

/// The adjoint of [`conv`] in its weight, which has `shape`. The result's dimensions are nested in `order`.
pub fn conv_weight(x: &Array, y: &Array, geometry: &Geometry, shape: &[usize], order: &[usize]) -> Result<Array> {
    let run = if x.dtype == DType::F64 { weight::<f64> } else { weight::<f32> };
    run(x, y, geometry, shape)?.arranged(x.dtype, order)
}

fn image<T: Real>(
    source: &Array,
    weight: &Array,
    bias: Option<&Array>,
    geometry: &Geometry,
    shape: &[usize],
    transposed: bool,
) -> Result<Array> {
    let mut out = Array::allocate(T::DTYPE, Layout::channels_last(shape), false)?;
    if out.numel() == 0 {
        return Ok(out);
    }
    let bias = bias.map(|bias| bias.arranged(T::DTYPE, &[0])).transpose()?;
    let bias = bias.as_ref().map(|bias| &bias.data::<T>()[..shape[1]]);
    if source.numel() == 0 || weight.numel() == 0 {
        threads::for_chunks(out.data_mut(), shape[1], |_, pixel| match bias {
            Some(bias) => pixel.copy_from_slice(bias),
            None => pixel.fill(T::zero()),
        });
        return Ok(out);
    }
    let (kernel, groups) = (&weight.shape()[2..], geometry.groups);
    let phases = match transposed {
        false => vec![Correlation::forward(geometry, kernel, shape)],
        true => Correlation::phases(geometry, kernel, shape)?,
    };
    let weight = weight.reshape(&[weight.shape()[0], weight.shape()[1], kernel.iter().product()])?;
    let inputs = source.shape()[1] / groups;
    if groups == 1 && phases.len() == 1 && winograd::wins(T::DTYPE, inputs, shape[1], &phases[0]) {
        let weight = weight.cast(T::DTYPE)?;
        let filter = Filter::new(&weight, 1, transposed);
        if !winograd::is_sparse(&filter) {
            let source = channels_last(source, T::DTYPE)?;
            winograd::correlate(&source, filter, bias.map(bytemuck::cast_slice), &phases[0], &mut out)?;
            return Ok(out);
        }
    }
    let paired = pairs::applies(source.dtype) && inputs >= 4 && (groups == 1 || inputs.is_multiple_of(2));
    let (source, weight) = (factor::<T>(source, 1, paired)?, factor::<T>(&weight, usize::from(!transposed), paired)?);
    let (source, filter) = (Image { paired, ..Image::new(&source) }, Filter::new(&weight, groups, transposed));
    direct::correlate(source, filter, bias, &phases, &mut out)?;
    Ok(out)
}

fn weight<T: Real>(x: &Array, y: &Array, geometry: &Geometry, shape: &[usize]) -> Result<Array> {
    let empty = x.numel() == 0 || y.numel() == 0;
    let pointwise =
        shape[2..].iter().chain(&geometry.stride).all(|&size| size == 1) && x.shape()[2..] == y.shape()[2..];
    if pointwise && geometry.padding.iter().all(|&size| size == 0) && geometry.groups == 1 && !empty {
        let pixels = |x: &Array| {
            let order: Sizes = [1, 0].into_iter().chain(2..shape.len()).collect();
            let x = channels_last(x, x.dtype)?;
            x.view(x.layout.permute(&order)).reshape(&[x.shape()[1], x.numel() / x.shape()[1]])
        };
        let product = matmul::matmul_transposed([&pixels(x)?, &pixels(y)?], [false, true], None)?;
        return product.view(product.layout.transpose(0, 1)).reshape(shape);
    }
    let mut out = Array::allocate(T::DTYPE, Layout::ordered(shape, &weight_order(shape.len())), empty)?;
    if empty || out.numel() == 0 {
        return Ok(out);
    }
    let whole = Correlation::forward(geometry, &shape[2..], y.shape());
    if geometry.groups == 1
        && winograd::wins(T::DTYPE, shape[1], shape[0], &whole)
        && winograd::gradient(&channels_last(x, T::DTYPE)?, &channels_last(y, T::DTYPE)?, &whole, out.data_mut())?
    {
        return Ok(out);
    }
    // The sums run over pixels and samples, and it is samples that are paired.
    let paired = pairs::applies(x.dtype) && x.shape()[0] > 1 && (geometry.groups == 1 || shape[1] > 1);
    let (x, y) = (factor::<T>(x, 0, paired)?, factor::<T>(y, 0, paired)?);
    let whole = Correlation::forward(geometry, &shape[2..], y.shape());
    weight::gradient(Image::<T> { paired, ..Image::new(&x) }, Image::new(&y), &whole, geometry.groups, out.data_mut())?;
    Ok(out)
}

/// `x` as the micro-kernel takes it, for sums along `dim`.
fn factor<T: Real>(x: &Array, dim: usize, paired: bool) -> Result<Array> {
    if paired { pairs::paired(x, dim) } else { x.cast(T::DTYPE) }
}

/// `x` as `dtype`, with its channels adjacent.
fn channels_last(x: &Array, dtype: DType) -> Result<Array> {
    match x.layout.strides[1] {
        1 => x.cast(dtype),
        _ => x.arranged(dtype, &Layout::channels_last(x.shape()).order()),
    }
}
