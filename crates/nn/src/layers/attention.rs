//! Attention with several heads.

use tapegrad_autograd::Param;
use tapegrad_tensor::seam::OptionalTensor;
use tapegrad_tensor::{DType, Result, Tensor, ensure, options};

use super::plain_constructor;
use crate::build::constant_param;
use crate::module::located;
use crate::{Apply, Dropout, Linear, Module, init, new_param, report_outputs};

const NAME: &str = "MultiheadAttention";

options! {
    /// The options of [`MultiheadAttention`].
    MultiheadAttentionOptions {
        /// The dropout on the attention weights.
        dropout: f64 = 0.0,
        /// Whether the projections have biases.
        bias: bool = true,
        /// Whether a learned key and value are appended to every sequence.
        add_bias_kv: bool = false,
        /// Whether a zero key and value are appended to every sequence.
        add_zero_attn: bool = false,
        /// The size of the keys, if it is not `embed_dim`.
        kdim: Option<usize>,
        /// The size of the values, if it is not `embed_dim`.
        vdim: Option<usize>,
        /// Whether inputs and output are `[N, L, E]`, and not `[L, N, E]`.
        batch_first: bool = false,
    }

    /// The options of [`MultiheadAttention::forward_with`]. In a boolean mask, true *forbids* attention, as in
    /// PyTorch's layer and unlike in `scaled_dot_product_attention`. A float mask is added to the scores.
    AttentionForwardOptions {
        /// `[N, S]`: the keys that are padding.
        key_padding_mask: OptionalTensor,
        /// `[L, S]` or `[N * num_heads, L, S]`: the keys that each query may not see.
        attn_mask: OptionalTensor,
        /// Whether each query sees only the keys up to its own position. It needs no mask.
        is_causal: bool = false,
        /// Whether to return the attention weights, which takes memory for all `L * S` of them.
        need_weights: bool = false,
        /// Whether those weights are averaged over the heads.
        average_attn_weights: bool = true,
    }
}

/// What a [`MultiheadAttention`] returns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionOutput {
    /// The result, in the shape of the queries.
    pub output: Tensor,
    /// With `need_weights`: `[N, L, S]`, or `[N, num_heads, L, S]` if they are not averaged.
    pub weights: Option<Tensor>,
}

/// The three inputs, in the order of their weights in a packed projection.
#[derive(Clone, Copy)]
enum Role {
    Query,
    Key,
    Value,
}

#[derive(Debug, Module)]
enum Projections {
    Packed { in_proj_weight: Param },
    Separate { q_proj_weight: Param, k_proj_weight: Param, v_proj_weight: Param },
}

/// Attention with several heads, in which each of `L` queries attends to `S` keys and values.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let attention = nn::MultiheadAttention::new_with(8, 2, |o| o.batch_first(true))?;
/// let x = Tensor::randn([3, 5, 8])?;
/// let result = attention.forward_with(&x, &x, &x, |o| o.is_causal(true).need_weights(true))?;
/// assert_eq!(result.output.shape(), [3, 5, 8]);
/// // The first position can attend only to itself.
/// assert_eq!(result.weights.unwrap().at(s![0, 0])?.to_vec::<f32>()?, [1.0, 0.0, 0.0, 0.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct MultiheadAttention {
    #[module(flatten)]
    projections: Projections,
    in_proj_bias: Option<Param>,
    bias_k: Option<Param>,
    bias_v: Option<Param>,
    /// The projection of the joined heads.
    pub out_proj: Linear,
    dropout: Dropout,
    heads: usize,
    add_zero_attn: bool,
    batch_first: bool,
}

impl MultiheadAttention {
    plain_constructor! {
        /// A layer whose `embed_dim` features are split evenly among `num_heads`.
        (embed_dim: usize, num_heads: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        embed_dim: usize,
        num_heads: usize,
        options: impl FnOnce(MultiheadAttentionOptions) -> MultiheadAttentionOptions,
    ) -> Result<Self> {
        Self::build(embed_dim, num_heads, options(Default::default()))
    }

    #[track_caller]
    fn build(width: usize, heads: usize, options: MultiheadAttentionOptions) -> Result<Self> {
        ensure!(
            width > 0 && width.is_multiple_of(heads),
            Argument,
            NAME,
            "{heads} heads do not divide {width} features"
        );
        let weight = |rows, columns| new_param([rows, columns], init::xavier_uniform_);
        let projections = match [options.kdim.unwrap_or(width), options.vdim.unwrap_or(width)] {
            sizes if sizes == [width; 2] => {
                Projections::Packed { in_proj_weight: weight(width.saturating_mul(3), width)? }
            }
            [keys, values] => Projections::Separate {
                q_proj_weight: weight(width, width)?,
                k_proj_weight: weight(width, keys)?,
                v_proj_weight: weight(width, values)?,
            },
        };
        let extra = || options.add_bias_kv.then(|| new_param([1, 1, width], init::xavier_normal_)).transpose();
        let mut out_proj = Linear::new_with(width, width, |o| o.bias(false))?;
        out_proj.bias = constant_param(options.bias, width, 0.0)?;
        Ok(Self {
            projections,
            in_proj_bias: constant_param(options.bias, 3 * width, 0.0)?,
            bias_k: extra()?,
            bias_v: extra()?,
            out_proj,
            dropout: Dropout::new(options.dropout)?,
            heads,
            add_zero_attn: options.add_zero_attn,
            batch_first: options.batch_first,
        })
    }

    /// Attends without masks. The inputs are `[L, N, E]` and `[S, N, E]`, or have no batch dimension.
    #[track_caller]
    pub fn forward(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Result<AttentionOutput> {
        self.forward_with(query, key, value, |o| o)
    }

    /// [`forward`](Self::forward) with masks, or with the attention weights.
    #[track_caller]
    pub fn forward_with(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        options: impl FnOnce(AttentionForwardOptions) -> AttentionForwardOptions,
    ) -> Result<AttentionOutput> {
        located(self, self.attend([query, key, value], options(Default::default())))
    }

    #[track_caller]
    fn attend(&self, inputs: [&Tensor; 3], options: AttentionForwardOptions) -> Result<AttentionOutput> {
        let shapes = inputs.map(Tensor::shape);
        let batched = inputs[0].dim() == 3;
        let same_rank = shapes.iter().all(|shape| shape.len() == 2 + usize::from(batched));
        let batch_dim = usize::from(!self.batch_first);
        let fits = same_rank && (!batched || shapes.iter().all(|shape| shape[batch_dim] == shapes[0][batch_dim]));
        ensure!(fits, Shape, NAME, "the query, key and value {shapes:?} are not sequences of one batch");
        let [q, k, v] = self.project_all(inputs)?;
        let [q, k, v] = [self.split_heads(&q)?, self.split_heads(&k)?, self.split_heads(&v)?];
        let keys = k.size(2)?;
        let k = self.extend(k, &self.bias_k)?;
        let v = self.extend(v, &self.bias_v)?;

        let fused_causal = options.is_causal && !options.need_weights && keys == k.size(2)?;
        let mut mask = self.mask(&q, keys, &options, fused_causal)?;
        let added_keys = k.size(2)? - keys;
        if let Some(mask) = mask.as_mut().filter(|_| added_keys > 0) {
            *mask = mask.pad([0, added_keys])?;
        }
        let (attended, mut weights) = if options.need_weights {
            let scores = q.mul((q.size(3)? as f64).sqrt().recip())?.matmul(k.matrix_transpose()?)?;
            let weights =
                mask.map_or(Ok(scores.clone()), |mask| scores.add(mask))?.softmax(-1)?.apply(&self.dropout)?;
            (weights.matmul(v)?, Some(if options.average_attn_weights { weights.mean(1)? } else { weights }))
        } else {
            let causal = options.is_causal && mask.is_none();
            let dropout = self.dropout.probability();
            (
                q.scaled_dot_product_attention_with(k, v, |o| o.attn_mask(mask).is_causal(causal).dropout_p(dropout))?,
                None,
            )
        };
        let mut output = attended.transpose(1, 2)?.flatten(2, 3)?.apply(&self.out_proj)?;
        if !batched {
            output.squeeze_(0)?;
            weights.iter_mut().try_for_each(|weights| weights.squeeze_(0))?;
        } else if !self.batch_first {
            output.transpose_(0, 1)?;
        }
        report_outputs(self, [&output].into_iter().chain(&weights));
        Ok(AttentionOutput { output, weights })
    }

    /// Self-attention takes one product, whose gradient is that of the whole packed weight.
    #[track_caller]
    fn project_all(&self, [query, key, value]: [&Tensor; 3]) -> Result<[Tensor; 3]> {
        if let Projections::Packed { in_proj_weight } = &self.projections
            && std::ptr::eq(query, key)
            && std::ptr::eq(key, value)
        {
            let all = query.linear_with(in_proj_weight, |o| o.bias(&self.in_proj_bias))?;
            return all.unflatten(-1, [3, -1])?.unbind_array(-2);
        }
        Ok([self.project(query, Role::Query)?, self.project(key, Role::Key)?, self.project(value, Role::Value)?])
    }

    #[track_caller]
    fn project(&self, x: &Tensor, role: Role) -> Result<Tensor> {
        let third = |packed: &Param| packed.tensor()?.unflatten(0, [3, -1])?.select(0, role as usize);
        let weight = match &self.projections {
            Projections::Packed { in_proj_weight } => third(in_proj_weight)?,
            Projections::Separate { q_proj_weight: q, k_proj_weight: k, v_proj_weight: v } => {
                [q, k, v][role as usize].tensor()?
            }
        };
        let bias = self.in_proj_bias.as_ref().map(third).transpose()?;
        x.linear_with(weight, |o| o.bias(bias))
    }

    /// Projected queries, keys or values as `[N, heads, length, size]`.
    #[track_caller]
    fn split_heads(&self, x: &Tensor) -> Result<Tensor> {
        let heads = x.unflatten(-1, (self.heads, -1))?;
        match (x.dim(), self.batch_first) {
            (2, _) => heads.transpose(0, 1)?.unsqueeze(0),
            (_, true) => heads.transpose(1, 2),
            (_, false) => heads.permute([1, 2, 0, 3]),
        }
    }

    /// Appends the learned and the zero position, where the layer has them.
    #[track_caller]
    fn extend(&self, mut x: Tensor, learned: &Option<Param>) -> Result<Tensor> {
        if let Some(learned) = learned {
            let learned = learned.tensor()?.reshape((self.heads, 1, -1))?.expand((x.size(0)?, -1, -1, -1))?;
            x = Tensor::cat([x, learned], 2)?;
        }
        if self.add_zero_attn { x.pad([0, 0, 0, 1]) } else { Ok(x) }
    }

    /// What is added to the scores. It is `None` if nothing is, or only causality that the op can apply by itself.
    #[track_caller]
    fn mask(
        &self,
        q: &Tensor,
        keys: usize,
        options: &AttentionForwardOptions,
        fused_causal: bool,
    ) -> Result<Option<Tensor>> {
        let [batch, heads, queries, _] = q.dims()?;
        let mut masks = Vec::new();
        if let Some(mask) = options.attn_mask.get()? {
            let shape = mask.shape();
            let shared = [queries, keys];
            let each = [batch * heads, queries, keys];
            ensure!(
                shape == shared || shape == each,
                Shape,
                NAME,
                "attn_mask is {shape:?}, not {shared:?} or {each:?}"
            );
            masks.push(if mask.dim() == 2 { mask } else { mask.unflatten(0, [batch, heads])? });
        }
        if let Some(mask) = options.key_padding_mask.get()? {
            let fits = mask.shape() == [batch, keys] || (batch == 1 && mask.shape() == [keys]);
            ensure!(fits, Shape, NAME, "key_padding_mask is {:?}, not {:?}", mask.shape(), [batch, keys]);
            masks.push(mask.reshape([batch, 1, 1, keys])?);
        }
        if options.is_causal && !(fused_causal && masks.is_empty()) {
            masks.push(
                Tensor::full_with([queries, keys], true, |o| o.device(q.device()))?.triu_with(|o| o.diagonal(1))?,
            );
        }
        let mut total = None::<Tensor>;
        for mask in masks {
            let dtype = mask.dtype();
            ensure!(
                dtype == DType::Bool || dtype.is_floating_point(),
                DType,
                NAME,
                "a mask is {dtype}, not bool or float"
            );
            let added =
                if dtype == DType::Bool { mask.where_cond(f64::NEG_INFINITY, 0.0)? } else { mask }.to(q.dtype())?;
            total = Some(total.map_or(Ok(added.clone()), |total| total.add(added))?);
        }
        Ok(total)
    }
}
