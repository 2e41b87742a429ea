//! Collectives on tensors.

use tapegrad_autograd::{Autograd, is_grad_enabled};
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::{AsTensor, DType, Result, Tensor, bail, ensure, options};

use super::World;
use super::world::{describe, kind_of_device};

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// Their sum. That of booleans is whether any is true.
    Sum,
    /// Their mean, for floats and complex numbers.
    #[doc(alias("Avg"))]
    Mean,
    /// Their product.
    Product,
    /// The least. If one is NaN, the result may be any of them.
    Min,
    /// The greatest. If one is NaN, the result may be any of them.
    Max,
}

options! {
    /// The options of [`World::all_reduce_with`] and [`World::reduce_scatter_with`].
    ReduceOptions {
        /// How the ranks' elements are combined.
        op: ReduceOp = ReduceOp::Sum,
    }
}

impl World {
    /// Waits until every rank has called it.
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.meet("barrier", "all ranks", 0).map(drop)
    }

    /// Returns the tensor of rank `root` on every rank. The other ranks must pass one of the same shape and dtype.
    #[track_caller]
    pub fn broadcast(&self, tensor: impl AsTensor, root: usize) -> Result<Tensor> {
        self.broadcast_as("broadcast", &constant("broadcast", tensor.to_tensor()?)?, root)
    }

    /// The sum of the ranks' tensors, element by element. It keeps their dtype, and adds f16 and bf16 in f32.
    #[track_caller]
    pub fn all_reduce(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.all_reduce_with(tensor, |o| o)
    }

    /// [`all_reduce`](Self::all_reduce) with another reduction.
    #[track_caller]
    pub fn all_reduce_with(
        &self,
        tensor: impl AsTensor,
        options: impl FnOnce(ReduceOptions) -> ReduceOptions,
    ) -> Result<Tensor> {
        let tensor = constant("all_reduce", tensor.to_tensor()?)?;
        self.reduce("all_reduce", Collective::AllReduce, &tensor, options(Default::default()).op)?
            .reshape(tensor.shape())
    }

    /// This rank's part of the sum of the ranks' tensors, whose first dimension is cut into equal parts.
    #[doc(alias("reduce_scatter_tensor"))]
    #[track_caller]
    pub fn reduce_scatter(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.reduce_scatter_with(tensor, |o| o)
    }

    /// [`reduce_scatter`](Self::reduce_scatter) with another reduction.
    #[track_caller]
    pub fn reduce_scatter_with(
        &self,
        tensor: impl AsTensor,
        options: impl FnOnce(ReduceOptions) -> ReduceOptions,
    ) -> Result<Tensor> {
        self.scatter(&constant("reduce_scatter", tensor.to_tensor()?)?, options(Default::default()).op)
    }

    /// Joins the ranks' tensors along the first dimension, whose size may differ between them. Zero-dimensional
    /// tensors are joined into a vector.
    #[doc(alias("all_gather_into_tensor"))]
    #[track_caller]
    pub fn all_gather(&self, tensor: impl AsTensor) -> Result<Tensor> {
        self.gather("all_gather", &constant("all_gather", tensor.to_tensor()?)?.atleast_1d()?)
    }

    #[track_caller]
    pub(crate) fn broadcast_as(&self, op: &'static str, tensor: &Tensor, root: usize) -> Result<Tensor> {
        let meeting = self.meet(op, &format!("{} from rank {root}", describe(tensor)), 0)?;
        ensure!(root < self.size(), Argument, op, "there is no rank {root} among {}", self.size());
        meeting.run(Collective::Broadcast(root), &tensor.ravel()?)?.reshape(tensor.shape())
    }

    #[track_caller]
    fn scatter(&self, tensor: &Tensor, how: ReduceOp) -> Result<Tensor> {
        let op = "reduce_scatter";
        let ranks = self.size();
        let mut shape = tensor.shape().to_vec();
        match shape.first_mut() {
            Some(rows) if rows.is_multiple_of(ranks) => *rows /= ranks,
            _ => bail!(Shape, op, "the first dimension of {shape:?} does not divide among {ranks} ranks"),
        }
        self.reduce(op, Collective::ReduceScatter, tensor, how)?.reshape(shape)
    }

    /// Gives a vector.
    #[track_caller]
    pub(super) fn reduce(
        &self,
        op: &'static str,
        collective: fn(Op) -> Collective,
        tensor: &Tensor,
        how: ReduceOp,
    ) -> Result<Tensor> {
        let meeting = self.meet(op, &format!("{} by {how:?}", describe(tensor)), 0)?;
        let dtype = tensor.dtype();
        let (combine, is_defined) = match how {
            ReduceOp::Sum => (Op::Sum, true),
            ReduceOp::Mean => (Op::Sum, dtype.is_inexact()),
            ReduceOp::Product => (Op::Prod, !dtype.is_complex()),
            ReduceOp::Min => (Op::Min, !dtype.is_complex()),
            ReduceOp::Max => (Op::Max, !dtype.is_complex()),
        };
        ensure!(is_defined, DType, op, "{how:?} is not defined for {dtype}");
        let mut combined = meeting.run(collective(combine), &widened(tensor)?)?;
        if how == ReduceOp::Mean {
            combined.div_(self.size())?;
        }
        narrowed(&combined, dtype)
    }

    #[track_caller]
    pub(super) fn gather(&self, op: &'static str, tensor: &Tensor) -> Result<Tensor> {
        let rows = tensor.size(0)?;
        let row = &tensor.shape()[1..];
        let meeting =
            self.meet(op, &format!("rows of {} {row:?} on {}", tensor.dtype(), kind_of_device(tensor)), rows as u64)?;
        let counts: Vec<usize> = meeting.numbers.iter().map(|&count| count as usize).collect();
        let shape = |rows: usize| [&[rows], row].concat();
        let most = counts.iter().copied().max().unwrap_or(0);
        let padded = if rows < most {
            Tensor::cat([tensor, &tensor.new_zeros(shape(most - rows))?], 0)?
        } else {
            tensor.clone()
        };
        let all = meeting.run(Collective::AllGather, &padded.ravel()?)?.reshape(shape(most * self.size()))?;
        if counts.iter().all(|&count| count == most) {
            return Ok(all);
        }
        let parts = counts.iter().enumerate().map(|(rank, &count)| all.narrow(0, rank * most, count));
        Tensor::cat(parts.collect::<Result<Vec<_>>>()?, 0)
    }
}

/// A collective's operand, which must not expect a gradient.
#[track_caller]
fn constant(op: &'static str, tensor: Tensor) -> Result<Tensor> {
    let is_recorded = tensor.is_tracked() && is_grad_enabled();
    ensure!(!is_recorded, Autograd, op, "no gradient flows between ranks, but the tensor is tracked; detach it");
    tensor.detach().to(tensor.dtype())
}

/// The elements as a vector of a dtype that MPI and NCCL both reduce.
#[track_caller]
pub(super) fn widened(tensor: &Tensor) -> Result<Tensor> {
    let real = if tensor.is_complex() { tensor.view_as_real()? } else { tensor.clone() };
    real.to(if real.is_floating_point() { real.dtype().promote(DType::F32) } else { DType::I64 })?.ravel()
}

/// Undoes [`widened`], but for the shape.
#[track_caller]
pub(super) fn narrowed(vector: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_complex() { vector.view_dtype(dtype) } else { vector.to(dtype) }
}
