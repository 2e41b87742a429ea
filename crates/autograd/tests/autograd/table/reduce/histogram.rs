use crate::harness::{Row, ints, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("bincount", |[x, w]| {
            Ok([x.bincount()?, x.bincount_with(|o| o.minlength(7))?, x.bincount_with(|o| o.weights(w))?])
        })
        .torch("lambda x, w: [x.bincount(), x.bincount(minlength=7), x.bincount(w)]")
        .on(([8], [8]))
        .within(-1.0, 4.0)
        .integers_only(),
        op("histc", |[x]| Ok([x.histc()?, x.histc_with(|o| o.bins(3).min(-1).max(1))?]))
            .torch("lambda x: [x.histc(), x.histc(3, -1, 1)]")
            .on([2, 5])
            .values_only(),
        op("histogram", |[x, w]| {
            let plain = x.histogram(3)?;
            let dense = x.histogram_with(4, |o| o.range([-1.0, 2.0]).weight(w).density(true))?;
            let given = x.histogram(ints(x, [-2, 0, 1])?.to(x)?)?;
            Ok([plain, dense, given].map(|histogram| [histogram.hist, histogram.bin_edges]))
        })
        .torch(
            "lambda x, w: [x.histogram(3), x.histogram(4, range=[-1, 2], weight=w, density=True), \
             x.histogram(tensor([-2, 0, 1]).to(x))]",
        )
        .on(([9], [9]))
        .values_only(),
        op("histogram_bin_edges", |[x]| x.histogram_bin_edges(3))
            .torch("lambda x: x.histogram(3).bin_edges")
            .on([5])
            .values_only(),
        op("histogramdd", |[x]| x.histogramdd([2, 3]).map(|histogram| (histogram.hist, histogram.bin_edges)))
            .torch("lambda x: histogramdd(x, [2, 3])")
            .on([7, 2])
            .values_only(),
    ]
}
