use tapegrad_tensor::Tensor;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("diagonal", |[x]| x.diagonal_with(|o| o.offset(1).dim1(-1).dim2(0)))
            .torch("lambda x: x.diagonal(1, -1, 0)")
            .on([3, 2, 2])
            .on([1, 2]),
        op("diag_embed", |[x]| x.diag_embed_with(|o| o.offset(-1).dim1(0)))
            .torch("lambda x: x.diag_embed(-1, 0)")
            .on([2, 2])
            .on([0]),
        op("diagonal_scatter", |[x, source]| x.diagonal_scatter(source)).on(([2, 3], [2])),
        op("diag", |[x]| Ok([x.diag()?, x.diagflat()?])).torch("lambda x: [x.diag(), x.diagflat()]").on([3]).on([2, 1]),
        op("trace", |[x]| x.trace()).on([2, 3]).integers(),
        op("block_diag", |[a, b]| Tensor::block_diag([a, b])).on(([2, 1], [2])),
        op("triangles", |[x]| Ok([x.tril()?, x.triu_with(|o| o.diagonal(1))?]))
            .torch("lambda x: [x.tril(), x.triu(1)]")
            .on([2, 2, 3])
            .on([0, 2])
            .integers(),
        op("tril_indices", |[]| Ok([Tensor::tril_indices(3, 2)?, Tensor::tril_indices_with(3, 4, |o| o.offset(-1))?]))
            .torch("lambda: [tril_indices(3, 2), tril_indices(3, 4, -1)]")
            .on(())
            .values_only(),
        op("triu_indices", |[]| Ok([Tensor::triu_indices(3, 2)?, Tensor::triu_indices_with(3, 4, |o| o.offset(1))?]))
            .torch("lambda: [triu_indices(3, 2), triu_indices(3, 4, 1)]")
            .on(())
            .values_only(),
        op("diag, padded", |[x]| x.diag_with(|o| o.diagonal(-1).padding_value(7)))
            .torch("lambda x: x.diag(-1) + 7 * (1 - ones_like(x).diag(-1))")
            .on([2]),
    ]
}
