use tapegrad_tensor::Tensor;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("split", |[x]| Ok([x.split(2, 1)?, x.split_with_sizes([1, 0, 2], -1)?, x.chunk(2, 1)?].concat()))
            .torch("lambda x: [x.split(2, 1), x.split([1, 0, 2], -1), x.chunk(2, 1)]")
            .on([2, 3]),
        op("tensor_split", |[x]| Ok([x.tensor_split(4, 0)?, x.tensor_split_at([2, -2], 0)?].concat()))
            .torch("lambda x: [x.tensor_split(4), x.tensor_split([2, -2])]")
            .on([3]),
        op("hsplit", |[x]| Ok([x.hsplit(2)?, x.vsplit_at(1)?, x.dsplit(1)?].concat()))
            .torch("lambda x: [x.hsplit(2), x.vsplit([1]), x.dsplit(1)]")
            .on([2, 2, 1]),
        op("hstack", |[a, b]| Ok([Tensor::hstack([a, b])?, Tensor::column_stack([a, b])?]))
            .torch("lambda a, b: [hstack([a, b]), column_stack([a, b])]")
            .on(([2], [2])),
        op("vstack", |[a, b]| Ok([Tensor::vstack([a, b])?, Tensor::dstack([a, b])?]))
            .torch("lambda a, b: [vstack([a, b]), dstack([a, b])]")
            .on(([2], [2])),
        op("flatten_dense_tensors", |[a, b]| Tensor::flatten_dense_tensors([a, b])?.unflatten_dense_tensors([b, a]))
            .torch("lambda a, b: aten.unflatten_dense_tensors(aten.flatten_dense_tensors([a, b]), [b, a])")
            .on(([2, 2], [1])),
        op("splits at positions", |[x]| Ok([x.hsplit_at(1)?, x.vsplit(2)?, x.dsplit_at([1, 2])?].concat()))
            .torch("lambda x: [x.hsplit([1]), x.vsplit(2), x.dsplit([1, 2])]")
            .on([2, 2, 3])
            .values_only(),
        op("unbind_array", |[x]| x.unbind_array::<2>(1)).torch("lambda x: x.unbind(1)").on([3, 2]),
    ]
}
