//! Batch, instance, group, layer and RMS normalisation, on `[samples, channels, ..]`.

use tapegrad_core::ops::norm::{Norm, NormKernels, Over, by_channel};
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{Layout, Result, Sizes, Span};

use crate::catalog::wide;
use crate::launch::{Param, Words};
use crate::reduce::{Sets, reduce};
use crate::variant::Access;
use crate::{Array, Buffer, Context, OnDevice};

impl NormKernels<Buffer> for &'static Context {
    fn norm(self, norm: &Norm, x: &Array, weight: Option<&Array>, bias: Option<&Array>) -> Result<[Array; 3]> {
        let shape = x.shape();
        let x = x.reshape(&by_channel(shape))?;
        let x = &x.arranged(x.dtype, &x.layout.order())?;
        let weight = weight.map(Array::contiguous).transpose()?;
        let bias = bias.map(Array::contiguous).transpose()?;
        let out = x.like(x.dtype)?;
        let access = Access::in_packs(x.numel(), [x].into_iter().chain(&weight).chain(&bias));
        let sets = Grouped::new(norm, &x.layout).by_statistic(access)?;
        let launch = |summary: &Summary, out: Option<&Array>, measures: bool| {
            let weight = weight.as_ref();
            let bias = bias.as_ref();
            let params: [&dyn Param; 9] =
                [x, &weight, &bias, &out, summary, &sets, &norm.centred, &norm.eps, &measures];
            self.launch("norm", x.dtype, sets.work, &params)
        };
        let mut summary = Summary::of(x, &sets)?;
        launch(&summary, (sets.chunks == 1).then_some(&out), true)?;
        if sets.chunks > 1 {
            summary = summary.combined()?;
            launch(&summary, Some(&out), false)?;
        }
        let count = [sets.count()];
        Ok([out.reshape(shape)?, summary.means.reshape(&count)?, summary.variances.reshape(&count)?])
    }

    fn norm_backward(
        self,
        norm: &Norm,
        grad: &Array,
        x: &Array,
        weight: Option<&Array>,
        [means, variances]: [&Array; 2],
    ) -> Result<[Array; 3]> {
        let shape = x.shape();
        let x = x.reshape(&by_channel(shape))?;
        let grad = grad.reshape(x.shape())?;
        let order = x.layout.order();
        let x = &x.arranged(x.dtype, &order)?;
        let arrays = [grad.arranged(grad.dtype, &order)?, x.clone(), means.contiguous()?, variances.contiguous()?];
        let saved = Saved { arrays, eps: norm.eps };
        let weight = weight.map(Array::contiguous).transpose()?;
        let access = Access::in_packs(x.numel(), saved.arrays.iter().chain(&weight));
        let grouped = Grouped::new(norm, &x.layout);
        let of_channels = saved.sums(&grouped.by_channel(access)?, None)?;

        let sets = grouped.by_statistic(access)?;
        let is_batch = norm.over == Over::Batch;
        let totals = match is_batch {
            true => Some(of_channels.clone()),
            false => (sets.chunks > 1).then(|| saved.sums(&sets, weight.as_ref())).transpose()?,
        };
        let out = x.like(x.dtype)?;
        let params: [&dyn Param; 7] =
            [&saved, &weight.as_ref(), &totals.as_ref(), &is_batch, &sets, &norm.centred, &out];
        self.launch("norm_backward", x.dtype, sets.work, &params)?;
        let channels = x.shape()[1];
        let half = |start| of_channels.view(of_channels.layout.clone().narrow(0, Span::new(start, channels)));
        Ok([out.reshape(shape)?, half(0), half(channels)])
    }
}

/// The moments of each chunk of each set, as `[chunks, sets]`.
struct Summary {
    /// One chunk needs none.
    counts: Option<Array>,
    means: Array,
    variances: Array,
}

impl Summary {
    fn of<const N: usize>(x: &Array, sets: &Sets<N>) -> Result<Self> {
        let new = || x.context().empty(wide(x.dtype), &[sets.chunks, sets.count()]);
        Ok(Self { counts: (sets.chunks > 1).then(new).transpose()?, means: new()?, variances: new()? })
    }

    /// The moments of the whole sets.
    fn combined(self) -> Result<Self> {
        if self.counts.is_none() {
            return Ok(self);
        }
        let means = &self.means;
        let sets = Sets::new([&means.layout], &[1], Access::in_packs(means.numel(), [means]))?;
        let fewer = Self::of(means, &sets)?;
        means.context().launch("norm_combine", means.dtype, sets.work, &[&self, &fewer, &sets])?;
        fewer.combined()
    }
}

impl Param for Summary {
    fn write(&self, words: &mut Words) {
        [self.counts.as_ref(), Some(&self.means), Some(&self.variances)].write(words);
    }
}

/// What the backward pass is given.
struct Saved {
    /// The gradient, the input, the means and the variances.
    arrays: [Array; 4],
    eps: f64,
}

impl Saved {
    /// For all sets the sums of `grad × weight × normalised input`, and then for all those of `grad × weight`.
    fn sums(&self, sets: &Sets<3>, weight: Option<&Array>) -> Result<Array> {
        let x = &self.arrays[1];
        let shares = x.context().empty(wide(x.dtype), &[sets.chunks, 2 * sets.count()])?;
        x.context().launch("norm_sums", x.dtype, sets.work, &[self, &weight, sets, &shares])?;
        if sets.chunks == 1 { shares } else { reduce(Op::Sum, &shares, 1)? }.reshape(&[2 * sets.count()])
    }
}

impl Param for Saved {
    fn write(&self, words: &mut Words) {
        self.arrays.write(words);
        self.eps.write(words);
    }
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

    fn by_statistic(&self, access: Access) -> Result<Sets<3>> {
        self.sets(if self.over == Over::Batch { &[1] } else { &[0, 1] }, access)
    }

    fn by_channel(&self, access: Access) -> Result<Sets<3>> {
        self.sets(&[1, 2], access)
    }

    fn sets(&self, kept: &[usize], access: Access) -> Result<Sets<3>> {
        Sets::new([&self.elements, &self.channels, &self.statistics], kept, access)
    }
}
