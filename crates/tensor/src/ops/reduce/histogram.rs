//! Counting elements by value.

use tapegrad_core::Sizes;

use super::aggregate::require_ordered;
use crate::args::OptionalTensor;
use crate::ops::elementwise::promotion::inexact;
use crate::ops::index::gather::{as_indices, reshape_along};
use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, DType, Result, Shape, Tensor, bail, ensure, finfo, options};

options! {
    /// The options of [`Tensor::bincount_with`].
    BincountOptions {
        /// What each element adds to its bin, in place of 1. The result is then f32 for f32 weights, and else f64.
        weights: OptionalTensor,
        /// The fewest bins.
        minlength: i64 = 0,
    }

    /// The options of [`Tensor::histc_with`].
    HistcOptions {
        /// The number of bins.
        bins: i64 = 100,
        /// Where the first bin starts. If it equals `max`, the data give both.
        min: f64 = 0.0,
        /// Where the last bin ends.
        max: f64 = 0.0,
    }

    /// The options of [`Tensor::histogram_with`].
    HistogramOptions {
        /// Where a number of bins start and end. The default is the data's extremes.
        range: Option<[f64; 2]>,
        /// What each element adds to its bin, in place of 1.
        weight: OptionalTensor,
        /// Whether the result is scaled to a density that integrates to 1.
        density: bool = false,
    }

    /// The options of [`Tensor::histogram_bin_edges_with`].
    HistogramBinEdgesOptions {
        /// Where a number of bins start and end. The default is the data's extremes.
        range: Option<[f64; 2]>,
    }

    /// The options of [`Tensor::histogramdd_with`].
    HistogramddOptions {
        /// For each coordinate, where a number of bins start and end. The default is the data's extremes.
        range: Option<Vec<[f64; 2]>>,
        /// What each point adds to its bin, in place of 1.
        weight: OptionalTensor,
        /// Whether the result is scaled to a density that integrates to 1.
        density: bool = false,
    }
}

/// The result of [`Tensor::histogram`], and with a `Vec` of edges that of [`Tensor::histogramdd`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Histogram<Edges = Tensor> {
    /// The count, weight or density in each bin.
    pub hist: Tensor,
    /// The edges, which are one more than the bins.
    pub bin_edges: Edges,
}

/// # Histograms
impl Tensor {
    /// How often each of 0, 1, .. occurs in this vector of integers, up to its largest.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0, 2, 2])?.bincount()?.to_vec::<i64>()?, [1, 0, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn bincount(&self) -> Result<Tensor> {
        self.bincount_with(|o| o)
    }

    /// [`bincount`](Self::bincount) with weights or more bins.
    #[track_caller]
    pub fn bincount_with(&self, options: impl FnOnce(BincountOptions) -> BincountOptions) -> Result<Tensor> {
        count_integers(self, options(Default::default()))
    }

    /// The counts in 100 equal bins from the smallest element to the largest, in this tensor's dtype.
    #[track_caller]
    pub fn histc(&self) -> Result<Tensor> {
        self.histc_with(|o| o)
    }

    /// [`histc`](Self::histc) with other bins. Elements outside them, and NaN, are not counted.
    #[track_caller]
    pub fn histc_with(&self, options: impl FnOnce(HistcOptions) -> HistcOptions) -> Result<Tensor> {
        count_evenly(self, options(Default::default()))
    }

    /// Counts all elements into `bins`: a number of equal bins, or a vector of ascending edges. A bin holds its left
    /// edge, and the last one its right edge too.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let counted = Tensor::new([0.0f32, 1.0, 1.5, 2.0])?.histogram(2)?;
    /// assert_eq!(counted.hist.to_vec::<f32>()?, [1.0, 3.0]);
    /// assert_eq!(counted.bin_edges.to_vec::<f32>()?, [0.0, 1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn histogram(&self, bins: impl AsTensor) -> Result<Histogram> {
        self.histogram_with(bins, |o| o)
    }

    /// [`histogram`](Self::histogram) over a given range, with weights, or as a density.
    #[track_caller]
    pub fn histogram_with(
        &self,
        bins: impl AsTensor,
        options: impl FnOnce(HistogramOptions) -> HistogramOptions,
    ) -> Result<Histogram> {
        let HistogramOptions { range, weight, density } = options(Default::default());
        let options = HistogramddOptions { range: range.map(|range| vec![range]), weight, density };
        let mut counted = count_points("histogram", &self.unsqueeze(-1)?, &[bins.to_tensor()?], options)?;
        Ok(Histogram { hist: counted.hist, bin_edges: counted.bin_edges.swap_remove(0) })
    }

    /// The edges that [`histogram`](Self::histogram) would use.
    #[track_caller]
    pub fn histogram_bin_edges(&self, bins: impl AsTensor) -> Result<Tensor> {
        self.histogram_bin_edges_with(bins, |o| o)
    }

    /// [`histogram_bin_edges`](Self::histogram_bin_edges) over a given range.
    #[track_caller]
    pub fn histogram_bin_edges_with(
        &self,
        bins: impl AsTensor,
        options: impl FnOnce(HistogramBinEdgesOptions) -> HistogramBinEdgesOptions,
    ) -> Result<Tensor> {
        let x = self.to(inexact(self.dtype()))?;
        edges("histogram_bin_edges", &x, &bins.to_tensor()?, options(Default::default()).range)
    }

    /// The [`histogram`](Self::histogram) of points whose coordinates lie along the last dimension. `bins` has a
    /// number or a vector of edges for each coordinate.
    #[track_caller]
    pub fn histogramdd(&self, bins: impl IntoIterator<Item = impl AsTensor>) -> Result<Histogram<Vec<Tensor>>> {
        self.histogramdd_with(bins, |o| o)
    }

    /// [`histogramdd`](Self::histogramdd) over given ranges, with weights, or as a density.
    #[track_caller]
    pub fn histogramdd_with(
        &self,
        bins: impl IntoIterator<Item = impl AsTensor>,
        options: impl FnOnce(HistogramddOptions) -> HistogramddOptions,
    ) -> Result<Histogram<Vec<Tensor>>> {
        let op = "histogramdd";
        let shape = self.shape();
        ensure!(shape.len() >= 2, Shape, op, "expected at least 2 dimensions, but the shape is {shape:?}");
        count_points(op, self, &tensor_list(op, bins)?, options(Default::default()))
    }
}

/// The number of elements in each of `count` bins, as i64, or else their total weight.
#[track_caller]
fn tally(bins: &Tensor, count: usize, weights: Option<Tensor>) -> Result<Tensor> {
    let bins = bins.reshape(bins.numel())?;
    let weights = weights.unwrap_or(bins.new_ones(())?.expand(bins.shape())?).reshape(bins.shape())?;
    let mut totals = weights.new_zeros(count)?;
    totals.scatter_add_(0, bins, weights)?;
    Ok(totals)
}

#[track_caller]
fn count_integers(x: &Tensor, BincountOptions { weights, minlength }: BincountOptions) -> Result<Tensor> {
    let op = "bincount";
    let shape = x.shape();
    ensure!(shape.len() == 1, Shape, op, "expected a vector, but the shape is {shape:?}");
    ensure!(minlength >= 0, Argument, op, "minlength must not be negative, but is {minlength}");
    let bins = as_indices(op, x, x)?;
    let mut count = minlength;
    let mut weights = weights.get()?;
    if !bins.is_empty() {
        let least = bins.amin(..)?.item::<i64>()?;
        ensure!(least >= 0, Argument, op, "the elements must not be negative, but one is {least}");
        count = count.max(bins.amax(..)?.item::<i64>()?.saturating_add(1));
    }
    if let Some(weights) = &mut weights {
        ensure!(weights.shape() == shape, Shape, op, "the input is {shape:?}, but the weights {:?}", weights.shape());
        *weights = weights.to(if weights.dtype() == DType::F32 { DType::F32 } else { DType::F64 })?;
    }
    tally(&bins, count as usize, weights)
}

#[track_caller]
fn count_evenly(x: &Tensor, HistcOptions { bins, min, max }: HistcOptions) -> Result<Tensor> {
    ensure!(bins > 0, Argument, "histc", "the number of bins must be positive, but is {bins}");
    require_ordered("histc", x.dtype())?;
    let values = x.detach().to(if x.is_floating_point() { x.dtype() } else { DType::F64 })?;
    let [low, high] = outer_edges("histc", &values, (min != max || x.is_empty()).then_some([min, max]), 1.0)?;
    let low = values.new_full((), low)?;
    let high = values.new_full((), high)?;
    // In the input's own precision and this order, elements near an edge land where PyTorch puts them.
    let bin_indices =
        values.sub(&low)?.widened()?.mul(bins)?.div(high.sub(&low)?)?.to(DType::I64)?.clamp_max(bins - 1)?;
    let bin_indices = values.ge(low)?.logical_and(values.le(high)?)?.where_cond(bin_indices, bins)?;
    tally(&bin_indices, bins as usize + 1, None)?.slice(0, ..-1)?.to(x.dtype())
}

/// `range`, or else the extremes of `x`. If the two are equal, each moves out by `margin`, or by as much more as the
/// dtype needs to tell them apart.
#[track_caller]
fn outer_edges(op: &'static str, x: &Tensor, range: Option<[f64; 2]>, margin: f64) -> Result<[f64; 2]> {
    let [low, high] = match range {
        Some(range) => range,
        None if x.is_empty() => [0.0, 1.0],
        None => [x.detach().amin(..)?.item()?, x.detach().amax(..)?.item()?],
    };
    let is_valid = low.is_finite() && high.is_finite() && low <= high;
    ensure!(is_valid, Argument, op, "the range from {low} to {high} is not finite and ascending");
    let margin = margin.max(low.abs() * finfo(x.dtype())?.eps);
    Ok(if low == high { [low - margin, high + margin] } else { [low, high] })
}

#[track_caller]
fn edges(op: &'static str, x: &Tensor, bins: &Tensor, range: Option<[f64; 2]>) -> Result<Tensor> {
    match bins.shape() {
        [] if bins.is_integer() => {
            let count = bins.item::<i64>()?;
            let [low, high] = outer_edges(op, x, range, 0.5)?;
            ensure!(count > 0, Argument, op, "the number of bins must be positive, but is {count}");
            Tensor::linspace_with(low, high, count.saturating_add(1), |o| o.like(x))
        }
        [_] if bins.numel() >= 2 => bins.detach().to(x),
        shape => bail!(Argument, op, "bins must be an integer or two or more edges, not {} {shape:?}", bins.dtype()),
    }
}

#[track_caller]
fn count_points(
    op: &'static str,
    x: &Tensor,
    bins: &[Tensor],
    options: HistogramddOptions,
) -> Result<Histogram<Vec<Tensor>>> {
    let points = &x.shape()[..x.dim() - 1];
    let rank = x.floating(op)?.size(-1)?;
    let ranges = options.range.as_ref().map_or(rank, Vec::len);
    ensure!(bins.len() == rank, Shape, op, "points have {rank} coordinates, but there are bins for {}", bins.len());
    ensure!(ranges == rank, Shape, op, "points have {rank} coordinates, but there are ranges for {ranges}");
    let weights = options.weight.get()?;
    if let Some(given) = weights.as_ref().map(Tensor::shape) {
        ensure!(given == points, Shape, op, "the weights must have shape {points:?}, but have {given:?}");
    }
    let mut bin_edges = Vec::new();
    let mut shape = Sizes::new();
    let mut bin_indices = Tensor::zeros_with(points, |o| o.like(x).dtype(DType::I64))?;
    let mut is_inside = bin_indices.eq(0)?;
    for (axis, values) in x.detach().unbind(-1)?.into_iter().enumerate() {
        let edges = edges(op, &values, &bins[axis], options.range.as_ref().map(|ranges| ranges[axis]))?;
        shape.push(edges.numel() - 1);
        let bin = edges.narrow(0, 1, shape[axis] - 1)?.searchsorted_with(&values, |o| o.right(true))?;
        bin_indices = bin_indices.mul(shape[axis])?.add(bin)?;
        is_inside.logical_and_(values.ge(edges.select(0, 0)?)?.logical_and(values.le(edges.select(0, -1)?)?)?)?;
        bin_edges.push(edges);
    }
    let count = shape.to_sizes(op)?.iter().product::<usize>();
    let totals = tally(&is_inside.where_cond(bin_indices, count)?, count + 1, weights)?;
    let mut hist = totals.slice(0, ..-1)?.reshape(shape)?.to(x.dtype().promote(DType::F32))?;
    if options.density {
        hist = hist.div(hist.sum(..)?)?;
        for (axis, edges) in bin_edges.iter().enumerate() {
            hist = hist.div(reshape_along(&edges.diff(0)?, axis, rank)?)?;
        }
    }
    Ok(Histogram { hist: hist.to(x.dtype())?, bin_edges })
}
