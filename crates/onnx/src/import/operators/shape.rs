//! Operators that only move elements about.

use tapegrad_tensor::ops::PadMode;
use tapegrad_tensor::{Result, Scalar, Tensor};

use super::{operators, positions};
use crate::format::{refuse, require};
use crate::import::call::{Call, axis, checked, given};

operators! {
    "Shape" ("start end") => |call| shape(call);
    "Size" => |call| Tensor::new(given(call.unmoved(0), "input")?.numel() as i64);
    "Reshape" ("allowzero") => |call| reshape(call);
    "Flatten" ("axis") => |call| flatten(&call.input(0)?, call.int("axis", 1)?);
    "Squeeze" ("axes") => |call| squeeze(call);
    "Unsqueeze" ("axes") => |call| unsqueeze(call);
    "Transpose" ("perm") => |call| {
        let x = call.input(0)?;
        x.permute(call.ints("perm")?.map_or_else(|| (0..x.dim() as i64).rev().collect(), <[i64]>::to_vec))
    };
    "Expand" => |call| {
        let x = call.input(0)?;
        x.broadcast_to(tapegrad_tensor::ops::broadcast_shapes([sizes_of(&x), call.list(1)?])?)
    };
    "Tile" => |call| call.input(0)?.repeat(call.list(1)?);
    "Concat" ("axis") => |call| Tensor::cat(call.inputs_from(0)?, given(call.optional_int("axis")?, "axis")?);
    "Split" ("axis split num_outputs") => |call| split(call);
    "Slice" ("starts ends axes") => |call| slice(call);
    "Pad" ("mode pads value") fixed [2] => |call| pad(call);
    "CenterCropPad" ("axes") => |call| center_crop_pad(call);
    "Trilu" ("upper") => |call| {
        let diagonal = call.value::<i64>(1)?.unwrap_or(0);
        let x = call.input(0)?;
        if call.flag("upper", true)? { x.triu_with(|o| o.diagonal(diagonal)) } else { x.tril_with(|o| o.diagonal(diagonal)) }
    };
    "DepthToSpace" ("blocksize mode") => |call| depth_to_space(call);
    "SpaceToDepth" ("blocksize mode") => |call| space_to_depth(call);
}

pub(super) fn sizes_of(x: &Tensor) -> Vec<i64> {
    x.shape().iter().map(|&size| size as i64).collect()
}

/// A position that counts from the end if it is negative, moved into `least..=most`.
fn clamped(position: i64, size: i64, least: i64, most: i64) -> i64 {
    (if position < 0 { position.saturating_add(size) } else { position }).min(most).max(least)
}

fn shape(call: &Call<'_>) -> Result<Tensor> {
    let sizes = sizes_of(given(call.unmoved(0), "input")?);
    let rank = sizes.len() as i64;
    let start = clamped(call.int("start", 0)?, rank, 0, rank);
    let end = clamped(call.int("end", rank)?, rank, start, rank);
    Tensor::new(&sizes[start as usize..end as usize])
}

fn reshape(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let mut shape = call.list(1)?;
    if !call.flag("allowzero", false)? {
        for (dim, size) in shape.iter_mut().enumerate().filter(|(_, size)| **size == 0) {
            *size = x.size(dim)? as i64;
        }
    }
    x.reshape(shape)
}

/// A matrix whose columns run over the dimensions from `split` on.
pub(super) fn flatten(x: &Tensor, split: i64) -> Result<Tensor> {
    let split = if split == x.dim() as i64 { x.dim() } else { axis(split, x.dim())? };
    let (outer, inner) = x.shape().split_at(split);
    x.reshape([outer.iter().product::<usize>(), inner.iter().product()])
}

fn squeeze(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let Some(axes) = call.ints_or_input("axes", 1)?.filter(|axes| !axes.is_empty()) else { return x.squeeze(..) };
    for &dim in &axes {
        require!(x.size(dim)? == 1, "the axis {dim} of {:?} does not have size 1", x.shape());
    }
    x.squeeze(axes)
}

fn unsqueeze(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = given(call.ints_or_input("axes", 1)?, "axes")?;
    let mut dims = axes.iter().map(|&dim| axis(dim, x.dim() + axes.len())).collect::<Result<Vec<_>>>()?;
    dims.sort_unstable();
    require!(dims.is_sorted_by(|a, b| a < b), "the axes {axes:?} repeat");
    dims.into_iter().try_fold(x, |x, dim| x.unsqueeze(dim))
}

fn split(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let dim = call.axis("axis", 0, &x)?;
    if let Some(sizes) = call.ints_or_input("split", 1)? {
        return x.split_with_sizes(sizes, dim);
    }
    let size = x.shape()[dim];
    let each = size.div_ceil(call.output_count().max(1));
    (0..call.output_count()).map(|part| x.slice(dim, size.min(part * each)..size.min((part + 1) * each))).collect()
}

fn slice(call: &Call<'_>) -> Result<Tensor> {
    let starts = given(call.ints_or_input("starts", 1)?, "starts")?;
    let ends = given(call.ints_or_input("ends", 2)?, "ends")?;
    let axes = call.ints_or_input("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.values::<i64>(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in number"
    );
    (0..starts.len()).try_fold(call.input(0)?, |x, index| {
        let dim = axis(axes[index], x.dim())?;
        let size = x.shape()[dim] as i64;
        // No longer step picks anything else.
        let step = steps[index].clamp(-size - 1, size + 1);
        let (x, start, end) = match step {
            0 => refuse!("a step is zero"),
            1.. => (x, clamped(starts[index], size, 0, size), clamped(ends[index], size, 0, size)),
            _ => {
                let start = clamped(starts[index], size, 0, size - 1).min(size - 1);
                // As in ONNX Runtime, the largest integer means "as far as there are elements" in either direction.
                let is_open = [i32::MAX.into(), i64::MAX].contains(&ends[index]);
                let end = if is_open { -1 } else { clamped(ends[index], size, -1, size - 1) };
                (x.flip(dim)?, size - 1 - start, size - 1 - end)
            }
        };
        x.slice_with(dim, start..end.max(start), |o| o.step(step.abs()))
    })
}

/// Pads each dimension by `[before, after]` elements of `value`, or crops it where they are negative.
pub(super) fn padded(x: &Tensor, sides: &[[i64; 2]], value: impl Into<Scalar>) -> Result<Tensor> {
    if sides.iter().all(|side| *side == [0, 0]) {
        return Ok(x.clone());
    }
    let value: Scalar = value.into();
    let pad = |x: &Tensor, part: fn(i64, i64) -> i64| {
        x.pad_with(sides.iter().rev().flatten().map(|&side| part(side, 0)).collect::<Vec<_>>(), |o| o.value(value))
    };
    // What one end crops may reach into the padding of the other.
    let larger = pad(x, i64::max)?;
    if sides.iter().flatten().any(|&side| side < 0) { pad(&larger, i64::min) } else { Ok(larger) }
}

fn pad(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let pads = given(call.ints_or_input("pads", 1)?, "pads")?;
    let axes = call.values::<i64>(3)?.unwrap_or_else(|| (0..x.dim() as i64).collect());
    require!(pads.len() == 2 * axes.len(), "it has {} pads for {} axes", pads.len(), axes.len());
    let mut sides = vec![[0; 2]; x.dim()];
    for (index, &dim) in axes.iter().enumerate() {
        let side = |index: usize| checked("pads", pads[index], i32::MIN.into());
        sides[axis(dim, x.dim())?] = [side(index)?, side(axes.len() + index)?];
    }
    let modes = [
        ("constant", PadMode::Constant),
        ("edge", PadMode::Replicate),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Circular),
    ];
    match call.choice("mode", &modes)? {
        PadMode::Constant => {
            let value = call.unmoved(2).map(Tensor::to_scalars).transpose()?.and_then(|values| values.first().copied());
            padded(&x, &sides, value.unwrap_or(call.float("value", 0.0)?.into()))
        }
        mode => sides
            .iter()
            .enumerate()
            .filter(|(_, side)| **side != [0, 0])
            .try_fold(x, |x, (dim, &side)| continued(&x, dim, side, mode)),
    }
}

/// Continues one dimension by its own elements. Unlike PyTorch, ONNX lets the padding be longer than the dimension.
fn continued(x: &Tensor, dim: usize, [before, after]: [i64; 2], mode: PadMode) -> Result<Tensor> {
    // Cropping comes first.
    let size = x.shape()[dim] as i64 + before.min(0) + after.min(0);
    require!(size > 0, "a dimension of {} cannot be padded by {before} and {after}", x.shape()[dim]);
    let x = &x.narrow(dim, -before.min(0), size)?;
    let [before, after] = [before.max(0), after.max(0)];
    let places = positions((size + before + after) as usize, x)?.sub(before)?;
    let sources = match mode {
        PadMode::Circular => places.remainder(size)?,
        PadMode::Reflect if size > 1 => places.remainder(2 * (size - 1))?.sub(size - 1)?.abs()?.rsub(size - 1)?,
        _ => places.clamp(0, size - 1)?,
    };
    x.index_select(dim, sources)
}

fn center_crop_pad(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let sizes = call.list(1)?;
    let axes = call.ints("axes")?.map_or_else(|| (0..x.dim() as i64).collect(), <[i64]>::to_vec);
    require!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let mut sides = vec![[0; 2]; x.dim()];
    for (&dim, &size) in axes.iter().zip(&sizes) {
        let dim = axis(dim, x.dim())?;
        let growth = checked("shape", size, 0)? - x.shape()[dim] as i64;
        sides[dim] = [growth / 2, growth - growth / 2];
    }
    padded(&x, &sides, 0)
}

/// The side of a block, and whether a block's position is more significant in a channel's number than the depth is.
fn blocks(call: &Call<'_>) -> Result<(i64, bool)> {
    Ok((call.count("blocksize", None)?, call.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn depth_to_space(call: &Call<'_>) -> Result<Tensor> {
    let (side, is_depth_last) = blocks(call)?;
    let x = call.input(0)?;
    if is_depth_last { x.channel_shuffle(side * side)? } else { x }.pixel_shuffle(side)
}

fn space_to_depth(call: &Call<'_>) -> Result<Tensor> {
    let (side, is_depth_last) = blocks(call)?;
    let x = call.input(0)?;
    let stacked = x.pixel_unshuffle(side)?;
    if is_depth_last { stacked.channel_shuffle(x.size(1)?) } else { Ok(stacked) }
}
