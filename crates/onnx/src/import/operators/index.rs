//! Gathering, scattering, sorting and selecting.

use tapegrad_tensor::ops::Combine;
use tapegrad_tensor::{DType, Result, Tensor};

use super::{along, operators, positions};
use crate::format::require;
use crate::import::call::{Call, axis};

operators! {
    "Gather" ("axis") => |call| gather(call);
    "GatherElements" ("axis") => |call| {
        let [x, indices] = call.inputs()?;
        let dim = call.axis("axis", 0, &x)?;
        x.gather(dim, from_start(&indices, x.shape()[dim])?)
    };
    "GatherND" ("batch_dims") => |call| gather_nd(call);
    "Scatter" ("axis") => |call| scatter_elements(call);
    "ScatterElements" ("axis reduction") => |call| scatter_elements(call);
    "ScatterND" ("reduction") => |call| scatter_nd(call);
    "TensorScatter" ("axis mode") => |call| tensor_scatter(call);
    "NonZero" => |call| call.input(0)?.nonzero()?.t();
    "Compress" ("axis") => |call| {
        let (x, dim) = along_axis_or_flat(call)?;
        x.index_select(dim, call.input(1)?.nonzero()?.ravel()?)
    };
    "TopK" ("axis largest sorted") => |call| {
        let largest = call.flag("largest", true)?;
        let top = call.input(0)?.topk_with(call.number::<i64>(1)?, call.int("axis", -1)?, |o| o.largest(largest))?;
        Ok(vec![top.values, top.indices])
    };
    "Unique" ("axis sorted") => |call| unique(call);
    "ReverseSequence" ("batch_axis time_axis") => |call| {
        let [x, lengths] = call.inputs()?;
        reversed(&x, &lengths, call.axis("time_axis", 0, &x)?, call.axis("batch_axis", 1, &x)?)
    };
}

/// Indices that may count from the end, as positions from the start.
fn from_start(indices: &Tensor, size: usize) -> Result<Tensor> {
    let indices = indices.to(DType::I64)?;
    indices.lt(0)?.where_cond(indices.add(size)?, &indices)
}

fn gather(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let dim = call.axis("axis", 0, &x)?;
    // Picking one size out of a shape is most of all gathers, and a view does for it.
    if call.unmoved(1).is_some_and(|indices| indices.dim() == 0 && indices.device().is_cpu()) {
        return x.select(dim, call.number::<i64>(1)?);
    }
    let indices = call.input(1)?;
    let picked = x.index_select(dim, from_start(&indices, x.shape()[dim])?.ravel()?)?;
    picked.reshape([&x.shape()[..dim], indices.shape(), &x.shape()[dim + 1..]].concat())
}

/// The positions that tuples of indices name, once the `batch` dimensions and those that they index are made one. It
/// also gives `x` in that form.
fn flat_places(x: &Tensor, indices: &Tensor, batch: usize) -> Result<(Tensor, Tensor)> {
    let depth = indices.size(-1)?;
    let fits = batch < indices.dim() && batch + depth <= x.dim() && x.shape()[..batch] == indices.shape()[..batch];
    require!(fits, "the indices {:?} do not fit the data {:?}", indices.shape(), x.shape());
    let tuples = &indices.shape()[..indices.dim() - 1];
    let batch_shape: Vec<_> = (0..tuples.len()).map(|dim| if dim < batch { tuples[dim] } else { 1 }).collect();
    let mut places = positions(batch_shape.iter().product(), x)?.reshape(batch_shape)?.broadcast_to(tuples)?;
    for (part, &size) in x.shape()[batch..batch + depth].iter().enumerate() {
        // Looking an index up checks it, where a sum could stray into the next row unnoticed.
        let checked = positions(size, x)?.index_select(0, from_start(&indices.select(-1, part)?, size)?.ravel()?)?;
        places = places.mul(size)?.add(checked.reshape(tuples)?)?;
    }
    let (indexed, rest) = x.shape().split_at(batch + depth);
    Ok((x.reshape([&[indexed.iter().product()], rest].concat())?, places))
}

fn gather_nd(call: &Call<'_>) -> Result<Tensor> {
    let [x, indices] = call.inputs()?;
    let (rows, places) = flat_places(&x, &indices, call.int("batch_dims", 0)? as usize)?;
    rows.index_select(0, places.ravel()?)?.reshape([places.shape(), &rows.shape()[1..]].concat())
}

fn scatter(call: &Call<'_>, x: &Tensor, dim: usize, indices: Tensor, updates: Tensor) -> Result<Tensor> {
    use Combine::*;
    let reductions = [
        ("none", None),
        ("add", Some(Sum)),
        ("mul", Some(Prod)),
        ("max", Some(Amax)),
        ("min", Some(Amin)),
        ("mean", Some(Mean)),
    ];
    match call.choice("reduction", &reductions)? {
        Some(reduction) => x.scatter_reduce(dim, indices, updates, reduction),
        None => x.scatter(dim, indices, updates),
    }
}

fn scatter_elements(call: &Call<'_>) -> Result<Tensor> {
    let [x, indices, updates] = call.inputs()?;
    let dim = call.axis("axis", 0, &x)?;
    scatter(call, &x, dim, from_start(&indices, x.shape()[dim])?, updates)
}

fn scatter_nd(call: &Call<'_>) -> Result<Tensor> {
    let [x, indices, updates] = call.inputs()?;
    let (rows, places) = flat_places(&x, &indices, 0)?;
    let shape = [&[places.numel()], &rows.shape()[1..]].concat();
    let places = places.reshape([&[places.numel()], &vec![1; rows.dim() - 1][..]].concat())?.broadcast_to(&shape)?;
    scatter(call, &rows, 0, places, updates.reshape(shape)?)?.reshape(x.shape())
}

fn tensor_scatter(call: &Call<'_>) -> Result<Tensor> {
    let [cache, update] = call.inputs()?;
    let dim = call.axis("axis", -2, &cache)?;
    let mut places = along(&positions(update.size(dim)?, &cache)?, dim, cache.dim())?;
    if let Some(starts) = call.optional(2)? {
        places = places.add(along(&starts, 0, cache.dim())?)?;
    }
    if call.choice("mode", &[("linear", false), ("circular", true)])? {
        places = places.remainder(cache.shape()[dim])?;
    }
    cache.scatter(dim, places.broadcast_to(update.shape())?, update)
}

/// The first input and the `axis`, or without one the input as a vector.
fn along_axis_or_flat(call: &Call<'_>) -> Result<(Tensor, usize)> {
    let x = call.input(0)?;
    match call.optional_int("axis")? {
        Some(dim) => Ok((x.clone(), axis(dim, x.dim())?)),
        None => Ok((x.ravel()?, 0)),
    }
}

fn unique(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let (x, dim) = along_axis_or_flat(call)?;
    let found = x.unique_with(|o| o.dim(dim))?;
    if call.flag("sorted", true)? {
        return Ok(vec![found.values, found.indices, found.inverse, found.counts]);
    }
    let order = found.indices.argsort(0)?;
    let inverse = order.argsort(0)?.index_select(0, found.inverse)?;
    Ok(vec![
        found.values.index_select(dim, &order)?,
        found.indices.index_select(0, &order)?,
        inverse,
        found.counts.index_select(0, order)?,
    ])
}

/// Each sequence with its first `lengths` steps in reverse, and its padding in place.
pub(super) fn reversed(x: &Tensor, lengths: &Tensor, time: usize, batch: usize) -> Result<Tensor> {
    let steps = along(&positions(x.shape()[time], x)?, time, x.dim())?;
    let lengths = along(&lengths.to(DType::I64)?, batch, x.dim())?;
    let sources = steps.lt(&lengths)?.where_cond(lengths.sub(1)?.sub(&steps)?, &steps)?;
    x.gather(time, sources.broadcast_to(x.shape())?)
}
