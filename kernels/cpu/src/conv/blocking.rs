//! How a convolution is cut into tasks: its results into boxes of pixels, and its output channels into panels.

use std::ops::Range;

use super::views::Correlation;
use crate::matmul::{Pieces, TASK};
use crate::threads;

/// Channels are cut at multiples of the widest vector.
pub(super) const CHANNEL_UNIT: usize = 16;

/// As many tasks as keep the threads evenly busy, if the work repays them.
pub(super) fn task_count(multiply_adds: usize) -> usize {
    (multiply_adds / TASK).clamp(1, threads::balanced_count())
}

/// The tasks to aim for where a sum is cut into parts, which changes its order and so cannot follow the number of
/// threads. Each part's `results` are stored and added. Unless they are few, the number grows from sixteen on only with
/// the square root of the work.
pub(super) fn summed_task_count(multiply_adds: usize, results: usize) -> usize {
    /// More tasks than this balance the threads no better.
    const MOST_TASKS: usize = 256;
    /// Beside this many multiply-adds, storing and adding a result takes about a hundredth of the time.
    const TERMS_PER_CHEAP_PART: usize = 2048;

    let repaid = multiply_adds / TASK;
    let cheap_parts = multiply_adds / TERMS_PER_CHEAP_PART / results;
    repaid.isqrt().max(repaid.min(cheap_parts.max(16))).clamp(1, MOST_TASKS).next_power_of_two()
}

/// The tasks of a [direct](super::direct) convolution. Each multiplies one block of pixels by some panels, in some
/// phases. The phases of a block read the same sources and write neighbouring results, so they do best to stay
/// together.
pub(super) struct Blocking {
    blocks: Blocks,
    phases: Pieces,
    panels: Pieces,
}

impl Blocking {
    /// The bytes of a patch that stay in the second-level cache beside the weights.
    const PATCH_BYTES: usize = 192 << 10;
    /// Fewer pixels than this do not repay fetching the weights.
    pub(super) const FEWEST_PIXELS: usize = 64;
    /// However few its channels, a pixel counts as this many elements, since it also has offsets and results.
    const FEWEST_ELEMENTS_PER_PIXEL: usize = 32;

    /// Cuts the pixels as far as that pays. The panels are cut only if more tasks are needed, because each piece of
    /// them gathers the same patch again, and the phases last. `channels` are the source's. The cost is in
    /// multiply-adds, for one tap of one pixel.
    pub(super) fn choose<T>(phases: &[Correlation], channels: usize, panel_count: usize, cost_per_term: usize) -> Self {
        let phase = &Correlation::envelope(phases);
        let tasks = task_count(phases.iter().map(Correlation::term_count).sum::<usize>().saturating_mul(cost_per_term));
        // Windows overlap, so each result adds only this many source pixels to the patch.
        let sources_per_result: usize = phase.0.iter().map(|axis| axis.stride.min(axis.taps).max(1)).product();
        let elements_per_pixel = (channels * sources_per_result).max(Self::FEWEST_ELEMENTS_PER_PIXEL);
        let pixels_in_cache = Self::PATCH_BYTES / size_of::<T>() / elements_per_pixel;
        let pixels_per_block = pixels_in_cache.min(phase.pixels().div_ceil(tasks)).max(Self::FEWEST_PIXELS);
        let blocks = Blocks::new(phase, pixels_per_block);
        let panels = Pieces::counted(panel_count, tasks.div_ceil(blocks.count()), 1);
        Self { blocks, panels, phases: Pieces::counted(phases.len(), tasks / (blocks.count() * panels.count), 1) }
    }

    pub(super) fn task_count(&self) -> usize {
        self.blocks.count() * self.phases.count * self.panels.count
    }

    /// Whether each task computes all channels of its pixels.
    pub(super) fn has_whole_pixels(&self) -> bool {
        self.panels.count == 1
    }

    /// It is `None` if this phase has none of the task's pixels.
    #[inline]
    pub(super) fn pixels_of(&self, task: usize, phase: &Correlation) -> Option<Block> {
        let mut block = self.blocks.get(task / self.panels.count / self.phases.count);
        phase.clip(&mut block).then_some(block)
    }

    #[inline]
    pub(super) fn phases_of(&self, task: usize) -> Range<usize> {
        self.phases.get(task / self.panels.count % self.phases.count)
    }

    #[inline]
    pub(super) fn panels_of(&self, task: usize) -> Range<usize> {
        self.panels.get(task % self.panels.count)
    }
}

/// A box of results.
pub(super) type Block = [Range<usize>; 4];

/// The results of a correlation as boxes of a bounded size.
#[derive(Clone, Copy)]
pub(super) struct Blocks([Pieces; 4]);

impl Blocks {
    pub(super) fn new(correlation: &Correlation, pixels: usize) -> Self {
        Self::with_lines(correlation, pixels, usize::MAX)
    }

    /// The same, where a box is at most `longest` along any axis.
    pub(super) fn with_lines(correlation: &Correlation, mut pixels: usize, longest: usize) -> Self {
        let mut pieces = [Pieces::counted(0, 1, 1); 4];
        for (pieces, axis) in pieces.iter_mut().zip(&correlation.0).rev() {
            *pieces = Pieces::new(axis.count, pixels.clamp(1, longest), 1);
            pixels /= axis.count.min(longest);
        }
        Self(pieces)
    }

    /// The most results that a box has along each axis.
    pub(super) fn largest(&self) -> [usize; 4] {
        self.0.map(|pieces| pieces.longest())
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|pieces| pieces.count).product()
    }

    pub(super) fn get(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for (range, pieces) in block.iter_mut().zip(self.0).rev() {
            *range = pieces.get(index % pieces.count);
            index /= pieces.count;
        }
        block
    }
}
