use tapegrad_tensor::{Combine, Result, TakeMode, Tensor, s};

use crate::harness::{Row, ints, mask, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("gather", |[x]| x.gather(1, ints(x, [[2, 0, 2, 1]])?))
            .torch("lambda x: x.gather(1, tensor([[2, 0, 2, 1]]))")
            .on([1, 3])
            .on([2, 3])
            .complex()
            .integers(),
        op("index_select", |[x]| x.index_select(0, ints(x, [1, 0, 1])?))
            .torch("lambda x: x.index_select(0, tensor([1, 0, 1]))")
            .on([2, 3])
            .on([2, 0]),
        op("take", |[x]| Ok([x.take(ints(x, [[-1, 2]])?)?, x.take_along_dim(ints(x, [[0, -1]])?, 1)?]))
            .torch("lambda x: [x.take(tensor([[-1, 2]])), x.take_along_dim(tensor([[0, 2]]), 1)]")
            .on([2, 3]),
        op("take, out of range", |[x]| {
            let take = |mode: TakeMode| x.take_with(ints(x, [-8, -1, 2, 6])?, |o| o.mode(mode));
            Ok([take(TakeMode::Wrap)?, take(TakeMode::Clip)?])
        })
        .torch("lambda x: [x.take(tensor([4, 5, 2, 0])), x.take(tensor([0, 0, 2, 5]))]")
        .on([2, 3]),
        op("scatter", |[x, s]| x.scatter(1, ints(x, [[2, 0]])?, s))
            .torch("lambda x, s: x.scatter(1, tensor([[2, 0]]), s[:1, :2])")
            .on(([1, 3], [1, 2]))
            .on(([2, 3], [2, 3]))
            .complex(),
        op("scatter_add", |[x, s]| x.scatter_add(0, ints(x, [2, 0, 2])?, s))
            .torch("lambda x, s: x.scatter_add(0, tensor([2, 0, 2]), s)")
            .on(([3], [3]))
            .integers(),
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
        .torch(
            "lambda x, s, index=tensor([2, 0, 2]): [[x.scatter_reduce(0, index, s, how), \
             x.scatter_reduce(0, index, s, how, include_self=False)] \
             for how in ['sum', 'prod', 'mean', 'amax', 'amin']]",
        )
        .on(([3], [3]))
        .integers(),
        op("index_add", |[x, s]| x.index_add_with(1, ints(x, [1, 1])?, s, |o| o.alpha(-2)))
            .torch("lambda x, s: x.index_add(1, tensor([1, 1]), s, alpha=-2)")
            .on(([2, 2], [2, 2])),
        op("index_copy", |[x, s]| x.index_copy(0, ints(x, [2, 0])?, s))
            .torch("lambda x, s: x.index_copy(0, tensor([2, 0]), s)")
            .on(([3, 2], [2, 2])),
        op("index_fill", |[x, value]| x.index_fill(0, ints(x, [2, -1])?, value))
            .torch("lambda x, value: x.index_fill(0, tensor([2]), value)")
            .on(([3, 2], [])),
        op("at with picks", |[x]| {
            Ok([x.at(s![[1, -1], ..;-1])?, x.at(s![[1, 0], 1.., [0]])?, x.at(s![mask(x, [[1, 0], [1, 1]])?])?])
        })
        .torch("lambda x: [x[[1, -1]].flip(1), x[[1, 0], 1:, [0]], x[tensor([[1, 0], [1, 1]]).bool()]]")
        .on([2, 2, 2]),
        op("index_put", |[x, v]| {
            Ok([x.index_put(s![[1, 0], 1..], v)?, x.index_put_with(s![.., [2, 2]], v, |o| o.accumulate(true))?])
        })
        .torch(
            "lambda x, v: [x.index_put((tensor([[1], [0]]), tensor([1, 2])), v), \
             x.index_put((tensor([[0], [1]]), tensor([2, 2])), v, accumulate=True)]",
        )
        .on(([2, 3], [2])),
        op("masked_select", |[x]| x.masked_select(mask(x, [1, 0, 1])?))
            .torch("lambda x: x.masked_select(tensor([1, 0, 1]).bool())")
            .on([2, 3]),
        op("masked_scatter", |[x, s]| x.masked_scatter(mask(x, [1, 0])?, s))
            .torch("lambda x, s: x.masked_scatter(tensor([1, 0]).bool(), s)")
            .on(([2, 2], [3])),
        op("gather_nd", |[x]| x.gather_nd(ints(x, [[1, 0], [1, 0]])?))
            .torch("lambda x: x[[1, 1], [0, 0]]")
            .on([2, 2, 2]),
        op("scatter_nd_add", |[x, s]| x.scatter_nd_add(ints(x, [[1], [1]])?, s))
            .torch("lambda x, s: x.index_add(0, tensor([1, 1]), s)")
            .on(([2, 2], [2, 2])),
        op("multiplex", |[a, b]| Tensor::multiplex([a, b], ints(a, [[1], [0]])?))
            .torch("lambda a, b: stack([b[0], a[1]])")
            .on(([2, 2], [2, 2])),
        op("repeat_interleave", |[x]| Ok([x.repeat_interleave(2, 0)?, x.repeat_interleave(ints(x, [2, 0, 1])?, 1)?]))
            .torch("lambda x: [x.repeat_interleave(2, 0), x.repeat_interleave(tensor([2, 0, 1]), 1)]")
            .on([2, 3]),
        op("embedding", |[w]| ints(w, [[2, 0], [2, 1]])?.embedding(w))
            .torch("lambda w: embedding(tensor([[2, 0], [2, 1]]), w)")
            .on([3, 2]),
        op("embedding_bag", |[w, factors]| {
            let (ids, offsets) = (ints(w, [2, 0, 2, 1])?, ints(w, [0, 3, 3])?);
            Ok([
                ids.embedding_bag_with(w, |o| o.offsets(&offsets).padding_idx(0))?,
                ids.embedding_bag_with(w, |o| o.offsets(&offsets).mode(Combine::Sum).per_sample_weights(factors))?,
                ids.reshape([2, 2])?.embedding_bag_with(w, |o| o.mode(Combine::Amax))?,
            ])
        })
        .torch(
            "lambda w, factors, ids=tensor([2, 0, 2, 1]), offsets=tensor([0, 3, 3]): \
             [embedding_bag(ids, w, offsets, padding_idx=0), \
             embedding_bag(ids, w, offsets, mode='sum', per_sample_weights=factors), \
             embedding_bag(ids.reshape(2, 2), w, mode='max')]",
        )
        .on(([3, 2], [4])),
    ]
}
