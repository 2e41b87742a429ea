use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("searchsorted", |[x, values]| {
            let sorted = x.sort(-1)?;
            let by_sorter = x.searchsorted_with(values, |o| o.right(true).out_int32(true).sorter(&sorted.indices))?;
            Ok([sorted.values.searchsorted(values)?, by_sorter])
        })
        .torch(
            "lambda x, values: [searchsorted(x.sort().values, values), \
             searchsorted(x, values, right=True, out_int32=True, sorter=x.argsort())]",
        )
        .on(([5], [2, 3]))
        .on(([2, 4], [2, 3]))
        .integers()
        .values_only(),
        op("bucketize", |[x, bounds]| {
            Ok([x.bucketize(bounds.msort()?)?, x.bucketize_with(bounds.msort()?, |o| o.right(true))?])
        })
        .torch("lambda x, bounds: [bucketize(x, bounds.msort()), bucketize(x, bounds.msort(), right=True)]")
        .on(([2, 3], [4]))
        .integers()
        .values_only(),
        op("isin", |[x, set]| Ok([x.isin(set)?, x.isin_with(set, |o| o.invert(true))?]))
            .torch("lambda x, set: [isin(x, set), isin(x, set, invert=True)]")
            .on(([2, 3], [2]))
            .integers()
            .edges()
            .values_only(),
        op("nonzero", |[x]| x.nonzero()).on([2, 4]).on([]).integers().edges().values_only(),
        op("argwhere", |[x]| x.argwhere()).on([2, 2, 2]).integers().values_only(),
        op("unravel_index", |[x]| x.unravel_index([2, 3, 4]))
            .torch("lambda x: unravel_index(x, [2, 3, 4])")
            .on([2, 3])
            .within(0.0, 23.0)
            .integers_only(),
        op("shard_index", |[x]| x.shard_index(20, 3, 1, -1))
            .torch("lambda x: where(x // 7 == 1, x % 7, -1)")
            .on([8, 1])
            .within(0.0, 19.0)
            .integers_only(),
        op("one_hot", |[x]| Ok([x.one_hot(-1)?, x.one_hot(5)?]))
            .torch("lambda x: [one_hot(x), one_hot(x, 5)]")
            .on([2, 2])
            .within(-1.0, 3.0)
            .integers_only(),
    ]
}
