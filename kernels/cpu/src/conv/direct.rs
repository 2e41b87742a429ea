//! Convolution as a matrix product whose left factor is never built: the micro-kernel reads the windows in place.

use std::array;
use std::ops::Range;

use super::blocking::{Block, Blocking, CHANNEL_UNIT};
use super::depthwise;
use super::panels::Panels;
use super::patch::{Patch, Spacing, lines, pixels};
use super::views::{Correlation, Filter, Image, dot, lift};
use crate::epilogue::Epilogue;
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::matmul::{DEPTH, Pieces};
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result, try_collect};

/// The channels of a depthwise panel. With whole pixels, the result is written in the order of memory.
const WIDEST_DEPTHWISE_PANEL: usize = 512;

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
    epilogue: &mut Epilogue<'_>,
) -> Result<()> {
    let job = &Job { source, bias, steps: lift(&out.layout.strides, 0), target: Disjoint::new(out.data_mut()) };
    let is_depthwise = filter.inputs == 1 && filter.outputs == 1 && filter.groups > 1;
    // Channels that are filtered separately are packed as the outputs of one group.
    let flat = Filter { groups: 1, outputs: filter.groups, steps: [0, filter.group_step], ..filter };
    let packed = if is_depthwise { flat } else { filter };
    let widest = if is_depthwise { WIDEST_DEPTHWISE_PANEL } else { tile::panel_width::<T>() };
    let is_one_block = matches!(phases, [only] if only.pixels() <= Blocking::FEWEST_PIXELS);
    let panels = Panels::new(packed, widest, is_one_block)?;
    phases.iter().try_for_each(|phase| {
        let panel_count = packed.groups * panels.count;
        let per_pixel = panel_count * panels.len / phases.len();
        let cost_per_pixel = if is_depthwise { depthwise::COST * per_pixel } else { per_pixel };
        let blocking = Blocking::choose::<T>(phase, source.channels, panel_count, cost_per_pixel);
        let finish = epilogue.take_if(|_| phases.len() == 1 && blocking.has_whole_pixels());
        threads::try_for_each(blocking.task_count(), |task| {
            let block = blocking.pixels_of(task);
            let windows = Windows::new(job, phase, &block, packed.inputs * panels.width)?;
            let mut room = None;
            for index in blocking.panels_of(task) {
                let group = index / panels.count;
                let col = index % panels.count * panels.width;
                let cols = panels.width.min(packed.outputs - col);
                let panel = Panel { data: panels.get(index, &mut room)?.as_ptr(), cols, step: panels.width };
                let target = windows.target(job).right(group * packed.outputs + col);
                // SAFETY: the patch holds every window of the block, the panel every tap, and each task has its own
                // pixels or channels of the target.
                unsafe {
                    if is_depthwise {
                        depthwise::multiply(&windows.left(col, 0..windows.runs.len(), 1), panel, &target);
                    } else {
                        windows.multiply(group * filter.inputs, filter.inputs, panel, target);
                    }
                }
            }
            if let Some(finish) = finish {
                let len = block[3].len() * filter.groups * filter.outputs;
                for start in lines(&block, job.steps).map(|line| windows.corner + line) {
                    // SAFETY: each task has its own pixels.
                    finish(start, bytemuck::cast_slice_mut(unsafe { job.target.slice(start, len) }));
                }
            }
            Ok(())
        })
    })
}

/// Where the terms and the results of one block lie.
struct Windows<'a, T> {
    patch: Patch<'a, T>,
    /// Where each window starts in the patch.
    starts: Vec<usize>,
    /// Where each tap starts, within a window and within a panel.
    runs: Vec<[usize; 2]>,
    /// Where the block starts in the target.
    corner: usize,
    /// Where each window's result goes, counted from the corner.
    result_offsets: Vec<usize>,
    paired: bool,
}

impl<'a, T: Real> Windows<'a, T> {
    /// `tap_len` is the length of one tap's part of a panel.
    fn new(job: &Job<'a, T>, phase: &Correlation, block: &Block, tap_len: usize) -> Result<Self> {
        let channels = job.source.channels;
        let patch = Patch::new(
            &job.source,
            phase,
            block,
            0..channels,
            Spacing { copied: channels, most_borrowed: usize::MAX },
        )?;
        let corner = array::from_fn(|axis| phase.0[axis].place + block[axis].start * phase.0[axis].place_step);
        Ok(Self {
            starts: pixels(block, patch.steps),
            runs: try_collect(phase.terms(patch.tap_steps).map(|(offset, tap)| [offset, tap * tap_len]))?,
            corner: dot(corner, job.steps),
            result_offsets: pixels(
                block,
                array::from_fn(|axis| job.steps[axis].wrapping_mul(phase.0[axis].place_step)),
            ),
            patch,
            paired: job.source.paired,
        })
    }

    fn target(&self, job: &Job<'_, T>) -> Target<'_, T> {
        let base = job.bias.map_or(Base::Zero, |bias| Base::Row(bias.as_ptr()));
        let data = job.target.as_ptr().wrapping_add(self.corner);
        Target { data, starts: Starts::At(&self.result_offsets), scale: T::one(), base }
    }

    fn left(&self, channel: usize, taps: Range<usize>, run: usize) -> Left<'_, T> {
        let data = self.patch.data().as_ptr().wrapping_add(channel);
        let starts = Starts::At(&self.starts);
        Left { data, rows: self.starts.len(), starts, runs: &self.runs[taps], run, step: 1, paired: self.paired }
    }

    /// Sums over the taps and over `inputs` channels from `first` on, in parts whose weights fit in the cache.
    unsafe fn multiply(&self, first: usize, inputs: usize, panel: Panel<T>, target: Target<'_, T>) {
        for channels in Pieces::new(inputs, DEPTH, CHANNEL_UNIT).iter() {
            let panel = Panel { data: panel.data.wrapping_add(channels.start * panel.step), ..panel };
            for taps in Pieces::new(self.runs.len(), 2 * DEPTH / channels.len(), 1).iter() {
                let target = target.term(channels.start == 0 && taps.start == 0);
                // SAFETY: the caller vouches for the panel and the target.
                unsafe { tile::multiply(&self.left(first + channels.start, taps, channels.len()), panel, &target) };
            }
        }
    }
}
