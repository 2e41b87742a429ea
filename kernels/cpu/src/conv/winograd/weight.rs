//! The gradient of the weight. At each point it is one product, `[inputs, tiles]` by `[tiles, outputs]`.

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::accuracy::suits_weight_gradient;
use super::points::{Points, Product};
use super::tiles::{SIDE, Tiled};
use super::transforms::{Results, Source, Taps};
use super::{CHANNEL_UNIT, MOST_CHANNELS, MOST_TILES, POINTS, WIDEST_PANEL};
use crate::conv::blocking::{summed_task_count, task_count};
use crate::conv::views::Correlation;
use crate::conv::weight::sum_of_parts;
use crate::matmul::{Pieces, tile};
use crate::simd::{Simd, dispatch};
use crate::{Array, Result, threads};

/// The most input channels of a band. Their sums at the points must stay in the cache beside both factors.
const TALLEST_BAND: usize = MOST_CHANNELS / 2;

/// Fills `out`, which is `[9, inputs, outputs]`. Returns false if the method is not accurate for these values, in which
/// case `out` holds nothing of use.
pub(super) fn gradient(x: &Array, dy: &Array, whole: &Correlation, out: &mut [f32]) -> Result<bool> {
    let x = Tiled::input(x, whole);
    let dy = Tiled::output_gradient(dy, whole);
    if !suits_weight_gradient(&x, &dy)? {
        return Ok(false);
    }
    let blocking = Blocking::choose(x.grid.count, x.channels, dy.channels);
    let counts = [blocking.parts.count, blocking.tasks_per_part()];
    let job = Job { x, dy, blocking, is_finite: AtomicBool::new(true) };
    sum_of_parts(out, counts, &|part, task, to| job.run(part, task, to))?;
    Ok(job.is_finite.into_inner())
}

/// How the gradient is cut into tasks. A task has some bands of input channels and one panel of output channels, and
/// sums over one part of the blocks of tiles. The parts are added up afterwards.
struct Blocking {
    blocks: Pieces,
    parts: Pieces,
    band_groups: Pieces,
    inputs: usize,
    outputs: usize,
    band_height: usize,
    panel_width: usize,
    panels: usize,
}

impl Blocking {
    fn choose(tiles: usize, inputs: usize, outputs: usize) -> Self {
        let blocks = Pieces::new(tiles, MOST_TILES, 1);
        let multiply_adds = tiles.saturating_mul(POINTS * inputs * outputs);
        let widest_pieces = inputs.div_ceil(TALLEST_BAND) * outputs.div_ceil(WIDEST_PANEL);
        let parts = Pieces::counted(blocks.count, summed_task_count(multiply_adds).div_ceil(widest_pieces), 1);

        let panel_width = outputs.min(tile::panel_width::<f32>());
        let panels = outputs.div_ceil(panel_width);
        // Lower bands transform the same tiles of `dy` more often, and so are used only where threads would be idle.
        let mut band_height = inputs.min(TALLEST_BAND);
        while band_height.is_multiple_of(2 * CHANNEL_UNIT)
            && inputs / band_height * panels * parts.count < threads::count()
        {
            band_height /= 2;
        }
        let bands = inputs.div_ceil(band_height);
        // With a single block, a task that has several bands transforms its tiles of `dy` only once.
        let groups = if blocks.count == 1 { task_count(multiply_adds).div_ceil(panels) } else { bands };
        let band_groups = Pieces::counted(bands, groups, 1);
        Self { blocks, parts, band_groups, inputs, outputs, band_height, panel_width, panels }
    }

    fn tasks_per_part(&self) -> usize {
        self.band_groups.count * self.panels
    }

    fn bands_of(&self, task: usize) -> Range<usize> {
        self.band_groups.get(task / self.panels)
    }

    fn inputs_of(&self, band: usize) -> Range<usize> {
        band * self.band_height..self.inputs.min((band + 1) * self.band_height)
    }

    fn outputs_of(&self, task: usize) -> Range<usize> {
        let first = task % self.panels * self.panel_width;
        first..self.outputs.min(first + self.panel_width)
    }
}

/// What all tasks share.
struct Job<'a> {
    x: Tiled<'a>,
    dy: Tiled<'a>,
    blocking: Blocking,
    /// The transforms may overflow where a plain sum would not.
    is_finite: AtomicBool,
}

impl Job<'_> {
    /// Fills the task's channels of the partial gradient at `to`.
    fn run(&self, part: usize, task: usize, to: *mut f32) -> Result<()> {
        let blocking = &self.blocking;
        let blocks = blocking.parts.get(part);
        let bands = blocking.bands_of(task);
        let outputs = blocking.outputs_of(task);
        let most_tiles = self.x.grid.count.div_ceil(blocking.blocks.count);
        let mut x = Points::new(most_tiles, blocking.band_height)?;
        let mut dy = Points::new(most_tiles, blocking.panel_width)?;
        let mut sums = Points::new(blocking.band_height, blocking.panel_width)?;
        for band in bands.clone() {
            let inputs = blocking.inputs_of(band);
            for block in blocks.clone() {
                let tiles = blocking.blocks.get(block);
                x.set_tiles::<6, Source>(&self.x, tiles.clone(), inputs.clone());
                if blocks.len() > 1 || band == bands.start {
                    dy.set_tiles::<SIDE, Results>(&self.dy, tiles.clone(), outputs.clone());
                }
                let product = Product {
                    left: &x,
                    left_is_transposed: true,
                    right: &dy,
                    rows: inputs.len(),
                    terms: tiles.len(),
                    cols: outputs.len(),
                };
                sums.accumulate(product, block == blocks.start);
            }
            self.write(&sums, inputs, outputs.clone(), to);
        }
        Ok(())
    }

    /// Transforms `sums` to the nine taps of some channels of the partial gradient at `to`.
    fn write(&self, sums: &Points, inputs: Range<usize>, outputs: Range<usize>, to: *mut f32) {
        let input_stride = self.blocking.outputs;
        let tap_stride = self.blocking.inputs * input_stride;
        let no_bias = &[0.0; WIDEST_PANEL][..outputs.len()];
        dispatch!(S => for (row, input) in inputs.clone().enumerate() {
            let first_tap = to.wrapping_add(input * input_stride + outputs.start);
            let taps = array::from_fn(|i| array::from_fn(|j| first_tap.wrapping_add((3 * i + j) * tap_stride)));
            // SAFETY: each task has its own channels of its part.
            if !unsafe { sums.write_row::<<S as Simd>::F32, 3, Taps>(row, no_bias, taps, 2 * input_stride) } {
                self.is_finite.store(false, Relaxed);
            }
        });
    }
}
