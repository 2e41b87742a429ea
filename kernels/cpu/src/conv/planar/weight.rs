//! The gradient of the weight over planes: each weight is the dot product of two of them, at its tap's offset.

// The loops index register arrays, and must unroll.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::{Planes, TILE_OUTPUTS, channel_pieces, with_tile_shape};
use crate::conv::blocking::summed_task_count;
use crate::conv::views::{Channels, Correlation, Image, across};
use crate::conv::weight::sum_of_parts;
use crate::matmul::Pieces;
use crate::simd::{Vector, dispatch};
use crate::{Real, Result, try_collect};

/// Fills `out`, which is `[taps, inputs, groups * outputs]`, and returns whether it holds the gradient.
///
/// A dot product runs through the halo, where `y` is zero. An infinity in `x` would so reach taps whose windows do not
/// hold it, and therefore a result that is not finite does not count.
pub(in crate::conv) fn gradient<T: Real>(
    [x, y]: [Image<'_, T>; 2],
    whole: &Correlation,
    channels: Channels,
    planes: Planes,
    out: &mut [T],
) -> Result<bool> {
    let [groups, inputs] = channel_pieces(channels);
    let channel_tasks = groups.count * inputs.count;
    let tasks = summed_task_count(whole.term_count().saturating_mul(channels.pairs()), whole.taps() * channels.pairs());
    let parts = Pieces::counted(planes.blocks.count(), tasks.div_ceil(channel_tasks), 1);
    let job = Job { x, y, whole, channels, planes, results: planes.of_results::<T>() };
    sum_of_parts(out, [parts.count, channel_tasks], &|part, task, to| {
        job.run(parts.get(part), groups.get(task / inputs.count), inputs.get(task % inputs.count), to)
    })?;
    Ok(out.iter().all(|value| value.is_finite()))
}

/// What all tasks share.
struct Job<'a, T> {
    x: Image<'a, T>,
    y: Image<'a, T>,
    whole: &'a Correlation,
    channels: Channels,
    planes: Planes,
    results: Planes,
}

impl<T: Real> Job<'_, T> {
    /// Fills some input channels of some groups of the partial gradient at `to`.
    fn run(&self, blocks: Range<usize>, groups: Range<usize>, inputs: Range<usize>, to: *mut T) -> Result<()> {
        let Channels { inputs: all_inputs, outputs, .. } = self.channels;
        let x_channels = across(&groups, &inputs, all_inputs);
        let y_channels = across(&groups, &(0..outputs), outputs);
        let terms_of = |input: usize| {
            let plane = (input - inputs.start) * self.planes.channel_len();
            let term = move |(source, tap)| [plane + source, (tap * all_inputs + input) * self.y.channels];
            self.planes.terms(self.whole).map(term)
        };
        let terms = try_collect(inputs.clone().flat_map(terms_of))?;
        for &[_, row] in &terms {
            // SAFETY: each task has its own channels of its part.
            unsafe { to.add(row + y_channels.start).write_bytes(0, y_channels.len()) };
        }

        let mut x = self.planes.room::<T>(x_channels.len())?;
        let mut y = self.results.room::<T>(y_channels.len())?;
        let x = x.as_mut_slice();
        let y = y.as_mut_slice();
        for block in blocks.map(|index| self.planes.blocks.get(index)) {
            x.fill(T::zero());
            y.fill(T::zero());
            self.planes.gather(x, &self.x, &block, x_channels.clone());
            self.results.gather(y, &self.y, &block, y_channels.clone());
            for group in 0..groups.len() {
                for first in (0..outputs).step_by(TILE_OUTPUTS) {
                    let channel = group * outputs + first;
                    let products = Products {
                        x: x[group * inputs.len() * self.planes.channel_len()..].as_ptr(),
                        y: y[channel * self.results.channel_len()..].as_ptr(),
                        y_step: self.results.channel_len(),
                        len: self.planes.span(block.clone().map(|range| range.len())),
                        sums: to.wrapping_add(y_channels.start + channel),
                    };
                    // SAFETY: the planes have room for a halo and a vector's overhang, and the sums are the task's own.
                    dispatch!(S => unsafe { with_tile_shape!(outputs - first, add::<T, T::Vector<S>>(&products, &terms)) });
                }
            }
        }
        Ok(())
    }
}

/// The dot products of one group's planes of the input with some of its planes of the output.
struct Products<T> {
    x: *const T,
    y: *const T,
    y_step: usize,
    len: usize,
    /// The weights' gradients, in which output channels are adjacent.
    sums: *mut T,
}

/// Adds the products of `OUTPUTS` planes for all `terms`, each given by its offsets in `x` and in the sums.
#[inline(always)]
unsafe fn add<T: Real, V: Vector<Element = T>, const OUTPUTS: usize, const TERMS: usize>(
    products: &Products<T>,
    terms: &[[usize; 2]],
) {
    for terms in terms.chunks(TERMS) {
        // Those past the end repeat the last term, and are not stored.
        let mut sources = [products.x; TERMS];
        for j in 0..TERMS {
            sources[j] = products.x.wrapping_add(terms[j.min(terms.len() - 1)][0]);
        }
        let mut accumulators = [[V::zero(); OUTPUTS]; TERMS];
        // SAFETY: the caller's promise.
        unsafe {
            for at in (0..products.len).step_by(V::LANES) {
                let mut y = [V::zero(); OUTPUTS];
                for i in 0..OUTPUTS {
                    y[i] = V::read(products.y.add(i * products.y_step + at));
                }
                for j in 0..TERMS {
                    let x = V::read(sources[j].add(at));
                    for i in 0..OUTPUTS {
                        accumulators[j][i] = x.mul_add(y[i], accumulators[j][i]);
                    }
                }
            }
            for j in 0..TERMS {
                if let Some(&[_, row]) = terms.get(j) {
                    for i in 0..OUTPUTS {
                        *products.sums.add(row + i) += accumulators[j][i].sum();
                    }
                }
            }
        }
    }
}
