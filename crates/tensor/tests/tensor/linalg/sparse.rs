//! Sparse tensors.

use tapegrad_tensor::ops::SparseTensor;
use tapegrad_tensor::{ErrorKind, Keep, Result, Tensor};

use crate::assertions::assert_near;

fn dense() -> Result<Tensor> {
    Tensor::new([[0.0f64, 2.0, 0.0], [0.0, 0.0, 0.0], [3.0, 0.0, 4.0]])
}

#[test]
fn layouts_convert() -> Result<()> {
    let (dense, values) = (dense()?, Tensor::new([4.0f64, 1.0, 3.0, 1.0])?);
    let coo = SparseTensor::coo(Tensor::new([[2, 0, 2, 0], [2, 1, 0, 1]])?, values, [3, 3])?;
    assert!(!coo.is_coalesced() && coo.crow_indices().is_err());
    for csr in [coo.to_sparse_csr()?, dense.to_sparse_csr()?] {
        assert_near(&csr.crow_indices()?, &[0.0, 1.0, 1.0, 3.0]);
        assert_near(&csr.col_indices()?, &[1.0, 0.0, 2.0]);
        let rebuilt = SparseTensor::csr(csr.crow_indices()?, csr.col_indices()?, csr.values(), [3, 3])?;
        assert_near(&rebuilt.transpose(0, 1)?.to_dense()?.t()?, &dense.to_vec()?);
    }
    let rows = dense.to_sparse_with(|o| o.sparse_dim(1))?;
    assert_eq!((rows.indices().to_vec::<i64>()?, rows.values().shape()), (vec![0, 2], &[2, 3][..]));
    assert_near(&dense.zeros_like()?.to_sparse_csr()?.matmul(&dense)?, &[0.0; 9]);
    assert_near(&Tensor::new(2.0f64)?.to_sparse()?.to_dense()?, &[2.0]);
    Ok(())
}

#[test]
fn arithmetic_agrees_with_dense() -> Result<()> {
    let dense = dense()?;
    let (a, b, other) = (dense.to_sparse()?, dense.t()?.to_sparse_csr()?, dense.add(1)?);
    let pairs = [
        (a.add(&b)?.to_dense()?, dense.add(dense.t()?)?),
        (a.mul_sparse(&b)?.to_dense()?, dense.mul(dense.t()?)?),
        (a.mul(other.select(0, 2)?)?.to_dense()?, dense.mul(other.select(0, 2)?)?),
        (other.add_sparse(&a.mul(2)?)?, other.add(dense.mul(2)?)?),
        (other.sparse_addmm_with(&a, &other, |o| o.beta(2))?, other.mul(2)?.add(dense.matmul(&other)?)?),
        (a.sampled_addmm(&other, &other)?.to_dense()?, dense.add(other.matmul(&other)?.mul(dense.ne(0)?)?)?),
        (a.sum(Keep(0))?.to_dense()?, dense.sum(0)?),
        (dense.to_sparse_with(|o| o.sparse_dim(1))?.sum(..)?.to_dense()?, dense.sum(..)?),
    ];
    for (found, expected) in pairs {
        assert_near(&found, &expected.to_vec()?);
    }
    Ok(())
}

#[test]
fn the_cost_does_not_follow_the_shape() -> Result<()> {
    let side = 1i64 << 30;
    let a = SparseTensor::coo(Tensor::new([[side - 1, 0], [0, side - 1]])?, Tensor::new([1.0f64, 2.0])?, [side, side])?;
    let squares = a.add(&a.transpose(0, 1)?)?.mul_sparse(&a)?.mul(Tensor::ones([1, 1])?)?;
    assert_near(&squares.sum(..)?.to_dense()?, &[9.0]);
    Ok(())
}

#[test]
fn bad_indices_are_errors() -> Result<()> {
    let (values, columns) = (Tensor::ones(2)?, Tensor::new([0, 1])?);
    let coo = |indices: [[i64; 2]; 1]| SparseTensor::coo(Tensor::new(indices)?, &values, [2]);
    assert_eq!([coo([[0, 2]]).unwrap_err().kind(), coo([[-1, 0]]).unwrap_err().kind()], [ErrorKind::Index; 2]);
    assert_eq!(SparseTensor::coo(&columns, &values, [2]).unwrap_err().kind(), ErrorKind::Shape);
    let falling = SparseTensor::csr(Tensor::new([0, 3, 2])?, &columns, &values, [2, 2]);
    assert_eq!(falling.unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(dense()?.to_sparse()?.matmul(&values).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}
