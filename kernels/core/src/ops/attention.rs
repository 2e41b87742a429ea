//! Scaled dot-product attention.

use super::random::{Distribution, Stream};
use crate::family::{Holder, arrays_and_last};
use crate::signature::{gives, require, with_optional};
use crate::{Array, Backend, Error, Family, Memory, Result, Signature, Signatures};

/// `softmax(scale × q kᵀ + mask) v`. A query that may see no key gives zeros.
///
/// The inputs are `q: [.., L, E]`, `k: [.., S, E]`, `v: [.., S, F]` and `mask: [.., L, S]`, with equal leading
/// dimensions, one dtype and no size of zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// The factor of the dot products.
    pub scale: f64,
    /// Whether query `i` sees only the keys up to `i`.
    pub causal: bool,
    /// What the weights are multiplied by.
    pub dropout: Option<Dropout>,
}

/// A dropout mask of the shape `[.., L, S]`, which is drawn again wherever a part of it is needed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    /// A [`Distribution::Bernoulli`].
    pub distribution: Distribution,
    /// Where its draws start.
    pub stream: Stream,
}

/// The fused primitives of attention. The mask is added to the scores, and is f32 or f64.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
#[allow(missing_docs, reason = "a variant's comment covers its fields")]
pub enum AttentionOp {
    /// `[q, k, v, mask?] -> [y, statistics]`.
    Forward(Attention),
    /// `[dy, y, statistics, q, k, v, mask?] -> [dq, dk, dv]`, and then the mask's gradient if `for_mask`.
    Backward { attention: Attention, for_mask: bool },
}

/// The kernels of [`AttentionOp`].
pub trait AttentionKernels<M>: Sized {
    /// From `[q, k, v]`, the output and the `[.., L, 2]` statistics that the backward pass needs.
    fn attention(self, options: &Attention, inputs: [&Array<M>; 3], mask: Option<&Array<M>>) -> Result<[Array<M>; 2]>;

    /// The gradients of `[q, k, v]`, given the `outputs` of the forward pass.
    fn attention_backward(
        self,
        options: &Attention,
        grad: &Array<M>,
        inputs: [&Array<M>; 3],
        mask: Option<&Array<M>>,
        outputs: [&Array<M>; 2],
    ) -> Result<[Array<M>; 3]>;

    /// The same gradients, and then that of the `mask`.
    fn attention_backward_with_mask(
        self,
        _options: &Attention,
        _grad: &Array<M>,
        _inputs: [&Array<M>; 3],
        _mask: &Array<M>,
        _outputs: [&Array<M>; 2],
    ) -> Result<[Array<M>; 4]> {
        Err(Error::NoKernel)
    }
}

impl Family for AttentionOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Forward(_) => gives(forward_outputs(inputs)?),
            Self::Backward { for_mask, .. } => {
                let ([grad, saved @ ..], forward_inputs) = inputs.split_first_chunk::<3>()?;
                require(forward_outputs(forward_inputs)? == *saved && *grad == saved[0])?;
                Some(forward_inputs.get(..3 + usize::from(for_mask))?.into())
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(match self {
            Self::Forward(attention) => {
                let (qkv, mask) = arrays_and_last(inputs);
                backend.attention(attention, qkv, mask)?.into()
            }
            Self::Backward { attention, for_mask } => {
                let ([grad, output, statistics, q, k, v], mask) = arrays_and_last(inputs);
                let saved = [output, statistics];
                match mask.filter(|_| *for_mask) {
                    None => backend.attention_backward(attention, grad, [q, k, v], mask, saved)?.into(),
                    Some(mask) => backend.attention_backward_with_mask(attention, grad, [q, k, v], mask, saved)?.into(),
                }
            }
        })
    }
}

fn forward_outputs(inputs: &[Signature]) -> Option<[Signature; 2]> {
    let ([q, k, v], mask) = with_optional(inputs)?;
    let dtype = q.accumulator().and(v.accumulator())?;
    let &[queries, depth] = q.shape.last_chunk()?;
    let &[keys, width] = v.shape.last_chunk()?;
    let per_head = |rows, columns| q.with_last(2, &[rows, columns]);
    require(per_head(keys, depth)? == *k && per_head(keys, width)? == *v)?;
    let scores = per_head(queries, keys)?.with_dtype(dtype);
    require(mask.is_none_or(|mask| *mask == scores))?;
    Some([per_head(queries, width)?, per_head(queries, 2)?.with_dtype(dtype)])
}
