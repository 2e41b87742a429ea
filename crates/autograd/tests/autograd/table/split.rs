use tapegrad_tensor::Tensor;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("split", |[x]| Ok([x.split(2, 1)?, x.split_with_sizes([1, 0, 2], -1)?, x.chunk(2, 1)?].concat())).on([2, 3]),
        op("tensor_split", |[x]| Ok([x.tensor_split(4, 0)?, x.tensor_split_at([2, -2], 0)?].concat())).on([3]),
        op("hsplit", |[x]| Ok([x.hsplit(2)?, x.vsplit_at(1)?, x.dsplit(1)?].concat())).on([2, 2, 1]),
        op("hstack", |[a, b]| Ok([Tensor::hstack([a, b])?, Tensor::column_stack([a, b])?])).on(([2], [2])),
        op("vstack", |[a, b]| Ok([Tensor::vstack([a, b])?, Tensor::dstack([a, b])?])).on(([2], [2])),
        op("flatten_dense_tensors", |[a, b]| Tensor::flatten_dense_tensors([a, b])?.unflatten_dense_tensors([b, a]))
            .on(([2, 2], [1])),
    ]
}
