use tapegrad_autograd::CustomOp;

use crate::harness::{Row, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("neg", |[x]| x.neg()).on([2, 3]).on([]).on([0, 2]).complex(),
        op("conj", |[x]| x.conj()).on([3]).complex(),
        op("abs", |[x]| x.abs()).on([2, 3]),
        op("sign", |[x]| x.sign()).on([2, 3]),
        op("sqrt", |[x]| x.sqrt()).on([2, 3]).within(0.2, 3.0).complex(),
        op("exp", |[x]| x.exp()).on([2, 3]).complex(),
        op("log", |[x]| x.log()).on([2, 3]).within(0.2, 3.0).complex(),
        op("tanh", |[x]| x.tanh()).on([2, 3]).complex(),
        op("relu", |[x]| x.relu()).on([2, 3]),
        op("square", |[x]| x.square()).on([2, 3]).complex(),
        op("add", |[a, b]| a.add(b)).on(([2, 3], [3])).on(([2, 1], [1, 3])).on(([], [0])).complex(),
        op("sub", |[a, b]| a.sub(b)).on(([2, 3], [3])).complex(),
        op("mul", |[a, b]| a.mul(b)).on(([2, 1], [3])).complex(),
        op("div", |[a, b]| a.div(b)).on(([2, 1], [3])).within(0.5, 2.0).complex(),
        op("comparisons", |[a, b]| Ok([a.eq(b)?, a.ne(b)?, a.lt(b)?, a.le(b)?, a.gt(b)?, a.ge(b)?])).on(([3], [3])),
        op("where_cond", |[a, b]| mask(a, [1, 0, 1])?.where_cond(a, b)).on(([2, 3], [])).complex(),
        op("masked_fill", |[x, value]| x.masked_fill(mask(x, [1, 0, 1])?, value)).on(([2, 3], [])),
        op("operators", |[a, b]| Ok(1.0 - (a * 2.0 + b) / -(b * b + 1))).on(([2, 3], [3])),
        op("in-place forms", |[a, b]| {
            let mut y = a.exp()?;
            y.mul_(b)?;
            y.tanh_()?;
            y.square_()?;
            Ok(y)
        })
        .on(([2, 3], [3])),
        op("custom", |[a, b]| {
            let forward = |[a, b]: &[_; 2]| Ok([tapegrad_tensor::Tensor::mul(a, b)?, a.exp()?]);
            CustomOp::new("pair", forward, |[g, h], [a, b], [_, e]| Ok([g * b + h * e, g * a])).call([a, b])
        })
        .on(([3], [3])),
    ]
}
