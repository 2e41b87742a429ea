//! A block of an image as padded planes, in which the source of a tap lies at the same offset from every result.
//!
//! Under a stride, a channel has one plane for each remainder of a source's position, so that neighbouring results
//! always read neighbouring elements. A plane is larger than the block by the halo that its windows reach into. Results
//! are computed in the same layout, and those that fall into the halo are dropped.

use std::array;
use std::ops::Range;

use crate::conv::blocking::{Block, Blocks};
use crate::conv::patch::lines;
use crate::conv::views::{Axis, Correlation, Image, dot, grid, inside};
use crate::matmul::tile::CACHE_LINE;
use crate::matmul::{Matrix, copy_matrix};
use crate::simd::MOST_LANES;
use crate::{Buffer, Layout, Real, Result};

/// How far a tile may reach past the last result.
const OVERHANG: usize = 8 * MOST_LANES;

/// The sources that all phases read along one axis.
#[derive(Clone, Copy)]
struct Extent {
    /// The first source of the first result.
    first: isize,
    stride: usize,
    /// How many remainders of the stride have a plane.
    remainders: usize,
    halo: usize,
}

impl Extent {
    const POINTWISE: Self = Self { first: 0, stride: 1, remainders: 1, halo: 0 };

    fn new(axes: impl Iterator<Item = Axis> + Clone) -> Option<Self> {
        let reading = axes.filter(|axis| axis.taps > 0);
        let first = reading.clone().map(|axis| axis.first).min()?;
        let last = reading.clone().map(|axis| axis.first + ((axis.taps - 1) * axis.spacing) as isize).max()?;
        let stride = reading.map(|axis| axis.stride).max()?;
        let reach = last.abs_diff(first);
        Some(Self { first, stride, remainders: stride.min(reach + 1), halo: reach / stride })
    }

    /// The positions in a plane that hold a source and not padding, and the source of the first of them.
    fn inside(&self, results: &Range<usize>, remainder: usize, size: usize) -> (Range<usize>, usize) {
        let first = self.first + (results.start * self.stride + remainder) as isize;
        let positions = inside(first, self.stride, results.len() + self.halo, size);
        let source = (positions.start * self.stride).wrapping_add_signed(first);
        (positions, source)
    }
}

/// The layout of the planes, and the blocks of results that they are filled for. All axes are [turned](Self::turn).
#[derive(Clone, Copy)]
pub(in crate::conv) struct Planes {
    turns: usize,
    extents: [Extent; 4],
    pub(super) blocks: Blocks,
    /// The distance between neighbours in a plane, per axis.
    steps: [usize; 4],
    plane_len: usize,
}

impl Planes {
    /// The results of a block. More would waste less on the halo, but leave the cache.
    const PIXELS: usize = 1024;
    /// The bytes of all planes without their halos. They fill a quarter of a second-level cache.
    const BYTES: usize = 128 << 10;
    /// A block takes no more of a line than this if its windows span several, or most of a plane would be halo.
    const LONGEST_LINE: usize = 128;

    /// For so many `channels` at once. It is `None` if no phase has a tap, or a plane's size would overflow.
    pub(super) fn new<T>(phases: &[Correlation], channels: usize) -> Option<Self> {
        let mut whole = Correlation::envelope(phases);
        let turns = whole.0.iter().rev().take_while(|axis| axis.count == 1).count();
        let mut extents = [Extent::POINTWISE; 4];
        for (dim, extent) in extents.iter_mut().enumerate() {
            *extent = Extent::new(phases.iter().map(|phase| phase.0[dim]))?;
        }
        extents.rotate_right(turns);
        whole.0.rotate_right(turns);

        let planes = extents.iter().try_fold(channels, |planes, extent| planes.checked_mul(extent.remainders))?;
        let pixels = (Self::BYTES / size_of::<T>() / planes).clamp(OVERHANG, Self::PIXELS);
        let spans_lines = extents[..3].iter().any(|extent| extent.halo > 0);
        let blocks = Blocks::with_lines(&whole, pixels, if spans_lines { Self::LONGEST_LINE } else { pixels });
        let largest = blocks.largest();
        let lens: [usize; 4] = array::from_fn(|dim| largest[dim] + extents[dim].halo);
        let plane_len = spread::<T>(Layout::count(&lens).ok()?);
        let steps = array::from_fn(|dim| lens[dim + 1..].iter().product());
        Some(Self { turns, extents, blocks, steps, plane_len })
    }

    /// The layout of the results, which have one plane for each channel.
    pub(super) fn of_results<T>(&self) -> Self {
        let plane_len = spread::<T>(self.span(self.blocks.largest()) + OVERHANG);
        Self { extents: [Extent::POINTWISE; 4], plane_len, ..*self }
    }

    /// Moves the innermost axes that have a single result outward, so that a line of results is long.
    pub(super) fn turn<X>(&self, mut per_axis: [X; 4]) -> [X; 4] {
        per_axis.rotate_right(self.turns);
        per_axis
    }

    /// The positions from the first result of a block of these sizes to the last.
    pub(super) fn span(&self, sizes: [usize; 4]) -> usize {
        dot(sizes.map(|size| size - 1), self.steps) + 1
    }

    /// Where each line of a block's results starts in a plane.
    pub(super) fn lines(&self, block: &Block) -> impl Iterator<Item = usize> {
        lines(block, self.steps)
    }

    /// The share of a line's positions that are results, and not halo.
    pub(super) fn share_of_results(&self) -> f64 {
        self.blocks.largest()[3] as f64 / self.steps[2] as f64
    }

    /// How many elements of each channel are copied for one result.
    pub(super) fn sources_per_result(&self) -> f64 {
        let along =
            |(extent, len): (&Extent, usize)| extent.remainders as f64 * (1.0 + extent.halo as f64 / len as f64);
        self.extents.iter().zip(self.blocks.largest()).map(along).product()
    }

    /// The distance between channels.
    pub(super) fn channel_len(&self) -> usize {
        self.extents.iter().map(|extent| extent.remainders).product::<usize>() * self.plane_len
    }

    pub(super) fn room<T: Real>(&self, channels: usize) -> Result<Buffer> {
        Buffer::scratch::<T>(Layout::count(&[channels, self.channel_len()])? + OVERHANG)
    }

    /// For each term of a window: the offset of its source from its result, and the filter's tap.
    pub(super) fn terms(&self, phase: &Correlation) -> impl Iterator<Item = (usize, usize)> {
        let axes = self.turn(phase.0);
        let offsets = grid(&phase.0.map(|axis| 0..axis.taps)).map(move |term| {
            let term = self.turn(term);
            let reach = |dim: usize| axes[dim].first.abs_diff(self.extents[dim].first) + term[dim] * axes[dim].spacing;
            let position = array::from_fn(|dim| reach(dim) / self.extents[dim].stride);
            self.plane_start(array::from_fn(|dim| reach(dim) % self.extents[dim].stride)) + dot(position, self.steps)
        });
        offsets.zip(phase.terms([0; 4]).map(|(_, tap)| tap))
    }

    fn plane_start(&self, remainders: [usize; 4]) -> usize {
        let outer_first = self.extents.iter().zip(remainders);
        outer_first.fold(0, |plane, (extent, remainder)| plane * extent.remainders + remainder) * self.plane_len
    }

    /// Copies what a block reads of some channels of an image. It does not write the padding.
    pub(super) fn gather<T: Real>(&self, to: &mut [T], image: &Image<'_, T>, block: &Block, channels: Range<usize>) {
        let sizes = self.turn(image.sizes);
        let steps = self.turn(image.steps);
        let strided: [usize; 4] = array::from_fn(|dim| steps[dim].wrapping_mul(self.extents[dim].stride));
        for remainders in grid(&self.extents.map(|extent| 0..extent.remainders)) {
            let inside = array::from_fn(|dim| self.extents[dim].inside(&block[dim], remainders[dim], sizes[dim]));
            let positions: Block = inside.clone().map(|(positions, _)| positions);
            if positions.iter().any(Range::is_empty) {
                continue;
            }
            let source = channels.start * image.channel_step + dot(inside.map(|(_, source)| source), steps);
            let corner = self.plane_start(remainders) + dot(positions.clone().map(|range| range.start), self.steps);
            for (from, at) in lines(&positions, strided).zip(self.lines(&positions)) {
                let shape = [channels.len(), positions[3].len()];
                let line = Matrix::new(&image.data[source + from..], shape, [image.channel_step, strided[3]]);
                copy_matrix(&mut to[corner + at..], self.channel_len(), line);
            }
        }
    }
}

/// At least `len` elements, in an odd number of cache lines, which spreads planes over all cache sets.
fn spread<T>(len: usize) -> usize {
    let per_line = CACHE_LINE / size_of::<T>();
    (len.div_ceil(per_line) | 1) * per_line
}
