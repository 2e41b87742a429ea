use tapegrad_tensor::{Combine, Result, Tensor, s};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("gather", |[x]| x.gather(1, ints(x, [[2, 0, 2, 1]])?)).on([1, 3]).on([2, 3]).complex(),
        op("index_select", |[x]| x.index_select(0, ints(x, [1, 0, 1])?)).on([2, 3]).on([2, 0]),
        op("take", |[x]| Ok([x.take(ints(x, [[-1, 2]])?)?, x.take_along_dim(ints(x, [[0, -1]])?, 1)?])).on([2, 3]),
        op("scatter", |[x, s]| x.scatter(1, ints(x, [[2, 0]])?, s)).on(([1, 3], [1, 2])).on(([2, 3], [2, 3])).complex(),
        op("scatter_add", |[x, s]| x.scatter_add(0, ints(x, [2, 0, 2])?, s)).on(([3], [3])),
        op("scatter_reduce", |[x, s]| {
            let index = ints(x, [2, 0, 2])?;
            let combine = |how| {
                Ok([
                    x.scatter_reduce(0, &index, s, how)?,
                    x.index_reduce_with(0, &index, s, how, |o| o.include_self(false))?,
                ])
            };
            let all = [Combine::Sum, Combine::Prod, Combine::Mean, Combine::Amax, Combine::Amin].map(combine);
            Ok(all.into_iter().collect::<Result<Vec<_>>>()?.concat())
        })
        .on(([3], [3])),
        op("index_add", |[x, s]| x.index_add_with(1, ints(x, [1, 1])?, s, |o| o.alpha(-2))).on(([2, 2], [2, 2])),
        op("index_copy", |[x, s]| x.index_copy(0, ints(x, [2, 0])?, s)).on(([3, 2], [2, 2])),
        op("index_fill", |[x, value]| x.index_fill(0, ints(x, [2, -1])?, value)).on(([3, 2], [])),
        op("at with picks", |[x]| {
            Ok([x.at(s![[1, -1], ..;-1])?, x.at(s![[1, 0], 1.., [0]])?, x.at(s![mask(x, [[1, 0], [1, 1]])?])?])
        })
        .on([2, 2, 2]),
        op("index_put", |[x, v]| {
            Ok([x.index_put(s![[1, 0], 1..], v)?, x.index_put_with(s![.., [2, 2]], v, |o| o.accumulate(true))?])
        })
        .on(([2, 3], [2])),
        op("masked_select", |[x]| x.masked_select(mask(x, [1, 0, 1])?)).on([2, 3]),
        op("masked_scatter", |[x, s]| x.masked_scatter(mask(x, [1, 0])?, s)).on(([2, 2], [3])),
        op("gather_nd", |[x]| x.gather_nd(ints(x, [[1, 0], [1, 0]])?)).on([2, 2, 2]),
        op("scatter_nd_add", |[x, s]| x.scatter_nd_add(ints(x, [[1], [1]])?, s)).on(([2, 2], [2, 2])),
        op("multiplex", |[a, b]| Tensor::multiplex([a, b], ints(a, [[1], [0]])?)).on(([2, 2], [2, 2])),
        op("repeat_interleave", |[x]| Ok([x.repeat_interleave(2, 0)?, x.repeat_interleave(ints(x, [2, 0, 1])?, 1)?]))
            .on([2, 3]),
        op("embedding", |[w]| ints(w, [[2, 0], [2, 1]])?.embedding(w)).on([3, 2]),
        op("embedding_bag", |[w, factors]| {
            let (ids, offsets) = (ints(w, [2, 0, 2, 1])?, ints(w, [0, 3, 3])?);
            Ok([
                ids.embedding_bag_with(w, |o| o.offsets(&offsets).padding_idx(0))?,
                ids.embedding_bag_with(w, |o| o.offsets(&offsets).mode(Combine::Sum).per_sample_weights(factors))?,
                ids.reshape([2, 2])?.embedding_bag_with(w, |o| o.mode(Combine::Amax))?,
            ])
        })
        .on(([3, 2], [4])),
    ]
}
