use tapegrad_tensor::{Index, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("view", |[x]| Ok([x.view(-1)?, x.ravel()?.view_as(x)?, x.movedim(0, -1)?])).on([2, 1, 3]),
        op("atleast", |[x]| Ok([x.atleast_1d()?, x.atleast_2d()?, x.atleast_3d()?])).on([]).on([2]),
        op("broadcast_tensors", |[a, b]| Tensor::broadcast_tensors([a, b])).on(([2, 1], [3])),
        op("broadcast_left", |[x]| x.expand_as(x.broadcast_left(2)?)).on([3]),
        op("resize", |[x]| Ok([x.resize([2, 2])?, x.resize(7)?])).on([2, 3]),
        op("select_scatter", |[x, source]| x.select_scatter(source, 1, -1)).on(([2, 3], [2])),
        op("slice_scatter", |[x, source]| x.slice_scatter(source, 0, Index::from(1..).step(2))).on(([4], [2])),
    ]
}
