//! Llama's decoder. Mistral adds a sliding window, Qwen 2 biases, and Qwen 3 norms on the queries and keys.

use std::num::NonZeroUsize;

use serde_json::json;

use super::Cache;
use super::causal::Placing;
use super::rope::rotary_embedding;
use crate::blocks::{Activation, Heads, linear, remembered, rms_norm, stack};
use crate::loading::{Config, Names};
use crate::prelude::*;

pub(super) const NAMES: Names = Names { body: "model.", ignored: &["rotary_emb.inv_freq"], ..Names::PLAIN };

#[derive(Deserialize)]
struct Settings {
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Activation,
    rms_norm_eps: f64,
    attention_bias: bool,
    mlp_bias: bool,
    attention_dropout: f64,
    pad_token_id: Option<i64>,
    sliding_window: Option<usize>,
    /// For Qwen, whether the layers from `max_window_layers` on have the window.
    use_sliding_window: bool,
    max_window_layers: usize,
    layer_types: Option<Vec<LayerType>>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

impl Settings {
    fn of(config: &Config, family: &str) -> Result<Self> {
        let defaults = json!({
            "hidden_act": "silu", "rms_norm_eps": 1e-6, "attention_bias": false, "mlp_bias": false, "attention_dropout": 0,
            "sliding_window": 4096, "use_sliding_window": false, "max_window_layers": 28,
            "head_dim": (family == "qwen3").then_some(128),
        });
        config.with_defaults(defaults)?.parse()
    }

    fn head_size(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    /// How many of the latest positions a layer sees, if not all.
    fn window(&self, family: &str, layer: usize) -> Option<usize> {
        let slides = match (family, &self.layer_types) {
            ("llama", _) => false,
            ("mistral", None) => true,
            ("mistral", Some(types)) => types.get(layer) == Some(&LayerType::SlidingAttention),
            (_, Some(types)) => self.use_sliding_window && types.get(layer) == Some(&LayerType::SlidingAttention),
            (_, None) => self.use_sliding_window && layer >= self.max_window_layers,
        };
        self.sliding_window.filter(|_| slides)
    }
}

#[derive(Module)]
pub(super) struct Llama {
    pub(super) embed_tokens: Projection,
    layers: Vec<Layer>,
    norm: nn::RMSNorm,
    rotary_emb: nn::RotaryEmbedding,
    padding_idx: Option<i64>,
}

impl Llama {
    pub(super) fn new(config: &Config, family: &str) -> Result<Self> {
        let settings = Settings::of(config, family)?;
        Ok(Self {
            embed_tokens: linear(settings.hidden_size, settings.vocab_size, false)?,
            layers: stack(settings.num_hidden_layers, |layer| Layer::new(&settings, family, layer))?,
            norm: rms_norm(settings.hidden_size, settings.rms_norm_eps)?,
            rotary_emb: rotary_embedding(config, settings.head_size())?,
            padding_idx: settings.pad_token_id,
        })
    }

    pub(super) fn forward(&self, tokens: &Tensor, placing: &Placing, cache: Option<&mut Cache>) -> Result<Tensor> {
        let mut x =
            self.embed_tokens.lookup(tokens, self.padding_idx)?.to(crate::loading::placement(&self.norm.weight)?)?;
        let rotation = match &placing.positions {
            Some(positions) => self.rotary_emb.rotation_at(&positions.unsqueeze(1)?, &x)?,
            None => self.rotary_emb.rotation(placing.start, tokens.size(1)?, &x)?,
        };
        for (layer, cache) in self.layers.iter().zip(Cache::layers(cache, self.layers.len())) {
            x = x.add(layer.self_attn.forward(&x.apply(&layer.input_layernorm)?, &rotation, placing, cache)?)?;
            x = x.add(x.apply(&layer.post_attention_layernorm)?.apply(&layer.mlp)?)?;
        }
        x.apply(&self.norm)
    }
}

#[derive(Module)]
struct Layer {
    input_layernorm: nn::RMSNorm,
    self_attn: Attention,
    post_attention_layernorm: nn::RMSNorm,
    mlp: Mlp,
}

impl Layer {
    fn new(settings: &Settings, family: &str, position: usize) -> Result<Self> {
        let Settings { hidden_size: width, intermediate_size: wide, mlp_bias, .. } = *settings;
        Ok(Self {
            input_layernorm: rms_norm(width, settings.rms_norm_eps)?,
            self_attn: Attention::new(settings, family, position)?,
            post_attention_layernorm: rms_norm(width, settings.rms_norm_eps)?,
            mlp: Mlp {
                gate_proj: linear(width, wide, mlp_bias)?,
                up_proj: linear(width, wide, mlp_bias)?,
                down_proj: linear(wide, width, mlp_bias)?,
                act_fn: settings.hidden_act,
            },
        })
    }
}

#[derive(Module)]
struct Attention {
    q_proj: Projection,
    k_proj: Projection,
    v_proj: Projection,
    o_proj: Projection,
    q_norm: Option<nn::RMSNorm>,
    k_norm: Option<nn::RMSNorm>,
    heads: Heads,
    window: Option<usize>,
}

impl Attention {
    fn new(settings: &Settings, family: &str, layer: usize) -> Result<Self> {
        let width = settings.hidden_size;
        let size = settings.head_size();
        let queries = size.saturating_mul(settings.num_attention_heads.get());
        let keys = settings.num_key_value_heads.map_or(queries, |heads| heads.saturating_mul(size));
        let has_bias = settings.attention_bias || family == "qwen2";
        let norm = || (family == "qwen3").then(|| rms_norm(size, settings.rms_norm_eps)).transpose();
        Ok(Self {
            q_proj: linear(width, queries, has_bias)?,
            k_proj: linear(width, keys, has_bias)?,
            v_proj: linear(width, keys, has_bias)?,
            o_proj: linear(queries, width, settings.attention_bias && family != "qwen2")?,
            q_norm: norm()?,
            k_norm: norm()?,
            heads: Heads::of_size(size, settings.attention_dropout),
            window: settings.window(family, layer),
        })
    }

    fn forward(
        &self,
        x: &Tensor,
        rotation: &nn::Rotation,
        placing: &Placing,
        cache: Option<&mut nn::KvCache>,
    ) -> Result<Tensor> {
        let q = rotation.apply(&self.heads.split(&x.apply(&self.q_proj)?)?.apply(&self.q_norm)?)?;
        let k = rotation.apply(&self.heads.split(&x.apply(&self.k_proj)?)?.apply(&self.k_norm)?)?;
        let (k, v) = remembered(cache, k, self.heads.split(&x.apply(&self.v_proj)?)?)?;

        let mut mask = placing.padding.clone();
        let keys = k.size(2)?;
        if let Some(window) = self.window.filter(|&window| window < keys) {
            let count = |len: usize| Tensor::arange_with(len, |o| o.device(x.device()));
            let is_near = count(x.size(1)?)?.add(placing.start)?.unsqueeze(1)?.sub(count(keys)?)?.lt(window)?;
            mask = Some(is_near.where_cond(mask.map_or_else(|| Tensor::new(0f32), Ok)?, f64::NEG_INFINITY)?);
        }
        self.heads.attend([&q, &k, &v], mask.as_ref(), true)?.apply(&self.o_proj)
    }
}

#[derive(Module)]
struct Mlp {
    gate_proj: Projection,
    up_proj: Projection,
    down_proj: Projection,
    act_fn: Activation,
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.gate_proj)?.apply(&self.act_fn)?.mul(x.apply(&self.up_proj)?)?.apply(&self.down_proj)
    }
}
