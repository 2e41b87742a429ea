//! Batch, instance, group, layer and RMS normalisation, on `[samples, channels, positions]`.

use tapegrad_core::ops::norm::{Norm, Over};
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{Layout, Result, Sizes, Span};

use crate::catalog::wide;
use crate::launch::Param;
use crate::reduce::{Sets, reduce};
use crate::{Array, OnDevice};

/// The output, the means and the biased variances. Statistics of half-precision input are `f32`.
pub fn forward(norm: &Norm, x: &Array, weight: Option<&Array>, bias: Option<&Array>) -> Result<[Array; 3]> {
    let x = &x.arranged(x.dtype, &x.layout.order())?;
    let weight = weight.map(Array::contiguous).transpose()?;
    let bias = bias.map(Array::contiguous).transpose()?;
    let out = x.like(x.dtype)?;
    let sets = Grouped::new(norm, &x.layout).by_statistic()?;
    let statistic = || x.context().empty(wide(x.dtype), &[sets.count()]);
    let means = statistic()?;
    let variances = statistic()?;
    in_phases("norm", norm, x, &sets, [x, &weight.as_ref(), &bias.as_ref(), &out, &means, &variances])?;
    Ok([out, means, variances])
}

/// The gradients of the input, the weight and the bias, given the statistics from [`forward`]. The last two have
/// the statistics' dtype.
pub fn backward(
    norm: &Norm,
    grad: &Array,
    x: &Array,
    weight: Option<&Array>,
    stats: [&Array; 2],
) -> Result<[Array; 3]> {
    let context = x.context();
    let order = x.layout.order();
    let x = &x.arranged(x.dtype, &order)?;
    let grad = &grad.arranged(grad.dtype, &order)?;
    let weight = weight.map(Array::contiguous).transpose()?;
    let means = stats[0].contiguous()?;
    let variances = stats[1].contiguous()?;
    let out = x.like(x.dtype)?;
    let grouped = Grouped::new(norm, &x.layout);
    in_phases(
        "norm_backward",
        norm,
        x,
        &grouped.by_statistic()?,
        [grad, x, &weight.as_ref(), &out, &means, &variances],
    )?;

    let sets = grouped.by_channel()?;
    let channels = x.shape()[1];
    let shares = context.empty(wide(x.dtype), &[sets.chunks, 2 * channels])?;
    context.launch(
        "norm_parameters",
        x.dtype,
        sets.work(),
        &[grad, x, &means, &variances, &sets, &norm.eps, &shares],
    )?;
    let both = if sets.chunks == 1 { shares } else { reduce(Op::Sum, &shares, 1)? }.reshape(&[2 * channels])?;
    let half = |start| both.view(both.layout.clone().narrow(0, Span::new(start, channels)));
    Ok([out, half(0), half(channels)])
}

/// Launches a kernel once if each set is one chunk, and otherwise once to measure and once to apply.
fn in_phases(name: &'static str, norm: &Norm, x: &Array, sets: &Sets<2>, arrays: [&dyn Param; 6]) -> Result<()> {
    let context = x.context();
    let work = sets.work();
    let partial = (sets.chunks > 1).then(|| context.empty(wide(x.dtype), &[work.count, 2])).transpose()?;
    for phase in if partial.is_some() { 1..3usize } else { 0..1 } {
        let rest: [&dyn Param; 5] = [sets, &norm.centred, &norm.eps, &partial.as_ref(), &phase];
        context.launch(name, x.dtype, work, &[&arrays[..], &rest].concat())?;
    }
    Ok(())
}

/// Three layouts of `[samples, groups, channels of a group, positions]`. In batch norm each channel is a group.
struct Grouped {
    over: Over,
    elements: Layout,
    channels: Layout,
    statistics: Layout,
}

impl Grouped {
    fn new(norm: &Norm, x: &Layout) -> Self {
        let (groups, per_sample) = match norm.over {
            Over::Batch => (x.shape[1], 0),
            Over::Groups(groups) => (groups, groups),
        };
        let width = x.shape[1] / groups;
        let shape = Sizes::from_slice(&[x.shape[0], groups, width, x.shape[2]]);
        let layout = |strides: [usize; 4]| Layout { shape: shape.clone(), strides: strides[..].into(), offset: 0 };
        Self {
            over: norm.over,
            elements: layout([x.strides[0], width * x.strides[1], x.strides[1], x.strides[2]]),
            channels: layout([0, width, 1, 0]),
            statistics: layout([per_sample, 1, 0, 0]),
        }
    }

    fn by_statistic(&self) -> Result<Sets<2>> {
        Sets::new([&self.elements, &self.channels], if self.over == Over::Batch { &[1] } else { &[0, 1] })
            .map(Sets::with_few_chunks)
    }

    fn by_channel(&self) -> Result<Sets<2>> {
        Sets::new([&self.elements, &self.statistics], &[1, 2])
    }
}
