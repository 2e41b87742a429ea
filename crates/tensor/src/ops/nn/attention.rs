//! Scaled dot-product attention.

use tapegrad_core::Layout;
use tapegrad_core::ops::attention::{Attention, Dropout};
use tapegrad_core::ops::random::Distribution;

use crate::args::OptionalTensor;
use crate::autocast::Policy;
use crate::call::apply;
use crate::modes::{Modes, hide_draws};
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::primitive::{AttentionOp, Inputs, Outputs, Primitive, Source, list};
use crate::{AsTensor, DType, Generator, Keep, Result, Tensor, autocast, ensure, options};

const OP: &str = "scaled_dot_product_attention";

options! {
    /// The options of [`Tensor::scaled_dot_product_attention_with`].
    AttentionOptions {
        /// Broadcasts to `[.., L, S]`. A boolean mask is true where a query may see a key; any other is added to the
        /// scores.
        attn_mask: OptionalTensor,
        /// The probability of dropping each weight.
        dropout_p: f64 = 0.0,
        /// Whether query `i` sees only the keys up to `i`. Both count from the first.
        is_causal: bool = false,
        /// The same with both counted from the last, for queries that continue a cache of keys. It is PyTorch's mask
        /// `causal_lower_right`.
        is_causal_from_end: bool = false,
        /// The factor of the scores. By default it is `1 / √E`.
        scale: Option<f64>,
        /// Whether the keys and values may have fewer heads (dimension -3) than the queries, each head serving a
        /// group of neighbouring query heads.
        enable_gqa: bool = false,
        /// The source of the dropout's random numbers, in place of the thread's default.
        generator: Option<Generator>,
    }
}

/// # Attention
impl Tensor {
    /// `softmax(q kᵀ / √E) v` for the queries `self: [.., L, E]`, `key: [.., S, E]` and `value: [.., S, F]`.
    ///
    /// The leading dimensions broadcast. The `L × S` scores are not stored, for backward either.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let q = Tensor::zeros([2, 4])?;
    /// let v = Tensor::new([[2.0f32], [6.0]])?;
    /// let y = q.scaled_dot_product_attention_with(&q, &v, |o| o.is_causal(true))?;
    /// assert_eq!(y.to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn scaled_dot_product_attention(&self, key: impl AsTensor, value: impl AsTensor) -> Result<Tensor> {
        self.scaled_dot_product_attention_with(key, value, |o| o)
    }

    /// [`scaled_dot_product_attention`](Self::scaled_dot_product_attention) with masks and other options. A query
    /// that may see no key gives zeros.
    #[track_caller]
    pub fn scaled_dot_product_attention_with(
        &self,
        key: impl AsTensor,
        value: impl AsTensor,
        options: impl FnOnce(AttentionOptions) -> AttentionOptions,
    ) -> Result<Tensor> {
        attend([self.clone(), key.to_tensor()?, value.to_tensor()?], options(Default::default()))
    }
}

#[track_caller]
fn attend(mut operands: [Tensor; 3], options: AttentionOptions) -> Result<Tensor> {
    let _scope = autocast::convert(Policy::LOWER, &mut operands)?;
    let [q, mut k, mut v] = operands;
    check([&q, &k, &v], &options)?;
    let mut group_size = 1;
    if options.enable_gqa {
        // Unequal numbers of key and value heads have no common grouping, so they are spelled out.
        if k.size(-3)? != v.size(-3)? {
            k = repeat_heads(&k, q.size(-3)?)?;
            v = repeat_heads(&v, q.size(-3)?)?;
        }
        group_size = (q.size(-3)? / k.size(-3)?.max(1)).max(1);
    }
    let len = q.size(-2)?;
    let keys = k.size(-2)?;
    let head_dim = q.size(-1)?;
    // As the queries of one head, a group reads its keys and values once. That is most of a decoding step's traffic.
    let is_folded = len == 1 && group_size > 1 && !options.is_causal;
    let rows = if is_folded { group_size } else { len };
    let mut inputs = Inputs::from_buf(match group_size {
        1 => [q, k, v],
        _ if is_folded => [q.squeeze(-2)?.unflatten(-2, (k.size(-3)?, group_size))?, k, v],
        _ => [q.unflatten(-3, (k.size(-3)?, group_size))?, k.unsqueeze(-3)?, v.unsqueeze(-3)?],
    });
    let batch = broadcast_shape(OP, inputs.iter().map(|input| &input.shape()[..input.dim() - 2]))?;
    let mut scores = [&batch[..], &[len, keys]].concat();
    if is_folded {
        scores[batch.len() - 1] *= group_size;
    } else if group_size > 1 {
        scores[batch.len() - 2] *= scores.remove(batch.len() - 1);
    }
    let mut mask = options.attn_mask.get()?.map(|mask| additive(&mask, &scores, inputs[0].dtype())).transpose()?;
    // A single query sees all keys, and with as many queries as keys the two ends agree.
    let causal = options.is_causal || (options.is_causal_from_end && len == keys && len > 1);
    if options.is_causal_from_end && len != keys && len > 1 {
        let count = |len: usize| Tensor::arange_with(len, |o| o.device(inputs[0].device()));
        let is_seen = count(len)?.unsqueeze(1)?.add(keys)?.ge(count(keys)?.add(len)?)?;
        let hidden = additive(&is_seen, &scores, inputs[0].dtype())?;
        mask = Some(mask.map_or(Ok(hidden.clone()), |mask| mask.add(hidden))?);
    }
    if let Some(mask) = mask {
        inputs.push(mask.broadcast_to(scores)?.reshape([&batch[..], &[rows, keys]].concat())?);
    }
    for input in inputs.iter_mut().filter(|input| input.shape()[..input.dim() - 2] != *batch) {
        *input = input.broadcast_to([&batch[..], &input.shape()[input.dim() - 2..]].concat())?;
    }
    let scale = options.scale.unwrap_or((head_dim.max(1) as f64).sqrt().recip());
    let mut attention = Attention { scale, causal, dropout: None };
    let is_empty = inputs.iter().any(Tensor::is_empty);
    // Under `vmap` the draws must be an op of their own, for it to batch.
    let draws_in_tiles = !inputs[0].device().is_meta() && !is_empty && !Modes::read(|modes| modes.is_mapping);
    if options.dropout_p > 0.0 && draws_in_tiles {
        let count = Layout::count(&[&batch[..], &[rows, keys]].concat())?;
        attention.dropout = Some(reserve_draws(options.dropout_p, options.generator.clone(), count));
    }
    let output = if (options.dropout_p > 0.0 && !draws_in_tiles) || is_empty {
        let [weights, ..] = weights(&attention, &inputs)?;
        let weights = weights.dropout_with(options.dropout_p, |o| o.generator(options.generator))?;
        weights.matmul(inputs[2].widened()?)?.to(inputs[2].dtype())?
    } else {
        apply(OP, AttentionOp::Forward(attention), inputs)?
    };
    match group_size {
        1 => Ok(output),
        _ if is_folded => output.flatten(-3, -2)?.unsqueeze(-2),
        _ => output.flatten(-4, -3),
    }
}

#[track_caller]
fn check(inputs: [&Tensor; 3], options: &AttentionOptions) -> Result<()> {
    let [q, k, v] = inputs.map(Tensor::shape);
    let dtypes = inputs.map(Tensor::dtype);
    inputs[0].floating(OP)?;
    ensure!(
        dtypes == [dtypes[0]; 3],
        DType,
        OP,
        "the query, key and value are {}, {} and {}",
        dtypes[0],
        dtypes[1],
        dtypes[2]
    );
    let rank = 2 + usize::from(options.enable_gqa);
    let size = |shape: &[usize], from_end: usize| shape[shape.len() - from_end];
    let fits =
        [q, k, v].iter().all(|shape| shape.len() >= rank) && size(q, 1) == size(k, 1) && size(k, 2) == size(v, 2);
    let expected = if options.enable_gqa {
        "[.., H, L, E], [.., G, S, E] and [.., G, S, F]"
    } else {
        "[.., L, E], [.., S, E] and [.., S, F]"
    };
    ensure!(fits, Shape, OP, "expected {expected}, but the shapes are {q:?}, {k:?} and {v:?}");
    let grouped = !options.enable_gqa || [k, v].iter().all(|shape| size(q, 3).is_multiple_of(size(shape, 3)));
    ensure!(grouped, Shape, OP, "the heads of the key {k:?} and the value {v:?} must divide those of the query {q:?}");
    if !options.enable_gqa && q.len() >= 4 && k.len() >= 4 {
        let heads = size(q, 3);
        let key_heads = size(k, 3);
        ensure!(
            heads == key_heads || heads == 1 || key_heads == 1,
            Shape,
            OP,
            "the query {q:?} has {heads} heads, but the key {k:?} has {key_heads}; set `enable_gqa` to let groups of \
             query heads share a key head"
        );
    }
    let p = options.dropout_p;
    ensure!((0.0..=1.0).contains(&p), Argument, OP, "dropout_p must be from 0 to 1, but is {p}");
    Ok(())
}

#[track_caller]
fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let mut shape = x.shape().to_vec();
    shape.insert(x.dim() - 2, heads / x.size(-3)?.max(1));
    x.unsqueeze(-3)?.broadcast_to(shape)?.flatten(-4, -3)
}

/// The mask as what is added to scores of this shape, in the dtype that those are computed in.
#[track_caller]
fn additive(mask: &Tensor, scores: &[usize], dtype: DType) -> Result<Tensor> {
    let shape = mask.shape();
    let fits =
        shape.len() <= scores.len() && shape.iter().rev().zip(scores.iter().rev()).all(|(&a, &b)| a == 1 || a == b);
    ensure!(fits, Shape, OP, "the mask {shape:?} does not broadcast to the scores {scores:?}");
    let known = [DType::Bool, DType::F32, dtype].contains(&mask.dtype());
    ensure!(known, DType, OP, "the mask is {}, but must be bool, f32 or the query's {dtype}", mask.dtype());
    let mask = if mask.dtype() == DType::Bool { mask.where_cond(0.0, f64::NEG_INFINITY)? } else { mask.clone() };
    mask.to(dtype.promote(DType::F32))
}

/// The softmax's weights for `[q, k, v, mask?]`, then each query's largest score and the inverse of its denominator.
#[track_caller]
fn weights(attention: &Attention, inputs: &[Tensor]) -> Result<[Tensor; 3]> {
    let mut scores = inputs[0].widened()?.mul(attention.scale)?.matmul(inputs[1].widened()?.matrix_transpose()?)?;
    if scores.is_empty() {
        return Ok([scores.clone(), scores.clone(), scores]);
    }
    if let Some(mask) = inputs.get(3) {
        scores.add_(mask)?;
    }
    if attention.causal {
        let all = Tensor::ones_with([scores.size(-2)?, scores.size(-1)?], |o| o.like(&scores).dtype(DType::Bool))?;
        scores = all.tril()?.where_cond(scores, f64::NEG_INFINITY)?;
    }
    // A finite maximum and a zero inverse give zeros for a query that sees nothing.
    let lowest = if scores.dtype() == DType::F64 { f64::MIN } else { f32::MIN.into() };
    let row_max = scores.detach().amax(Keep(-1))?.maximum(lowest)?;
    let exponentials = scores.sub(&row_max)?.exp()?;
    let sum = exponentials.sum(Keep(-1))?;
    let inverse = sum.masked_fill(sum.eq(0)?, f64::INFINITY)?.reciprocal()?;
    Ok([exponentials.mul(&inverse)?, row_max, inverse])
}

/// The composite forms of [`AttentionOp`].
pub(crate) fn composite(op: &AttentionOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(match (op, inputs) {
        (AttentionOp::Forward(attention), _) => list(forward(attention, inputs)?),
        (AttentionOp::Backward { attention, for_mask }, [grad, _output, _statistics, operands @ ..]) => {
            list(backward(attention, grad, operands)?.into_iter().take(3 + usize::from(*for_mask)))
        }
        _ => unreachable!("{op:?} has other inputs"),
    })
}

fn forward(attention: &Attention, inputs: &[Tensor]) -> Result<[Tensor; 2]> {
    let [weights, row_max, inverse] = weights(attention, inputs)?;
    let weights = dropped(attention, weights)?;
    Ok([weights.matmul(inputs[2].widened()?)?.to(inputs[2].dtype())?, Tensor::cat([row_max, inverse.detach()], -1)?])
}

/// The mask's gradient is the fourth result.
fn backward(attention: &Attention, grad: &Tensor, inputs: &[Tensor]) -> Result<[Tensor; 4]> {
    let [weights, ..] = weights(attention, inputs)?;
    let dtype = grad.dtype();
    let grad = grad.widened()?;
    let grad_weights = dropped(attention, grad.matmul(inputs[2].widened()?.matrix_transpose()?)?)?;
    let [grad_scores] = super::softmax::backward(&grad_weights, &weights, weights.dim() - 1, false)?;
    let dq = grad_scores.matmul(inputs[1].widened()?)?.mul(attention.scale)?;
    let dk = grad_scores.matrix_transpose()?.matmul(inputs[0].widened()?)?.mul(attention.scale)?;
    let dv = dropped(attention, weights)?.matrix_transpose()?.matmul(grad)?;
    Ok([dq.to(dtype)?, dk.to(dtype)?, dv.to(dtype)?, grad_scores])
}

/// Takes the draws that `dropout` would for `count` weights, and leaves making them to the kernel.
fn reserve_draws(p: f64, generator: Option<Generator>, count: usize) -> Dropout {
    let distribution = Distribution::Bernoulli { p: 1.0 - p, value: if p == 1.0 { 0.0 } else { 1.0 / (1.0 - p) } };
    let stream = generator.unwrap_or_else(Generator::current).take(distribution.blocks(DType::F32, count));
    Dropout { distribution, stream }
}

/// `weights` times the primitive's dropout mask, if it has one.
#[track_caller]
fn dropped(attention: &Attention, weights: Tensor) -> Result<Tensor> {
    let Some(Dropout { distribution, stream }) = attention.dropout else { return Ok(weights) };
    let source = Source::Random(distribution, stream);
    let mask =
        Primitive::Create { source, shape: weights.shape().into(), dtype: weights.dtype(), device: weights.device() };
    // A draw that is repeated is no new draw to a `vmap` around the backward pass.
    weights.mul(hide_draws(|| apply(OP, mask, []))?)
}
