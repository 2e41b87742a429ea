//! GPT-2.

use std::num::NonZeroUsize;

use serde_json::json;

use super::Cache;
use super::causal::Placing;
use crate::blocks::{Activation, Heads, layer_norm, linear, remembered, stack};
use crate::loading::{Config, Names};
use crate::prelude::*;

pub(super) const NAMES: Names = Names {
    body: "transformer.",
    transposed: &[".c_attn.", ".c_proj.", ".c_fc."],
    // Older files hold the causal mask.
    ignored: &[".attn.bias", ".attn.masked_bias"],
    ..Names::PLAIN
};

#[derive(Deserialize)]
struct Settings {
    vocab_size: usize,
    n_positions: usize,
    n_embd: usize,
    n_layer: usize,
    n_head: NonZeroUsize,
    n_inner: Option<usize>,
    activation_function: Activation,
    layer_norm_epsilon: f64,
    resid_pdrop: f64,
    embd_pdrop: f64,
    attn_pdrop: f64,
}

#[derive(Module)]
pub(super) struct Gpt2 {
    pub(super) wte: Projection,
    wpe: nn::Embedding,
    drop: nn::Dropout,
    h: Vec<Block>,
    ln_f: nn::LayerNorm,
}

impl Gpt2 {
    pub(super) fn new(config: &Config) -> Result<Self> {
        config.require_defaults(json!({"scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}))?;
        let defaults = json!({
            "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "resid_pdrop": 0.1, "embd_pdrop": 0.1, "attn_pdrop": 0.1,
        });
        let settings: Settings = config.with_defaults(defaults)?.parse()?;
        Ok(Self {
            wte: linear(settings.n_embd, settings.vocab_size, false)?,
            wpe: nn::Embedding::new(settings.n_positions, settings.n_embd)?,
            drop: nn::Dropout::new(settings.embd_pdrop)?,
            h: stack(settings.n_layer, |_| Block::new(&settings))?,
            ln_f: layer_norm(settings.n_embd, settings.layer_norm_epsilon)?,
        })
    }

    /// How many positions it has.
    pub(super) fn positions(&self) -> Result<usize> {
        self.wpe.weight.tensor()?.size(0)
    }

    pub(super) fn forward(&self, tokens: &Tensor, placing: &Placing, cache: Option<&mut Cache>) -> Result<Tensor> {
        let end = placing.start + tokens.size(1)?;
        let places = match &placing.positions {
            Some(positions) => positions.apply(&self.wpe)?,
            None if end <= self.positions()? => self.wpe.weight.tensor()?.slice(0, placing.start..end)?,
            None => {
                bail!(Shape, "CausalLm", "there are {end} tokens, but the model has {} positions", self.positions()?)
            }
        };
        let mut x = self.wte.lookup(tokens, None)?.to(&places)?.add(places)?.apply(&self.drop)?;
        for (block, cache) in self.h.iter().zip(Cache::layers(cache, self.h.len())) {
            x = x.add(block.attn.forward(&x.apply(&block.ln_1)?, placing, cache)?.apply(&block.dropout)?)?;
            x = x.add(x.apply(&block.ln_2)?.apply(&block.mlp)?.apply(&block.dropout)?)?;
        }
        x.apply(&self.ln_f)
    }
}

#[derive(Module)]
struct Block {
    ln_1: nn::LayerNorm,
    attn: Attention,
    ln_2: nn::LayerNorm,
    mlp: Mlp,
    dropout: nn::Dropout,
}

impl Block {
    fn new(settings: &Settings) -> Result<Self> {
        let width = settings.n_embd;
        let wide = settings.n_inner.unwrap_or(width.saturating_mul(4));
        Ok(Self {
            ln_1: layer_norm(width, settings.layer_norm_epsilon)?,
            attn: Attention {
                c_attn: linear(width, width.saturating_mul(3), true)?,
                c_proj: linear(width, width, true)?,
                heads: Heads::sharing(width, settings.n_head, settings.attn_pdrop)?,
            },
            ln_2: layer_norm(width, settings.layer_norm_epsilon)?,
            mlp: Mlp {
                c_fc: linear(width, wide, true)?,
                c_proj: linear(wide, width, true)?,
                act: settings.activation_function,
            },
            dropout: nn::Dropout::new(settings.resid_pdrop)?,
        })
    }
}

#[derive(Module)]
struct Attention {
    c_attn: Projection,
    c_proj: Projection,
    heads: Heads,
}

impl Attention {
    fn forward(&self, x: &Tensor, placing: &Placing, cache: Option<&mut nn::KvCache>) -> Result<Tensor> {
        let [q, k, v] = self.heads.split(&x.apply(&self.c_attn)?)?.unflatten(1, (3, -1))?.unbind_array(1)?;
        let (k, v) = remembered(cache, k, v)?;
        self.heads.attend([&q, &k, &v], placing.padding.as_ref(), true)?.apply(&self.c_proj)
    }
}

#[derive(Module)]
struct Mlp {
    c_fc: Projection,
    c_proj: Projection,
    act: Activation,
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.c_fc)?.apply(&self.act)?.apply(&self.c_proj)
    }
}
