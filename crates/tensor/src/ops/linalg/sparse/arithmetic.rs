//! Sums and products with sparse operands.

use super::SparseTensor;
use crate::args::Axes;
use crate::call::apply;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::primitive::SparseOp;
use crate::{AsTensor, DType, Dims, Result, Scalar, Tensor, ensure, options};

options! {
    /// The factors of `beta * self + alpha * (a @ b)`, where one operand is sparse.
    SparseAddmmOptions {
        /// The factor of the summand. If it is zero, NaN and infinity in the summand are ignored.
        beta: Scalar = 1,
        /// The factor of the product.
        alpha: Scalar = 1,
    }
}

impl SparseTensor {
    /// This matrix times a dense matrix or vector of the same dtype. The result is dense.
    #[doc(alias("mm", "mv", "spmm"))]
    #[track_caller]
    pub fn matmul(&self, dense: impl AsTensor) -> Result<Tensor> {
        let op = "matmul";
        let dense = dense.to_tensor()?;
        let (rows, columns) = self.coordinates(op)?;
        let own = self.shape();
        let other = dense.shape();
        let fits = own.len() == 2 && matches!(other.len(), 1 | 2) && other[0] == own[1];
        ensure!(fits, Shape, op, "cannot multiply sparse {own:?} by {other:?}");
        check_dtypes(op, &self.values, &dense)?;
        let matrix = if other.len() == 1 { dense.unsqueeze(1)? } else { dense.clone() };
        let product = apply(op, SparseOp::Product { height: own[0] }, [rows, columns, self.values.clone(), matrix])?;
        product.reshape([&own[..1], &other[1..]].concat())
    }

    /// `self + a @ b`, computed only at this matrix's places. `a` and `b` are dense.
    #[doc(alias("sddmm"))]
    #[track_caller]
    pub fn sampled_addmm(&self, a: impl AsTensor, b: impl AsTensor) -> Result<SparseTensor> {
        self.sampled_addmm_with(a, b, |o| o)
    }

    /// [`sampled_addmm`](Self::sampled_addmm) with factors.
    #[track_caller]
    pub fn sampled_addmm_with(
        &self,
        a: impl AsTensor,
        b: impl AsTensor,
        options: impl FnOnce(SparseAddmmOptions) -> SparseAddmmOptions,
    ) -> Result<SparseTensor> {
        let op = "sampled_addmm";
        let a = a.to_tensor()?;
        let b = b.to_tensor()?;
        let own = self.coalesce()?;
        let left = a.shape();
        let right = b.shape();
        let shape = self.shape();
        let fits = matches!((left, right), (&[m, k], &[depth, n]) if k == depth && shape == [m, n]);
        ensure!(fits, Shape, op, "the product of {left:?} and {right:?} does not have the shape {shape:?}");
        check_dtypes(op, &own.values, &a)?;
        check_dtypes(op, &a, &b)?;
        let (rows, columns) = own.coordinates(op)?;
        let product = apply(op, SparseOp::SampledProduct, [rows, columns, a.clone(), b.t()?])?;
        Ok(Self { values: options(Default::default()).combine(&own.values, &product)?, ..own })
    }

    /// The sum of two tensors with the same shape and sparse dimensions, coalesced, in this one's layout.
    #[track_caller]
    #[allow(clippy::should_implement_trait, reason = "it can fail")]
    pub fn add(&self, other: &SparseTensor) -> Result<SparseTensor> {
        self.check_alike("add", other)?;
        let indices = Tensor::cat([&self.indices, &other.indices], 1)?;
        let sum = Self::unordered(self.shape.clone(), indices, Tensor::cat([&self.values, &other.values], 0)?);
        if self.is_sparse_csr() { sum.to_sparse_csr() } else { sum.coalesce() }
    }

    /// The element-wise product with a number, or with a dense tensor that broadcasts to this shape.
    #[track_caller]
    #[allow(clippy::should_implement_trait, reason = "it can fail")]
    pub fn mul(&self, dense: impl AsTensor) -> Result<SparseTensor> {
        let dense = dense.to_tensor()?;
        self.check_shape("mul", &broadcast_shape("mul", [self.shape(), dense.shape()].into_iter())?)?;
        let factors = if dense.dim() == 0 { dense } else { self.gather_dense(&dense)? };
        Ok(Self { values: self.values.mul(factors)?, ..self.clone() })
    }

    /// The element-wise product with another sparse tensor, at this one's places.
    #[track_caller]
    pub fn mul_sparse(&self, other: &SparseTensor) -> Result<SparseTensor> {
        self.check_alike("mul_sparse", other)?;
        let other = other.coalesce()?;
        let flat_indices = self.flat_indices()?;
        // A place that the other tensor lacks is sent to one more entry, of zeros.
        let known = other.flat_indices()?;
        let nearest = known.searchsorted(&flat_indices)?;
        let found = known.pad_with([0, 1], |o| o.value(-1))?.index_select(0, &nearest)?.eq(flat_indices)?;
        let zeros = other.values.new_zeros([&[1], &other.values.shape()[1..]].concat())?;
        let factors =
            Tensor::cat([&other.values, &zeros], 0)?.index_select(0, found.where_cond(nearest, other.nnz() as i64)?)?;
        Ok(Self { values: self.values.mul(factors)?, ..self.clone() })
    }

    /// The sum over `dims`, in the COO layout. Summing over all gives a tensor of no dimensions.
    #[track_caller]
    pub fn sum(&self, dims: impl Dims) -> Result<SparseTensor> {
        self.summed(dims.to_axes("sum", self.shape.len())?)
    }

    #[track_caller]
    fn summed(&self, axes: Axes) -> Result<SparseTensor> {
        let sparse = self.sparse_dim();
        let dense = Axes::of((sparse..self.shape.len()).filter(|&dim| axes.contains(dim)).map(|dim| dim - sparse + 1));
        let mut coordinates = vec![self.indices.slice(0, ..0)?];
        for dim in (0..sparse).filter(|&dim| axes.keep || !axes.contains(dim)) {
            coordinates.push(self.indices.narrow(0, dim, 1)?.mul(i64::from(!axes.contains(dim)))?);
        }
        let values = self.values.sum(Axes { keep: axes.keep, ..dense })?;
        Self::unordered(axes.reduced(&self.shape), Tensor::cat(coordinates, 0)?, values).coalesce()
    }

    /// The elements at this tensor's places of a dense one, which broadcasts to its shape and is not spelt out.
    #[track_caller]
    pub(super) fn gather_dense(&self, dense: &Tensor) -> Result<Tensor> {
        let sparse = self.sparse_dim();
        let mut shape = dense.shape().to_vec();
        shape.splice(..0, std::iter::repeat_n(1, self.shape.len() - dense.dim()));
        let moves = Tensor::from_slice(
            &shape[..sparse].iter().map(|&size| i64::from(size != 1)).collect::<Vec<_>>(),
            [sparse, 1],
        )?;
        let narrowed = Self::unordered(shape.into(), self.indices.mul(moves.to(&self.indices)?)?, dense.clone());
        dense.reshape(narrowed.flat_shape())?.index_select(0, narrowed.flat_indices()?)
    }

    #[track_caller]
    pub(super) fn check_shape(&self, op: &'static str, other: &[usize]) -> Result<()> {
        ensure!(self.shape() == other, Shape, op, "the sparse shape is {:?}, but the other is {other:?}", self.shape());
        Ok(())
    }

    #[track_caller]
    fn check_alike(&self, op: &'static str, other: &SparseTensor) -> Result<()> {
        let own = self.sparse_dim();
        let others = other.sparse_dim();
        ensure!(own == others, Shape, op, "one operand has {own} sparse dimensions, and the other {others}");
        self.check_shape(op, other.shape())
    }
}

/// # Sparse operands
impl Tensor {
    /// This tensor plus a sparse one of the same shape. A multiple is added with [`SparseTensor::mul`], and a product
    /// (PyTorch's sparse `addcmul`) with [`SparseTensor::mul_sparse`].
    #[doc(alias("spcadd", "spaddcmul"))]
    #[track_caller]
    pub fn add_sparse(&self, sparse: &SparseTensor) -> Result<Tensor> {
        let mut sum = self.clone();
        sum.to_(self.dtype().promote(sparse.dtype()))?;
        sum.add_sparse_(sparse)?;
        Ok(sum)
    }

    /// [`add_sparse`](Self::add_sparse) in place. It touches only the sparse tensor's places, if this one is
    /// contiguous and nothing shares its memory.
    ///
    #[doc = crate::ops::in_place::view_note!()]
    #[track_caller]
    pub fn add_sparse_(&mut self, sparse: &SparseTensor) -> Result<()> {
        let op = "add_sparse";
        let own = self.dtype();
        let given = sparse.dtype();
        sparse.check_shape(op, self.shape())?;
        ensure!(given.can_cast(own), DType, op, "{given} values cannot be stored in a tensor of {own}");
        let flat_indices = sparse.flat_indices()?;
        let values = sparse.values.to(own)?;
        crate::lost_write::writing!("add_sparse_", self, {
            self.reshape_(sparse.flat_shape())?;
            let outcome = self.index_add_(0, flat_indices, values);
            self.reshape_(&sparse.shape)?;
            outcome
        })
    }

    /// `self + a @ b` for a sparse matrix `a`. This tensor broadcasts.
    #[doc(alias("spaddmm"))]
    #[track_caller]
    pub fn sparse_addmm(&self, a: &SparseTensor, b: impl AsTensor) -> Result<Tensor> {
        self.sparse_addmm_with(a, b, |o| o)
    }

    /// [`sparse_addmm`](Self::sparse_addmm) with factors.
    #[track_caller]
    pub fn sparse_addmm_with(
        &self,
        a: &SparseTensor,
        b: impl AsTensor,
        options: impl FnOnce(SparseAddmmOptions) -> SparseAddmmOptions,
    ) -> Result<Tensor> {
        let product = a.matmul(b)?;
        options(Default::default()).combine(&self.expand(product.shape())?, &product)
    }
}

impl SparseAddmmOptions {
    #[track_caller]
    fn combine(self, summand: &Tensor, product: &Tensor) -> Result<Tensor> {
        let ignored = self.beta.to_tensor()?.eq(0)?;
        ignored.where_cond(0, summand)?.mul(self.beta)?.add(product.mul(self.alpha)?)
    }
}

#[track_caller]
fn check_dtypes(op: &'static str, a: &Tensor, b: &Tensor) -> Result<()> {
    let a = a.dtype();
    let b = b.dtype();
    ensure!(a == b && a != DType::Bool, DType, op, "expected one numeric dtype, but they are {a} and {b}");
    Ok(())
}
