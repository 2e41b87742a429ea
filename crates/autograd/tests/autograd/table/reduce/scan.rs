use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("cumsum", |[x]| x.cumsum(0))
            .torch("lambda x: x.cumsum(0)")
            .on([3, 2])
            .on([])
            .on([0, 2])
            .complex()
            .integers(),
        op("cumprod", |[x]| x.cumprod(0))
            .torch("lambda x: x.cumprod(0)")
            .on([3, 2])
            .on([])
            .on([0, 2])
            .complex()
            .integers(),
        op("logcumsumexp", |[x]| x.logcumsumexp(-1)).torch("lambda x: x.logcumsumexp(-1)").on([2, 3]).on([]).complex(),
        op("cummax, cummin", |[x]| Ok([x.cummax(0)?.values, x.cummin(-1)?.values]))
            .torch("lambda x: [x.cummax(0).values, x.cummin(-1).values]")
            .on([3, 2])
            .on([]),
        op("diff", |[x, end]| x.diff_with(1, |o| o.n(2).append(end)))
            .torch("lambda x, end: x.diff(2, 1, append=end)")
            .on(([2, 3], [2, 1]))
            .integers(),
        op("trapezoid", |[y, x]| Ok([y.trapezoid(1)?, y.cumulative_trapezoid_with(0, |o| o.x(x))?]))
            .torch("lambda y, x: [trapezoid(y, dim=1), cumulative_trapezoid(y, x, dim=0)]")
            .on(([3, 2], [3])),
    ]
}
