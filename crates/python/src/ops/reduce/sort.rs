//! Sorting, choosing by rank, searching and counting.

use crate::ops::prelude::*;

/// An op that gives values and indices along `dim`, as a named tuple.
macro_rules! along {
    ($input:ident.$op:ident($dim:ident, $keepdim:ident)) => {
        fields!(if $keepdim { $input.$op(Keep($dim))? } else { $input.$op($dim)? }; values, indices)
    };
}

bindings! {
    [Top, Method] {
        max(input: Tensor) => input.max(..);
        max(input: Tensor, other: Tensor) => input.maximum(other);
        max(input: Tensor, dim: i64, keepdim: bool = false) => along!(input.max(dim, keepdim));
        min(input: Tensor) => input.min(..);
        min(input: Tensor, other: Tensor) => input.minimum(other);
        min(input: Tensor, dim: i64, keepdim: bool = false) => along!(input.min(dim, keepdim));
        median(input: Tensor) => input.median(..);
        median(input: Tensor, dim: i64, keepdim: bool = false) => along!(input.median(dim, keepdim));
        nanmedian(input: Tensor) => input.nanmedian(..);
        nanmedian(input: Tensor, dim: i64, keepdim: bool = false) => along!(input.nanmedian(dim, keepdim));
        mode(input: Tensor, dim: i64 = -1, keepdim: bool = false) => along!(input.mode(dim, keepdim));
        kthvalue(input: Tensor, k: i64, dim: i64 = -1, keepdim: bool = false) =>
            fields!(input.kthvalue(k, dims(vec![dim], keepdim))?; values, indices);
        argmax(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.argmax(dims(dim, keepdim));
        argmin(input: Tensor, dim: Option<Ints>, keepdim: bool = false) => input.argmin(dims(dim, keepdim));

        sort(input: Tensor, dim: i64 = -1, descending: Option<bool>, _stable: Option<Always>) =>
            fields!(input.sort_with(dim, given!(descending))?; values, indices);
        argsort(input: Tensor, dim: i64 = -1, descending: Option<bool>, _stable: Option<Always>) =>
            input.argsort_with(dim, given!(descending));
        msort(input: Tensor) => input.msort();
        topk(input: Tensor, k: i64, dim: i64 = -1, largest: Option<bool>, _sorted: Option<Always>) =>
            fields!(input.topk_with(k, dim, given!(largest))?; values, indices);

        nonzero(input: Tensor, as_tuple: bool = false) =>
            Ok(if as_tuple { input.atleast_1d()?.nonzero()?.unbind(1)?.into_value() } else { input.nonzero()?.into_value() });
        argwhere(input: Tensor) => input.argwhere();
        unique(input: Tensor, _sorted: Option<Always>, return_inverse: bool = false, return_counts: bool = false, dim: Option<i64>) =>
            Ok(wanted(input.unique_with(given!(dim))?, return_inverse, return_counts));
        unique_consecutive(input: Tensor, return_inverse: bool = false, return_counts: bool = false, dim: Option<i64>) =>
            Ok(wanted(input.unique_consecutive_with(given!(dim))?, return_inverse, return_counts));

        bincount(input: Tensor, weights: Option<Tensor>, minlength: Option<i64>) =>
            input.bincount_with(given!(weights, minlength));
        histc(input: Tensor, bins: Option<i64>, min: Option<f64>, max: Option<f64>) =>
            input.histc_with(given!(bins, min, max));
        histogram(input: Tensor, bins: Operand = 100.to_tensor()?, range: Option<Bounds>, weight: Option<Tensor>, density: Option<bool>) =>
            fields!(input.histogram_with(bins, given!(range, weight, density))?; hist, bin_edges);
    }
    [Top] {
        histogram_bin_edges(input: Tensor, bins: Operand = 100.to_tensor()?, range: Option<Bounds>) =>
            input.histogram_bin_edges_with(bins, given!(range));
        histogramdd(input: Tensor, bins: Vec<Operand>, range: Option<AllBounds>, weight: Option<Tensor>, density: Option<bool>) =>
            fields!(input.histogramdd_with(bins, given!(range, weight, density))?; hist, bin_edges);
        histogramdd(input: Tensor, bins: i64, range: Option<AllBounds>, weight: Option<Tensor>, density: Option<bool>) => {
            let bins = std::iter::repeat_n(bins, input.size(-1)?);
            fields!(input.histogramdd_with(bins, given!(range, weight, density))?; hist, bin_edges)
        };
        searchsorted(sorted_sequence: Tensor, input: Operand, out_int32: Option<bool>, right: Option<bool>, side: Option<Side>, sorter: Option<Tensor>) => {
            ensure!(right != Some(true) || side != Some(false), Argument, "searchsorted", "side and right disagree");
            sorted_sequence.searchsorted_with(input, given!(out_int32, right = side.or(right), sorter))
        };
        bucketize(input: Operand, boundaries: Tensor, out_int32: Option<bool>, right: Option<bool>) =>
            input.bucketize_with(boundaries, given!(out_int32, right));
        isin(elements: Operand, test_elements: Operand, _assume_unique: Option<Always>, invert: Option<bool>) =>
            elements.isin_with(test_elements, given!(invert));
        unravel_index(indices: Tensor, shape: Ints) => indices.unravel_index(shape);
        shard_index(input: Tensor, index_num: usize, nshards: usize, shard_id: usize, ignore_value: i64 = -1) =>
            input.shard_index(index_num, nshards, shard_id, ignore_value);
        value_selecting_reduction_backward(grad: Tensor, dim: i64, indices: Tensor, sizes: Vec<i64>, keepdim: bool) =>
            match keepdim {
                true => grad.value_selecting_reduction_backward(Keep(dim), indices, sizes),
                false => grad.value_selecting_reduction_backward(dim, indices, sizes),
            };
    }
}

/// A flag that only permits a weaker result than the one that is always given.
struct Always;

/// Whether it is the right one.
struct Side;

/// The two ends of a range.
struct Bounds;

/// The ends of several ranges, in one list.
struct AllBounds;

arguments! {
    Always => (), "_bool", |value| bool::extract(value).map(drop);
    Side => bool, "Literal[\"left\", \"right\"]", |value| match String::extract(value)?.as_str() {
        "left" => Some(false),
        side => (side == "right").then_some(true),
    };
    Bounds => [f64; 2], "Sequence[_float]", |value| Vec::<f64>::extract(value)?.try_into().ok();
    AllBounds => Vec<[f64; 2]>, "Sequence[_float]", |value| {
        Vec::<f64>::extract(value)?.chunks(2).map(|ends| ends.try_into().ok()).collect()
    };
}

fn wanted(Unique { values, inverse, counts, .. }: Unique, with_inverse: bool, with_counts: bool) -> Value {
    if !with_inverse && !with_counts {
        return values.into_value();
    }
    let parts = [Some(values), with_inverse.then_some(inverse), with_counts.then_some(counts)];
    parts.into_iter().flatten().collect::<Vec<_>>().into_value()
}
