//! Convolution over one to three dimensions, and its two gradients, in the real floating-point dtypes.
//!
//! Images are `[batch, channels, ..]` and weights `[out channels, in channels / groups, ..]`. Any strides will do.
//! Images are returned channels-last and are quickest so; weights are quickest in [`weight_order`].
//!
//! The usual method is an implicit matrix product (`direct`): output pixels are rows, output channels are columns,
//! and the sum runs over the filter's taps and the input channels. The micro-kernel reads the windows where they lie,
//! so no "im2col" matrix is built. A transposed convolution is split into phases, each an ordinary one. Filters of
//! 3 by 3 with many channels use `winograd`, and groups of one channel use `sliding` or `depthwise`. With few output
//! channels, `planar` puts pixels in the lanes of its vectors. An image that is one window takes a plain matrix product,
//! and `trim` leaves out the taps that meet only padding.

mod blocking;
mod depthwise;
mod direct;
mod panels;
mod patch;
mod planar;
mod sliding;
mod trim;
mod views;
mod weight;
mod winograd;
use tapegrad_core::ops::conv::{ConvKernels, Geometry};

use crate::epilogue::Epilogue;
use crate::matmul::pairs;
use crate::{Array, Buffer, Cpu, DType, Layout, Real, Result, Sizes, matmul, threads};
use views::{Channels, Correlation, Filter, Image, lift};

/// An odd channel count is padded with a zero to make [pairs]. With fewer channels than this, pairs save too little.
const FEWEST_PAIRED_CHANNELS: usize = 4;

/// The memory order of a weight that needs the least copying: taps outermost, output channels innermost.
pub fn weight_order(rank: usize) -> Sizes {
    (2..rank).chain([1, 0]).collect()
}

impl ConvKernels<Buffer> for Cpu {
    fn conv(
        self,
        x: &Array,
        weight: &Array,
        bias: Option<&Array>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array> {
        conv_then(x, weight, bias, geometry, shape, &mut None)
    }

    fn conv_transpose(
        self,
        y: &Array,
        weight: &Array,
        bias: Option<&Array>,
        geometry: &Geometry,
        shape: &[usize],
    ) -> Result<Array> {
        let run = if y.dtype == DType::F64 { convolve::<f64> } else { convolve::<f32> };
        run(y, weight, bias, geometry, shape, true, &mut None)?.cast(y.dtype)
    }

    fn conv_weight(self, x: &Array, y: &Array, geometry: &Geometry, shape: &[usize], order: &[usize]) -> Result<Array> {
        let run = if x.dtype == DType::F64 { weight_gradient::<f64> } else { weight_gradient::<f32> };
        run(x, y, geometry, shape)?.arranged(x.dtype, order)
    }
}

/// A convolution with an epilogue, for which `x` must be `f32` or `f64`.
pub(crate) fn conv_then(
    x: &Array,
    weight: &Array,
    bias: Option<&Array>,
    geometry: &Geometry,
    shape: &[usize],
    epilogue: &mut Epilogue<'_>,
) -> Result<Array> {
    let run = if x.dtype == DType::F64 { convolve::<f64> } else { convolve::<f32> };
    run(x, weight, bias, geometry, shape, false, epilogue)?.cast(x.dtype)
}

/// A convolution or its transpose, computed in `T`.
fn convolve<T: Real>(
    source: &Array,
    weight: &Array,
    bias: Option<&Array>,
    geometry: &Geometry,
    shape: &[usize],
    transposed: bool,
    epilogue: &mut Epilogue<'_>,
) -> Result<Array> {
    let allocate = || Array::allocate(T::DTYPE, Layout::channels_last(shape), false);
    if Layout::count(shape)? == 0 {
        return allocate();
    }
    if let Some([left, right]) = single_window(source, weight, geometry, shape, transposed)? {
        return Ok(matmul::matmul(&left, &right, bias)?.view(Layout::channels_last(shape)));
    }
    let bias_array = bias.map(|bias| bias.arranged(T::DTYPE, &[0])).transpose()?;
    let bias = bias_array.as_ref().map(|bias| &bias.data::<T>()[..shape[1]]);
    if source.numel() == 0 || weight.numel() == 0 {
        let mut out = allocate()?;
        threads::for_chunks(out.data_mut(), shape[1], |_, pixel| match bias {
            Some(bias) => pixel.copy_from_slice(bias),
            None => pixel.fill(T::zero()),
        });
        return Ok(out);
    }
    let kernel = &weight.shape()[2..];
    let groups = geometry.groups;
    let phases = match transposed {
        false => vec![Correlation::forward(geometry, kernel, shape)],
        true => Correlation::phases(geometry, kernel, source.shape(), shape)?,
    };
    let weight = weight.reshape(&[weight.shape()[0], weight.shape()[1], kernel.iter().product()])?;
    let inputs = source.shape()[1] / groups;
    if groups == 1 && phases.len() == 1 && winograd::wins(T::DTYPE, inputs, shape[1], &phases[0]) {
        let weight = weight.cast(T::DTYPE)?;
        if !winograd::is_sparse(&Filter::new(&weight, 1, transposed)) {
            let source = channels_last(source, T::DTYPE)?;
            return winograd::correlate(&source, &weight, transposed, bias_array.as_ref(), &phases[0], shape);
        }
    }
    // Planning takes time in proportion to the sides, so a result that is too large must be refused first.
    let mut out = allocate()?;
    if let Some(planes) = planar::plan::<T>(source, &phases, Channels { groups, inputs, outputs: shape[1] / groups }) {
        let source = source.cast(T::DTYPE)?;
        let weight = weight.cast(T::DTYPE)?;
        let filter = Filter::new(&weight, groups, transposed);
        planar::correlate(Image::new(&source), filter, bias, &phases, planes, &mut out)?;
        return Ok(out);
    }
    let phases = trim::without_padding(phases, lift(source.shape(), 1))?;
    let paired =
        pairs::applies(source.dtype) && inputs >= FEWEST_PAIRED_CHANNELS && (groups == 1 || inputs.is_multiple_of(2));
    let source = factor::<T>(source, 1, paired)?;
    let weight = factor::<T>(&weight, usize::from(!transposed), paired)?;
    let source = Image { paired, ..Image::new(&source) };
    let filter = Filter::new(&weight, groups, transposed);
    direct::correlate(source, filter, bias, &phases, &mut out, epilogue)?;
    Ok(out)
}

/// The factors of a plain product, if each image is just one window, as after global pooling. With so few results,
/// packing the weight would take longer than multiplying by it.
fn single_window(
    source: &Array,
    weight: &Array,
    geometry: &Geometry,
    shape: &[usize],
    transposed: bool,
) -> Result<Option<[Array; 2]>> {
    let is_one_window = shape[2..].iter().chain(&geometry.dilation).all(|&size| size == 1)
        && source.shape()[2..] == weight.shape()[2..]
        && geometry.padding.iter().all(|&size| size == 0);
    if !is_one_window || geometry.groups != 1 || source.numel() == 0 {
        return Ok(None);
    }
    // The terms are taken in the order in which the weight has them.
    let weight = weight.view(weight.layout.transpose(0, usize::from(transposed)));
    let order: Sizes = [0].into_iter().chain(weight.layout.order().into_iter().filter(|&dim| dim != 0)).collect();
    let matrix = |x: &Array| x.view(x.layout.permute(&order)).reshape(&[x.shape()[0], x.numel() / x.shape()[0]]);
    Ok(Some([matrix(source)?, matrix(&weight)?.transpose_if(true)]))
}

/// The gradient of the weight, computed in `T`.
fn weight_gradient<T: Real>(x: &Array, y: &Array, geometry: &Geometry, shape: &[usize]) -> Result<Array> {
    let empty = x.numel() == 0 || y.numel() == 0;
    let pointwise =
        shape[2..].iter().chain(&geometry.stride).all(|&size| size == 1) && x.shape()[2..] == y.shape()[2..];
    if pointwise && geometry.padding.iter().all(|&size| size == 0) && geometry.groups == 1 && !empty {
        return pointwise_weight_gradient(x, y)?.transpose_if(true).reshape(shape);
    }
    let allocate = || Array::allocate(T::DTYPE, Layout::ordered(shape, &weight_order(shape.len())), empty);
    if empty || shape.contains(&0) {
        return allocate();
    }
    let whole = Correlation::forward(geometry, &shape[2..], y.shape());
    if geometry.groups == 1
        && winograd::wins(T::DTYPE, shape[1], shape[0], &whole)
        && let Some(out) =
            winograd::gradient(&channels_last(x, T::DTYPE)?, &channels_last(y, T::DTYPE)?, &whole, shape)?
    {
        return Ok(out);
    }
    if let Some(out) = trim::gradient_by_taps(x, y, geometry, shape)? {
        return Ok(out);
    }
    let mut out = allocate()?;
    let channels = Channels { groups: geometry.groups, inputs: shape[1], outputs: shape[0] / geometry.groups };
    if let Some(planes) = planar::plan::<T>(x, &[whole], channels) {
        let images = [x.cast(T::DTYPE)?, y.cast(T::DTYPE)?];
        if planar::gradient::<T>(images.each_ref().map(Image::new), &whole, channels, planes, out.data_mut())? {
            return Ok(out);
        }
    }
    // The sums run over pixels and samples, and it is samples that are paired.
    let paired = pairs::applies(x.dtype) && x.shape()[0] > 1 && (geometry.groups == 1 || shape[1] > 1);
    let x = factor::<T>(x, 0, paired)?;
    let y = factor::<T>(y, 0, paired)?;
    let whole = Correlation::forward(geometry, &shape[2..], y.shape());
    weight::gradient(Image::<T> { paired, ..Image::new(&x) }, Image::new(&y), &whole, channels, out.data_mut())?;
    Ok(out)
}

/// The gradient of a 1 by 1 filter, as `[inputs, outputs]`. It is one matrix product, which sums over all pixels.
fn pointwise_weight_gradient(x: &Array, y: &Array) -> Result<Array> {
    let channels_by_pixels = |x: &Array| {
        let order: Sizes = [1, 0].into_iter().chain(2..x.layout.rank()).collect();
        let x = channels_last(x, x.dtype)?;
        x.view(x.layout.permute(&order)).reshape(&[x.shape()[1], x.numel() / x.shape()[1]])
    };
    matmul::matmul_transposed([&channels_by_pixels(x)?, &channels_by_pixels(y)?], [false, true], None)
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
