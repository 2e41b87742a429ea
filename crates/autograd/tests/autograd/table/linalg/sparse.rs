use tapegrad_tensor::{Result, SparseTensor, Tensor};

use crate::harness::{Row, ints, op};

/// A 3 by 2 matrix with an empty row, and with entries that are out of order and repeat.
fn sparse(values: &Tensor) -> Result<SparseTensor> {
    SparseTensor::coo(ints(values, [[2, 0, 2, 2], [1, 0, 1, 0]])?, values, [3, 2])
}

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("sparse matmul", |[v, b]| sparse(v)?.matmul(b))
            .torch("lambda v, b: sparse(v).to_dense() @ b")
            .on(([4], [2, 3]))
            .on(([4], [2]))
            .on(([4], [2, 0]))
            .complex(),
        op("sampled_addmm", |[v, a, b]| sparse(v)?.sampled_addmm(a, b)?.to_dense())
            .torch("lambda v, a, b: sparse(v).to_dense() + a @ b * sparse(ones(4)).to_dense().bool()")
            .on(([4], [3, 2], [2, 2]))
            .complex(),
        op("sparse sums", |[v, x]| Ok([x.add_sparse(&sparse(v)?)?, sparse(v)?.sum(0)?.to_dense()?]))
            .torch("lambda v, x: [x + sparse(v).to_dense(), sparse(v).to_dense().sum(0)]")
            .on(([4], [3, 2])),
        op("sparse mul", |[v, x]| sparse(v)?.mul(x)?.mul_sparse(&sparse(v)?)?.to_dense())
            .torch("lambda v, x: sparse(v).to_dense().square() * x")
            .on(([4], [3, 1])),
        op("sparse_addmm", |[v, x, b]| x.sparse_addmm_with(&sparse(v)?, b, |o| o.beta(0.5).alpha(2)))
            .torch("lambda v, x, b: addmm(x, sparse(v).to_dense(), b, beta=0.5, alpha=2)")
            .on(([4], [3, 2], [2, 2])),
        op("sparse_mask", |[v, x]| x.sparse_mask(&sparse(v)?.coalesce()?)?.to_dense())
            .torch("lambda v, x: x.sparse_mask(sparse(v).coalesce()).to_dense()")
            .on(([4], [3, 2]))
            .values_only(),
        op("sparse add, transpose", |[v, w]| sparse(v)?.add(&sparse(v)?.with_values(w)?)?.transpose(0, 1)?.to_dense())
            .torch("lambda v, w: (sparse(v) + sparse(w)).t().to_dense()")
            .on(([4], [4]))
            .values_only(),
        op("coalesce", |[v]| sparse(v)?.coalesce().map(|matrix| [matrix.indices().clone(), matrix.values().clone()]))
            .torch("lambda v: [sparse(v).coalesce().indices(), sparse(v).coalesce().values()]")
            .on([4])
            .integers()
            .values_only(),
        op("to_sparse", |[x]| {
            let matrix = x.to_sparse()?;
            let counts = [matrix.nnz(), matrix.sparse_dim(), matrix.dense_dim()].map(|count| count as i64);
            let flags = [matrix.is_coalesced(), matrix.is_sparse_csr()];
            Ok([matrix.indices().clone(), matrix.values().clone(), Tensor::new(counts)?, Tensor::new(flags)?])
        })
        .torch(
            "lambda x: [[m.indices(), m.values(), tensor([m._nnz(), m.sparse_dim(), m.dense_dim()]), \
             tensor([m.is_coalesced(), m.is_sparse_csr])] for m in [x.to_sparse()]]",
        )
        .on([3, 3])
        .integers()
        .values_only(),
        op("to_sparse_csr", |[x]| {
            let matrix = x.to_sparse_csr()?;
            let rebuilt = SparseTensor::csr(matrix.crow_indices()?, matrix.col_indices()?, matrix.values(), x.shape())?;
            Ok([matrix.crow_indices()?, matrix.col_indices()?, rebuilt.to_sparse_coo().to_dense()?])
        })
        .torch("lambda x: [x.to_sparse_csr().crow_indices(), x.to_sparse_csr().col_indices(), x]")
        .on([3, 3])
        .integers()
        .values_only(),
    ]
}
