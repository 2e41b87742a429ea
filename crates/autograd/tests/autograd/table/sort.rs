use tapegrad_tensor::{Keep, QuantileMethod};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("max, min", |[x]| Ok([x.max(..)?, x.max(0)?.values, x.min(Keep(-1))?.values])).on([2, 3]).on([]),
        op("sort, topk", |[x]| Ok([x.sort(-1)?.values, x.msort()?, x.topk(1, 0)?.values])).on([2, 3]).on([]),
        op("kthvalue, mode", |[x]| Ok([x.kthvalue(2, 1)?.values, x.mode(0)?.values])).on([2, 3]),
        op("median", |[x]| Ok([x.median(..)?, x.median(0)?.values])).on([3, 2]).on([]),
        op("nanmedian, nanquantile", |[x]| {
            let x = x.masked_fill(mask(x, [0, 1, 0, 0])?, f64::NAN)?;
            Ok([x.nanmedian(1)?.values, x.nanquantile(0.3, ..)?])
        })
        .on([2, 4]),
        op("quantile", |[x, q]| {
            Ok([x.quantile(q, 1)?, x.quantile_with(q, .., |o| o.interpolation(QuantileMethod::Midpoint))?])
        })
        .on(([2, 3], [2]))
        .within(0.05, 0.9),
        op("unique", |[x]| Ok([x.unique()?.values, x.unique_consecutive_with(|o| o.dim(0))?.values])).on([2, 2]).no_vmap(),
        op("value_selecting_reduction_backward", |[g]| g.value_selecting_reduction_backward(1, ints(g, [2, 0])?, [2, 3]))
            .on([2]),
    ]
}
