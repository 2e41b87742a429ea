//! A convolution, or the gradient of its input, which is one with the taps reversed.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::accuracy::Magnitudes;
use super::points::{Points, Product, tap_order};
use super::recompute::recompute;
use super::tiles::{Output, SIDE, Tiled};
use super::transforms::{Results, Source};
use super::{CHANNEL_UNIT, MOST_CHANNELS, MOST_TILES, POINTS, WIDEST_PANEL};
use crate::conv::blocking::task_count;
use crate::conv::views::{Correlation, Filter};
use crate::matmul::lookahead::Region;
use crate::matmul::{Pieces, tile};
use crate::simd::{Simd, dispatch};
use crate::{Array, Result, threads, try_collect};

/// Fills the channels-last `out`.
pub(super) fn correlate(
    source: &Array,
    filter: Filter<'_, f32>,
    bias: Option<&[f32]>,
    whole: &Correlation,
    out: &mut Array,
) -> Result<()> {
    let [.., cols] = &whole.0;
    let operands = Operands {
        source: Tiled::input(source, whole),
        filter,
        taps: tap_order(cols.tap_step < 0),
        bias,
        output: Output::new(out),
    };
    let tiles = operands.source.grid.count;
    let blocking = Blocking::choose(tiles, filter.inputs, filter.outputs);
    let job = Job {
        operands: &operands,
        shared_filter: blocking.shares_filter.then(|| transform_filter(&operands, &blocking)).transpose()?,
        shared_source: match blocking.shares_source() {
            true => Some(transform_source(&operands, &blocking, 0..blocking.blocks.count)?),
            false => None,
        },
        magnitudes: Magnitudes::new(&operands.source)?,
        is_rejected: try_collect((0..tiles).map(|_| AtomicBool::new(false)))?,
        blocking,
    };
    threads::try_for_each(job.blocking.tasks(), |task| job.run(task))?;
    recompute(&operands, (0..tiles).filter(|&tile| job.is_rejected[tile].load(Relaxed)))
}

/// What a convolution reads and writes.
pub(super) struct Operands<'a> {
    pub source: Tiled<'a>,
    pub filter: Filter<'a, f32>,
    /// The filter's tap for each pixel of a window.
    pub taps: [usize; 9],
    pub bias: Option<&'a [f32]>,
    pub output: Output<'a>,
}

/// How a convolution is cut into tasks. A task has one block of tiles and some panels of output channels. For each
/// panel it sums over the bands of input channels.
struct Blocking {
    /// Whether the filter is transformed once for all tiles, or again by each task.
    shares_filter: bool,
    blocks: Pieces,
    panel_groups: Pieces,
    inputs: usize,
    outputs: usize,
    band_depth: usize,
    panel_width: usize,
}

impl Blocking {
    /// A filter with this many pairs of channels takes 36 MiB at the points. A larger one would come from main memory,
    /// which is slower than transforming it again.
    const MOST_SHARED_PAIRS: usize = 1 << 18;

    /// In narrower panels, or smaller blocks, a task would spend more on fetching its factors than on their products.
    const NARROWEST_PANEL: usize = 32;
    const FEWEST_TILES: usize = 16;

    fn choose(tiles: usize, inputs: usize, outputs: usize) -> Self {
        let channel_pairs = inputs * outputs;
        let shares_filter = tiles > MOST_TILES && channel_pairs <= Self::MOST_SHARED_PAIRS;
        // Small blocks stay in the cache, but each fetches the whole of a shared filter. So they grow with the filter,
        // from 16 tiles at 128 by 128 channels to 48 at about 220 by 220.
        let tiles_per_block = if shares_filter { (channel_pairs / 1024).clamp(16, 48) } else { MOST_TILES };
        let mut blocks = Pieces::new(tiles, tiles_per_block, 2);

        // Where threads would be idle, narrower panels read the tiles more often, and then smaller blocks the filter.
        let mut panel_width = outputs.min(tile::panel_width::<f32>());
        while blocks.count * outputs.div_ceil(panel_width) < threads::count() {
            if panel_width.is_multiple_of(2 * Self::NARROWEST_PANEL) {
                panel_width /= 2;
            } else if tiles / blocks.count >= 2 * Self::FEWEST_TILES {
                blocks = Pieces::counted(tiles, 2 * blocks.count, 2);
            } else {
                break;
            }
        }
        let panels = outputs.div_ceil(panel_width);
        // With few tasks for each thread, the last round of them must be full.
        if blocks.count * panels < threads::balanced_count() {
            let in_full_rounds = (blocks.count * panels).next_multiple_of(threads::count()) / panels;
            blocks = Pieces::counted(tiles, in_full_rounds.min(tiles / Self::FEWEST_TILES).max(blocks.count), 2);
        }
        let tasks = task_count(tiles.saturating_mul(POINTS * channel_pairs));
        let panel_groups = Pieces::counted(panels, tasks.div_ceil(blocks.count), 1);

        // A single band needs no sums across bands. Where there are several, each one's filter stays in the cache.
        let band_depth = if inputs <= MOST_CHANNELS { inputs } else { MOST_CHANNELS / 2 };
        Self { shares_filter, blocks, panel_groups, inputs, outputs, band_depth, panel_width }
    }

    fn tasks(&self) -> usize {
        self.blocks.count * self.panel_groups.count
    }

    /// Whether several tasks have the same tiles, which are then transformed beforehand.
    fn shares_source(&self) -> bool {
        self.panel_groups.count > 1
    }

    fn block_of(&self, task: usize) -> usize {
        task / self.panel_groups.count
    }

    fn panels_of(&self, task: usize) -> Range<usize> {
        self.panel_groups.get(task % self.panel_groups.count)
    }

    fn bands(&self) -> usize {
        self.inputs.div_ceil(self.band_depth)
    }

    fn inputs_of(&self, band: usize) -> Range<usize> {
        band * self.band_depth..self.inputs.min((band + 1) * self.band_depth)
    }

    fn outputs_of(&self, panel: usize) -> Range<usize> {
        panel * self.panel_width..self.outputs.min((panel + 1) * self.panel_width)
    }
}

/// The whole filter at the points, in parts `[panels, bands]`.
fn transform_filter(operands: &Operands<'_>, blocking: &Blocking) -> Result<Points> {
    let bands = blocking.bands();
    let panels = blocking.outputs.div_ceil(blocking.panel_width);
    let mut points = Points::with_parts(panels * bands, blocking.band_depth, blocking.panel_width)?;
    points.fill(CHANNEL_UNIT, &|part, indices, rows| {
        let inputs = within(blocking.inputs_of(part % bands), indices);
        rows.set_filter(&operands.filter, operands.taps, inputs, blocking.outputs_of(part / bands));
    });
    Ok(points)
}

/// Some blocks of tiles at the points, in parts `[blocks, bands]`.
fn transform_source(operands: &Operands<'_>, blocking: &Blocking, blocks: Range<usize>) -> Result<Points> {
    let bands = blocking.bands();
    let mut points = Points::with_parts(blocks.len() * bands, blocking.blocks.longest(), blocking.band_depth)?;
    points.fill(1, &|part, indices, rows| {
        let tiles = within(blocking.blocks.get(blocks.start + part / bands), indices);
        rows.set_tiles::<6, Source>(&operands.source, tiles, blocking.inputs_of(part % bands));
    });
    Ok(points)
}

/// The members of `whole` that have these `indices`, as far as it has them.
fn within(whole: Range<usize>, indices: Range<usize>) -> Range<usize> {
    whole.end.min(whole.start + indices.start)..whole.end.min(whole.start + indices.end)
}

/// What all tasks share.
struct Job<'a> {
    operands: &'a Operands<'a>,
    blocking: Blocking,
    /// `None` if each task transforms its own part.
    shared_filter: Option<Points>,
    /// Likewise.
    shared_source: Option<Points>,
    magnitudes: Magnitudes,
    /// For each tile, whether it must be computed directly.
    is_rejected: Vec<AtomicBool>,
}

impl Job<'_> {
    fn run(&self, task: usize) -> Result<()> {
        let Self { operands, blocking, .. } = self;
        let block = blocking.block_of(task);
        let tiles = blocking.blocks.get(block);
        let bands = blocking.bands();
        let (source, first_part) = match &self.shared_source {
            Some(shared) => (shared, block * bands),
            None => (&transform_source(operands, blocking, block..block + 1)?, 0),
        };
        let mut sums = Points::new(tiles.len(), blocking.panel_width)?;
        // Beside a shared filter, the task's own has no rows.
        let own_depth = if blocking.shares_filter { 0 } else { blocking.band_depth };
        let mut own_filter = Points::new(own_depth, blocking.panel_width)?;
        for panel in blocking.panels_of(task) {
            let outputs = blocking.outputs_of(panel);
            for band in 0..bands {
                let inputs = blocking.inputs_of(band);
                let filter = match &self.shared_filter {
                    Some(shared) => shared.part(panel * bands + band),
                    None => {
                        let rows = own_filter.rows_mut();
                        rows.set_filter(&operands.filter, operands.taps, inputs.clone(), outputs.clone());
                        own_filter.part(0)
                    }
                };
                let product = Product {
                    left: source.part(first_part + band),
                    left_is_transposed: false,
                    right: filter,
                    rows: tiles.len(),
                    terms: inputs.len(),
                    cols: outputs.len(),
                };
                let (next_panel, next_band) = if band + 1 < bands { (panel, band + 1) } else { (panel + 1, 0) };
                let next_weights = |tap| {
                    operands.filter.matrix(0, tap, blocking.inputs_of(next_band), blocking.outputs_of(next_panel))
                };
                sums.accumulate(product, band == 0, &|tap| match blocking.shares_filter {
                    true => Region::EMPTY,
                    false => Region::of(next_weights(tap)),
                });
            }
            self.write(&sums, tiles.clone(), outputs);
        }
        Ok(())
    }

    /// Transforms `sums` to some channels of some tiles of the output, and notes the tiles that cannot be kept.
    fn write(&self, sums: &Points, tiles: Range<usize>, channels: Range<usize>) {
        let Operands { source, bias, output, .. } = self.operands;
        let bias = bias.map_or(&[0.0; WIDEST_PANEL][..channels.len()], |bias| &bias[channels.clone()]);
        let data = output.data.as_ptr().wrapping_add(channels.start);
        let mut overhang = [0.0; WIDEST_PANEL];
        let overhang = overhang.as_mut_ptr();
        let next_tile = SIDE * output.frame.col_stride;
        dispatch!(S => for (row, tile) in tiles.clone().enumerate() {
            let corner = source.grid.corner(tile);
            let pixels = output.frame.addresses::<SIDE>(corner, data, overhang);
            // SAFETY: each task has its own tiles or channels of the output.
            let is_finite = unsafe { sums.write_row::<<S as Simd>::F32, SIDE, Results>(row, bias, pixels, next_tile) };
            // Magnitudes are the same for all panels, so only the first one looks at them.
            let is_uneven = channels.start == 0 && !self.magnitudes.is_even(corner, output.frame.sizes);
            // The transforms spread an infinity or a NaN over the tile, and may overflow where a sum would not.
            if is_uneven || !is_finite {
                self.is_rejected[tile].store(true, Relaxed);
            }
        });
    }
}
