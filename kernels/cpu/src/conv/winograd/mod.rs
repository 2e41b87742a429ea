//! 3 by 3 convolution in `f32` by Winograd's method: 36 small matrix products per block of 4 by 4 tiles.
//!
//! Each task transforms what it needs just before multiplying it, so that everything stays in the second-level
//! cache. The method smears an infinity or a NaN over its tile, so a result that has one is computed again directly.

mod points;
mod transforms;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::direct::task_count;
use super::views::{Axis, Correlation, Filter, lift};
use super::weight::sum_of_parts;
use crate::matmul::{Pieces, tile};
use crate::simd::{Simd, Vector, dispatch};
use crate::threads::{self, Disjoint};
use crate::{Array, DType, Result};
use points::{Points, Tiled, Tiles};
use transforms::{Results, Source, Taps};

const POINTS: usize = 36;
/// Channel counts must be multiples of this, so that no vector is ragged.
const UNIT: usize = 16;
/// The most channels that are transformed at once.
const MOST_CHANNELS: usize = 128;
/// The most tiles that are transformed at once.
const BLOCK: usize = 64;

/// Whether the method applies, and saves more multiplications than its transforms cost.
pub(super) fn wins(dtype: DType, inputs: usize, outputs: usize, whole: &Correlation) -> bool {
    let [_, depth, rows, cols] = &whole.0;
    let dense = |axis: &Axis| [axis.taps, axis.kernel, axis.stride, axis.spacing, axis.place_step] == [3, 3, 1, 1, 1];
    let flat = depth.kernel == 1 && depth.first == 0 && depth.count == 1 && depth.taps == 1;
    let applies = dtype == DType::F32 && flat && dense(rows) && dense(cols);
    let tiles = Tiles::new(whole).count;
    applies
        && inputs.is_multiple_of(UNIT)
        && outputs.is_multiple_of(UNIT)
        && inputs * outputs >= 512
        && tiles >= 8
        && whole.pixels() >= 8 * tiles
}

const NO_BIAS: [f32; 64] = [0.0; 64];

/// Fills the channels-last `out`, and returns whether it is finite.
pub(super) fn correlate(
    source: &Array,
    filter: Filter<'_, f32>,
    bias: Option<&[f32]>,
    whole: &Correlation,
    out: &mut Array,
) -> Result<bool> {
    let steps = lift(&out.layout.strides, 0);
    let target = Disjoint::new(out.data_mut::<f32>());
    let (source, reversed) = (Tiled::new(source, whole), whole.0[3].tap_step < 0);
    let width = filter.outputs.min(tile::panel_width::<f32>());
    let panels = filter.outputs.div_ceil(width);
    let columns = |panel: usize| panel * width..filter.outputs.min((panel + 1) * width);
    // With many tiles the transformed filter is worth keeping; with few, it would only pass through main memory.
    let kept = source.grid.count > BLOCK && filter.inputs * filter.outputs <= 1 << 18;
    let depth = filter.inputs.min(if filter.inputs <= MOST_CHANNELS { MOST_CHANNELS } else { 64 });
    let parts = filter.inputs.div_ceil(depth);
    let terms = |part: usize| part * depth..filter.inputs.min((part + 1) * depth);
    let transformed =
        |panel, part, points: &mut Points| points.set_filter(&filter, reversed, terms(part), columns(panel));
    let mut filters =
        (0..if kept { panels * parts } else { 0 }).map(|_| Points::new(depth, width)).collect::<Result<Vec<_>>>()?;
    threads::for_chunks(&mut filters, 1, |index, points| transformed(index / parts, index % parts, &mut points[0]));

    // Small blocks stay in the cache, but a filter that does not must be fetched for each.
    let most = if kept { (filter.inputs * filter.outputs / 1024).clamp(16, 48) } else { BLOCK };
    let blocks = Pieces::new(source.grid.count, most, 2);
    let tasks = task_count(source.grid.count.saturating_mul(POINTS * filter.inputs * filter.outputs));
    let shares = Pieces::counted(panels, if kept { tasks.div_ceil(blocks.count) } else { panels }, 1);
    let finite = AtomicBool::new(true);
    threads::try_for_each(blocks.count * shares.count, |task| {
        let (tiles, share) = (blocks.get(task / shares.count), shares.get(task % shares.count));
        let (mut left, mut sums) = (Points::new(tiles.len(), depth)?, Points::new(tiles.len(), width)?);
        let mut own = (!kept).then(|| Points::new(depth, width)).transpose()?;
        for panel in share.clone() {
            let cols = columns(panel);
            for part in 0..parts {
                if parts > 1 || panel == share.start {
                    left.set_tiles::<6, Source>(&source, tiles.clone(), terms(part));
                }
                own.iter_mut().for_each(|own| transformed(panel, part, own));
                let right = own.as_ref().unwrap_or_else(|| &filters[panel * parts + part]);
                sums.multiply(&left, false, right, [tiles.len(), terms(part).len(), cols.len()], part == 0);
            }
            let (bias, mut unused) = (bias.map_or(&NO_BIAS[..cols.len()], |bias| &bias[cols.clone()]), NO_BIAS);
            let (target, unused) = (target.as_ptr().wrapping_add(cols.start), unused.as_mut_ptr());
            dispatch!(S => for (row, tile) in tiles.clone().enumerate() {
                let square = source.grid.pixels::<4>(tile, [0, 0], [whole.0[2].count, whole.0[3].count], steps);
                let to = square.addresses(target, unused).map(|line| line.map(<*const f32>::cast_mut));
                // SAFETY: each task has its own tiles or channels of the target.
                if unsafe { sums.get::<<S as Simd>::F32, 4, Results>(row, bias, to, 4 * steps[3]) }.sum() != 0.0 {
                    finite.store(false, Relaxed);
                }
            });
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}

/// Fills `out`, which is `[9, inputs, outputs]`, with the gradient of the filter, and returns whether it is finite.
pub(super) fn weight(x: &Array, y: &Array, whole: &Correlation, out: &mut [f32]) -> Result<bool> {
    let (x, y) = (Tiled::new(x, whole), Tiled { shift: [0, 0], ..Tiled::new(y, whole) });
    let (inputs, outputs) = (x.image.channels, y.image.channels);
    let (height, width) = (inputs.min(64), outputs.min(tile::panel_width::<f32>()));
    let blocks = Pieces::new(x.grid.count, BLOCK, 1);
    // With a single block, a task goes down a whole panel and transforms its tiles of `y` only once.
    let (bands, panels) = (inputs.div_ceil(height), outputs.div_ceil(width));
    let tasks = task_count(x.grid.count.saturating_mul(POINTS * inputs * outputs));
    let shares = Pieces::counted(bands, if blocks.count == 1 { tasks.div_ceil(panels) } else { bands }, 1);
    let parts = Pieces::counted(blocks.count, tasks.div_ceil(shares.count * panels), 1);
    let finite = AtomicBool::new(true);
    sum_of_parts(out, [parts.count, shares.count * panels], &|part, task, to| {
        let (share, cols) =
            (shares.get(task / panels), task % panels * width..outputs.min((task % panels + 1) * width));
        let depth = x.grid.count.div_ceil(blocks.count);
        let (mut left, mut right) = (Points::new(depth, height)?, Points::new(depth, width)?);
        let mut sums = Points::new(height, width)?;
        for band in share.clone() {
            let rows = band * height..inputs.min((band + 1) * height);
            for (index, tiles) in parts.get(part).map(|block| blocks.get(block)).enumerate() {
                left.set_tiles::<6, Source>(&x, tiles.clone(), rows.clone());
                if band == share.start {
                    right.set_tiles::<4, Results>(&y, tiles.clone(), cols.clone());
                }
                sums.multiply(&left, true, &right, [rows.len(), tiles.len(), cols.len()], index == 0);
            }
            dispatch!(S => for (row, input) in rows.clone().enumerate() {
                let tap = |i: usize, j: usize| to.wrapping_add(((3 * i + j) * inputs + input) * outputs + cols.start);
                let to = std::array::from_fn(|i| std::array::from_fn(|j| tap(i, j)));
                // SAFETY: each task has its own channels of its part.
                if unsafe { sums.get::<<S as Simd>::F32, 3, Taps>(row, &NO_BIAS[..cols.len()], to, 2 * outputs) }.sum() != 0.0 {
                    finite.store(false, Relaxed);
                }
            });
        }
        Ok(())
    })?;
    Ok(finite.into_inner())
}
