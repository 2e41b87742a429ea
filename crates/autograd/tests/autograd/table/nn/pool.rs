use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("max_pool1d", |[x]| x.max_pool1d_with(2, |o| o.stride(1).padding(1).dilation(3)))
            .torch("lambda x: max_pool1d(x, 2, stride=1, padding=1, dilation=3)")
            .on([2, 5]),
        op("max_pool2d", |[x]| x.max_pool2d_with(2, |o| o.ceil_mode(true)))
            .torch("lambda x: max_pool2d(x, 2, ceil_mode=True)")
            .on([1, 2, 3, 3])
            .on([0, 1, 2, 2]),
        op("max_pool3d", |[x]| x.max_pool3d_with(2, |o| o.stride(1)))
            .torch("lambda x: max_pool3d(x, 2, stride=1)")
            .on([1, 2, 3, 2]),
        op("avg_pool1d", |[x]| x.avg_pool1d_with(3, |o| o.stride(2).padding(1).ceil_mode(true)))
            .torch("lambda x: avg_pool1d(x, 3, stride=2, padding=1, ceil_mode=True)")
            .on([2, 4]),
        op("avg_pool2d", |[x]| x.avg_pool2d_with(2, |o| o.padding(1).count_include_pad(false)))
            .torch("lambda x: avg_pool2d(x, 2, padding=1, count_include_pad=False)")
            .on([1, 2, 3, 2]),
        op("avg_pool3d", |[x]| x.avg_pool3d_with([1, 2, 2], |o| o.divisor_override(3)))
            .torch("lambda x: avg_pool3d(x, [1, 2, 2], divisor_override=3)")
            .on([1, 2, 2, 3]),
        op("lp_pool", |[x]| Ok([x.lp_pool1d(2.0, 2)?, x.lp_pool2d(f64::INFINITY, 2)?]))
            .torch("lambda x: [lp_pool1d(x, 2, 2), lp_pool2d(x, inf, 2)]")
            .on([1, 2, 4]),
        op("max_unpool", |[x]| {
            let pooled = x.max_pool2d_with_indices(2, |o| o)?;
            pooled.values.max_unpool2d_with(pooled.indices, 2, |o| o.output_size([3, 4]))
        })
        .torch("lambda x: max_unpool2d(*max_pool2d_with_indices(x, 2), 2, output_size=[3, 4])")
        .on([1, 3, 4]),
        op("adaptive_pool1d", |[x]| Ok([x.adaptive_max_pool1d(3)?, x.adaptive_avg_pool1d(7)?]))
            .torch("lambda x: [adaptive_max_pool1d(x, 3), adaptive_avg_pool1d(x, 7)]")
            .on([2, 5]),
        op("adaptive_pool2d", |[x]| Ok([x.adaptive_max_pool2d([2, 1])?, x.adaptive_avg_pool2d(1)?]))
            .torch("lambda x: [adaptive_max_pool2d(x, [2, 1]), adaptive_avg_pool2d(x, 1)]")
            .on([1, 2, 3, 2]),
        op("adaptive_pool3d", |[x]| Ok([x.adaptive_max_pool3d(2)?, x.adaptive_avg_pool3d(2)?]))
            .torch("lambda x: [adaptive_max_pool3d(x, 2), adaptive_avg_pool3d(x, 2)]")
            .on([1, 1, 3, 3]),
        op("lp_pool3d", |[x]| x.lp_pool3d(3.0, [1, 2, 2]))
            .torch("lambda x: lp_pool3d(x, 3, [1, 2, 2])")
            .on([1, 2, 2, 2])
            .within(0.5, 2.0),
        op("max_unpool1d", |[x]| {
            let pooled = x.max_pool1d_with_indices(2, |o| o)?;
            Ok([pooled.values.max_unpool1d(&pooled.indices, 2)?, pooled.indices])
        })
        .torch("lambda x: [max_unpool1d(*max_pool1d_with_indices(x, 2), 2), max_pool1d_with_indices(x, 2)[1]]")
        .on([2, 5])
        .values_only(),
        op("max_unpool3d", |[x]| {
            let pooled = x.max_pool3d_with_indices(2, |o| o)?;
            Ok([pooled.values.max_unpool3d(&pooled.indices, 2)?, pooled.indices])
        })
        .torch("lambda x: [max_unpool3d(*max_pool3d_with_indices(x, 2), 2), max_pool3d_with_indices(x, 2)[1]]")
        .on([1, 2, 2, 4])
        .values_only(),
        op("adaptive_max_pool_with_indices", |[x]| {
            let line = x.select(0, 0)?.adaptive_max_pool1d_with_indices(2)?;
            let all = [line, x.adaptive_max_pool2d_with_indices(2)?, x.adaptive_max_pool3d_with_indices(2)?];
            Ok(all.map(|pooled| [pooled.values, pooled.indices]))
        })
        .torch(
            "lambda x: [adaptive_max_pool1d(x[0], 2, True), adaptive_max_pool2d(x, 2, True), \
             adaptive_max_pool3d(x, 2, True)]",
        )
        .on([1, 3, 3, 3])
        .values_only(),
    ]
}
