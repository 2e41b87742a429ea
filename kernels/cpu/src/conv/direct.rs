//! Convolution as a matrix product whose left factor is never built: the micro-kernel reads the windows in place.

use std::array;
use std::ops::Range;

use super::depthwise;
use super::patch::{Block, Blocks, Patch, pixels};
use super::views::{Correlation, Filter, Image, dot, lift};
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::matmul::{DEPTH, Pieces, TASK};
use crate::threads::{self, Disjoint};
use crate::{Array, Buffer, Layout, Real, Result, try_collect};

/// The bytes of a patch that stay in the second-level cache beside the weights.
const PATCH_BYTES: usize = 192 << 10;
/// Fewer pixels than this do not repay fetching the weights.
const FEWEST_PIXELS: usize = 64;
/// The channels of a depthwise panel. With whole pixels, the result is written in the order of memory.
const WIDEST_SEPARATE: usize = 512;

/// Enough tasks to keep threads evenly busy, where the work allows as many.
pub(super) fn task_count(multiply_adds: usize) -> usize {
    let work = multiply_adds / TASK;
    (work.isqrt() / 2).max(work.min(4)).clamp(1, 256).next_power_of_two()
}

/// A filter as panels for the micro-kernel: `[groups, panels, taps, inputs, width]`.
pub(super) struct Panels {
    buffer: Buffer,
    count: usize,
    pub width: usize,
    len: usize,
}

impl Panels {
    pub(super) fn new<T: Real>(filter: &Filter<'_, T>, widest: usize) -> Result<Self> {
        let width = filter.outputs.next_multiple_of(tile::lanes::<T>()).min(widest);
        let (count, len) = (filter.outputs.div_ceil(width), filter.taps * filter.inputs * width);
        let mut buffer = Buffer::scratch::<T>(Layout::count(&[filter.groups, count, len])?)?;
        let per_task = threads::GRAIN.div_ceil(len);
        threads::for_chunks(buffer.as_mut_slice(), per_task * len, |task, panels| {
            for (index, panel) in (task * per_task..).zip(panels.chunks_mut(len)) {
                let col = index % count * width;
                filter.pack(panel, width, index / count, 0..filter.inputs, col..filter.outputs.min(col + width));
            }
        });
        Ok(Self { buffer, count, width, len })
    }

    /// One panel: `[taps, inputs, width]`.
    pub(super) fn get<T: Real>(&self, index: usize) -> &[T] {
        &self.buffer.as_slice()[index * self.len..][..self.len]
    }
}

/// What all tasks share.
struct Job<'a, T> {
    source: Image<'a, T>,
    bias: Option<&'a [T]>,
    target: Disjoint<'a, T>,
    steps: [usize; 4],
}

/// Fills the channels-last `out`, each phase its own pixels.
pub(super) fn correlate<T: Real>(
    source: Image<'_, T>,
    filter: Filter<'_, T>,
    bias: Option<&[T]>,
    phases: &[Correlation],
    out: &mut Array,
) -> Result<()> {
    let job = &Job { source, bias, steps: lift(&out.layout.strides, 0), target: Disjoint::new(out.data_mut()) };
    let separate = filter.inputs == 1 && filter.outputs == 1 && filter.groups > 1;
    // Channels that are filtered separately are packed as the outputs of one group.
    let flat = Filter { groups: 1, outputs: filter.groups, steps: [0, filter.group_step], ..filter };
    let packed = if separate { &flat } else { &filter };
    let panels = Panels::new(packed, if separate { WIDEST_SEPARATE } else { tile::panel_width::<T>() })?;
    phases.iter().try_for_each(|phase| {
        let per_pixel = packed.groups * panels.count * panels.len / phases.len();
        let tasks = task_count(phase.pixels().saturating_mul(if separate { 8 * per_pixel } else { per_pixel }));
        let overlap: usize = phase.0.iter().map(|axis| axis.stride.min(axis.taps).max(1)).product();
        let fitting = PATCH_BYTES / size_of::<T>() / (source.channels * overlap).max(32);
        let blocks = Blocks::new(phase, fitting.min(phase.pixels().div_ceil(tasks)).max(FEWEST_PIXELS));
        let columns = Pieces::counted(packed.groups * panels.count, tasks.div_ceil(blocks.count()), 1);
        threads::try_for_each(blocks.count() * columns.count, |task| {
            let (block, columns) = (blocks.get(task / columns.count), columns.get(task % columns.count));
            let sums = Sums::new(job, phase, &block, &panels, packed.inputs)?;
            for index in columns {
                let (group, col) = (index / panels.count, index % panels.count * panels.width);
                let cols = panels.width.min(packed.outputs - col);
                let panel = Panel { data: panels.get::<T>(index).as_ptr(), cols, step: panels.width };
                let target = sums.target(job).right(group * packed.outputs + col);
                // SAFETY: the patch holds every window of the block, the panel every tap, and each task has its own
                // pixels or channels of the target.
                unsafe {
                    if separate {
                        depthwise::multiply(&sums.left(col, 0..sums.runs.len(), 1), panel, &target);
                    } else {
                        sums.multiply(group * filter.inputs, filter.inputs, panel, target);
                    }
                }
            }
            Ok(())
        })
    })
}

/// Where the terms and the results of one block lie.
struct Sums<'a, T> {
    patch: Patch<'a, T>,
    windows: Vec<usize>,
    runs: Vec<[usize; 2]>,
    corner: usize,
    places: Vec<usize>,
    paired: bool,
}

impl<'a, T: Real> Sums<'a, T> {
    fn new(job: &Job<'a, T>, phase: &Correlation, block: &Block, panels: &Panels, inputs: usize) -> Result<Self> {
        let channels = job.source.channels;
        let patch = Patch::new(&job.source, phase, block, 0..channels, [channels, usize::MAX])?;
        let corner = array::from_fn(|axis| phase.0[axis].place + block[axis].start * phase.0[axis].place_step);
        Ok(Self {
            windows: pixels(block, patch.steps),
            runs: try_collect(phase.terms(patch.tap_steps).map(|(offset, tap)| [offset, tap * inputs * panels.width]))?,
            corner: dot(corner, job.steps),
            places: pixels(block, array::from_fn(|axis| job.steps[axis].wrapping_mul(phase.0[axis].place_step))),
            patch,
            paired: job.source.paired,
        })
    }

    fn target(&self, job: &Job<'_, T>) -> Target<'_, T> {
        let base = job.bias.map_or(Base::Zero, |bias| Base::Row(bias.as_ptr()));
        let data = job.target.as_ptr().wrapping_add(self.corner);
        Target { data, starts: Starts::At(&self.places), scale: T::one(), base }
    }

    fn left(&self, channel: usize, taps: Range<usize>, run: usize) -> Left<'_, T> {
        let (data, starts) = (self.patch.data().as_ptr().wrapping_add(channel), Starts::At(&self.windows));
        Left { data, rows: self.windows.len(), starts, runs: &self.runs[taps], run, step: 1, paired: self.paired }
    }

    /// Sums over the taps and over `inputs` channels from `first` on, in parts whose weights fit in the cache.
    unsafe fn multiply(&self, first: usize, inputs: usize, panel: Panel<T>, target: Target<'_, T>) {
        for channels in Pieces::new(inputs, DEPTH, 16).iter() {
            let panel = Panel { data: panel.data.wrapping_add(channels.start * panel.step), ..panel };
            for taps in Pieces::new(self.runs.len(), 2 * DEPTH / channels.len(), 1).iter() {
                let target = target.term(channels.start == 0 && taps.start == 0);
                // SAFETY: the caller vouches for the panel and the target.
                unsafe { tile::multiply(&self.left(first + channels.start, taps, channels.len()), panel, &target) };
            }
        }
    }
}
