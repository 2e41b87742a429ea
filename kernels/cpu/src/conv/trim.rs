//! Leaves out the taps that meet only padding. They are most of the work where an image is hardly larger than a window,
//! as in the last layers of a network on small pictures, or under a wide dilation.

use std::ops::Range;

use super::views::{Axis, Correlation, grid, inside, lift};
use super::{Geometry, pointwise_weight_gradient, weight_order};
use crate::{Array, Layout, Result, Span, copy, try_collect};

/// An axis is cut if at most this share of its terms have a source. The smaller blocks cost about a tenth.
const MOST_USEFUL_SHARE: f64 = 0.8;
/// On average, the parts must keep this many pixels, which repay fetching the weights.
const FEWEST_PIXELS: usize = 32;

/// The phases, cut into parts whose windows all have the same taps inside a source of these `sizes`.
pub(super) fn without_padding(mut phases: Vec<Correlation>, sizes: [usize; 4]) -> Result<Vec<Correlation>> {
    let pixels: usize = phases.iter().map(Correlation::pixels).sum();
    for (dim, size) in sizes.into_iter().enumerate().skip(1) {
        if useful_share(phases.iter().map(|phase| phase.0[dim]), size) > MOST_USEFUL_SHARE {
            continue;
        }
        let parts = phases.iter().flat_map(|&phase| {
            segments(phase.0[dim], size).map(move |segment| {
                let mut part = phase;
                part.0[dim] = segment;
                part
            })
        });
        if parts.clone().nth(pixels / FEWEST_PIXELS).is_none() {
            phases = try_collect(parts)?;
        }
    }
    Ok(phases)
}

/// The share of the terms along some axes that have a source.
fn useful_share(axes: impl Iterator<Item = Axis> + Clone, size: usize) -> f64 {
    let useful =
        axes.clone().flat_map(|axis| (0..axis.taps).map(move |term| results_of(&axis, term, size).len() as f64));
    let all: f64 = axes.map(|axis| axis.count as f64 * axis.taps as f64).sum();
    if all > 0.0 { useful.sum::<f64>() / all } else { 1.0 }
}

/// The results for which a term has a source.
fn results_of(axis: &Axis, term: usize, size: usize) -> Range<usize> {
    inside(axis.first + (term * axis.spacing) as isize, axis.stride, axis.count, size)
}

/// The runs of results that have the same terms inside the source.
fn segments(axis: Axis, size: usize) -> impl Iterator<Item = Axis> + Clone {
    let first_source = move |result: usize| axis.first + (result * axis.stride) as isize;
    let terms_of = move |result| inside(first_source(result), axis.spacing, axis.taps, size);
    let mut start = 0;
    std::iter::from_fn(move || {
        let terms = terms_of(start);
        let count = (start..axis.count).take_while(|&result| terms_of(result) == terms).count();
        let segment = Axis {
            count,
            first: first_source(start) + (terms.start * axis.spacing) as isize,
            taps: terms.len(),
            tap: axis.tap.wrapping_add_signed(terms.start as isize * axis.tap_step),
            place: axis.place + start * axis.place_step,
            ..axis
        };
        start += count;
        (count > 0).then_some(segment)
    })
}

/// The gradient of the weight as one matrix product for each tap, over just the pixels at which it has a source. It is
/// `None` unless that saves enough.
pub(super) fn gradient_by_taps(x: &Array, y: &Array, geometry: &Geometry, shape: &[usize]) -> Result<Option<Array>> {
    /// Each product first copies its pixels, which fewer channels would not repay.
    const FEWEST_CHANNELS: usize = 64;
    /// With those copies, a term costs about half as much again as in the usual kernel.
    const MOST_SHARE: f64 = 0.6;

    let whole = Correlation::forward(geometry, &shape[2..], y.shape());
    let sizes = lift(x.shape(), 1);
    let share: f64 =
        whole.0.into_iter().zip(sizes).map(|(axis, size)| useful_share([axis].into_iter(), size)).product();
    if geometry.groups > 1 || shape[0].min(shape[1]) < FEWEST_CHANNELS || share > MOST_SHARE {
        return Ok(None);
    }
    let of_tap = |tap: [usize; 4]| {
        let mut sources = x.layout.clone();
        let mut results = y.layout.clone();
        for (dim, axis) in (2..shape.len()).rev().zip((1..4).rev()) {
            let Axis { first, stride, spacing, .. } = whole.0[axis];
            let range = results_of(&whole.0[axis], tap[axis], sizes[axis]);
            if range.is_empty() {
                return Array::zeros(x.dtype, &[shape[1], shape[0]]);
            }
            let start = (range.start * stride + tap[axis] * spacing).wrapping_add_signed(first);
            sources = sources.narrow(dim, Span { start, len: range.len(), step: stride });
            results = results.narrow(dim, Span::new(range.start, range.len()));
        }
        pointwise_weight_gradient(&x.view(sources), &y.view(results))
    };
    let taps = grid(&whole.0.map(|axis| 0..axis.taps)).map(of_tap).collect::<Result<Vec<_>>>()?;
    let stacked = copy::concat(&Vec::from_iter(&taps), 0)?.contiguous()?;
    Ok(Some(stacked.view(Layout::ordered(shape, &weight_order(shape.len())))))
}
