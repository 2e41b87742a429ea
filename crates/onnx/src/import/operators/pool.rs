//! Pooling, over any number of dimensions.

use tapegrad_tensor::{DType, Keep, Result, Tensor, iinfo};

use super::conv::{Windows, spatial};
use super::shape::{padded, sizes_of};
use super::{operators, positions, widened};
use crate::import::call::{Call, given};

operators! {
    "MaxPool" ("auto_pad ceil_mode dilations kernel_shape pads storage_order strides") => |call| max_pool(call);
    "AveragePool" ("auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides") => |call| average_pool(call);
    "LpPool" ("auto_pad ceil_mode dilations kernel_shape p pads strides") => |call| {
        let pool = Pool::new(call)?;
        p_norm(call, |powers| pool.sums(&padded(powers, &pool.sides, 0)?))
    };
    "GlobalMaxPool" => |call| over_image(&call.input(0)?, |x, dims| x.amax(dims));
    "GlobalAveragePool" => |call| over_image(&call.input(0)?, |x, dims| x.mean(dims));
    "GlobalLpPool" ("p") => |call| p_norm(call, |powers| over_image(powers, |x, dims| x.sum(dims)));
    "MaxUnpool" ("kernel_shape pads strides") => |call| unpool(call);
}

struct Pool {
    windows: Windows,
    /// The padding, with what the last window of `ceil_mode` overhangs.
    sides: Vec<[i64; 2]>,
}

impl Pool {
    fn new(call: &Call<'_>) -> Result<Self> {
        let sizes = spatial(&call.input(0)?);
        let windows = Windows::new(call, given(call.ints("kernel_shape")?, "kernel_shape")?, &sizes)?;
        let mut sides = windows.pads.clone();
        if call.flag("ceil_mode", false)? && call.text("auto_pad")?.is_none_or(|mode| mode == "NOTSET") {
            for (dim, [before, after]) in sides.iter_mut().enumerate() {
                let stride = windows.strides[dim];
                let slack = sizes[dim] + *before + *after - windows.reach(dim);
                let overhang = (-slack).rem_euclid(stride);
                // No window starts in the padding at the end.
                *after += if slack + overhang < sizes[dim] + *before { overhang } else { 0 };
            }
        }
        Ok(Self { windows, sides })
    }

    /// The windows of a padded image, each as a vector in the last dimension.
    fn gathered(&self, x: &Tensor) -> Result<Tensor> {
        self.windows.view(x)?.flatten(x.dim(), -1)
    }

    /// The sum of each window of a padded image.
    fn sums(&self, x: &Tensor) -> Result<Tensor> {
        let Windows { kernel, strides, dilations, .. } = &self.windows;
        match kernel.len() {
            2 if dilations == &[1, 1] => x.avg_pool2d_with(kernel, |o| o.stride(strides).divisor_override(1)),
            _ => self.windows.view(x)?.sum((x.dim()..x.dim() + kernel.len()).collect::<Vec<_>>()),
        }
    }
}

fn max_pool(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let pool = Pool::new(call)?;
    let larger = match iinfo(x.dtype()) {
        Ok(range) => padded(&x, &pool.sides, range.min)?,
        Err(_) => padded(&x, &pool.sides, f64::NEG_INFINITY)?,
    };
    let Windows { kernel, strides, dilations, .. } = &pool.windows;
    if !call.wants(1) && kernel.len() == 2 && x.is_floating_point() {
        return Ok(vec![larger.max_pool2d_with(kernel, |o| o.stride(strides).dilation(dilations))?]);
    }
    let best = pool.gathered(&larger)?.max(-1)?;
    let mut places = positions(x.numel(), &x)?.reshape(x.shape())?;
    if call.flag("storage_order", false)? {
        let order: Vec<usize> = (0..2).chain((2..x.dim()).rev()).collect();
        places = places.reshape(x.permute(&order)?.shape())?.permute(order)?;
    }
    let places = pool.gathered(&padded(&places, &pool.sides, -1)?)?.gather(-1, best.indices.unsqueeze(-1)?)?;
    Ok(vec![best.values, places.squeeze(-1)?])
}

fn average_pool(call: &Call<'_>) -> Result<Tensor> {
    let input = call.input(0)?;
    let x = widened(&input)?;
    let pool = Pool::new(call)?;
    let inside = x.new_ones([&[1, 1], &spatial(&x)[..]].concat())?;
    let counted = padded(&inside, &pool.windows.pads, i64::from(call.flag("count_include_pad", false)?))?;
    let overhang = pool.sides.iter().zip(&pool.windows.pads).map(|(sides, pads)| [0, sides[1] - pads[1]]);
    let counts = pool.sums(&padded(&counted, &overhang.collect::<Vec<_>>(), 0)?)?;
    pool.sums(&padded(&x, &pool.sides, 0)?)?.div(counts)?.to(input.dtype())
}

fn p_norm(call: &Call<'_>, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let x = call.input(0)?;
    let p = call.count("p", Some(2))? as f64;
    sum(&widened(&x)?.abs()?.pow(p)?)?.pow(p.recip())?.to(x.dtype())
}

fn over_image(x: &Tensor, reduce: fn(&Tensor, Keep<Vec<usize>>) -> Result<Tensor>) -> Result<Tensor> {
    if x.dim() <= 2 { Ok(x.clone()) } else { reduce(x, Keep((2..x.dim()).collect())) }
}

fn unpool(call: &Call<'_>) -> Result<Tensor> {
    let [x, places] = call.inputs()?;
    let windows = Windows::new(call, given(call.ints("kernel_shape")?, "kernel_shape")?, &spatial(&x))?;
    let mut shape = sizes_of(&x);
    for (dim, size) in shape[2..].iter_mut().enumerate() {
        *size = (*size - 1).saturating_mul(windows.strides[dim]) + windows.kernel[dim]
            - windows.pads[dim].iter().sum::<i64>();
    }
    let shape = call.values::<i64>(2)?.unwrap_or(shape);
    x.new_zeros(&shape)?.ravel()?.scatter(0, places.to(DType::I64)?.ravel()?, x.ravel()?)?.reshape(&shape)
}
