//! Gathers a patch: the padded, channels-last part of the source that one block of results reads.

use std::array;
use std::ops::Range;

use super::blocking::Block;
use super::views::{Axis, Correlation, Image, dot, grid, inside};
use crate::matmul::tile::Starts;
use crate::matmul::{Matrix, copy_matrix};
use crate::{Buffer, Layout, Real, Result};

/// The offset of the first pixel of each line of a block, counted from the block's corner.
pub(super) fn lines(block: &Block, steps: [usize; 4]) -> impl Iterator<Item = usize> {
    grid(&[0..block[0].len(), 0..block[1].len(), 0..block[2].len(), 0..1]).map(move |index| dot(index, steps))
}

/// The offset of each pixel of a block, counted from its corner.
pub(super) enum PixelOffsets {
    Every(usize),
    Listed(Vec<usize>),
}

impl PixelOffsets {
    pub(super) fn new(block: &Block, steps: [usize; 4]) -> Self {
        let mut long_axes = (0..4).rev().filter(|&axis| block[axis].len() > 1);
        let step = long_axes.clone().next().map_or(0, |innermost| steps[innermost]);
        if long_axes.all(|axis| steps[axis] == step * block[axis + 1..].iter().map(Range::len).product::<usize>()) {
            return Self::Every(step);
        }
        let mut offsets = Vec::with_capacity(pixel_count(block));
        lines(block, steps).for_each(|line| offsets.extend((0..block[3].len()).map(|i| line + i * steps[3])));
        Self::Listed(offsets)
    }

    pub(super) fn starts(&self) -> Starts<'_> {
        match self {
            Self::Every(step) => Starts::Every(*step),
            Self::Listed(offsets) => Starts::At(offsets),
        }
    }
}

pub(super) fn pixel_count(block: &Block) -> usize {
    block.iter().map(Range::len).product()
}

/// Cuts off the edges of a block whose windows reach into the padding, so that the rest can be read where it lies. It
/// is `None` if the edges, which are slower to compute, would cost more than the copy, or if that is made in any case.
pub(super) fn apart_from_padding<T>(
    source: &Image<'_, T>,
    correlation: &Correlation,
    block: &Block,
) -> Option<Vec<Block>> {
    /// Copying a line of fewer bytes takes less time than setting up its two ends.
    const SHORTEST_LINE: usize = 8 << 10;

    let sources_per_line = block[3].len() * correlation.0[3].stride.min(correlation.0[3].taps);
    if source.channel_step != 1 || sources_per_line * source.channels * size_of::<T>() < SHORTEST_LINE {
        return None;
    }
    let mut parts = Vec::new();
    let mut inside = block.clone();
    for (dim, axis) in correlation.0.iter().enumerate() {
        let Range { start, end } = block[dim];
        // The first result whose window starts at this source or later.
        let from = |source: isize| ((source - axis.first).max(0) as usize).div_ceil(axis.stride).clamp(start, end);
        let reach = (axis.taps.saturating_sub(1) * axis.spacing) as isize;
        let unpadded = from(0)..from(source.sizes[dim] as isize - reach).max(from(0));
        for edge in [start..unpadded.start, unpadded.end..end].into_iter().filter(|edge| !edge.is_empty()) {
            inside[dim] = edge;
            parts.push(inside.clone());
        }
        inside[dim] = unpadded;
    }
    let repays = 4 * pixel_count(&inside) >= 3 * pixel_count(block);
    parts.push(inside);
    repays.then_some(parts)
}

/// Some adjacent channels of every window of a block.
pub(super) struct Patch<'a, T> {
    storage: Storage<'a, T>,
    /// The distance between windows, per axis.
    pub steps: [usize; 4],
    /// The distance between a window's taps, per axis.
    pub tap_steps: [usize; 4],
}

/// The distances between neighbouring pixels that a patch may have.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    /// The distance in a copy. Whatever lies beyond the channels is zero.
    pub copied: usize,
    /// The largest distance at which the source is read where it lies.
    pub most_borrowed: usize,
}

enum Storage<'a, T> {
    Source(&'a [T]),
    Copy(Buffer),
}

/// The sources that a block reads along one axis.
#[derive(Clone, Copy)]
struct ReceptiveField {
    axis: Axis,
    first: isize,
    len: usize,
    /// Whether the windows are laid end to end. That is shorter than the span that they cover when they are sparse.
    unrolled: bool,
}

impl ReceptiveField {
    fn new(axis: Axis, range: &Range<usize>) -> Self {
        let span = (range.len() - 1) * axis.stride + axis.taps.saturating_sub(1) * axis.spacing + 1;
        let end_to_end = range.len() * axis.taps;
        let first = axis.first + (range.start * axis.stride) as isize;
        Self { axis, first, len: span.min(end_to_end), unrolled: end_to_end < span }
    }

    /// The source of a position in the patch, unless it is padding.
    fn source(&self, at: usize, size: usize) -> Option<usize> {
        let Axis { taps, stride, spacing, .. } = self.axis;
        let offset = if self.unrolled { at / taps * stride + at % taps * spacing } else { at };
        offset.checked_add_signed(self.first).filter(|&source| source < size)
    }
}

impl<'a, T: Real> Patch<'a, T> {
    /// Borrows from `source` if no padding is read and `spacing` allows it, and otherwise copies.
    pub(super) fn new(
        source: &Image<'a, T>,
        correlation: &Correlation,
        block: &Block,
        channels: Range<usize>,
        spacing: Spacing,
    ) -> Result<Self> {
        let width = spacing.copied;
        let fields: [ReceptiveField; 4] = array::from_fn(|axis| ReceptiveField::new(correlation.0[axis], &block[axis]));
        let data = &source.data[channels.start * source.channel_step..];
        let inside = |(field, size): (&ReceptiveField, usize)| {
            field.len > 0 && field.first >= 0 && field.source(field.len - 1, size).is_some()
        };
        let compact = source.channel_step == 1 && width == channels.len() && source.steps[3] <= spacing.most_borrowed;
        if compact && fields.iter().zip(source.sizes).all(inside) {
            return Ok(Self {
                storage: Storage::Source(&data[dot(fields.map(|field| field.first as usize), source.steps)..]),
                steps: array::from_fn(|axis| source.steps[axis].wrapping_mul(fields[axis].axis.stride)),
                tap_steps: array::from_fn(|axis| source.steps[axis].wrapping_mul(fields[axis].axis.spacing)),
            });
        }
        let lens = fields.map(|field| field.len);
        let mut buffer = Buffer::scratch::<T>(Layout::count(&[lens[0], lens[1], lens[2], lens[3], width])?)?;
        if width > channels.len() {
            buffer.as_mut_slice().fill(T::zero());
        }
        let lines = buffer.as_mut_slice().chunks_exact_mut((lens[3] * width).max(1));
        for (index, line) in grid(&[0..lens[0], 0..lens[1], 0..lens[2], 0..1]).zip(lines) {
            let offset = |axis: usize| Some(fields[axis].source(index[axis], source.sizes[axis])? * source.steps[axis]);
            match (0..3).map(offset).sum::<Option<usize>>() {
                Some(start) => copy_line(line, width, &fields[3], source, &data[start..], channels.len()),
                None => line.fill(T::zero()),
            }
        }
        let unit: [usize; 4] = array::from_fn(|axis| lens[axis + 1..].iter().product::<usize>() * width);
        let steps =
            |of: fn(&ReceptiveField) -> usize| array::from_fn(|axis| unit[axis].wrapping_mul(of(&fields[axis])));
        Ok(Self {
            storage: Storage::Copy(buffer),
            steps: steps(|field| if field.unrolled { field.axis.taps } else { field.axis.stride }),
            tap_steps: steps(|field| if field.unrolled { 1 } else { field.axis.spacing }),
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
fn copy_line<T: Real>(
    line: &mut [T],
    width: usize,
    field: &ReceptiveField,
    source: &Image<'_, T>,
    data: &[T],
    channels: usize,
) {
    let (taps, stride) = if field.unrolled { (field.axis.taps, field.axis.stride) } else { (1, 1) };
    let count = field.len / taps;
    for tap in 0..taps {
        let first = field.first + (tap * field.axis.spacing) as isize;
        let Range { start, end } = inside(first, stride, count, source.sizes[3]);
        (0..start).chain(end..count).for_each(|i| line[(i * taps + tap) * width..][..width].fill(T::zero()));
        if start < end {
            let from = &data[(start * stride).wrapping_add_signed(first) * source.steps[3]..];
            let steps = [source.steps[3].wrapping_mul(stride), source.channel_step];
            let to = &mut line[(start * taps + tap) * width..];
            let step = taps * width;
            if step == channels && steps == [channels, 1] {
                to[..(end - start) * channels].copy_from_slice(&from[..(end - start) * channels]);
            } else {
                copy_matrix(to, step, Matrix::new(from, [end - start, channels], steps));
            }
        }
    }
}
