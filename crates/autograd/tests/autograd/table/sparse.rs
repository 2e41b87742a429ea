use tapegrad_tensor::{Result, SparseTensor, Tensor};

use crate::harness::{Row, ints, op};

/// A 3 by 2 matrix with an empty row, and with entries that are out of order and repeat.
fn sparse(values: &Tensor) -> Result<SparseTensor> {
    SparseTensor::coo(ints(values, [[2, 0, 2, 2], [1, 0, 1, 0]])?, values, [3, 2])
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sparse matmul", |[v, b]| sparse(v)?.matmul(b)).on(([4], [2, 3])).on(([4], [2])).on(([4], [2, 0])).complex(),
        op("sampled_addmm", |[v, a, b]| sparse(v)?.sampled_addmm(a, b)?.to_dense()).on(([4], [3, 2], [2, 2])).complex(),
        op("sparse sums", |[v, x]| Ok([x.add_sparse(&sparse(v)?)?, sparse(v)?.sum(0)?.to_dense()?])).on(([4], [3, 2])),
        op("sparse mul", |[v, x]| sparse(v)?.mul(x)?.mul_sparse(&sparse(v)?)?.to_dense()).on(([4], [3, 1])),
    ]
}
