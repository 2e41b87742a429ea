//! Convolutions, and the sliding windows that they share with pooling.

use tapegrad_tensor::ops::{ConvOptions, ConvTransposeOptions};
use tapegrad_tensor::{DType, Result, Tensor};

use super::shape::{padded, sizes_of};
use super::{along, operators, positions};
use crate::format::{refuse, require};
use crate::import::call::{Call, checked};

operators! {
    "Conv" ("auto_pad dilations group kernel_shape pads strides") => |call| {
        convolve(call, &call.input(0)?, &call.input(1)?, call.optional(2)?)
    };
    "ConvTranspose" ("auto_pad dilations group kernel_shape output_padding output_shape pads strides") => |call| transposed(call);
    "CausalConvWithState" ("activation dilation") => |call| causal(call);
    "DeformConv" ("dilations group kernel_shape offset_group pads strides") => |call| deformable(call);
    "Col2Im" ("dilations pads strides") => |call| col2im(call);
}

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    /// An odd element goes at the end if this is true, and otherwise at the start.
    Same(bool),
}

/// How a window moves over the dimensions after the batch and the channels.
pub(super) struct Windows {
    pub kernel: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    /// Before and after each dimension.
    pub pads: Vec<[i64; 2]>,
    auto_pad: AutoPad,
}

impl Windows {
    /// The windows as the attributes give them, with no automatic padding yet.
    fn as_given(call: &Call<'_>, kernel: &[i64]) -> Result<Self> {
        let rank = kernel.len();
        let pads = call.sizes("pads", 2 * rank, 0)?;
        let modes = [
            ("NOTSET", AutoPad::Explicit),
            ("VALID", AutoPad::Explicit),
            ("SAME_UPPER", AutoPad::Same(true)),
            ("SAME_LOWER", AutoPad::Same(false)),
        ];
        Ok(Self {
            kernel: kernel.iter().map(|&size| checked("kernel", size, 1)).collect::<Result<_>>()?,
            strides: call.sizes("strides", rank, 1)?,
            dilations: call.sizes("dilations", rank, 1)?,
            pads: (0..rank).map(|dim| [pads[dim], pads[rank + dim]]).collect(),
            auto_pad: call.choice("auto_pad", &modes)?,
        })
    }

    /// The windows over an image of these `sizes`.
    pub(super) fn new(call: &Call<'_>, kernel: &[i64], sizes: &[i64]) -> Result<Self> {
        require!(
            !kernel.is_empty() && kernel.len() == sizes.len(),
            "the kernel {kernel:?} does not fit an image of {sizes:?}"
        );
        let mut windows = Self::as_given(call, kernel)?;
        if let AutoPad::Same(is_upper) = windows.auto_pad {
            for (dim, &size) in sizes.iter().enumerate() {
                let stride = windows.strides[dim];
                let total = ((size + stride - 1) / stride - 1) * stride + windows.reach(dim) - size;
                windows.pads[dim] = halves(total.max(0), is_upper);
            }
        }
        Ok(windows)
    }

    /// The distance from a window's first element to just after its last.
    pub(super) fn reach(&self, dim: usize) -> i64 {
        (self.kernel[dim] - 1) * self.dilations[dim] + 1
    }

    /// A view of an image that is padded already, as `[.., windows.., kernel..]`.
    pub(super) fn view(&self, x: &Tensor) -> Result<Tensor> {
        let first = x.dim() - self.kernel.len();
        (0..self.kernel.len()).try_fold(x.clone(), |x, dim| {
            x.unfold(first + dim, self.reach(dim), self.strides[dim])?
                .slice_with(-1, .., |o| o.step(self.dilations[dim]))
        })
    }
}

fn halves(total: i64, is_upper: bool) -> [i64; 2] {
    let smaller = total.div_euclid(2);
    if is_upper { [smaller, total - smaller] } else { [total - smaller, smaller] }
}

/// The sizes after the first two.
pub(super) fn spatial(x: &Tensor) -> Vec<i64> {
    sizes_of(x).split_off(x.dim().min(2))
}

pub(super) fn convolve(call: &Call<'_>, x: &Tensor, weight: &Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    let windows = Windows::new(call, &spatial(weight), &spatial(x))?;
    let even: Vec<i64> = windows.pads.iter().map(|&[before, after]| before.min(after)).collect();
    let uneven: Vec<_> = windows.pads.iter().zip(&even).map(|(pads, even)| pads.map(|pad| pad - even)).collect();
    let x = padded(x, &uneven, 0)?;
    let groups = call.count("group", Some(1))?;
    let options = |o: ConvOptions| {
        o.bias(bias).stride(&windows.strides).dilation(&windows.dilations).padding(&even).groups(groups)
    };
    match even.len() {
        1 => x.conv1d_with(weight, options),
        2 => x.conv2d_with(weight, options),
        3 => x.conv3d_with(weight, options),
        rank => refuse!("it has {rank} spatial dimensions, and the limit is 3"),
    }
}

fn transposed(call: &Call<'_>) -> Result<Tensor> {
    let [x, weight] = call.inputs()?;
    let sizes = spatial(&x);
    let rank = sizes.len();
    require!(weight.dim() == x.dim(), "the weight {:?} does not fit the input {:?}", weight.shape(), x.shape());
    let windows = Windows::as_given(call, &spatial(&weight))?;
    let extra = call.sizes("output_padding", rank, 0)?;
    let asked = call.ints("output_shape")?.map(|shape| &shape[shape.len().saturating_sub(rank)..]);
    require!(asked.is_none_or(|shape| shape.len() == rank), "its output_shape must have {rank} sizes");

    // What is cut from each end of the whole result. A negative amount adds zeros.
    let mut cuts = Vec::new();
    for dim in 0..rank {
        let whole =
            (sizes[dim] - 1).saturating_mul(windows.strides[dim]).saturating_add(windows.reach(dim) + extra[dim]);
        let [before, after] = match (asked, windows.auto_pad) {
            (Some(shape), mode) => match whole - checked("output_shape", shape[dim], 0)? {
                total @ ..0 => [0, total],
                total => halves(total, mode == AutoPad::Same(true)),
            },
            (None, AutoPad::Same(is_upper)) => {
                halves(whole - sizes[dim].saturating_mul(windows.strides[dim]), is_upper)
            }
            (None, AutoPad::Explicit) => windows.pads[dim],
        };
        cuts.push([before, after - extra[dim]]);
    }
    let even: Vec<i64> = cuts.iter().map(|&[before, after]| before.min(after).max(0)).collect();
    let uneven: Vec<_> = cuts.iter().zip(&even).map(|(cuts, even)| cuts.map(|cut| even - cut)).collect();
    let groups = call.count("group", Some(1))?;
    let options =
        |o: ConvTransposeOptions| o.stride(&windows.strides).dilation(&windows.dilations).padding(&even).groups(groups);
    let y = match rank {
        1 => x.conv_transpose1d_with(weight, options)?,
        2 => x.conv_transpose2d_with(weight, options)?,
        3 => x.conv_transpose3d_with(weight, options)?,
        rank => refuse!("it has {rank} spatial dimensions, and the limit is 3"),
    };
    with_bias(padded(&y, &uneven, 0)?, call.optional(2)?)
}

fn with_bias(y: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
    bias.map_or(Ok(y.clone()), |bias| y.add(along(&bias, 1, y.dim())?))
}

fn causal(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let [x, weight] = call.inputs()?;
    let [batch, channels, len] = x.dims()?;
    let dilation = call.count("dilation", Some(1))?;
    let history = (checked("kernel", weight.size(2)? as i64, 1)? - 1) * dilation;
    let past = call.optional(3)?.map_or_else(|| x.new_zeros([batch as i64, channels as i64, history]), Ok)?;
    require!(past.size(2)? as i64 == history, "its state {:?} must have {history} steps", past.shape());
    let whole = Tensor::cat([past, x.clone()], 2)?;
    let bias = call.optional(2)?;
    let y =
        if len == 0 { x } else { whole.conv1d_with(weight, |o| o.bias(bias).dilation(dilation).groups(channels))? };
    let is_gated = call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(vec![if is_gated { y.silu()? } else { y }, whole.slice(2, len..)?])
}

/// Samples each tap at its shifted place, and then convolves by a kernel of one tap. It is for two dimensions.
fn deformable(call: &Call<'_>) -> Result<Tensor> {
    let [x, weight, offsets] = call.inputs()?;
    let [batch, channels, height, width] = x.dims()?;
    let [outputs, _, kernel_height, kernel_width] = weight.dims()?;
    let [.., rows, columns] = offsets.dims::<4>()?;
    let windows = Windows::new(call, &spatial(&weight), &spatial(&x))?;
    let shifted_groups = call.count("offset_group", Some(1))? as usize;
    let taps = [kernel_height, kernel_width];
    let offsets = offsets.reshape([batch * shifted_groups, kernel_height, kernel_width, 2, rows, columns])?;

    // Each coordinate is `[samples, kernel height, kernel width, rows, columns]`, from -1 to 1. In f32 that
    // scaling would move a sample off its pixel.
    let coordinate = |dim: usize| {
        let tap = along(&positions(taps[dim], &x)?.mul(windows.dilations[dim])?, 1 + dim, 5)?;
        let corner = along(&positions([rows, columns][dim], &x)?.mul(windows.strides[dim])?, 3 + dim, 5)?;
        let place = offsets.select(3, dim)?.to(DType::F64)?.add(tap.add(corner)?.sub(windows.pads[dim][0])?)?;
        place.mul(2)?.add(1)?.div([height, width][dim])?.sub(1)
    };
    let grid = Tensor::stack([coordinate(1)?, coordinate(0)?], -1)?.flatten(1, 2)?.flatten(2, 3)?;
    let planes = x.reshape([batch * shifted_groups, channels / shifted_groups, height, width])?;
    let mut samples = planes.to(DType::F64)?.grid_sample(grid)?.to(x.dtype())?;
    if let Some(mask) = call.optional(4)? {
        samples =
            samples.mul(mask.reshape([batch * shifted_groups, 1, kernel_height * kernel_width, rows * columns])?)?;
    }
    let samples = samples.reshape([batch, channels * kernel_height * kernel_width, rows, columns])?;
    let groups = call.count("group", Some(1))?;
    let y = samples.conv2d_with(weight.reshape([outputs as i64, -1, 1, 1])?, |o| o.groups(groups))?;
    with_bias(y, call.optional(3)?)
}

fn col2im(call: &Call<'_>) -> Result<Tensor> {
    let columns = call.input(0)?;
    let image = call.list(1)?.into_iter().map(|size| checked("image_shape", size, 1)).collect::<Result<Vec<_>>>()?;
    let windows = Windows::new(call, &call.list(2)?, &image)?;
    let rank = image.len();
    let larger: Vec<i64> =
        image.iter().zip(&windows.pads).map(|(size, [before, after])| size + before + after).collect();
    let plane = Tensor::zeros_with(&larger, |o| o.like(&columns).dtype(DType::Bool))?.numel();
    // Where each tap of each window lies, with the taps outermost.
    let places = windows.view(&positions(plane, &columns)?.reshape(&larger)?)?;
    let places = places.permute((rank..2 * rank).chain(0..rank).collect::<Vec<_>>())?.ravel()?;
    let columns = columns.reshape([columns.size(0)? as i64, -1, places.numel() as i64])?;
    let [batch, channels, _] = columns.dims()?;
    let sums = columns.new_zeros([batch, channels, plane])?.index_add(2, places, &columns)?.unflatten(2, &larger)?;
    padded(&sums, &windows.pads.iter().map(|pads| pads.map(|pad| -pad)).collect::<Vec<_>>(), 0)
}
