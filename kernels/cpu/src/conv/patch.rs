//! Cuts a result into blocks, and gathers the padded, channels-last part of the source that one block reads.

use std::array;
use std::ops::Range;

use super::views::{Axis, Correlation, Image, dot, grid};
use crate::matmul::{Matrix, Pieces, copy_matrix};
use crate::{Buffer, Layout, Real, Result};

/// A box of results.
pub(super) type Block = [Range<usize>; 4];

/// The results of a correlation as boxes of a bounded size.
#[derive(Clone, Copy)]
pub(super) struct Blocks([Pieces; 4]);

impl Blocks {
    pub(super) fn new(correlation: &Correlation, mut pixels: usize) -> Self {
        let mut pieces = [Pieces::counted(0, 1, 1); 4];
        for (pieces, axis) in pieces.iter_mut().zip(&correlation.0).rev() {
            *pieces = Pieces::new(axis.count, pixels.max(1), 1);
            pixels /= axis.count;
        }
        Self(pieces)
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|pieces| pieces.count).product()
    }

    pub(super) fn get(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for (range, pieces) in block.iter_mut().zip(self.0).rev() {
            (*range, index) = (pieces.get(index % pieces.count), index / pieces.count);
        }
        block
    }
}

/// The offset of the first pixel of each line of a block, counted from the block's corner.
pub(super) fn lines(block: &Block, steps: [usize; 4]) -> impl Iterator<Item = usize> {
    grid(&[0..block[0].len(), 0..block[1].len(), 0..block[2].len(), 0..1]).map(move |index| dot(index, steps))
}

/// The offset of each pixel of a block, counted from its corner.
pub(super) fn pixels(block: &Block, steps: [usize; 4]) -> Vec<usize> {
    let mut offsets = Vec::with_capacity(block.iter().map(Range::len).product());
    lines(block, steps).for_each(|line| offsets.extend((0..block[3].len()).map(|i| line + i * steps[3])));
    offsets
}

/// Some adjacent channels of every window of a block.
pub(super) struct Patch<'a, T> {
    storage: Storage<'a, T>,
    /// The distance between windows, per axis.
    pub steps: [usize; 4],
    /// The distance between a window's taps, per axis.
    pub tap_steps: [usize; 4],
}

enum Storage<'a, T> {
    Source(&'a [T]),
    Copy(Buffer),
}

/// The sources that a block reads along one axis.
#[derive(Clone, Copy)]
struct Reach {
    axis: Axis,
    first: isize,
    len: usize,
    /// Whether the windows are laid end to end. That is shorter than the span that they cover when they are sparse.
    unrolled: bool,
}

impl Reach {
    fn new(axis: Axis, range: &Range<usize>) -> Self {
        let span = (range.len() - 1) * axis.stride + axis.taps.saturating_sub(1) * axis.spacing + 1;
        let (first, unrolled) = (axis.first + (range.start * axis.stride) as isize, range.len() * axis.taps);
        Self { axis, first, len: span.min(unrolled), unrolled: unrolled < span }
    }

    /// The source of a position in the patch, unless it is padding.
    fn source(&self, at: usize, size: usize) -> Option<usize> {
        let Axis { taps, stride, spacing, .. } = self.axis;
        let offset = if self.unrolled { at / taps * stride + at % taps * spacing } else { at };
        offset.checked_add_signed(self.first).filter(|&source| source < size)
    }
}

impl<'a, T: Real> Patch<'a, T> {
    /// Borrows from `source` if no padding is read and its pixels are at most `near` apart. In a copy they are
    /// `width` apart, and whatever lies beyond the channels is zero.
    pub(super) fn new(
        source: &Image<'a, T>,
        correlation: &Correlation,
        block: &Block,
        channels: Range<usize>,
        [width, near]: [usize; 2],
    ) -> Result<Self> {
        let reach: [Reach; 4] = array::from_fn(|axis| Reach::new(correlation.0[axis], &block[axis]));
        let data = &source.data[channels.start * source.channel_step..];
        let inside = |(reach, size): (&Reach, usize)| {
            reach.len > 0 && reach.first >= 0 && reach.source(reach.len - 1, size).is_some()
        };
        let compact = source.channel_step == 1 && width == channels.len() && source.steps[3] <= near;
        if compact && reach.iter().zip(source.sizes).all(inside) {
            return Ok(Self {
                storage: Storage::Source(&data[dot(reach.map(|reach| reach.first as usize), source.steps)..]),
                steps: array::from_fn(|axis| source.steps[axis].wrapping_mul(reach[axis].axis.stride)),
                tap_steps: array::from_fn(|axis| source.steps[axis].wrapping_mul(reach[axis].axis.spacing)),
            });
        }
        let lens = reach.map(|reach| reach.len);
        let mut buffer = Buffer::scratch::<T>(Layout::count(&[lens[0], lens[1], lens[2], lens[3], width])?)?;
        if width > channels.len() {
            buffer.as_mut_slice().fill(T::zero());
        }
        let lines = buffer.as_mut_slice().chunks_exact_mut((lens[3] * width).max(1));
        for (index, line) in grid(&[0..lens[0], 0..lens[1], 0..lens[2], 0..1]).zip(lines) {
            let offset = |axis: usize| Some(reach[axis].source(index[axis], source.sizes[axis])? * source.steps[axis]);
            match (0..3).map(offset).sum::<Option<usize>>() {
                Some(start) => copy_line(line, width, &reach[3], source, &data[start..], channels.len()),
                None => line.fill(T::zero()),
            }
        }
        let unit: [usize; 4] = array::from_fn(|axis| lens[axis + 1..].iter().product::<usize>() * width);
        let steps = |of: fn(&Reach) -> usize| array::from_fn(|axis| unit[axis].wrapping_mul(of(&reach[axis])));
        Ok(Self {
            storage: Storage::Copy(buffer),
            steps: steps(|reach| if reach.unrolled { reach.axis.taps } else { reach.axis.stride }),
            tap_steps: steps(|reach| if reach.unrolled { 1 } else { reach.axis.spacing }),
        })
    }

    /// The values, from the first tap of the first window on.
    pub(super) fn data(&self) -> &[T] {
        match &self.storage {
            Storage::Source(data) => data,
            Storage::Copy(buffer) => buffer.as_slice(),
        }
    }
}

/// Copies one line of pixels. An unrolled one goes tap by tap, since each tap's sources are evenly spaced.
fn copy_line<T: Real>(line: &mut [T], width: usize, reach: &Reach, source: &Image<'_, T>, data: &[T], channels: usize) {
    let (taps, stride) = if reach.unrolled { (reach.axis.taps, reach.axis.stride) } else { (1, 1) };
    let count = reach.len / taps;
    for tap in 0..taps {
        let first = reach.first + (tap * reach.axis.spacing) as isize;
        let below = |bound: usize| ((bound as isize - first).max(0) as usize).div_ceil(stride).min(count);
        let (start, end) = (below(0), below(source.sizes[3]));
        (0..start).chain(end..count).for_each(|i| line[(i * taps + tap) * width..][..width].fill(T::zero()));
        if start < end {
            let from = &data[(start * stride).wrapping_add_signed(first) * source.steps[3]..];
            let steps = [source.steps[3].wrapping_mul(stride), source.channel_step];
            let (to, step) = (&mut line[(start * taps + tap) * width..], taps * width);
            if step == channels && steps == [channels, 1] {
                to[..(end - start) * channels].copy_from_slice(&from[..(end - start) * channels]);
            } else {
                copy_matrix(to, step, Matrix::new(from, [end - start, channels], steps));
            }
        }
    }
}
