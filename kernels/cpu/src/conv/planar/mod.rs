//! Convolution with few output channels in a group, such as a colour image, a mask or a blur.
//!
//! The micro-kernel has output channels in the lanes of its vectors, and would leave most of them idle. Here the lanes
//! are neighbouring pixels. A block of the source is copied into [planes](planes), one for each channel, in which every
//! tap is a fixed offset. So a tile of results is a sum of whole vectors of the planes, each times one weight.

mod forward;
mod planes;
mod weight;

pub(super) use forward::correlate;
pub(super) use planes::Planes;
pub(super) use weight::gradient;

use super::blocking::CHANNEL_UNIT;
use super::views::{Channels, Correlation};
use crate::matmul::{Pieces, tile};
use crate::{Array, Real};

/// The most channels that are in planes at once. With blocks of the usual size, they stay in the second-level cache.
const MOST_CHANNELS: usize = 32;
/// The most output channels of a tile.
const TILE_OUTPUTS: usize = 4;

/// Calls `$tile` with the number of a tile's outputs, and with as many vectors as fill 16 registers beside them.
macro_rules! with_tile_shape {
    ($outputs:expr, $tile:ident::<$($types:ty),*>($($arguments:expr),*)) => {
        match $outputs {
            1 => $tile::<$($types),*, 1, 8>($($arguments),*),
            2 => $tile::<$($types),*, 2, 6>($($arguments),*),
            3 => $tile::<$($types),*, 3, 4>($($arguments),*),
            _ => $tile::<$($types),*, 4, 2>($($arguments),*),
        }
    };
}
use with_tile_shape;

/// The planes of a convolution of `source`, if they are quicker than the micro-kernel.
pub(super) fn plan<T: Real>(source: &Array, phases: &[Correlation], channels: Channels) -> Option<Planes> {
    /// Fewer results than this do not fill a tile.
    const FEWEST_PIXELS: usize = 64;
    /// Copying an element into a plane takes about as long as this many of the micro-kernel's multiply-adds.
    const COPY_COST: f64 = 1.5;

    let lanes = tile::lanes::<T>();
    let busy_lanes = if channels.is_depthwise() { channels.groups } else { channels.outputs };
    // A depthwise filter has so few terms that turning adjacent channels into planes and back would outweigh them.
    let is_better_interleaved = channels.is_depthwise() && source.layout.strides[1] == 1 && 4 * busy_lanes >= lanes;
    if 2 * busy_lanes > lanes || is_better_interleaved || phases[0].pixels() < FEWEST_PIXELS {
        return None;
    }
    let planes = Planes::new::<T>(phases, groups_at_once(channels) * channels.inputs.min(MOST_CHANNELS))?;
    let taps: usize = phases.iter().map(Correlation::taps).sum();
    let fills_more_lanes = planes.share_of_results() * lanes as f64 > busy_lanes as f64;
    let repays_copy = COPY_COST * planes.sources_per_result() <= taps as f64;
    (fills_more_lanes && repays_copy).then_some(planes)
}

/// Small groups are copied together, so that a pixel's channels are read in whole vectors.
fn groups_at_once(channels: Channels) -> usize {
    (MOST_CHANNELS / channels.inputs.max(channels.outputs)).clamp(1, channels.groups)
}

/// The groups, and the input channels of a large one, that are in planes at once.
fn channel_pieces(channels: Channels) -> [Pieces; 2] {
    [
        Pieces::new(channels.groups, groups_at_once(channels), 1),
        Pieces::new(channels.inputs, MOST_CHANNELS, CHANNEL_UNIT),
    ]
}
