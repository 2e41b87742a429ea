use tapegrad_tensor::{Keep, s};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sum", |[x]| Ok([x.sum(..)?, x.sum(0)?, x.sum(Keep(-1))?]))
            .torch("lambda x: [x.sum(), x.sum(0), x.sum(-1, True)]")
            .on([2, 3])
            .on([])
            .on([0, 2])
            .complex()
            .integers(),
        op("sum_to_size", |[x]| x.sum_to_size([3, 1]))
            .torch("lambda x: x.sum_to_size(3, 1)")
            .on([2, 3, 2])
            .on([1, 3, 2]),
        op("reductions of a middle dim", |[x]| Ok([x.sum(1)?, x.mean(1)?, x.prod(1)?, x.amax(1)?]))
            .torch("lambda x: [x.sum(1), x.mean(1), x.prod(1), x.amax(1)]")
            .on([2, 2, 2]),
        op("mean", |[x]| Ok([x.mean(..)?, x.mean(Keep(0))?]))
            .torch("lambda x: [x.mean(), x.mean(0, True)]")
            .on([2, 3])
            .on([])
            .complex(),
        op("prod", |[x]| Ok([x.prod(..)?, x.prod(0)?]))
            .torch("lambda x: [x.prod(), x.prod(0)]")
            .on([2, 1, 2])
            .on([])
            .on([0, 2])
            .complex()
            .integers(),
        op("amax, amin", |[x]| Ok([x.amax(..)?, x.amin(0)?, x.aminmax(Keep(-1))?.max]))
            .torch("lambda x: [x.amax(), x.amin(0), x.aminmax(dim=-1, keepdim=True).max]")
            .on([2, 3])
            .on([])
            .integers(),
        op("logsumexp", |[x]| x.logsumexp(-1))
            .torch("lambda x: x.logsumexp(-1)")
            .on([2, 3])
            .on([])
            .complex()
            .integers(),
        op("nansum, nanmean", |[x]| {
            let x = x.masked_fill(mask(x, [0, 1, 0])?, f64::NAN)?;
            Ok([x.nansum(0)?, x.nanmean(1)?])
        })
        .torch("lambda x: [[y.nansum(0), y.nanmean(1)] for y in [x.masked_fill(arange(3) == 1, nan)]]")
        .on([2, 3]),
        op("var, std", |[x]| Ok([x.var(0)?, x.std(..)?, x.var_mean_with(1, |o| o.correction(0))?.var]))
            .torch("lambda x: [x.var(0), x.std(), var_mean(x, 1, correction=0)[0]]")
            .on([2, 3])
            .complex(),
        op("std_mean", |[x]| x.std_mean(1).map(|both| [both.std, both.mean]))
            .torch("lambda x: std_mean(x, 1)")
            .on([2, 3]),
        op("norm", |[x]| Ok([x.norm(1)?, x.dist(1.5)?]))
            .torch("lambda x: [vector_norm(x, dim=1), x.dist(tensor(1.5))]")
            .on([2, 2])
            .complex(),
        op("norm of any order", |[x]| {
            let orders = [0.0, 0.5, 1.0, 3.0, -2.0, f64::INFINITY, f64::NEG_INFINITY];
            orders.iter().map(|&p| x.norm_with(0, |o| o.p(p))).collect::<Result<Vec<_>, _>>()
        })
        .torch("lambda x: [vector_norm(x, p, 0) for p in [0, 0.5, 1, 3, -2, inf, -inf]]")
        .on([3])
        .within(0.5, 2.0),
        op("cov", |[x]| ints(x, [1, 2, 1]).and_then(|counts| x.cov_with(|o| o.fweights(counts))))
            .torch("lambda x: x.cov(fweights=tensor([1, 2, 1]))")
            .on([2, 3])
            .complex(),
        // Squaring keeps the evenly spread rows from being perfectly correlated, where clamping makes a kink.
        op("corrcoef", |[x]| x.square()?.corrcoef()?.at(s![0, 1]))
            .torch("lambda x: x.square().corrcoef()[0, 1]")
            .on([2, 3])
            .complex(),
        op("weighted histogram", |[w]| Ok(ints(w, [0, 2, 2])?.to(w)?.histogram_with(2, |o| o.weight(w))?.hist))
            .torch("lambda w: histogram(tensor([0, 2, 2]).to(w), 2, weight=w).hist")
            .on([3]),
        op("renorm", |[x]| x.renorm(2.0, 0, 1.5)).torch("lambda x: x.renorm(2, 0, 1.5)").on([3, 2]),
        op("any, all", |[x]| Ok([x.any(..)?, x.any(0)?, x.all(..)?, x.all(Keep(1))?]))
            .torch("lambda x: [x.any(), x.any(0), x.all(), x.all(1, True)]")
            .on([1, 5])
            .on([4, 2])
            .on([0, 2])
            .integers()
            .values_only(),
        op("count_nonzero", |[x]| Ok([x.count_nonzero(..)?, x.count_nonzero(0)?]))
            .torch("lambda x: [x.count_nonzero(), x.count_nonzero(0)]")
            .on([4, 2])
            .integers()
            .edges()
            .values_only(),
        op("aminmax", |[x]| x.aminmax(0).map(|both| [both.min, both.max]))
            .torch("lambda x: x.aminmax(dim=0)")
            .on([3, 2])
            .integers()
            .edges()
            .values_only(),
        op("var_mean", |[x]| x.var_mean(0).map(|both| [both.var, both.mean]))
            .torch("lambda x: var_mean(x, 0)")
            .on([3, 2]),
        op("cov of columns", |[x]| x.cov_with(|o| o.rowvar(false))).torch("lambda x: x.T.cov()").on([3, 2]),
    ]
}
