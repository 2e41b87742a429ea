//! GPT-2, with the parameter names of its published checkpoints.

use serde::Deserialize;
use tapegrad::nn::Projection;
use tapegrad::ops::{Approximate, QFormat};
use tapegrad::prelude::*;

/// The sizes of a model, named as in a `config.json`.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Config {
    pub(crate) vocab_size: usize,
    pub(crate) n_positions: usize,
    pub(crate) n_embd: usize,
    pub(crate) n_head: usize,
    pub(crate) n_layer: usize,
    pub(crate) layer_norm_epsilon: f64,
}

#[derive(Module)]
pub(crate) struct Gpt {
    wte: nn::Embedding,
    wpe: nn::Embedding,
    h: Vec<Block>,
    ln_f: nn::LayerNorm,
    lm_head: Projection,
    #[module(skip)]
    pub(crate) config: Config,
}

impl Gpt {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let embedding = |rows| {
            let table = nn::Embedding::new(rows, config.n_embd)?;
            table.weight.update(|weight| weight.mul_(0.02)).map(|()| table)
        };
        let wte = embedding(config.vocab_size)?;
        Ok(Self {
            lm_head: Projection::Dense(nn::Linear::from_params(wte.weight.clone(), None)),
            wte,
            wpe: embedding(config.n_positions)?,
            h: (0..config.n_layer).map(|_| Block::new(config)).collect::<Result<_>>()?,
            ln_f: layer_norm(config)?,
            config,
        })
    }

    /// A model with the sizes and the weights of a pretrained GPT-2.
    #[cfg(feature = "pretrained")]
    pub(crate) fn pretrained(name: &str) -> Result<Self> {
        use tapegrad::models::{CausalLm, model_file};

        let state = CausalLm::from_pretrained(name)?.state_dict()?.subtree("transformer")?;
        let config = serde_json::from_slice(&std::fs::read(model_file(name, "config.json")?)?);
        let config = config.map_err(|error| tapegrad::Error::other(format!("{name} is no GPT-2: {error}")))?;
        let model = nn::build_with(|o| o.init(false), || Self::new(config))?;
        model.load_state_dict(&state).map(|()| model)
    }

    /// Keeps every matrix product's weights in a few bits each. The embedding table stays as it is.
    pub(crate) fn quantize(&mut self, format: QFormat) -> Result<()> {
        nn::utils::quantize(&mut self.h, format)?;
        nn::utils::quantize(&mut self.lm_head, format)
    }

    /// The logits `[N, vocabulary]` of the token that follows `[N, T]`. There is one cache per block.
    pub(crate) fn next_logits(&self, tokens: &Tensor, caches: &mut [nn::KvCache]) -> Result<Tensor> {
        self.features(tokens, caches)?.select(1, -1)?.apply(&self.lm_head)
    }

    /// The mean loss of predicting each token of `[N, T]` from those before it.
    pub(crate) fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        self.forward(&tokens.slice(1, ..-1)?)?.flatten(0, 1)?.cross_entropy(tokens.slice(1, 1..)?.ravel()?)
    }

    fn features(&self, tokens: &Tensor, caches: &mut [nn::KvCache]) -> Result<Tensor> {
        let start = caches.first().map_or(0, nn::KvCache::len);
        let mut x = tokens.apply(&self.wte)?.add(self.wpe.weight.tensor()?.narrow(0, start, tokens.size(1)?)?)?;
        for (index, block) in self.h.iter().enumerate() {
            x = x.add(block.attn.forward(&x.apply(&block.ln_1)?, caches.get_mut(index))?)?;
            x = x.add(x.apply(&block.ln_2)?.apply(&block.mlp)?)?;
        }
        x.apply(&self.ln_f)
    }
}

/// From tokens `[N, T]` to logits `[N, T, vocabulary]`.
impl Forward for Gpt {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        self.features(tokens, &mut [])?.apply(&self.lm_head)
    }
}

fn layer_norm(config: Config) -> Result<nn::LayerNorm> {
    nn::LayerNorm::new_with(config.n_embd, |o| o.eps(config.layer_norm_epsilon))
}

#[derive(Module)]
struct Block {
    ln_1: nn::LayerNorm,
    attn: Attention,
    ln_2: nn::LayerNorm,
    mlp: Mlp,
}

impl Block {
    fn new(config: Config) -> Result<Self> {
        let width = config.n_embd;
        let heads = config.n_head;
        let dense = |inputs, outputs| nn::Linear::new(inputs, outputs).map(Projection::Dense);
        Ok(Self {
            ln_1: layer_norm(config)?,
            attn: Attention { c_attn: dense(width, 3 * width)?, c_proj: dense(width, width)?, heads },
            ln_2: layer_norm(config)?,
            mlp: Mlp { c_fc: dense(width, 4 * width)?, c_proj: dense(4 * width, width)? },
        })
    }
}

#[derive(Module)]
struct Attention {
    c_attn: Projection,
    c_proj: Projection,
    heads: usize,
}

impl Attention {
    fn forward(&self, x: &Tensor, cache: Option<&mut nn::KvCache>) -> Result<Tensor> {
        let split = x.apply(&self.c_attn)?.unflatten(2, (3, self.heads, -1))?;
        let [q, k, v] = split.permute([2, 0, 3, 1, 4])?.unbind_array(0)?;
        let (k, v) = match cache {
            Some(cache) => cache.append(&k, &v)?,
            None => (k, v),
        };
        let mixed = q.scaled_dot_product_attention_with(k, v, |o| o.is_causal_from_end(true))?;
        mixed.transpose(1, 2)?.flatten(2, 3)?.apply(&self.c_proj)
    }
}

#[derive(Module)]
struct Mlp {
    c_fc: Projection,
    c_proj: Projection,
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.c_fc)?.gelu_with(|o| o.approximate(Approximate::Tanh))?.apply(&self.c_proj)
    }
}
