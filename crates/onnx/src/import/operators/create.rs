//! New tensors. Those that follow from shapes alone are made on the CPU.

use tapegrad_tensor::{DType, Result, Tensor};

use super::{along, operators, positions};
use crate::format::{refuse, require};
use crate::import::call::{Call, axis, checked, given};

operators! {
    "Constant" ("value value_float value_floats value_int value_ints") => |call| constant(call);
    "ConstantOfShape" ("value") => |call| filled(call);
    "Range" ("stash_type") fixed [0, 1, 2] => |call| range(call);
    "EyeLike" ("dtype k") => |call| eye_like(call);
    "OneHot" ("axis") fixed [0, 1] => |call| one_hot(call);
    // Draws come from tapegrad's generator, and not from a `seed`.
    "RandomNormal" ("dtype mean scale seed shape") => |call| normal(call, &of_shape(call)?);
    "RandomNormalLike" ("dtype mean scale seed") => |call| normal(call, &like_input(call)?);
    "RandomUniform" ("dtype high low seed shape") => |call| uniform(call, &of_shape(call)?);
    "RandomUniformLike" ("dtype high low seed") => |call| uniform(call, &like_input(call)?);
    "Bernoulli" ("dtype seed") => |call| {
        let p = call.input(0)?;
        p.rand_like()?.lt(&p)?.to(call.dtype("dtype")?.unwrap_or(p.dtype()))
    };
    "Multinomial" ("dtype sample_size seed") => |call| {
        let count = call.count("sample_size", Some(1))?;
        let draws = call.input(0)?.softmax(-1)?.multinomial_with(count, |o| o.replacement(true))?;
        draws.to(call.dtype("dtype")?.unwrap_or(DType::I32))
    };
}

fn constant(call: &Call<'_>) -> Result<Tensor> {
    if let Some(tensor) = call.tensor("value")? {
        Ok(tensor.clone())
    } else if let Some(value) = call.optional_float("value_float")? {
        Tensor::new(value as f32)
    } else if let Some(values) = call.floats("value_floats")? {
        Tensor::new(values)?.to(DType::F32)
    } else if let Some(value) = call.optional_int("value_int")? {
        Tensor::new(value)
    } else {
        Tensor::new(given(call.ints("value_ints")?, "value")?)
    }
}

fn filled(call: &Call<'_>) -> Result<Tensor> {
    let shape = call.list(0)?;
    require!(shape.iter().all(|&size| size >= 0), "the shape {shape:?} has a negative size");
    call.tensor("value")?.map_or_else(|| Tensor::new(0f32), |value| value.reshape(()))?.broadcast_to(shape)
}

fn range(call: &Call<'_>) -> Result<Tensor> {
    let dtype = given(call.unmoved(0), "start")?.dtype();
    if dtype.is_integer() {
        let [start, limit, delta] = [call.number::<i64>(0)?, call.number(1)?, call.number(2)?];
        let limit = if delta > 0 { limit.max(start) } else { limit.min(start) };
        return Tensor::arange_with(limit, |o| o.start(start).step(delta).dtype(dtype));
    }
    let [start, limit, delta] = [call.number::<f64>(0)?, call.number(1)?, call.number(2)?];
    let count = ((limit - start) / delta).ceil();
    if !count.is_finite() {
        refuse!("the range from {start} to {limit} by {delta} has no end");
    }
    Tensor::arange_with(count.max(0.0) as i64, |o| o.dtype(DType::F64))?.mul(delta)?.add(start)?.to(dtype)
}

fn eye_like(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let [rows, columns] = x.dims()?;
    let is_on_diagonal = positions(columns, &x)?.sub(positions(rows, &x)?.unsqueeze(1)?)?.eq(call.int("k", 0)?)?;
    is_on_diagonal.to(call.dtype("dtype")?.unwrap_or(x.dtype()))
}

fn one_hot(call: &Call<'_>) -> Result<Tensor> {
    let indices = call.input(0)?.to(DType::I64)?;
    let depth = checked("depth", call.number::<f64>(1)? as i64, 1)?;
    let [off, on] = call.input(2)?.unbind_array(0)?;
    let dim = axis(call.int("axis", -1)?, indices.dim() + 1)?;
    let indices = indices.lt(0)?.where_cond(indices.add(depth)?, &indices)?.unsqueeze(dim)?;
    indices.eq(along(&positions(depth as usize, &indices)?, dim, indices.dim())?)?.where_cond(on, off)
}

/// A tensor without memory of its own, whose shape, dtype and device a draw takes.
fn of_shape(call: &Call<'_>) -> Result<Tensor> {
    Tensor::new(0f32)?
        .to(call.dtype("dtype")?.unwrap_or(DType::F32))?
        .broadcast_to(given(call.ints("shape")?, "shape")?)
}

fn like_input(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    x.new_zeros(())?.to(call.dtype("dtype")?.unwrap_or(x.dtype()))?.broadcast_to(x.shape())
}

fn normal(call: &Call<'_>, like: &Tensor) -> Result<Tensor> {
    like.randn_like()?.mul(call.float("scale", 1.0)?)?.add(call.float("mean", 0.0)?)
}

fn uniform(call: &Call<'_>, like: &Tensor) -> Result<Tensor> {
    let low = call.float("low", 0.0)?;
    like.rand_like()?.mul(call.float("high", 1.0)? - low)?.add(low)
}
