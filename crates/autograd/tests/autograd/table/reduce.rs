use tapegrad_tensor::{Keep, s};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sum", |[x]| Ok([x.sum(..)?, x.sum(0)?, x.sum(Keep(-1))?])).on([2, 3]).on([]).on([0, 2]).complex(),
        op("sum_to_size", |[x]| x.sum_to_size([3, 1])).on([2, 3, 2]).on([1, 3, 2]),
        op("reductions of a middle dim", |[x]| Ok([x.sum(1)?, x.mean(1)?, x.prod(1)?, x.amax(1)?])).on([2, 2, 2]),
        op("mean", |[x]| Ok([x.mean(..)?, x.mean(Keep(0))?])).on([2, 3]).on([]).complex(),
        op("prod", |[x]| Ok([x.prod(..)?, x.prod(0)?])).on([2, 1, 2]).on([]).on([0, 2]).complex(),
        op("amax, amin", |[x]| Ok([x.amax(..)?, x.amin(0)?, x.aminmax(Keep(-1))?.max])).on([2, 3]).on([]),
        op("logsumexp", |[x]| x.logsumexp(-1)).on([2, 3]).on([]).complex(),
        op("nansum, nanmean", |[x]| {
            let x = x.masked_fill(mask(x, [0, 1, 0])?, f64::NAN)?;
            Ok([x.nansum(0)?, x.nanmean(1)?])
        })
        .on([2, 3]),
        op("var, std", |[x]| Ok([x.var(0)?, x.std(..)?, x.var_mean_with(1, |o| o.correction(0))?.var]))
            .on([2, 3])
            .complex(),
        op("std_mean", |[x]| x.std_mean(1).map(|both| [both.std, both.mean])).on([2, 3]),
        op("norm", |[x]| Ok([x.norm(1)?, x.dist(1.5)?])).on([2, 2]).complex(),
        op("norm of any order", |[x]| {
            let orders = [0.0, 0.5, 1.0, 3.0, -2.0, f64::INFINITY, f64::NEG_INFINITY];
            orders.iter().map(|&p| x.norm_with(0, |o| o.p(p))).collect::<Result<Vec<_>, _>>()
        })
        .on([3])
        .within(0.5, 2.0),
        op("cov", |[x]| ints(x, [1, 2, 1]).and_then(|counts| x.cov_with(|o| o.fweights(counts)))).on([2, 3]).complex(),
        // Squaring keeps the evenly spread rows from being perfectly correlated, where clamping makes a kink.
        op("corrcoef", |[x]| x.square()?.corrcoef()?.at(s![0, 1])).on([2, 3]).complex(),
        op("weighted histogram", |[w]| Ok(ints(w, [0, 2, 2])?.to(w)?.histogram_with(2, |o| o.weight(w))?.hist)).on([3]),
        op("renorm", |[x]| x.renorm(2.0, 0, 1.5)).on([3, 2]),
    ]
}
