//! Gradients on their way back, in forms that cost no more than the part of the tensor that was used.

use tapegrad_tensor::seam::kernels::Sizes;
use tapegrad_tensor::seam::kernels::elementwise::Op;
use tapegrad_tensor::seam::{Primitive, Spans, View, apply, elementwise};
use tapegrad_tensor::{Result, SparseTensor, Tensor};

/// One contribution to a tensor's gradient.
pub(crate) enum Gradient {
    Dense(Tensor),
    /// Zeros of `shape`, but for `values` in a slice.
    Slice {
        shape: Sizes,
        spans: Spans,
        values: Tensor,
    },
    /// Zeros of `shape`, with `values` added at `index` along `dim`: whole rows, where the index is broadcast.
    Rows {
        shape: Sizes,
        dim: usize,
        index: Tensor,
        values: Tensor,
    },
    /// Rows that stay apart all the way to the optimizer, if they belong to a leaf.
    Sparse(SparseTensor),
}

impl From<Tensor> for Gradient {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl Gradient {
    /// The part that is not zero by construction.
    pub(crate) fn values(&self) -> Tensor {
        match self {
            Self::Dense(values) | Self::Slice { values, .. } | Self::Rows { values, .. } => values.clone(),
            Self::Sparse(rows) => rows.values().clone(),
        }
    }

    /// Adds this to a running total, in place unless the total is shared.
    pub(crate) fn add_to(self, total: Option<Tensor>) -> Result<Tensor> {
        match (self, total) {
            (Self::Dense(grad), None) => Ok(grad),
            (Self::Dense(grad), Some(total)) => elementwise(Op::Add, [total, grad]),
            (Self::Sparse(rows), None) => rows.to_dense(),
            (Self::Sparse(rows), Some(mut total)) => total.add_sparse_(&rows).map(|()| total),
            (Self::Slice { shape, spans, values }, None) => {
                let zeros = Tensor::zeros_with(shape, |o| o.like(&values))?;
                apply("backward", Primitive::Assign(spans), [zeros, values])
            }
            (Self::Slice { spans, values, .. }, Some(total)) => {
                let part = apply("backward", Primitive::View(View::Slice(spans.clone())), [total.clone()])?;
                let sum = elementwise(Op::Add, [values, part])?;
                apply("backward", Primitive::Assign(spans), [total, sum])
            }
            (Self::Rows { shape, dim, index, values }, total) => {
                let mut total = total.map_or_else(|| values.new_zeros(shape), Ok)?;
                total.scatter_add_(dim, index, values)?;
                Ok(total)
            }
        }
    }
}
