//! Convolution as a matrix product whose left factor is never built: the micro-kernel reads the windows in place.

use std::ops::Range;
use std::slice;

use super::blocking::{Block, Blocking, CHANNEL_UNIT};
use super::panels::Panels;
use super::patch::{Patch, PixelOffsets, Spacing, apart_from_padding, lines, pixel_count};
use super::views::{Correlation, Filter, Image, lift};
use super::{depthwise, sliding};
use crate::epilogue::Epilogue;
use crate::matmul::tile::{self, Base, Left, Panel, Target};
use crate::matmul::{DEPTH, Pieces};
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result, try_collect};

/// The channels of a depthwise panel. More would leave room in the cache for few pixels, and fewer would use too little
/// of each pixel to read memory quickly. A power of two would crowd a patch's pixels into a few cache sets.
fn widest_depthwise_panel(taps: usize) -> usize {
    /// From 5 by 5 on, the weights and the windows of a wide panel outgrow the first-level cache.
    const MANY_TAPS: usize = 25;

    if taps >= MANY_TAPS { 48 } else { 96 }
}

/// What all tasks share.
struct Job<'a, T> {
    source: Image<'a, T>,
    bias: Option<&'a [T]>,
    target: Disjoint<'a, T>,
    steps: [usize; 4],
    /// The fewest elements that each pixel of a patch has. Depthwise kernels read whole vectors.
    narrowest_pixel: usize,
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
    let is_depthwise = filter.channels().is_depthwise();
    let narrowest_pixel = if is_depthwise { tile::lanes::<T>() } else { 1 };
    let steps = lift(&out.layout.strides, 0);
    let job = &Job { source, bias, steps, narrowest_pixel, target: Disjoint::new(out.data_mut()) };
    // Channels that are filtered separately are packed as the outputs of one group.
    let flat = Filter { groups: 1, outputs: filter.groups, steps: [0, filter.group_step], ..filter };
    let packed = if is_depthwise { flat } else { filter };
    let widest = if is_depthwise { widest_depthwise_panel(filter.taps) } else { tile::panel_width::<T>() };
    let is_one_block = matches!(phases, [only] if only.pixels() <= Blocking::FEWEST_PIXELS);
    let panels = Panels::new(packed, widest, is_one_block)?;
    let panel_count = packed.groups * panels.count;
    let cost_per_term = panel_count * packed.inputs * panels.width * if is_depthwise { depthwise::COST } else { 1 };
    let patch_channels = if is_depthwise { panels.width } else { source.channels };
    let blocking = Blocking::choose::<T>(phases, patch_channels, panel_count, cost_per_term);
    let finish = epilogue.take_if(|_| phases.len() == 1 && blocking.has_whole_pixels());
    let multiply = |phase: &Correlation, block: &Block, indices: Range<usize>| {
        let windows_of = |channels| Windows::new(job, phase, block, channels, packed.inputs, panels.width);
        // A depthwise panel reads only its own channels, and has a patch of those.
        let shared = (!is_depthwise).then(|| windows_of(0..source.channels)).transpose()?;
        panels.for_each(indices, |index, weights| {
            let group = index / panels.count;
            let col = index % panels.count * panels.width;
            let cols = panels.width.min(packed.outputs - col);
            let panel = Panel { data: weights.as_ptr(), cols, step: panels.width };
            let first_output = group * packed.outputs + col;
            // SAFETY: the patch holds every window of the block, the panel every tap, and each task has its own pixels
            // or channels of the target.
            unsafe {
                if let Some(windows) = &shared {
                    let target = windows.target(job).right(first_output);
                    windows.multiply(group * filter.inputs, filter.inputs, panel, target);
                } else {
                    let windows = windows_of(col..col + cols)?;
                    windows.multiply_depthwise(panel, windows.target(job).right(first_output));
                }
            }
            Ok(())
        })
    };
    threads::try_for_each(blocking.task_count(), |task| {
        for phase in &phases[blocking.phases_of(task)] {
            let Some(block) = blocking.pixels_of(task, phase) else { continue };
            // Only beside the few multiplications of a depthwise filter does the copy of a patch matter.
            let parts = is_depthwise.then(|| apart_from_padding(&source, phase, &block)).flatten();
            for part in parts.as_deref().unwrap_or(slice::from_ref(&block)) {
                multiply(phase, part, blocking.panels_of(task))?;
            }
            if let Some(finish) = finish {
                let len = block[3].len() * filter.groups * filter.outputs;
                for start in lines(&block, job.steps).map(|line| phase.corner(&block, job.steps) + line) {
                    // SAFETY: each task has its own pixels.
                    finish(start, bytemuck::cast_slice_mut(unsafe { job.target.slice(start, len) }));
                }
            }
        }
        Ok(())
    })
}

/// Where the terms and the results of one block lie.
struct Windows<'a, T> {
    patch: Patch<'a, T>,
    count: usize,
    /// Where each window starts in the patch.
    starts: PixelOffsets,
    /// Where each tap starts, within a window and within a panel.
    runs: Vec<[usize; 2]>,
    /// The same for each line of taps, if its taps follow each other without a gap in both. With few channels, a run
    /// for each tap would be too short for the micro-kernel.
    lines: Option<Vec<[usize; 2]>>,
    /// How the windows overlap, if they do so evenly.
    sliding: Option<sliding::Lines>,
    /// Where the block starts in the target.
    corner: usize,
    /// Where each window's result goes, counted from the corner.
    result_offsets: PixelOffsets,
    paired: bool,
}

impl<'a, T: Real> Windows<'a, T> {
    /// For panels of `inputs` by `width` for each tap.
    fn new(
        job: &Job<'a, T>,
        phase: &Correlation,
        block: &Block,
        channels: Range<usize>,
        inputs: usize,
        width: usize,
    ) -> Result<Self> {
        let spacing = Spacing { copied: channels.len().max(job.narrowest_pixel), most_borrowed: usize::MAX };
        let patch = Patch::new(&job.source, phase, block, channels, spacing)?;
        let runs = try_collect(phase.terms(patch.tap_steps).map(|(offset, tap)| [offset, tap * inputs * width]))?;
        let across = phase.0[3];
        let taps_touch = across.taps > 1 && across.tap_step == 1 && patch.tap_steps[3] == inputs && !runs.is_empty();
        Ok(Self {
            lines: taps_touch.then(|| runs.iter().copied().step_by(across.taps).collect()),
            sliding: sliding::Lines::new(block[3].len(), across.taps, [patch.steps[3], patch.tap_steps[3]])
                .filter(|_| !runs.is_empty()),
            count: pixel_count(block),
            starts: PixelOffsets::new(block, patch.steps),
            runs,
            corner: phase.corner(block, job.steps),
            result_offsets: PixelOffsets::new(block, phase.result_steps(job.steps)),
            patch,
            paired: job.source.paired,
        })
    }

    fn target(&self, job: &Job<'_, T>) -> Target<'_, T> {
        let base = job.bias.map_or(Base::Zero, |bias| Base::Row(bias.as_ptr()));
        let data = job.target.as_ptr().wrapping_add(self.corner);
        Target { data, starts: self.result_offsets.starts(), scale: T::one(), base }
    }

    fn left(&self, channel: usize, taps: Range<usize>, run: usize) -> Left<'_, T> {
        let data = self.patch.data().as_ptr().wrapping_add(channel);
        let starts = self.starts.starts();
        Left { data, rows: self.count, starts, runs: &self.runs[taps], run, step: 1, paired: self.paired }
    }

    /// Sums over the taps, for each channel of the patch.
    unsafe fn multiply_depthwise(&self, panel: Panel<T>, target: Target<'_, T>) {
        let left = self.left(0, 0..self.runs.len(), 1);
        // SAFETY: the caller vouches for the panel and the target.
        unsafe {
            match self.sliding {
                Some(lines) => sliding::multiply(&left, lines, panel, &target),
                None => depthwise::multiply(&left, panel, &target),
            }
        }
    }

    /// Sums over the taps and over `inputs` channels from `first` on, in parts whose weights fit in the cache.
    unsafe fn multiply(&self, first: usize, inputs: usize, panel: Panel<T>, target: Target<'_, T>) {
        if let Some(lines) = self.lines.as_ref().filter(|_| self.runs.len() * inputs <= 2 * DEPTH) {
            let left = Left { runs: lines, ..self.left(first, 0..0, self.runs.len() / lines.len() * inputs) };
            // SAFETY: the caller vouches for the panel and the target.
            return unsafe { tile::multiply(&left, panel, &target) };
        }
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
