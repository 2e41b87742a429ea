//! 3 by 3 convolution in `f32` by Winograd's method F(4×4, 3×3), which needs a quarter of the multiplications.
//!
//! The output is cut into [tiles] of 4 by 4 pixels, each of which reads 6 by 6 pixels of the input. Input tiles and
//! filters are [transformed](transforms) to their values at 36 [points]. At each point the convolution is one matrix
//! product, `[tiles, inputs]` by `[inputs, outputs]`, and a last transform turns a tile's 36 products into its 16
//! outputs. The gradient of the weight runs the same maps in another order.
//!
//! Images are channels-last, so the lanes of a vector are channels. A task transforms its operands just before it
//! multiplies them, which keeps them in the cache. Only those that several tasks need are transformed beforehand.
//!
//! The transforms mix all pixels of a tile, so an output's rounding error follows the whole tile and not its own
//! window. [`accuracy`] finds the tiles for which that matters, and those are [computed directly](recompute).

mod accuracy;
mod forward;
mod padding;
mod points;
mod recompute;
mod tiles;
mod transforms;
mod weight;

pub(super) use accuracy::is_sparse;
pub(super) use padding::{correlate, gradient};

use super::views::{Axis, Correlation};
use crate::DType;
use tiles::Grid;

/// The values that a tile or a filter is transformed to.
const POINTS: usize = 36;
/// The lanes of the widest vector. Channel counts are padded to multiples of this, so that no vector is ragged.
const CHANNEL_UNIT: usize = 16;
/// The columns of the widest panel that the micro-kernel takes.
const WIDEST_PANEL: usize = 64;
/// The most channels of a tile that are transformed at once.
const MOST_CHANNELS: usize = 128;
/// The most tiles that are transformed at once. With 64 channels, their points fill about half of a 1 MiB cache.
const MOST_TILES: usize = 64;

/// Whether the method applies, and saves more multiplications than its transforms cost.
pub(super) fn wins(dtype: DType, inputs: usize, outputs: usize, whole: &Correlation) -> bool {
    /// A tile's transforms cost in proportion to `inputs + outputs`, and its products to `inputs * outputs`.
    const FEWEST_CHANNEL_PAIRS: usize = 512;
    /// Padding the channels takes a copy of each operand and of the result, which fewer would not repay.
    const FEWEST_PADDED_CHANNELS: usize = 40;
    /// Fewer tiles do not repay the transform of the filter.
    const FEWEST_TILES: usize = 8;
    /// On average, half of a tile's 16 pixels must lie within the image.
    const FEWEST_PIXELS_PER_TILE: usize = 8;

    let [_, depth, rows, cols] = &whole.0;
    let is_flat = depth.kernel == 1 && depth.first == 0 && depth.count == 1 && depth.taps == 1;
    let has_three_adjacent_taps = |axis: &Axis| {
        axis.taps == 3 && axis.kernel == 3 && axis.stride == 1 && axis.spacing == 1 && axis.place_step == 1
    };
    let applies = dtype == DType::F32 && is_flat && [rows, cols].into_iter().all(has_three_adjacent_taps);
    let has_whole_vectors = inputs.is_multiple_of(CHANNEL_UNIT) && outputs.is_multiple_of(CHANNEL_UNIT);

    let tiles = Grid::new(whole).count;
    applies
        && inputs * outputs >= FEWEST_CHANNEL_PAIRS
        && (has_whole_vectors || inputs.min(outputs) >= FEWEST_PADDED_CHANNELS)
        && tiles >= FEWEST_TILES
        && whole.pixels() >= FEWEST_PIXELS_PER_TILE * tiles
}
