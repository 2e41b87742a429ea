//! A convolution or its transpose over planes.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::array;
use std::ops::Range;

use super::{Planes, TILE_OUTPUTS, channel_pieces, groups_at_once, with_tile_shape};
use crate::conv::blocking::{Block, task_count};
use crate::conv::patch::lines;
use crate::conv::views::{Correlation, Filter, Image, across, lift};
use crate::matmul::pack::copy_rows;
use crate::matmul::{DEPTH, Matrix, Pieces};
use crate::simd::{Vector, dispatch};
use crate::threads::{self, Disjoint};
use crate::{Array, Real, Result, try_collect, try_with_capacity};

/// The most planes of results that a task fills from one copy of the source. More would leave the cache.
const MOST_RESULT_PLANES: usize = 64;

/// One phase, as it reads the planes.
struct Phase {
    /// With its axes turned.
    correlation: Correlation,
    /// Where the weight of its first term lies in the filter.
    first_weight: usize,
    /// For each term, the offset of its source, and that of its weight from the first. Phases that agree in these share
    /// their tiles, as if they were more output channels.
    terms: Vec<[usize; 2]>,
}

impl Phase {
    fn new(correlation: &Correlation, planes: &Planes, tap_step: usize) -> Result<Self> {
        let first_weight = planes.terms(correlation).next().map_or(0, |(_, tap)| tap * tap_step);
        let term = |(source, tap): (usize, usize)| [source, (tap * tap_step).wrapping_sub(first_weight)];
        let terms = try_collect(planes.terms(correlation).map(term))?;
        Ok(Self { correlation: Correlation(planes.turn(correlation.0)), first_weight, terms })
    }
}

/// What all tasks share.
struct Job<'a, T> {
    source: Image<'a, T>,
    filter: Filter<'a, T>,
    bias: Option<&'a [T]>,
    planes: Planes,
    results: Planes,
    input_pieces: Pieces,
    target: Disjoint<'a, T>,
    /// The target's steps, turned.
    steps: [usize; 4],
}

/// Fills the channels-last `out`, each phase its own pixels.
pub(in crate::conv) fn correlate<T: Real>(
    source: Image<'_, T>,
    filter: Filter<'_, T>,
    bias: Option<&[T]>,
    phases: &[Correlation],
    planes: Planes,
    out: &mut Array,
) -> Result<()> {
    let channels = filter.channels();
    let cost = phases.iter().map(Correlation::term_count).sum::<usize>().saturating_mul(channels.pairs());
    let mut sorted = try_with_capacity(phases.len())?;
    for phase in phases {
        sorted.push(Phase::new(phase, &planes, filter.tap_step)?);
    }
    sorted.sort_by(|a, b| a.terms.cmp(&b.terms));

    let [groups, input_pieces] = channel_pieces(channels);
    let phases = Pieces::new(sorted.len(), MOST_RESULT_PLANES / (groups_at_once(channels) * filter.outputs), 1);
    let channel_tasks = groups.count * phases.count;
    let blocks = Pieces::counted(planes.blocks.count(), task_count(cost).div_ceil(channel_tasks), 1);
    let steps = planes.turn(lift(&out.layout.strides, 0));
    let target = Disjoint::new(out.data_mut());
    let job = Job { source, filter, bias, planes, results: planes.of_results::<T>(), input_pieces, target, steps };
    threads::try_for_each(blocks.count * channel_tasks, |task| {
        let own_phases = &sorted[phases.get(task % phases.count)];
        job.run(blocks.get(task / channel_tasks), groups.get(task / phases.count % groups.count), own_phases)
    })
}

impl<T: Real> Job<'_, T> {
    fn run(&self, blocks: Range<usize>, groups: Range<usize>, phases: &[Phase]) -> Result<()> {
        let Filter { inputs, outputs, .. } = self.filter;
        let channels = across(&groups, &(0..outputs), outputs);
        let plane_len = self.results.channel_len();
        let mut sources = self.planes.room::<T>(groups.len() * inputs.min(super::MOST_CHANNELS))?;
        let mut results = self.results.room::<T>(phases.len() * channels.len())?;
        let sources = sources.as_mut_slice();
        let results = results.as_mut_slice();
        for block in blocks.map(|index| self.planes.blocks.get(index)) {
            sources.fill(T::zero());
            for (plane, channel) in results.chunks_exact_mut(plane_len).zip(channels.clone().cycle()) {
                plane.fill(self.bias.map_or(T::zero(), |bias| bias[channel]));
            }
            for piece in self.input_pieces.iter() {
                self.planes.gather(sources, &self.source, &block, across(&groups, &piece, inputs));
                self.add_terms(results, sources, &block, [&groups, &piece], phases);
            }
            for (phase, results) in phases.iter().zip(results.chunks(channels.len() * plane_len)) {
                self.scatter(results, &phase.correlation, block.clone(), &channels);
            }
        }
        Ok(())
    }

    /// Adds the terms of some input channels of each group to the `results`, which are `[phases, groups, outputs]`.
    fn add_terms(
        &self,
        results: &mut [T],
        sources: &[T],
        block: &Block,
        [groups, inputs]: [&Range<usize>; 2],
        phases: &[Phase],
    ) {
        let Filter { data, outputs, group_step, steps: [input_step, output_step], .. } = self.filter;
        let lines = Vec::from_iter(self.planes.lines(block).map(|start| start..start + block[3].len()));
        let results = results.as_mut_ptr();
        let mut first_phase = 0;
        for alike in phases.chunk_by(|a, b| a.terms == b.terms) {
            for (place, group) in groups.clone().enumerate() {
                let output = |index: usize| {
                    let phase = index / outputs;
                    let weight = alike[phase].first_weight + index % outputs * output_step;
                    let plane = ((first_phase + phase) * groups.len() + place) * outputs + index % outputs;
                    Output {
                        weights: data[group * group_step + inputs.start * input_step + weight..].as_ptr(),
                        results: results.wrapping_add(plane * self.results.channel_len()),
                    }
                };
                let count = alike.len() * outputs;
                for first in (0..count).step_by(TILE_OUTPUTS) {
                    let tile = array::from_fn(|i| output((first + i).min(count - 1)));
                    // Summing in blocks bounds the rounding error.
                    for terms in alike[0].terms.chunks(2 * DEPTH / inputs.len()) {
                        let sources = sources[place * inputs.len() * self.planes.channel_len()..].as_ptr();
                        let input_steps = [self.planes.channel_len(), input_step];
                        let sum = Sum { sources, inputs: inputs.len(), input_steps, terms };
                        // SAFETY: the planes have room for a halo and a tile's overhang, and the terms are the filter's.
                        dispatch!(S => unsafe {
                            with_tile_shape!(count - first, sweep::<T, T::Vector<S>>(&sum, &tile, &lines))
                        });
                    }
                }
            }
            first_phase += alike.len();
        }
    }

    /// Copies one phase's planes of results to their pixels of the target.
    fn scatter(&self, results: &[T], phase: &Correlation, mut block: Block, channels: &Range<usize>) {
        if !phase.clip(&mut block) {
            return;
        }
        let corner = phase.corner(&block, self.steps) + channels.start;
        let steps = phase.result_steps(self.steps);
        for (from, at) in self.results.lines(&block).zip(lines(&block, steps)) {
            let line = Matrix::new(&results[from..], [block[3].len(), channels.len()], [1, self.results.channel_len()]);
            // A single channel without gaps is copied as one row.
            let (line, width) =
                if channels.len() == 1 && steps[3] == 1 { (line.t(), block[3].len()) } else { (line, channels.len()) };
            // SAFETY: each task has its own pixels or channels of the target.
            unsafe { copy_rows(self.target.as_ptr().add(corner + at), steps[3], line, width) };
        }
    }
}

/// One output channel of a tile.
struct Output<T> {
    weights: *const T,
    results: *mut T,
}

/// The terms that all outputs of a tile add up.
struct Sum<'a, T> {
    sources: *const T,
    inputs: usize,
    /// The distance between input channels, in the planes and among the weights.
    input_steps: [usize; 2],
    terms: &'a [[usize; 2]],
}

/// Adds the sum to all `lines` of the first `OUTPUTS` planes. A tile runs on through the halo into the next line.
#[inline(always)]
unsafe fn sweep<T: Real, V: Vector<Element = T>, const OUTPUTS: usize, const VECTORS: usize>(
    sum: &Sum<'_, T>,
    outputs: &[Output<T>; TILE_OUTPUTS],
    lines: &[Range<usize>],
) {
    let mut at = 0;
    for line in lines {
        at = at.max(line.start);
        while at < line.end {
            // SAFETY: the caller's promise.
            unsafe { tile::<T, V, OUTPUTS, VECTORS>(sum, outputs, at) };
            at += VECTORS * V::LANES;
        }
    }
}

#[inline(always)]
unsafe fn tile<T: Real, V: Vector<Element = T>, const OUTPUTS: usize, const VECTORS: usize>(
    sum: &Sum<'_, T>,
    outputs: &[Output<T>; TILE_OUTPUTS],
    at: usize,
) {
    let mut accumulators = [[V::zero(); VECTORS]; OUTPUTS];
    // SAFETY: the caller's promise.
    unsafe {
        for input in 0..sum.inputs {
            let sources = sum.sources.add(at + input * sum.input_steps[0]);
            for &[source, weight] in sum.terms {
                let mut weights = [V::zero(); OUTPUTS];
                for i in 0..OUTPUTS {
                    weights[i] =
                        V::splat(*outputs[i].weights.add(input * sum.input_steps[1]).offset(weight.cast_signed()));
                }
                for j in 0..VECTORS {
                    let values = V::read(sources.add(source + j * V::LANES));
                    for i in 0..OUTPUTS {
                        accumulators[i][j] = values.mul_add(weights[i], accumulators[i][j]);
                    }
                }
            }
        }
        for i in 0..OUTPUTS {
            for j in 0..VECTORS {
                let results = outputs[i].results.add(at + j * V::LANES);
                (V::read(results) + accumulators[i][j]).write(results);
            }
        }
    }
}
