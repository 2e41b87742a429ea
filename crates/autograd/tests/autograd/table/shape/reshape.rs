use tapegrad_tensor::{Index, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("view", |[x]| Ok([x.view(-1)?, x.ravel()?.view_as(x)?, x.movedim(0, -1)?]))
            .torch("lambda x: [x.view(-1), x.ravel().view_as(x), x.movedim(0, -1)]")
            .on([2, 1, 3]),
        op("atleast", |[x]| Ok([x.atleast_1d()?, x.atleast_2d()?, x.atleast_3d()?]))
            .torch("lambda x: [atleast_1d(x), atleast_2d(x), atleast_3d(x)]")
            .on([])
            .on([2]),
        op("broadcast_tensors", |[a, b]| Tensor::broadcast_tensors([a, b])).on(([2, 1], [3])),
        op("broadcast_left", |[x]| x.expand_as(x.broadcast_left(2)?)).torch("lambda x: x.expand(2, 3)").on([3]),
        op("resize", |[x]| Ok([x.resize([2, 2])?, x.resize(7)?]))
            .torch("lambda x: [x.flatten()[:4].view(2, 2), pad(x.flatten(), [0, 1])]")
            .on([2, 3]),
        op("select_scatter", |[x, source]| x.select_scatter(source, 1, -1))
            .torch("lambda x, source: x.select_scatter(source, 1, -1)")
            .on(([2, 3], [2])),
        op("slice_scatter", |[x, source]| x.slice_scatter(source, 0, Index::from(1..).step(2)))
            .torch("lambda x, source: x.slice_scatter(source, 0, 1, step=2)")
            .on(([4], [2])),
        op("shapes of others", |[x, model]| {
            Ok([x.reshape_as(model)?, x.resize_as(model)?, x.broadcast_to([2, 2, 3])?])
        })
        .torch("lambda x, model: [x.reshape_as(model), x.reshape_as(model), x.broadcast_to(2, 2, 3)]")
        .on(([2, 3], [3, 2]))
        .values_only(),
        op("sizes", |[x, other]| {
            let [rows, columns] = x.dims()?;
            let sizes = [x.dim(), x.size(-1)?, x.shape()[0], rows, columns, x.numel(), x.element_size(), x.nbytes()];
            Ok([Tensor::new(sizes.map(|size| size as i64))?, Tensor::new([x.is_empty(), x.is_same_size(other)])?])
        })
        .torch(
            "lambda x, other: [tensor([x.dim(), x.size(-1), len(x), *x.shape, x.numel(), x.element_size(), x.nbytes]), \
             tensor([x.numel() == 0, x.is_same_size(other)])]",
        )
        .on(([2, 3], [2, 3]))
        .on(([0, 1], [1]))
        .values_only(),
        op("kinds of number", |[x]| Tensor::new([x.is_floating_point(), x.is_complex(), x.is_integer()]))
            .torch("lambda x: tensor([x.is_floating_point(), x.is_complex(), x.dtype == int64])")
            .on([1])
            .complex()
            .integers()
            .values_only(),
    ]
}
