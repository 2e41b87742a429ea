//! Images, weights and window movements in one form: a batch axis and three spatial ones, whatever the rank
//! and the direction.

use std::array;
use std::ops::Range;

use super::Geometry;
use super::blocking::Block;
use crate::buffer::Key;
use crate::matmul::Matrix;
use crate::matmul::pack::{pack, pack_panels};
use crate::{Array, Buffer, Real, Result, try_collect};

/// The values of an image's batch and spatial dimensions, with `missing` for the spatial ones that it lacks.
pub(super) fn lift(values: &[usize], missing: usize) -> [usize; 4] {
    let mut lifted = spatial(&values[2..], missing);
    lifted[0] = values[0];
    lifted
}

/// One to three spatial values, padded in front with `missing`.
fn spatial(values: &[usize], missing: usize) -> [usize; 4] {
    array::from_fn(|axis| (axis + values.len()).checked_sub(4).map_or(missing, |dim| values[dim]))
}

/// A batch of images. `sizes` and `steps` are those of the batch, depth, height and width.
#[derive(Clone, Copy)]
pub(super) struct Image<'a, T> {
    pub data: &'a [T],
    pub sizes: [usize; 4],
    pub steps: [usize; 4],
    pub channels: usize,
    pub channel_step: usize,
    /// Whether each element holds two [neighbouring terms](crate::matmul::pairs) of the sums.
    pub paired: bool,
}

impl<'a, T: Real> Image<'a, T> {
    pub(super) fn new(x: &'a Array) -> Self {
        let shape = x.shape();
        let strides = &x.layout.strides;
        let channel_step = if shape[1] == 1 { 1 } else { strides[1] };
        Self {
            data: x.data(),
            sizes: lift(shape, 1),
            steps: lift(strides, 0),
            channels: shape[1],
            channel_step,
            paired: false,
        }
    }
}

/// The channels of a convolution. `inputs` and `outputs` are those of one group.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    pub inputs: usize,
    pub outputs: usize,
}

impl Channels {
    pub(super) fn is_depthwise(self) -> bool {
        self.inputs == 1 && self.outputs == 1 && self.groups > 1
    }

    /// The weights of one tap.
    pub(super) fn pairs(self) -> usize {
        self.groups * self.inputs * self.outputs
    }
}

/// The span from the first of some `channels` in the first of the `groups` to the last of them in the last.
pub(super) fn across(groups: &Range<usize>, channels: &Range<usize>, per_group: usize) -> Range<usize> {
    groups.start * per_group + channels.start..(groups.end - 1) * per_group + channels.end
}

/// A weight as one `inputs` by `outputs` matrix per group and tap.
#[derive(Clone, Copy)]
pub(super) struct Filter<'a, T> {
    pub data: &'a [T],
    /// The memory that holds the data.
    pub buffer: &'a Buffer,
    pub groups: usize,
    pub taps: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub group_step: usize,
    pub tap_step: usize,
    /// Of inputs and of outputs.
    pub steps: [usize; 2],
}

impl<'a, T: Real> Filter<'a, T> {
    /// `weight` is `[out channels, in channels / groups, taps]`. Transposing swaps the roles of the channels.
    pub(super) fn new(weight: &'a Array, groups: usize, transposed: bool) -> Self {
        let shape = weight.shape();
        let strides = &weight.layout.strides;
        let sizes = [shape[0] / groups, shape[1]];
        let (input_dim, output_dim) = if transposed { (0, 1) } else { (1, 0) };
        Self {
            data: weight.data(),
            buffer: &weight.buffer,
            groups,
            taps: shape[2],
            inputs: sizes[input_dim],
            outputs: sizes[output_dim],
            group_step: sizes[0] * strides[0],
            tap_step: strides[2],
            steps: [strides[input_dim], strides[output_dim]],
        }
    }

    pub(super) fn channels(&self) -> Channels {
        Channels { groups: self.groups, inputs: self.inputs, outputs: self.outputs }
    }

    /// Tells a packed form of this filter from the others of its buffer. `variant` is not zero.
    pub(super) fn key(&self, variant: usize) -> Key {
        let Self { groups, taps, inputs, outputs, group_step, tap_step, steps: [input_step, output_step], .. } = *self;
        let start = self.data.as_ptr().addr();
        [start, groups, taps, inputs, outputs, group_step, tap_step, input_step, output_step, variant]
    }

    /// Some weights of one group and tap.
    pub(super) fn matrix(
        &self,
        group: usize,
        tap: usize,
        inputs: Range<usize>,
        outputs: Range<usize>,
    ) -> Matrix<'a, T> {
        let data = &self.data[group * self.group_step + tap * self.tap_step..];
        Matrix::new(data, [self.inputs, self.outputs], self.steps).block(inputs, outputs)
    }

    /// Copies part of a group to `to`, as `[panels, taps, inputs, step]`. Each panel takes `step` of the outputs.
    pub(super) fn pack(&self, to: &mut [T], step: usize, group: usize, inputs: Range<usize>, outputs: Range<usize>) {
        if self.tap_step == 1 && self.taps > 1 && outputs.len() <= step {
            let data =
                &self.data[group * self.group_step + inputs.start * self.steps[0] + outputs.start * self.steps[1]..];
            for input in 0..inputs.len() {
                let taps = Matrix::new(&data[input * self.steps[0]..], [self.taps, outputs.len()], [1, self.steps[1]]);
                pack(&mut to[input * step..], inputs.len() * step, taps);
            }
        } else {
            for tap in 0..self.taps {
                let matrix = self.matrix(group, tap, inputs.clone(), outputs.clone());
                pack_panels(&mut to[tap * inputs.len() * step..], [self.taps * inputs.len() * step, step], matrix);
            }
        }
    }
}

/// Along one axis, result `i` of `count` sums the sources `first + i * stride + t * spacing` for `t` below `taps`.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub count: usize,
    pub first: isize,
    pub stride: usize,
    pub taps: usize,
    pub spacing: usize,
    /// Term `t` takes the filter's tap `tap + t * tap_step`, of `kernel`.
    pub tap: usize,
    pub tap_step: isize,
    pub kernel: usize,
    /// Result `i` goes to position `place + i * place_step`.
    pub place: usize,
    pub place_step: usize,
}

impl Axis {
    /// Each result reads the source in its own place.
    pub(super) fn pointwise(count: usize) -> Self {
        Self {
            count,
            first: 0,
            stride: 1,
            taps: 1,
            spacing: 1,
            tap: 0,
            tap_step: 1,
            kernel: 1,
            place: 0,
            place_step: 1,
        }
    }

    /// The positions `place + i * stride` of a transposed convolution. They all meet the same taps, in reverse.
    fn phase(forward: Self, place: usize) -> Self {
        let Self { count, first, stride, spacing, kernel, .. } = forward;
        let source = |tap: usize| place as isize - first - (tap * spacing) as isize;
        let mut taps = (0..kernel).rev().filter(|&tap| source(tap) % stride as isize == 0);
        let last = taps.next();
        let before = taps.next();
        let tap = last.unwrap_or(0);
        let tap_distance = last.zip(before).map_or(0, |(last, before)| last - before);
        Self {
            count: (count - place).div_ceil(stride),
            first: source(tap) / stride as isize,
            stride: 1,
            taps: last.iter().chain(&before).count() + taps.count(),
            spacing: tap_distance * spacing / stride,
            tap,
            tap_step: -(tap_distance as isize),
            kernel,
            place,
            place_step: stride,
        }
    }
}

/// Weighted sums over a moving window: a whole convolution, or one phase of a transposed one.
#[derive(Clone, Copy)]
pub(super) struct Correlation(pub [Axis; 4]);

impl Correlation {
    /// The convolution whose result has `shape`.
    pub(super) fn forward(geometry: &Geometry, kernel: &[usize], shape: &[usize]) -> Self {
        let counts = lift(shape, 1);
        let kernel = spatial(kernel, 1);
        let padding = spatial(&geometry.padding, 0);
        let stride = spatial(&geometry.stride, 1);
        let dilation = spatial(&geometry.dilation, 1);
        Self(array::from_fn(|axis| Axis {
            first: -(padding[axis] as isize),
            stride: stride[axis],
            taps: kernel[axis],
            spacing: dilation[axis],
            kernel: kernel[axis],
            ..Axis::pointwise(counts[axis])
        }))
    }

    /// The transposed convolution from the shape `source` to `shape`, split so that no zeros between strides are
    /// multiplied.
    pub(super) fn phases(
        geometry: &Geometry,
        kernel: &[usize],
        source: &[usize],
        shape: &[usize],
    ) -> Result<Vec<Self>> {
        let mut forward = Self::forward(geometry, kernel, shape).0;
        // Any stride suits a single source. Under a long one, no result sums over the zeros around it.
        for (axis, _) in forward.iter_mut().zip(lift(source, 1)).filter(|&(_, size)| size == 1) {
            axis.stride = (axis.count + axis.first.unsigned_abs()).max((axis.kernel - 1) * axis.spacing + 1);
        }
        let places = forward.map(|axis| 0..axis.stride.min(axis.count));
        try_collect(grid(&places).map(|places| Self(array::from_fn(|axis| Axis::phase(forward[axis], places[axis])))))
    }

    /// The first of some phases, with as many results and taps along each axis as any of them has.
    pub(super) fn envelope(phases: &[Self]) -> Self {
        let mut envelope = phases[0];
        for phase in phases {
            for (most, axis) in envelope.0.iter_mut().zip(&phase.0) {
                most.count = most.count.max(axis.count);
                most.taps = most.taps.max(axis.taps);
            }
        }
        envelope
    }

    pub(super) fn pixels(&self) -> usize {
        self.0.iter().map(|axis| axis.count).product()
    }

    pub(super) fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.taps).product()
    }

    /// The terms of all windows together.
    pub(super) fn term_count(&self) -> usize {
        self.pixels().saturating_mul(self.taps())
    }

    /// Cuts a block of the [envelope](Self::envelope) down to this phase's results, and returns whether any are left.
    #[inline]
    pub(super) fn clip(&self, block: &mut Block) -> bool {
        block.iter_mut().zip(&self.0).for_each(|(range, axis)| range.end = range.end.min(axis.count));
        !block.iter().any(Range::is_empty)
    }

    /// Where a block starts in a target that has these steps.
    pub(super) fn corner(&self, block: &Block, steps: [usize; 4]) -> usize {
        dot(array::from_fn(|axis| self.0[axis].place + block[axis].start * self.0[axis].place_step), steps)
    }

    /// The distances between its results in such a target.
    pub(super) fn result_steps(&self, steps: [usize; 4]) -> [usize; 4] {
        array::from_fn(|axis| steps[axis].wrapping_mul(self.0[axis].place_step))
    }

    /// For each term of a window: its offset under the given tap steps, and the filter's tap.
    pub(super) fn terms(&self, steps: [usize; 4]) -> impl Iterator<Item = (usize, usize)> {
        grid(&self.0.map(|axis| 0..axis.taps)).map(move |term| {
            let along =
                |(axis, t): (&Axis, usize)| (axis.kernel, axis.tap.wrapping_add_signed(t as isize * axis.tap_step));
            (dot(term, steps), self.0.iter().zip(term).map(along).fold(0, |tap, (kernel, t)| tap * kernel + t))
        })
    }
}

/// The offset of an index.
#[inline]
pub(super) fn dot(index: [usize; 4], steps: [usize; 4]) -> usize {
    index.iter().zip(steps).map(|(index, step)| index * step).sum()
}

/// Which of `count` positions, `step` apart from the `first` on, lie inside an axis of this `size`.
pub(super) fn inside(first: isize, step: usize, count: usize, size: usize) -> Range<usize> {
    let below = |bound: usize| ((bound as isize - first).max(0) as usize).div_ceil(step.max(1)).min(count);
    below(0)..below(size)
}

/// Every index of a box, in row-major order.
#[inline]
pub(super) fn grid(ranges: &[Range<usize>; 4]) -> impl Iterator<Item = [usize; 4]> + use<> {
    let count = ranges.iter().map(Range::len).product();
    let [samples, layers, rows, cols] = ranges.clone();
    // Unlike the elements of an array, these stay in registers.
    let [mut sample, mut layer, mut row, mut col] = [samples.start, layers.start, rows.start, cols.start];
    (0..count).map(move |_: usize| {
        let index = [sample, layer, row, col];
        if wraps(&mut col, &cols) && wraps(&mut row, &rows) && wraps(&mut layer, &layers) {
            sample += 1;
        }
        index
    })
}

/// Moves to the next position in a range, and returns whether that is its first again.
#[inline(always)]
fn wraps(position: &mut usize, range: &Range<usize>) -> bool {
    let is_last = *position + 1 == range.end;
    *position = if is_last { range.start } else { *position + 1 };
    is_last
}
