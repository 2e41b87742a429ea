//! Linear quantization. Integer products are exact: they are taken in f64, which holds all their sums.

use tapegrad_tensor::{DType, Result, Tensor, iinfo};

use super::conv::convolve;
use super::{along, operators, positions, widened};
use crate::import::call::{Call, checked};

operators! {
    "QuantizeLinear" ("axis block_size output_dtype precision saturate") fixed [1] => |call| quantize_linear(call);
    "DequantizeLinear" ("axis block_size output_dtype") fixed [1] => |call| dequantize_linear(call);
    "DynamicQuantizeLinear" => |call| dynamic(call);
    "MatMulInteger" => |call| {
        centred(call, 0, 2, -2)?.matmul(centred(call, 1, 3, -1)?)?.to(DType::I64)?.to(DType::I32)
    };
    "ConvInteger" ("auto_pad dilations group kernel_shape pads strides") => |call| {
        convolve(call, &centred(call, 0, 2, 1)?, &centred(call, 1, 3, 0)?, None)?.to(DType::I64)?.to(DType::I32)
    };
    "QLinearMatMul" fixed [1, 4, 6] => |call| {
        requantize(call, &centred(call, 0, 2, -2)?.matmul(centred(call, 3, 5, -1)?)?, [-2, -1])
    };
    "QLinearConv" ("auto_pad dilations group kernel_shape pads strides") fixed [1, 4, 6] => |call| {
        let bias = call.optional(8)?.map(|bias| bias.to(DType::F64)).transpose()?;
        requantize(call, &convolve(call, &centred(call, 0, 2, 1)?, &centred(call, 3, 5, 0)?, bias)?, [1, 1])
    };
}

/// A scale or a zero point in a form that broadcasts to `x`. A vector runs along `dim`.
fn per_slice(values: &Tensor, x: &Tensor, dim: i64) -> Result<Tensor> {
    match values.dim() {
        _ if values.numel() == 1 => values.reshape(()),
        1 => along(values, dim.rem_euclid(x.dim().max(1) as i64) as usize, x.dim()),
        _ => Ok(values.clone()),
    }
}

/// The same along the node's `axis`, where each value may stand for a block.
fn spread(call: &Call<'_>, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let block = checked("block_size", call.int("block_size", 0)?, 0)?;
    if values.numel() == 1 {
        return values.reshape(());
    }
    let dim = call.axis("axis", 1, x)?;
    if block == 0 {
        per_slice(values, x, dim as i64)
    } else {
        values.index_select(dim, positions(x.shape()[dim], x)?.floor_divide(block)?)
    }
}

/// Rounds to the nearest level, and saturates.
fn levels(scaled: &Tensor, zero: Option<Tensor>, dtype: DType) -> Result<Tensor> {
    let range = iinfo(dtype)?;
    let rounded = widened(scaled)?.round()?;
    zero.map_or(Ok(rounded.clone()), |zero| rounded.add(zero))?.clamp(range.min as f64, range.max as f64)?.to(dtype)
}

fn quantize_linear(call: &Call<'_>) -> Result<Tensor> {
    let [x, scale] = call.inputs()?;
    let zero = call.optional(2)?;
    let dtype = zero.as_ref().map(Tensor::dtype).or(call.dtype("output_dtype")?).unwrap_or(DType::U8);
    let precision = call.dtype("precision")?.unwrap_or(scale.dtype());
    let scaled = x.to(precision)?.div(spread(call, &scale.to(precision)?, &x)?)?;
    levels(&scaled, zero.map(|zero| spread(call, &zero, &x)).transpose()?, dtype)
}

fn dequantize_linear(call: &Call<'_>) -> Result<Tensor> {
    let [x, scale] = call.inputs()?;
    let mut levels = x.to(DType::F32)?;
    if let Some(zero) = call.optional(2)? {
        levels = levels.sub(spread(call, &zero, &x)?)?;
    }
    levels.mul(spread(call, &scale, &x)?)?.to(call.dtype("output_dtype")?.unwrap_or(scale.dtype()))
}

fn dynamic(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let least = x.amin(..)?.clamp_max(0)?;
    let scale = x.amax(..)?.clamp_min(0)?.sub(&least)?.div(u8::MAX)?;
    let scale = scale.masked_fill(scale.eq(0)?, 1)?;
    let zero = levels(&least.neg()?.div(&scale)?, None, DType::U8)?;
    Ok(vec![levels(&x.div(&scale)?, Some(zero.clone()), DType::U8)?, scale, zero])
}

/// The input at `index` less the zero point at `zero`, a vector of which runs along `dim`.
fn centred(call: &Call<'_>, index: usize, zero: usize, dim: i64) -> Result<Tensor> {
    let x = call.input(index)?.to(DType::F64)?;
    call.optional(zero)?.map_or(Ok(x.clone()), |zero| x.sub(per_slice(&zero, &x, dim)?))
}

/// Quantizes the sums of a product. `dims` are those that vectors of its two factors' scales run along.
fn requantize(call: &Call<'_>, sums: &Tensor, dims: [i64; 2]) -> Result<Tensor> {
    let scale = |index, dim| per_slice(&call.input(index)?.to(DType::F64)?, sums, dim);
    let factor = scale(1, dims[0])?.mul(scale(4, dims[1])?)?.div(scale(6, dims[0])?)?;
    let zero = call.input(7)?;
    levels(&sums.mul(factor)?, Some(per_slice(&zero, sums, dims[0])?), zero.dtype())
}
