//! Gradients on their way back, in forms that cost no more than the part of the tensor that was used.

use tapegrad_tensor::lost_write::adopt;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::core::{Sizes, inverse_order};
use tapegrad_tensor::seam::{Primitive, Spans, View, apply, elementwise};
use tapegrad_tensor::{Result, SparseTensor, Tensor};

/// One contribution to a tensor's gradient. The rare kinds are boxed, so that the usual one is cheap to move.
pub(crate) enum Gradient {
    Dense(Tensor),
    Partial(Box<Partial>),
    /// Rows that stay apart all the way to the optimizer, if they belong to a leaf.
    Sparse(Box<SparseTensor>),
}

/// Zeros of `shape`, with `values` added in some places.
pub(crate) struct Partial {
    shape: Sizes,
    places: Places,
    values: Tensor,
}

pub(crate) enum Places {
    /// `order` is the memory order of the tensor that was sliced. The ops that made it read their gradient quickest so.
    Slice { spans: Spans, order: Sizes },
    /// The positions `index` along `dim`: whole rows, where the index is broadcast.
    Indexed { dim: usize, index: Tensor },
}

impl From<Tensor> for Gradient {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<SparseTensor> for Gradient {
    fn from(rows: SparseTensor) -> Self {
        Self::Sparse(Box::new(rows))
    }
}

impl Gradient {
    pub(crate) fn partial(shape: Sizes, places: Places, values: Tensor) -> Self {
        Self::Partial(Box::new(Partial { shape, places, values }))
    }

    /// The part that is not zero by construction.
    pub(crate) fn values(&self) -> &Tensor {
        match self {
            Self::Dense(values) => values,
            Self::Partial(partial) => &partial.values,
            Self::Sparse(rows) => rows.values(),
        }
    }

    /// Adds this to a running total, in place unless the total is shared.
    #[inline]
    pub(crate) fn add_to(self, total: Option<Tensor>) -> Result<Tensor> {
        match (self, total) {
            (Self::Dense(mut grad), None) => {
                // It may be a view of another gradient, and the next rule or addition may change it in place.
                adopt(&mut grad);
                Ok(grad)
            }
            (Self::Dense(grad), Some(total)) => elementwise(Op::Add, [total, grad]),
            (Self::Partial(partial), total) => partial.add_to(total),
            (Self::Sparse(rows), None) => rows.to_dense(),
            (Self::Sparse(rows), Some(mut total)) => total.add_sparse_(&rows).map(|()| total),
        }
    }
}

impl Partial {
    fn add_to(self, total: Option<Tensor>) -> Result<Tensor> {
        let Self { shape, places, values } = self;
        match (places, total) {
            (Places::Slice { .. }, total) if *values.shape() == *shape => Gradient::Dense(values).add_to(total),
            (Places::Slice { spans, order }, None) => {
                apply("backward", Primitive::Assign(spans), [zeros_in_order(&values, &shape, &order)?, values])
            }
            (Places::Slice { spans, .. }, Some(total)) => {
                let part = apply("backward", Primitive::View(View::Slice(spans.clone())), [total.clone()])?;
                let sum = elementwise(Op::Add, [values, part])?;
                apply("backward", Primitive::Assign(spans), [total, sum])
            }
            (Places::Indexed { dim, index }, total) => {
                let mut total = total.map_or_else(|| values.new_zeros(shape), Ok)?;
                total.scatter_add_(dim, index, values)?;
                Ok(total)
            }
        }
    }
}

/// Zeros of the dtype and device of `model`, with their dimensions nested in `order`.
fn zeros_in_order(model: &Tensor, shape: &[usize], order: &[usize]) -> Result<Tensor> {
    let zeros = model.new_zeros(order.iter().map(|&dim| shape[dim]).collect::<Sizes>())?;
    if order.is_sorted() {
        Ok(zeros)
    } else {
        apply("backward", Primitive::View(View::Permute(inverse_order(order))), [zeros])
    }
}
