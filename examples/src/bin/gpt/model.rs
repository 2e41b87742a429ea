//! GPT-2, with the parameter names of its published checkpoints.

use serde::Deserialize;
use tapegrad::ops::{Approximate, QFormat};
use tapegrad::prelude::*;
use tapegrad::{QTensor, io};
use tapegrad_examples::{model_config, model_file};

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

    /// Loads a model from a folder, or by its name on Hugging Face.
    pub(crate) fn pretrained(name: &str) -> Result<Self> {
        let config = model_config(name)?;
        let model = nn::build_with(|o| o.init(false), || Self::new(config))?;
        let mut state = Tree::new();
        for (path, tensor) in io::load(model_file(name, "model.safetensors")?)? {
            // The files hold causal masks too, and their blocks' matrices are `[inputs, outputs]`.
            if !path.ends_with(".attn.bias") && !path.ends_with(".attn.masked_bias") {
                let path = path.trim_start_matches("transformer.");
                state.insert(path, if path.starts_with("h.") && tensor.dim() == 2 { tensor.t()? } else { tensor });
            }
        }
        model.load_state_dict(&state)?;
        Ok(model)
    }

    /// Keeps every matrix product's weights in a few bits each.
    pub(crate) fn quantize(&mut self, format: QFormat) -> Result<()> {
        for Block { attn, mlp, .. } in &mut self.h {
            for layer in [&mut attn.c_attn, &mut attn.c_proj, &mut mlp.c_fc, &mut mlp.c_proj] {
                layer.quantize(format)?;
            }
        }
        self.lm_head.quantize(format)
    }

    /// Freezes the model, and puts a trainable adapter on each block's queries, keys and values.
    pub(crate) fn add_adapters(&mut self, rank: usize) -> Result<()> {
        self.freeze();
        let (width, device) = (self.config.n_embd, self.wte.weight.tensor()?.device());
        for Block { attn, .. } in &mut self.h {
            let adapted = nn::Lora::around(attn.c_attn.share(), width, 3 * width, rank)?;
            attn.c_attn = Projection::Adapted(Box::new(adapted.to(&device)?));
        }
        Ok(())
    }

    /// The logits `[N, vocabulary]` of the token that follows `[N, T]`. There is one cache per block. Empty ones take a
    /// whole prompt, and after that one token at a time.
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
        let (width, heads) = (config.n_embd, config.n_head);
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
        // A single query is the latest position, which sees every key.
        let is_causal = x.size(1)? > 1;
        let mixed = q.scaled_dot_product_attention_with(k, v, |o| o.is_causal(is_causal))?;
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

/// A linear layer in any of its forms. All name their parameters alike.
#[derive(Module)]
enum Projection {
    Dense(nn::Linear),
    Quantized { weight: QTensor, bias: Option<Param> },
    Adapted(Box<nn::Lora<Projection>>),
}

impl Projection {
    fn quantize(&mut self, format: QFormat) -> Result<()> {
        if let Self::Dense(layer) = self {
            *self = Self::Quantized { weight: QTensor::quantize(&layer.weight, format)?, bias: layer.bias.clone() };
        }
        Ok(())
    }
}

impl Forward for Projection {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Dense(layer) => layer.forward(x),
            Self::Quantized { weight, bias: None } => weight.matmul_t(x),
            Self::Quantized { weight, bias: Some(bias) } => weight.matmul_t(x)?.add(bias),
            Self::Adapted(layer) => layer.forward(x),
        }
    }
}
