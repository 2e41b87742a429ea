use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("max_pool1d", |[x]| x.max_pool1d_with(2, |o| o.stride(1).padding(1).dilation(3))).on([2, 5]),
        op("max_pool2d", |[x]| x.max_pool2d_with(2, |o| o.ceil_mode(true))).on([1, 2, 3, 3]).on([0, 1, 2, 2]),
        op("max_pool3d", |[x]| x.max_pool3d_with(2, |o| o.stride(1))).on([1, 2, 3, 2]),
        op("avg_pool1d", |[x]| x.avg_pool1d_with(3, |o| o.stride(2).padding(1).ceil_mode(true))).on([2, 4]),
        op("avg_pool2d", |[x]| x.avg_pool2d_with(2, |o| o.padding(1).count_include_pad(false))).on([1, 2, 3, 2]),
        op("avg_pool3d", |[x]| x.avg_pool3d_with([1, 2, 2], |o| o.divisor_override(3))).on([1, 2, 2, 3]),
        op("lp_pool", |[x]| Ok([x.lp_pool1d(2.0, 2)?, x.lp_pool2d(f64::INFINITY, 2)?])).on([1, 2, 4]),
        op("max_unpool", |[x]| {
            let pooled = x.max_pool2d_with_indices(2, |o| o)?;
            pooled.values.max_unpool2d_with(pooled.indices, 2, |o| o.output_size([3, 4]))
        })
        .on([1, 3, 4]),
        op("adaptive_pool1d", |[x]| Ok([x.adaptive_max_pool1d(3)?, x.adaptive_avg_pool1d(7)?])).on([2, 5]),
        op("adaptive_pool2d", |[x]| Ok([x.adaptive_max_pool2d([2, 1])?, x.adaptive_avg_pool2d(1)?])).on([1, 2, 3, 2]),
        op("adaptive_pool3d", |[x]| Ok([x.adaptive_max_pool3d(2)?, x.adaptive_avg_pool3d(2)?])).on([1, 1, 3, 3]),
    ]
}
