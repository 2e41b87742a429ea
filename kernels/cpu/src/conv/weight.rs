//! The gradient of a convolution's weight: the micro-kernel with taps and input channels as rows, and pixels as terms.

use std::ops::Range;

use super::blocking::{Block, Blocks, CHANNEL_UNIT, summed_task_count, task_count};
use super::depthwise;
use super::patch::{Patch, Spacing, lines};
use super::views::{Axis, Channels, Correlation, Image, across};
use crate::matmul::tile::{self, Base, Left, Panel, Starts, Target};
use crate::matmul::{DEPTH, Pieces, add_parts};
use crate::threads::{self, Disjoint};
use crate::{Buffer, Layout, Real, Result, try_with_capacity};

/// How the gradient is cut into tasks. Each fills some channels of one partial sum over the pixels.
///
/// A task has either several small groups, which share its patches, or part of a large one.
struct Blocking {
    groups: Pieces,
    /// The input channels of one group.
    inputs: Pieces,
    /// The panels that the output channels of one group fill. Those of a task share its patches of the input.
    panels: Pieces,
    /// The pixels that are summed in registers at once.
    blocks: Blocks,
    /// The blocks of each partial sum. There are several only if the channels make too few tasks.
    parts: Pieces,
}

impl Blocking {
    /// The most input channels of a task. More would read each panel more often, but make a larger patch and fewer
    /// tasks.
    const MOST_INPUTS: usize = 64;
    /// The same for a filter of one tap, where a channel is one row of the product and not several.
    const MOST_POINTWISE_INPUTS: usize = 96;
    /// The most output channels of a task. More would gather each patch of the input less often, but the task's sums
    /// would outgrow the cache.
    const MOST_OUTPUTS: usize = 64;
    /// The most channels of a depthwise task. With fewer it would take too little of each pixel to read memory quickly.
    const MOST_DEPTHWISE_GROUPS: usize = 64;
    /// A block with fewer pixels would not repay storing its sums.
    const FEWEST_PIXELS: usize = DEPTH / 3;

    fn choose<T: Real>(whole: &Correlation, channels: Channels) -> Self {
        let Channels { groups, inputs, outputs } = channels;
        let taps = whole.taps();
        let lanes = tile::lanes::<T>();
        let panel_width = tile::panel_width::<T>();
        let is_depthwise = channels.is_depthwise();

        let groups_per_task =
            if is_depthwise { Self::MOST_DEPTHWISE_GROUPS } else { (panel_width / inputs.max(outputs)).max(1) };
        let group_pieces = Pieces::new(groups, groups_per_task, if is_depthwise { lanes } else { 1 });
        let inputs_per_task = if taps == 1 { Self::MOST_POINTWISE_INPUTS } else { Self::MOST_INPUTS };
        let input_pieces = Pieces::new(inputs, inputs_per_task, CHANNEL_UNIT);

        let cost_per_pixel = taps * groups * if is_depthwise { depthwise::COST } else { inputs * outputs.max(lanes) };
        let cost = whole.pixels().saturating_mul(cost_per_pixel);
        let tasks = summed_task_count(cost, taps * channels.pairs());
        let input_tasks = group_pieces.count * input_pieces.count;
        let fewest_panel_tasks = outputs.div_ceil(Self::MOST_OUTPUTS);
        let wanted_parts = tasks.div_ceil(input_tasks * fewest_panel_tasks);
        let blocks = Blocks::new(whole, whole.pixels().div_ceil(wanted_parts).clamp(Self::FEWEST_PIXELS, DEPTH));
        let parts = Pieces::counted(blocks.count(), wanted_parts, 1);
        let panel_tasks = task_count(cost).div_ceil(input_tasks * parts.count).max(fewest_panel_tasks);
        let panels = Pieces::counted(outputs.div_ceil(panel_width), panel_tasks, 1);
        Self { groups: group_pieces, inputs: input_pieces, panels, blocks, parts }
    }

    fn tasks_per_part(&self) -> usize {
        self.groups.count * self.inputs.count * self.panels.count
    }

    fn groups_of(&self, task: usize) -> Range<usize> {
        self.groups.get(task / self.panels.count / self.inputs.count)
    }

    fn inputs_of(&self, task: usize) -> Range<usize> {
        self.inputs.get(task / self.panels.count % self.inputs.count)
    }

    fn panels_of(&self, task: usize) -> Range<usize> {
        self.panels.get(task % self.panels.count)
    }

    fn blocks_of(&self, part: usize) -> impl Iterator<Item = Block> {
        self.parts.get(part).map(|index| self.blocks.get(index))
    }
}

/// Fills `out`, which is `[taps, inputs, groups * outputs]`, with the sum over all pixels of windows of `x` times `y`.
pub(super) fn gradient<T: Real>(
    x: Image<'_, T>,
    y: Image<'_, T>,
    whole: &Correlation,
    channels: Channels,
    out: &mut [T],
) -> Result<()> {
    let Channels { inputs, outputs, .. } = channels;
    let blocking = Blocking::choose::<T>(whole, channels);
    let counts = [blocking.parts.count, blocking.tasks_per_part()];
    let job = Job { x, y, whole, taps: whole.taps(), inputs, outputs, is_depthwise: channels.is_depthwise(), blocking };
    sum_of_parts(out, counts, &|part, task, to| job.run(part, task, to))
}

/// What all tasks share.
struct Job<'a, T> {
    x: Image<'a, T>,
    y: Image<'a, T>,
    whole: &'a Correlation,
    taps: usize,
    /// The channels of one group.
    inputs: usize,
    outputs: usize,
    is_depthwise: bool,
    blocking: Blocking,
}

/// A task's part of the input for one block of pixels.
struct Windows<'a, T> {
    block: Block,
    patch: Patch<'a, T>,
    /// Where the first pixel of each tap and input channel lies in the patch.
    row_starts: Vec<usize>,
}

impl<'a, T: Real> Job<'a, T> {
    /// Fills the task's channels of the partial gradient at `to`.
    fn run(&self, part: usize, task: usize, to: *mut T) -> Result<()> {
        let groups = self.blocking.groups_of(task);
        let inputs = self.blocking.inputs_of(task);
        let rows_of_tap = |tap| inputs.clone().map(move |input| (tap * self.inputs + input) * self.y.channels);
        let mut starts = try_with_capacity(self.taps * inputs.len())?;
        starts.extend((0..self.taps).flat_map(rows_of_tap));
        let target = Target { data: to, starts: Starts::At(&starts), scale: T::one(), base: Base::Zero };

        for (index, block) in self.blocking.blocks_of(part).enumerate() {
            let windows = self.windows(block, &groups, &inputs)?;
            for panel in self.blocking.panels_of(task) {
                // SAFETY: each task has its own channels of its part.
                unsafe { self.multiply(&windows, &groups, panel, target.term(index == 0))? };
            }
        }
        Ok(())
    }

    fn windows(&self, block: Block, groups: &Range<usize>, inputs: &Range<usize>) -> Result<Windows<'a, T>> {
        let channels = across(groups, inputs, self.inputs);
        let spacing = self.spacing(channels.len());
        let patch = Patch::new(&self.x, self.whole, &block, channels, spacing)?;
        let mut row_starts = try_with_capacity(self.taps * inputs.len())?;
        self.whole.terms(patch.tap_steps).for_each(|(at, _)| row_starts.extend(at..at + inputs.len()));
        Ok(Windows { block, patch, row_starts })
    }

    /// Multiplies the `windows` by one panel of each group's output channels.
    ///
    /// # Safety
    ///
    /// Those channels of the `target` must be the task's own.
    unsafe fn multiply(
        &self,
        windows: &Windows<'_, T>,
        groups: &Range<usize>,
        panel: usize,
        target: Target<'_, T>,
    ) -> Result<()> {
        let width = tile::panel_width::<T>();
        let outputs = panel * width..self.outputs.min((panel + 1) * width);
        let channels = across(groups, &outputs, self.outputs);
        // Depthwise groups are the columns of one product. Otherwise each group has a product of its own.
        let products = if self.is_depthwise { 1 } else { groups.len() };
        let cols = if self.is_depthwise { channels.len() } else { outputs.len() };
        let multiply = if self.is_depthwise { depthwise::multiply } else { tile::multiply };

        // The last panel is read up to a whole number of vectors.
        let spacing = self.spacing(channels.len() - cols + cols.next_multiple_of(tile::lanes::<T>()));
        let pointwise = Correlation(self.whole.0.map(|axis| Axis::pointwise(axis.count)));
        let y = Patch::new(&self.y, &pointwise, &windows.block, channels.clone(), spacing)?;
        let (runs, run) = runs(&windows.block, windows.patch.steps, y.steps);
        for group in 0..products {
            let left = Left {
                data: windows.patch.data()[group * self.inputs..].as_ptr(),
                rows: windows.row_starts.len(),
                starts: Starts::At(&windows.row_starts),
                runs: &runs,
                run,
                step: windows.patch.steps[3],
                paired: self.x.paired,
            };
            let right = Panel { data: y.data()[group * self.outputs..].as_ptr(), cols, step: y.steps[3] };
            // SAFETY: the patches hold every pixel of the block, and the caller promises the rest.
            unsafe { multiply(&left, right, &target.right(channels.start + group * self.outputs)) };
        }
        Ok(())
    }

    /// The spacing of a patch whose copy would have `copied` elements for each pixel.
    fn spacing(&self, copied: usize) -> Spacing {
        let most_channels = if self.is_depthwise { Blocking::MOST_DEPTHWISE_GROUPS } else { tile::panel_width::<T>() };
        // Pixels that lie further apart would waste the cache, and are copied.
        Spacing { copied, most_borrowed: 2 * most_channels }
    }
}

/// Where the runs of a block's pixels start in two patches, and their length.
fn runs(block: &Block, left: [usize; 4], right: [usize; 4]) -> (Vec<[usize; 2]>, usize) {
    let starts: Vec<[usize; 2]> = lines(block, left).zip(lines(block, right)).map(Into::into).collect();
    let len = block[3].len();
    // Lines that follow each other without a gap in both patches are one run.
    let follows = |(line, &start): (usize, &[usize; 2])| start == [left[3], right[3]].map(|step| step * line * len);
    if starts.iter().enumerate().all(follows) { (vec![[0, 0]], len * starts.len()) } else { (starts, len) }
}

/// Sets `out` to a sum of `parts` arrays like it. Between them, the calls `task(part, index, to)` for each index below
/// `per_part` must fill the part at `to`.
pub(super) fn sum_of_parts<T: Real>(
    out: &mut [T],
    [parts, per_part]: [usize; 2],
    task: &(dyn Fn(usize, usize, *mut T) -> Result<()> + Sync),
) -> Result<()> {
    let len = out.len();
    let mut partial_sums = Buffer::scratch::<T>(Layout::count(&[parts - 1, out.len()])?)?;
    let first = Disjoint::new(out);
    let others = Disjoint::new(partial_sums.as_mut_slice::<T>());
    threads::try_for_each(parts * per_part, |index| {
        let part = index / per_part;
        let to = if part == 0 { first.as_ptr() } else { others.as_ptr().wrapping_add((part - 1) * len) };
        task(part, index % per_part, to)
    })?;
    add_parts(out, partial_sums.as_slice());
    Ok(())
}
