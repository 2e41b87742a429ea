//! The parts that several architectures share.

use std::num::NonZeroUsize;

use tapegrad_autograd::checkpoint;
use tapegrad_tensor::{Approximate, Reduction};

use crate::prelude::*;

/// The label of a position that adds nothing to a loss, as in `transformers`.
pub(crate) const IGNORED: i64 = -100;

/// An activation, under the names that configurations give it.
#[derive(Clone, Copy, Deserialize, Module)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activation {
    Gelu,
    #[serde(alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    GeluNew,
    Relu,
    #[serde(alias = "swish")]
    Silu,
}

impl Forward for Activation {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Gelu => x.gelu(),
            Self::GeluNew => x.gelu_with(|o| o.approximate(Approximate::Tanh)),
            Self::Relu => x.relu(),
            Self::Silu => x.silu(),
        }
    }
}

/// `count` layers, each made from its position.
pub(crate) fn stack<L>(count: usize, make: impl FnMut(usize) -> Result<L>) -> Result<Vec<L>> {
    /// Far more than any model has. A damaged configuration must not keep the program busy for hours.
    const MOST_LAYERS: usize = 4096;
    ensure!(count <= MOST_LAYERS, Format, "", "{count} layers are more than the limit of {MOST_LAYERS}");
    (0..count).map(make).collect()
}

pub(crate) fn linear(inputs: usize, outputs: usize, bias: bool) -> Result<Projection> {
    nn::Linear::new_with(inputs, outputs, |o| o.bias(bias)).map(Projection::from)
}

pub(crate) fn layer_norm(width: usize, eps: f64) -> Result<nn::LayerNorm> {
    nn::LayerNorm::new_with(width, |o| o.eps(eps))
}

pub(crate) fn rms_norm(width: usize, eps: f64) -> Result<nn::RMSNorm> {
    nn::RMSNorm::new_with(width, |o| o.eps(eps))
}

/// A linear layer that checkpoints keep under the name `dense`.
#[derive(Module)]
pub(crate) struct Dense {
    pub(crate) dense: Projection,
}

/// How the features of a position are split into heads, and how the heads attend.
#[derive(Module)]
pub(crate) struct Heads {
    size: usize,
    /// The factor of the scores, if it is not `1 / √size`.
    pub(crate) scale: Option<f64>,
    dropout: f64,
    mode: nn::Mode,
}

impl Heads {
    pub(crate) fn of_size(size: usize, dropout: f64) -> Self {
        Self { size, scale: None, dropout, mode: nn::Mode::new() }
    }

    /// `count` heads that share `width` features.
    pub(crate) fn sharing(width: usize, count: NonZeroUsize, dropout: f64) -> Result<Self> {
        ensure!(width % count == 0, Format, "", "{count} heads cannot share {width} features");
        Ok(Self::of_size(width / count, dropout))
    }

    /// From `[N, T, heads × size]` to `[N, heads, T, size]`.
    pub(crate) fn split(&self, x: &Tensor) -> Result<Tensor> {
        x.unflatten(-1, (-1, self.size))?.transpose(1, 2)
    }

    /// Attention on heads that are [split](Self::split), with the heads joined again. The keys may have fewer heads.
    /// If it `is_causal`, the queries are the last of the keys' positions.
    pub(crate) fn attend(&self, [q, k, v]: [&Tensor; 3], mask: Option<&Tensor>, is_causal: bool) -> Result<Tensor> {
        let dropout = if self.mode.is_training() { self.dropout } else { 0.0 };
        let mixed = q.scaled_dot_product_attention_with(k, v, |o| {
            o.attn_mask(mask).is_causal_from_end(is_causal).enable_gqa(true).scale(self.scale).dropout_p(dropout)
        })?;
        mixed.transpose(1, 2)?.flatten(2, 3)
    }
}

/// A mask `[N, S]` that is zero at padding, as what is added to the scores `[N, heads, L, S]`.
pub(crate) fn padding_bias(mask: &Tensor) -> Result<Tensor> {
    let [rows, keys] = mask.dims()?;
    mask.ne(0)?.where_cond(0.0, f64::NEG_INFINITY)?.reshape([rows, 1, 1, keys])
}

/// The keys and values of all positions so far: those in `cache`, if there is one, and then these.
pub(crate) fn remembered(cache: Option<&mut nn::KvCache>, keys: Tensor, values: Tensor) -> Result<(Tensor, Tensor)> {
    match cache {
        Some(cache) => cache.append(&keys, &values),
        None => Ok((keys, values)),
    }
}

/// The keys and values of an encoder's output. They never change, so a `cache` computes them only once.
pub(crate) fn computed_once(
    cache: Option<&mut nn::KvCache>,
    compute: impl FnOnce() -> Result<(Tensor, Tensor)>,
) -> Result<(Tensor, Tensor)> {
    match cache.as_deref().map(nn::KvCache::entries).transpose()?.flatten() {
        Some(entries) => Ok(entries),
        None => compute().and_then(|(keys, values)| remembered(cache, keys, values)),
    }
}

/// The mean cross-entropy of `head(features)` against `labels`, without holding the logits of all positions at once.
pub(crate) fn vocabulary_loss(head: &Projection, features: &Tensor, labels: &Tensor) -> Result<Tensor> {
    /// The logits that are held at a time, 128 MiB in f32. If there are more, the backward pass computes them again.
    const MOST_LOGITS: usize = 1 << 25;

    let labels = labels.to(features.device())?.ravel()?;
    let counted = labels.ne(IGNORED)?.argwhere()?.squeeze(1)?;
    let count = counted.numel();
    ensure!(count > 0, Argument, "loss", "no position has a label");
    let features = features.flatten(0, -2)?.index_select(0, &counted)?;
    let labels = labels.index_select(0, counted)?;
    let sum = |features: &Tensor, labels: &Tensor| {
        let logits = features.apply(head)?;
        logits.to(logits.dtype().promote(DType::F32))?.cross_entropy_with(labels, |o| o.reduction(Reduction::Sum))
    };

    let rows = (MOST_LOGITS / head.out_features()?.max(1)).max(1);
    if count <= rows {
        return sum(&features, &labels)?.div(count);
    }
    let parts = features.split(rows, 0)?.into_iter().zip(labels.split(rows, 0)?);
    let sums = parts.map(|(features, labels)| checkpoint(|features| sum(features, &labels), &features));
    Tensor::stack(sums.collect::<Result<Vec<_>>>()?, 0)?.sum(0)?.div(count)
}

/// What a decoder is given while it learns `labels`: `first`, and then each label but the last.
pub(crate) fn shifted_right(labels: &Tensor, first: i64, padding: i64) -> Result<Tensor> {
    labels.masked_fill(labels.eq(IGNORED)?, padding)?.slice(1, ..-1)?.pad_with([1, 0], |o| o.value(first))
}
