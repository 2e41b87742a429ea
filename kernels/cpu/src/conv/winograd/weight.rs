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
use crate::matmul::lookahead::Region;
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

/// How the gradient is cut into tasks. A task has some bands of input channels and some panels of output channels, and
/// sums over one part of the blocks of tiles. The parts are added up afterwards.
struct Blocking {
    blocks: Pieces,
    parts: Pieces,
    band_groups: Pieces,
    panel_groups: Pieces,
    inputs: usize,
    outputs: usize,
    band_height: usize,
    panel_width: usize,
}

impl Blocking {
    fn choose(tiles: usize, inputs: usize, outputs: usize) -> Self {
        let blocks = Pieces::new(tiles, MOST_TILES, 1);
        let multiply_adds = tiles.saturating_mul(POINTS * inputs * outputs);
        let widest_pieces = inputs.div_ceil(TALLEST_BAND) * outputs.div_ceil(WIDEST_PANEL);
        let tasks = summed_task_count(multiply_adds, POINTS * inputs * outputs);
        let parts = Pieces::counted(blocks.count, tasks.div_ceil(widest_pieces), 1);

        let panel_width = outputs.min(tile::panel_width::<f32>());
        let panels = outputs.div_ceil(panel_width);
        let mut panel_groups = Pieces::new(panels, WIDEST_PANEL / panel_width, 1);
        let mut band_height = inputs.min(TALLEST_BAND);
        // Lower bands transform the same tiles of `dy` more often, and fewer panels those of `x`. So they are used only
        // where threads would be idle.
        while inputs.div_ceil(band_height) * panel_groups.count * parts.count < threads::count() {
            let can_halve_bands = band_height.is_multiple_of(2 * CHANNEL_UNIT);
            if panel_groups.count < panels && (outputs / panel_groups.count > band_height || !can_halve_bands) {
                panel_groups = Pieces::counted(panels, 2 * panel_groups.count, 1);
            } else if can_halve_bands {
                band_height /= 2;
            } else {
                break;
            }
        }
        let bands = inputs.div_ceil(band_height);
        // With a single block, a task that has several bands transforms its tiles of `dy` only once.
        let groups = if blocks.count == 1 { task_count(multiply_adds).div_ceil(panel_groups.count) } else { bands };
        let band_groups = Pieces::counted(bands, groups, 1);
        Self { blocks, parts, band_groups, panel_groups, inputs, outputs, band_height, panel_width }
    }

    fn tasks_per_part(&self) -> usize {
        self.band_groups.count * self.panel_groups.count
    }

    fn bands_of(&self, task: usize) -> Range<usize> {
        self.band_groups.get(task / self.panel_groups.count)
    }

    fn panels_of(&self, task: usize) -> Range<usize> {
        self.panel_groups.get(task % self.panel_groups.count)
    }

    fn inputs_of(&self, band: usize) -> Range<usize> {
        band * self.band_height..self.inputs.min((band + 1) * self.band_height)
    }

    fn outputs_of(&self, panel: usize) -> Range<usize> {
        panel * self.panel_width..self.outputs.min((panel + 1) * self.panel_width)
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
        let panels = blocking.panels_of(task);
        let most_tiles = self.x.grid.count.div_ceil(blocking.blocks.count);
        // What is needed again later has room for each panel. Otherwise all panels use the same, which stays in the
        // cache.
        let keeps_sums = blocks.len() > 1;
        let keeps_dy = !keeps_sums && bands.len() > 1;
        let room = |is_kept: bool, rows: usize| -> Result<Vec<Points>> {
            (0..if is_kept { panels.len() } else { 1 }).map(|_| Points::new(rows, blocking.panel_width)).collect()
        };
        let mut x = Points::new(most_tiles, blocking.band_height)?;
        let mut dy = room(keeps_dy, most_tiles)?;
        let mut sums = room(keeps_sums, blocking.band_height)?;
        for band in bands.clone() {
            let inputs = blocking.inputs_of(band);
            for block in blocks.clone() {
                let tiles = blocking.blocks.get(block);
                x.rows_mut().set_tiles::<6, Source>(&self.x, tiles.clone(), inputs.clone());
                for (index, panel) in panels.clone().enumerate() {
                    let outputs = blocking.outputs_of(panel);
                    let dy = &mut dy[if keeps_dy { index } else { 0 }];
                    let sums = &mut sums[if keeps_sums { index } else { 0 }];
                    if !keeps_dy || band == bands.start {
                        dy.rows_mut().set_tiles::<SIDE, Results>(&self.dy, tiles.clone(), outputs.clone());
                    }
                    let product = Product {
                        left: x.part(0),
                        left_is_transposed: true,
                        right: dy.part(0),
                        rows: inputs.len(),
                        terms: tiles.len(),
                        cols: outputs.len(),
                    };
                    let is_last = block == blocks.end - 1;
                    sums.accumulate(product, block == blocks.start, &|tap| {
                        let corner = (tap * blocking.inputs + inputs.start) * blocking.outputs + outputs.start;
                        let rows = if is_last { inputs.len() } else { 0 };
                        Region::new(to.wrapping_add(corner), rows, outputs.len(), blocking.outputs)
                    });
                    if is_last {
                        self.write(sums, inputs.clone(), outputs, to);
                    }
                }
            }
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
