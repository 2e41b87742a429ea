use tapegrad_tensor::{Keep, QuantileMethod};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("max, min", |[x]| Ok([x.max(..)?, x.max(0)?.values, x.min(Keep(-1))?.values]))
            .torch("lambda x: [x.max(), x.max(0).values, x.min(-1, True).values]")
            .on([2, 3])
            .on([]),
        op("sort, topk", |[x]| Ok([x.sort(-1)?.values, x.msort()?, x.topk(1, 0)?.values]))
            .torch("lambda x: [x.sort().values, x.msort(), x.topk(1, 0).values]")
            .on([2, 3])
            .on([]),
        op("kthvalue, mode", |[x]| Ok([x.kthvalue(2, 1)?.values, x.mode(0)?.values]))
            .torch("lambda x: [x.kthvalue(2, 1).values, x.mode(0).values]")
            .on([2, 3])
            .integers(),
        op("median", |[x]| Ok([x.median(..)?, x.median(0)?.values]))
            .torch("lambda x: [x.median(), x.median(0).values]")
            .on([3, 2])
            .on([])
            .integers(),
        op("nanmedian, nanquantile", |[x]| {
            let x = x.masked_fill(mask(x, [0, 1, 0, 0])?, f64::NAN)?;
            Ok([x.nanmedian(1)?.values, x.nanquantile(0.3, ..)?])
        })
        .torch(
            "lambda x: [[y.nanmedian(1).values, y.nanquantile(0.3)] \
             for y in [x.masked_fill(arange(4) == 1, nan)]]",
        )
        .on([2, 4]),
        op("quantile", |[x, q]| {
            Ok([x.quantile(q, 1)?, x.quantile_with(q, .., |o| o.interpolation(QuantileMethod::Midpoint))?])
        })
        .torch("lambda x, q: [x.quantile(q, 1), x.quantile(q, interpolation='midpoint')]")
        .on(([2, 3], [2]))
        .within(0.05, 0.9),
        op("unique", |[x]| Ok([x.unique()?.values, x.unique_consecutive_with(|o| o.dim(0))?.values]))
            .torch("lambda x: [x.unique(), x.unique_consecutive(dim=0)]")
            .on([2, 2])
            .no_vmap(),
        op("value_selecting_reduction_backward", |[g]| {
            g.value_selecting_reduction_backward(1, ints(g, [2, 0])?, [2, 3])
        })
        .torch("lambda g: aten.value_selecting_reduction_backward(g, 1, tensor([2, 0]), [2, 3], False)")
        .on([2]),
        op("argmax, argmin", |[x]| Ok([x.argmax(..)?, x.argmax(0)?, x.argmin(..)?, x.argmin(Keep(-1))?]))
            .torch("lambda x: [x.argmax(), x.argmax(0), x.argmin(), x.argmin(-1, True)]")
            .on([3, 6])
            .integers()
            .edges()
            .values_only(),
        op("argsort", |[x]| Ok([x.argsort(-1)?, x.argsort_with(0, |o| o.descending(true))?]))
            .torch("lambda x: [x.argsort(stable=True), x.argsort(dim=0, descending=True, stable=True)]")
            .on([3, 6])
            .integers()
            .edges()
            .values_only(),
        op("indices among ties", |[x]| {
            let all = [x.max(-1)?, x.min(-1)?, x.sort(-1)?, x.cummax(-1)?, x.cummin(-1)?];
            Ok(all.map(|selected| [selected.values, selected.indices]))
        })
        .torch("lambda x: [x.max(-1), x.min(-1), x.sort(stable=True), x.cummax(-1), x.cummin(-1)]")
        .on([2, 6])
        .integers()
        .edges()
        .values_only(),
        // PyTorch does not say which of equal elements these ops choose, so the inputs have no ties.
        op("indices without ties", |[x]| {
            let smallest = x.topk_with(2, 1, |o| o.largest(false))?;
            let all = [x.topk(3, 1)?, smallest, x.kthvalue(2, 1)?, x.median(1)?, x.mode(1)?];
            Ok(all.map(|selected| [selected.values, selected.indices]))
        })
        .torch("lambda x: [x.topk(3), x.topk(2, largest=False), x.kthvalue(2), x.median(1), x.mode()]")
        .on([2, 6])
        .values_only(),
        op("unique, with counts", |[x]| {
            let all = [x.unique()?, x.unique_with(|o| o.dim(0))?, x.unique_consecutive()?];
            Ok(all.map(|unique| [unique.values, unique.inverse, unique.counts]))
        })
        .torch(
            "lambda x: [x.unique(True, True, True), x.unique(True, True, True, 0), \
             x.unique_consecutive(True, True)]",
        )
        .on([5, 2])
        .within(-1.0, 1.0)
        .integers()
        .values_only(),
        op("unique, with first positions", |[x]| Ok(x.unique()?.indices))
            .torch("lambda x: tensor([x.flatten().tolist().index(value) for value in x.unique().tolist()])")
            .on([5, 2])
            .within(-1.0, 1.0)
            .integers_only(),
    ]
}
