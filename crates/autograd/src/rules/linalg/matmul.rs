//! The rule of the matrix product.

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::{Primitive, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Kept::In;
use crate::tape::Rule;

// The inputs.
const A: usize = 0;
const B: usize = 1;
const BIAS: usize = 2;

pub(crate) fn rule(rule: Rule<'_>, [a_transposed, b_transposed]: [bool; 2]) -> Rule<'_> {
    let a = Factor::of(&rule.inputs[A], a_transposed);
    let b = Factor::of(&rule.inputs[B], b_transposed);
    let features = b.shape[b.shape.len() - 1 - usize::from(b_transposed)];
    rule.input(BIAS, [], move |g, []| g.sum_to_size(features))
        .input(B, [In(A)], move |g, [a]| b.product([a.conj()?, g], [!a_transposed, false]))
        .input(A, [In(B)], move |g, [b]| a.product([g, b.conj()?], [false, !b_transposed]))
}

/// A stack of matrices whose gradient is a product.
pub(crate) struct Factor {
    shape: Sizes,
    /// Whether the op reads it with its last two dimensions swapped.
    transposed: bool,
    /// Whether it is a single column-major matrix, such as a transposed weight. So is its gradient then.
    column_major: bool,
}

impl Factor {
    pub(crate) fn of(x: &Tensor, transposed: bool) -> Self {
        Self { shape: x.shape().into(), transposed, column_major: matches!(x.stride(), [1, step] if *step > 1) }
    }

    /// This factor's gradient, where that of the matrices as the op read them is the product of `factors`.
    pub(crate) fn product(&self, mut factors: [Tensor; 2], mut transposed: [bool; 2]) -> Result<Tensor> {
        if factors.iter().any(|factor| factor.dim() > 2) {
            self.fold(&mut factors, &mut transposed)?;
        }
        if self.transposed != self.column_major {
            factors.reverse();
            transposed = [!transposed[1], !transposed[0]];
        }
        let product = apply("matmul", Primitive::Matmul { transposed }, factors)?;
        let product = if self.column_major { product.matrix_transpose()? } else { product };
        if product.shape().iter().eq(&self.shape) { Ok(product) } else { product.reshape(&self.shape) }
    }

    /// Sums the product over the batch dimensions that this factor was broadcast along. They join its inner
    /// dimension, so no stack of partial results is made.
    fn fold(&self, [left, right]: &mut [Tensor; 2], transposed: &mut [bool; 2]) -> Result<()> {
        let rank = left.dim().max(right.dim()) - 2;
        let size = |shape: &[usize], dim: usize| (dim + shape.len()).checked_sub(rank + 2).map_or(1, |dim| shape[dim]);
        let either = |dim| [size(left.shape(), dim), size(right.shape(), dim)].into_iter().find(|&size| size != 1);
        let batch: Sizes = (0..rank).map(|dim| either(dim).unwrap_or(1)).collect();
        let (kept, summed): (Sizes, Sizes) = (0..rank).partition(|&dim| size(&self.shape, dim) == batch[dim]);
        if !summed.is_empty() {
            let outer: Sizes = kept.iter().map(|&dim| batch[dim]).collect();
            let count: usize = summed.iter().map(|&dim| batch[dim]).product();
            let fold = |x: &Tensor, terms_last: bool| {
                let x = if terms_last { x.matrix_transpose()? } else { x.clone() };
                let [terms, columns] = [rank, rank + 1].map(|dim| size(x.shape(), dim));
                x.expand([&batch[..], &[terms, columns]].concat())?
                    .permute([&kept[..], &summed, &[rank, rank + 1]].concat())?
                    .reshape([&outer[..], &[count * terms, columns]].concat())
            };
            *left = fold(left, !transposed[0])?;
            *right = fold(right, transposed[1])?;
            *transposed = [true, false];
        }
        Ok(())
    }
}
