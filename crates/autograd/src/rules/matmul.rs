//! The rule of the matrix product.

use tapegrad_tensor::seam::kernels::Sizes;
use tapegrad_tensor::seam::{Primitive, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Kept::In;
use crate::tape::Rule;

pub(super) fn rule(rule: Rule<'_>, transposed: bool) -> Rule<'_> {
    let (a, b) = (Factor::of(&rule.inputs[0]), Factor::of(&rule.inputs[1]));
    let features = b.shape[b.shape.len() - 1 - usize::from(transposed)];
    let rule = rule.input(2, [], move |g, []| g.sum_to_size(features));
    if transposed {
        rule.input(1, [In(0)], move |g, [a]| b.product(g.matrix_transpose()?, a.conj()?)).input(
            0,
            [In(1)],
            move |g, [b]| a.product(g, b.conj()?),
        )
    } else {
        rule.input(1, [In(0)], move |g, [a]| b.product(a.adjoint()?, g))
            .input(0, [In(1)], move |g, [b]| a.product(g, b.adjoint()?))
    }
}

/// A stack of matrices whose gradient is a product.
pub(super) struct Factor {
    shape: Sizes,
    /// Whether it is a single column-major matrix, such as a transposed weight. So is its gradient then.
    column_major: bool,
}

impl Factor {
    pub(super) fn of(x: &Tensor) -> Self {
        Self { shape: x.shape().into(), column_major: matches!(x.stride(), [1, step] if *step > 1) }
    }

    /// `left @ right`, summed over the batch dimensions that this factor was broadcast along. They join the inner
    /// dimension of the product, so no stack of partial results is made.
    pub(super) fn product(&self, left: Tensor, right: Tensor) -> Result<Tensor> {
        let [left, right] = if left.dim().max(right.dim()) > 2 { self.folded(left, right)? } else { [left, right] };
        let multiply = |factors: [Tensor; 2]| apply("matmul", Primitive::Matmul { transposed: false }, factors);
        let product = match self.column_major {
            true => multiply([right.matrix_transpose()?, left.matrix_transpose()?])?.matrix_transpose()?,
            false => multiply([left, right])?,
        };
        if product.shape() == &self.shape[..] { Ok(product) } else { product.reshape(&self.shape) }
    }

    fn folded(&self, mut left: Tensor, mut right: Tensor) -> Result<[Tensor; 2]> {
        let rank = left.dim().max(right.dim()) - 2;
        let size = |shape: &[usize], dim: usize| (dim + shape.len()).checked_sub(rank + 2).map_or(1, |dim| shape[dim]);
        let either = |dim| [size(left.shape(), dim), size(right.shape(), dim)].into_iter().find(|&size| size != 1);
        let batch: Sizes = (0..rank).map(|dim| either(dim).unwrap_or(1)).collect();
        let (kept, summed): (Sizes, Sizes) = (0..rank).partition(|&dim| size(&self.shape, dim) == batch[dim]);
        if !summed.is_empty() {
            let (outer, count) = (kept.iter().map(|&dim| batch[dim]), summed.iter().map(|&dim| batch[dim]));
            let (outer, count): (Sizes, usize) = (outer.collect(), count.product());
            let fold = |x: Tensor| {
                let [terms, columns] = [rank, rank + 1].map(|dim| size(x.shape(), dim));
                x.expand([&batch[..], &[terms, columns]].concat())?
                    .permute([&kept[..], &summed, &[rank, rank + 1]].concat())?
                    .reshape([&outer[..], &[count * terms, columns]].concat())
            };
            (left, right) = (fold(left.matrix_transpose()?)?.matrix_transpose()?, fold(right)?);
        }
        Ok([left, right])
    }
}
