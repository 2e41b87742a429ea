//! Boxes: suppressing those that overlap, and pooling an image within each.

use tapegrad_tensor::{DType, Result, Tensor};

use super::{operators, positions};
use crate::format::require;
use crate::import::call::{Call, checked, given};

operators! {
    "NonMaxSuppression" ("center_point_box") fixed [3, 4] => |call| suppress(call);
    "RoiAlign" ("coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale") fixed [1] => |call| {
        align(call)
    };
}

/// The least and the greatest coordinate in each of two dimensions.
#[derive(Clone, Copy)]
struct Bounds([[f32; 2]; 2]);

impl Bounds {
    fn new(&[a, b, c, d]: &[f32; 4], is_centred: bool) -> Self {
        let side = |first: f32, second: f32| match is_centred {
            true => [first - second / 2.0, first + second / 2.0],
            false => [first.min(second), first.max(second)],
        };
        Self([side(a, c), side(b, d)])
    }

    fn area(self) -> f32 {
        self.0.iter().map(|[least, greatest]| (greatest - least).max(0.0)).product()
    }

    /// The area of the intersection over that of the union.
    fn overlap(self, other: Self) -> f32 {
        let shared =
            Self([0, 1].map(|dim| [self.0[dim][0].max(other.0[dim][0]), self.0[dim][1].min(other.0[dim][1])])).area();
        shared / (self.area() + other.area() - shared)
    }
}

fn suppress(call: &Call<'_>) -> Result<Tensor> {
    let [batch, classes, count] = given(call.unmoved(1), "scores")?.dims()?;
    let corners = given(call.values::<f32>(0)?, "boxes")?;
    require!(corners.len() == 4 * batch * count, "it needs {count} boxes for each of {batch} images");
    let is_centred = call.flag("center_point_box", false)?;
    let boxes: Vec<_> = corners.as_chunks().0.iter().map(|corners| Bounds::new(corners, is_centred)).collect();
    let most = call.value::<i64>(2)?.unwrap_or(0);
    let most_overlap = call.value::<f32>(3)?.unwrap_or(0.0);
    let least_score = call.value::<f32>(4)?;

    let mut selected = Vec::new();
    for (row, scores) in given(call.values::<f32>(1)?, "scores")?.chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..][..count];
        let mut order: Vec<usize> =
            (0..count).filter(|&index| least_score.is_none_or(|least| scores[index] > least)).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = Vec::new();
        for index in order {
            if (kept.len() as i64) < most
                && !kept.iter().any(|&better| boxes[better].overlap(boxes[index]) > most_overlap)
            {
                kept.push(index);
            }
        }
        selected
            .extend(kept.into_iter().flat_map(|index| [row / classes, row % classes, index].map(|part| part as i64)));
    }
    Tensor::from_slice(&selected, [selected.len() / 3, 3])
}

fn align(call: &Call<'_>) -> Result<Tensor> {
    let x = call.input(0)?;
    let [_, channels, ..] = x.dims::<4>()?;
    let bins = [call.count("output_height", Some(1))?, call.count("output_width", Some(1))?];
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = call.version() >= 16 && call.choice("coordinate_transformation_mode", &modes)?;
    let takes_largest = call.choice("mode", &[("avg", false), ("max", true)])?;
    let scale = call.float("spatial_scale", 1.0)?;
    let ratio = call.int("sampling_ratio", 0)?;

    let mut pooled = vec![x.new_zeros([0, channels as i64, bins[0], bins[1]])?];
    for (corners, image) in given(call.values::<f64>(1)?, "rois")?.as_chunks::<4>().0.iter().zip(call.list(2)?) {
        // Each term is one corner's share of every sample, as `[channels, rows, samples, columns, samples]`.
        let mut terms = vec![x.select(0, image)?];
        for (dim, [start, end]) in [(1, [corners[0], corners[2]]), (0, [corners[1], corners[3]])] {
            let len = if is_shifted { (end - start) * scale } else { ((end - start) * scale).max(1.0) };
            let bin = len / bins[dim] as f64;
            let samples = checked("sampling_ratio", if ratio > 0 { ratio } else { bin.ceil().max(1.0) as i64 }, 1)?;
            let steps = positions((bins[dim] * samples) as usize, &x)?.to(DType::F64)?.add(0.5)?;
            let places = steps.mul(bin / samples as f64)?.add(start * scale - if is_shifted { 0.5 } else { 0.0 })?;
            let sample = |term: &Tensor| neighbours(term, 1 + dim, &places, [bins[dim], samples]);
            terms = terms.iter().map(sample).collect::<Result<Vec<_>>>()?.concat();
        }
        let terms = Tensor::stack(terms, 0)?;
        // ONNX takes the largest of the weighted corners, and not of their sums.
        pooled.push(if takes_largest { terms.amax([0, 3, 5])? } else { terms.sum(0)?.mean([2, 4])? }.unsqueeze(0)?);
    }
    Tensor::cat(pooled, 0)
}

/// The two terms of a linear interpolation at `places` along `dim`, which is split into these `sizes`.
fn neighbours(x: &Tensor, dim: usize, places: &Tensor, sizes: [i64; 2]) -> Result<[Tensor; 2]> {
    let size = x.shape()[dim] as i64;
    let is_inside = places.ge(-1)?.bitwise_and(places.le(size)?)?;
    let places = places.clamp(0, size - 1)?;
    let below = places.floor()?;
    let fraction = places.sub(&below)?;
    let term = |sources: Tensor, weights: Tensor| {
        let weights = super::along(&weights.mul(&is_inside)?.to(x.dtype())?, dim, x.dim())?;
        x.index_select(dim, sources.to(DType::I64)?)?.mul(weights)?.unflatten(dim, sizes)
    };
    Ok([term(below.clone(), fraction.rsub(1)?)?, term(below.add(1)?.clamp_max(size - 1)?, fraction)?])
}
