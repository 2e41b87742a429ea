//! Whisper's encoder and decoder.

use std::num::NonZeroUsize;

use serde_json::json;

use crate::Cache;
use crate::blocks::{Activation, Heads, computed_once, layer_norm, linear, remembered, stack};
use crate::loading::Config;
use crate::prelude::*;

/// PyTorch's default, which no configuration changes.
const EPS: f64 = 1e-5;

#[derive(Deserialize)]
struct Settings {
    vocab_size: usize,
    num_mel_bins: usize,
    d_model: usize,
    encoder_layers: usize,
    decoder_layers: usize,
    encoder_attention_heads: NonZeroUsize,
    decoder_attention_heads: NonZeroUsize,
    encoder_ffn_dim: usize,
    decoder_ffn_dim: usize,
    max_source_positions: usize,
    max_target_positions: usize,
    activation_function: Activation,
    dropout: f64,
    attention_dropout: f64,
    activation_dropout: f64,
    pad_token_id: Option<i64>,
}

#[derive(Module)]
pub(super) struct Network {
    pub(super) encoder: Encoder,
    pub(super) decoder: Decoder,
}

impl Network {
    pub(super) fn new(config: &Config) -> Result<Self> {
        config.require_defaults(json!({"scale_embedding": false, "encoder_layerdrop": 0, "decoder_layerdrop": 0}))?;
        let settings: Settings = config.parse()?;
        let width = settings.d_model;
        let convolution =
            |inputs, stride: usize| nn::Conv1d::new_with(inputs, width, 3, |o| o.stride(stride).padding(1));
        let encoder = Encoder {
            conv1: convolution(settings.num_mel_bins, 1)?,
            conv2: convolution(width, 2)?,
            embed_positions: nn::Embedding::new(settings.max_source_positions, width)?,
            layers: stack(settings.encoder_layers, |_| Layer::new(&settings, false))?,
            layer_norm: layer_norm(width, EPS)?,
            dropout: nn::Dropout::new(settings.dropout)?,
        };
        // They are sines and cosines.
        encoder.embed_positions.freeze();
        let decoder = Decoder {
            embed_tokens: linear(width, settings.vocab_size, false)?,
            embed_positions: nn::Embedding::new(settings.max_target_positions, width)?,
            layers: stack(settings.decoder_layers, |_| Layer::new(&settings, true))?,
            layer_norm: layer_norm(width, EPS)?,
            dropout: nn::Dropout::new(settings.dropout)?,
            padding_idx: settings.pad_token_id,
        };
        Ok(Self { encoder, decoder })
    }
}

#[derive(Module)]
pub(super) struct Encoder {
    conv1: nn::Conv1d,
    conv2: nn::Conv1d,
    embed_positions: nn::Embedding,
    layers: Vec<Layer>,
    layer_norm: nn::LayerNorm,
    dropout: nn::Dropout,
}

impl Encoder {
    pub(super) fn mels(&self) -> Result<usize> {
        self.conv1.weight.tensor()?.size(1)
    }

    /// The frames of a spectrogram. The second convolution halves them.
    pub(super) fn frames(&self) -> Result<usize> {
        Ok(2 * self.embed_positions.weight.tensor()?.size(0)?)
    }
}

impl Forward for Encoder {
    fn forward(&self, spectrograms: &Tensor) -> Result<Tensor> {
        let expected = [self.mels()?, self.frames()?];
        let shape = spectrograms.shape();
        ensure!(
            shape.get(1..) == Some(&expected),
            Shape,
            "Whisper",
            "expected a batch of {expected:?}, but the shape is {shape:?}"
        );
        let positions = self.embed_positions.weight.tensor()?;
        let x = spectrograms.to(&positions)?.apply(&self.conv1)?.gelu()?.apply(&self.conv2)?.gelu()?;
        let mut x = x.transpose(1, 2)?.add(positions)?.apply(&self.dropout)?;
        for layer in &self.layers {
            x = layer.forward(x, None, None, None)?;
        }
        x.apply(&self.layer_norm)
    }
}

#[derive(Module)]
pub(super) struct Decoder {
    pub(super) embed_tokens: Projection,
    embed_positions: nn::Embedding,
    layers: Vec<Layer>,
    layer_norm: nn::LayerNorm,
    dropout: nn::Dropout,
    padding_idx: Option<i64>,
}

impl Decoder {
    pub(super) fn positions(&self) -> Result<usize> {
        self.embed_positions.weight.tensor()?.size(0)
    }

    pub(super) fn forward(&self, tokens: &Tensor, memory: &Tensor, caches: Option<&mut [Cache; 2]>) -> Result<Tensor> {
        let (own, other) = caches.map(|[own, other]| (own, other)).unzip();
        let [_, count] = tokens.dims()?;
        let start = own.as_deref().map_or(0, Cache::len);
        let most = self.positions()?;
        ensure!(
            start + count <= most,
            Shape,
            "Whisper",
            "there are {} tokens, but the model has {most} positions",
            start + count
        );
        let places = self.embed_positions.weight.tensor()?.narrow(0, start, count)?;
        let words = self.embed_tokens.lookup(&tokens.to(places.device())?, self.padding_idx)?;
        let mut x = words.to(&places)?.add(places)?.apply(&self.dropout)?;
        let caches = Cache::layers(own, self.layers.len()).zip(Cache::layers(other, self.layers.len()));
        for (layer, (own, other)) in self.layers.iter().zip(caches) {
            x = layer.forward(x, Some(memory), own, other)?;
        }
        x.apply(&self.layer_norm)
    }
}

/// A layer of the encoder, or with `encoder_attn` one of the decoder.
#[derive(Module)]
struct Layer {
    self_attn: Attention,
    self_attn_layer_norm: nn::LayerNorm,
    encoder_attn: Option<Attention>,
    encoder_attn_layer_norm: Option<nn::LayerNorm>,
    fc1: Projection,
    fc2: Projection,
    final_layer_norm: nn::LayerNorm,
    activation: Activation,
    activation_dropout: nn::Dropout,
    dropout: nn::Dropout,
}

impl Layer {
    fn new(settings: &Settings, is_decoder: bool) -> Result<Self> {
        let width = settings.d_model;
        let (heads, wide) = match is_decoder {
            true => (settings.decoder_attention_heads, settings.decoder_ffn_dim),
            false => (settings.encoder_attention_heads, settings.encoder_ffn_dim),
        };
        let attention = || -> Result<_> {
            Ok(Attention {
                q_proj: linear(width, width, true)?,
                k_proj: linear(width, width, false)?,
                v_proj: linear(width, width, true)?,
                out_proj: linear(width, width, true)?,
                heads: Heads::sharing(width, heads, settings.attention_dropout)?,
            })
        };
        Ok(Self {
            self_attn: attention()?,
            self_attn_layer_norm: layer_norm(width, EPS)?,
            encoder_attn: is_decoder.then(attention).transpose()?,
            encoder_attn_layer_norm: is_decoder.then(|| layer_norm(width, EPS)).transpose()?,
            fc1: linear(width, wide, true)?,
            fc2: linear(wide, width, true)?,
            final_layer_norm: layer_norm(width, EPS)?,
            activation: settings.activation_function,
            activation_dropout: nn::Dropout::new(settings.activation_dropout)?,
            dropout: nn::Dropout::new(settings.dropout)?,
        })
    }

    fn forward(
        &self,
        mut x: Tensor,
        memory: Option<&Tensor>,
        own: Option<&mut nn::KvCache>,
        other: Option<&mut nn::KvCache>,
    ) -> Result<Tensor> {
        let normed = x.apply(&self.self_attn_layer_norm)?;
        let (k, v) = self.self_attn.keys_and_values(&normed).and_then(|(k, v)| remembered(own, k, v))?;
        x = x.add(self.self_attn.forward(&normed, [&k, &v], memory.is_some())?.apply(&self.dropout)?)?;
        if let Some((attention, memory)) = self.encoder_attn.as_ref().zip(memory) {
            let (k, v) = computed_once(other, || attention.keys_and_values(memory))?;
            x = x.add(
                attention.forward(&x.apply(&self.encoder_attn_layer_norm)?, [&k, &v], false)?.apply(&self.dropout)?,
            )?;
        }
        let hidden = x.apply(&self.final_layer_norm)?.apply(&self.fc1)?.apply(&self.activation)?;
        x.add(hidden.apply(&self.activation_dropout)?.apply(&self.fc2)?.apply(&self.dropout)?)
    }
}

#[derive(Module)]
struct Attention {
    q_proj: Projection,
    k_proj: Projection,
    v_proj: Projection,
    out_proj: Projection,
    heads: Heads,
}

impl Attention {
    fn keys_and_values(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.heads.split(&x.apply(&self.k_proj)?)?, self.heads.split(&x.apply(&self.v_proj)?)?))
    }

    fn forward(&self, x: &Tensor, [k, v]: [&Tensor; 2], is_causal: bool) -> Result<Tensor> {
        self.heads.attend([&self.heads.split(&x.apply(&self.q_proj)?)?, k, v], None, is_causal)?.apply(&self.out_proj)
    }
}
