//! The vision transformer: an encoder over the patches of a picture, and over one more token that is classified.

use std::num::NonZeroUsize;

use serde_json::json;

use crate::blocks::{Activation, Dense, layer_norm, linear, stack};
use crate::encoders::bert::SelfAttention;
use crate::loading::{Config, Names};
use crate::prelude::*;

pub(super) const NAMES: Names = Names {
    body: "vit.",
    module_renames: &[
        ("encoder.layer.", "layers."),
        (".attention.query.", ".q_proj."),
        (".attention.key.", ".k_proj."),
        (".attention.value.", ".v_proj."),
        (".attention.output.dense.", ".attention.o_proj."),
        (".intermediate.dense.", ".mlp.fc1."),
        (".output.dense.", ".mlp.fc2."),
    ],
    ignored: &["pooler."],
    head: &["classifier."],
    ..Names::PLAIN
};

#[derive(Deserialize)]
struct Settings {
    hidden_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    intermediate_size: usize,
    hidden_act: Activation,
    hidden_dropout_prob: f64,
    attention_probs_dropout_prob: f64,
    layer_norm_eps: f64,
    image_size: usize,
    patch_size: NonZeroUsize,
    num_channels: usize,
    qkv_bias: bool,
}

#[derive(Module)]
pub(super) struct Vit {
    embeddings: Embeddings,
    #[module(rename = "encoder.layer")]
    layers: Vec<Layer>,
    pub(super) layernorm: nn::LayerNorm,
    dropout: nn::Dropout,
    image_size: usize,
}

#[derive(Module)]
struct Embeddings {
    cls_token: Param,
    position_embeddings: Param,
    #[module(rename = "patch_embeddings.projection")]
    patches: nn::Conv2d,
}

#[derive(Module)]
struct Layer {
    layernorm_before: nn::LayerNorm,
    #[module(rename = "attention.attention")]
    attention: SelfAttention,
    #[module(rename = "attention.output")]
    attention_output: Dense,
    layernorm_after: nn::LayerNorm,
    intermediate: Dense,
    activation: Activation,
    output: Dense,
}

impl Vit {
    /// The network, and the number of its features.
    pub(super) fn new(config: &Config) -> Result<(Self, usize)> {
        let settings: Settings = config.with_defaults(json!({"qkv_bias": true, "num_channels": 3}))?.parse()?;
        let width = settings.hidden_size;
        let patch = settings.patch_size.get();
        let tokens = (settings.image_size / patch).saturating_pow(2).saturating_add(1);
        let norm = || layer_norm(width, settings.layer_norm_eps);
        let dense = |inputs, outputs| linear(inputs, outputs, true).map(|dense| Dense { dense });
        let layer = |_| {
            Ok(Layer {
                layernorm_before: norm()?,
                attention: SelfAttention::new(
                    width,
                    settings.num_attention_heads,
                    settings.attention_probs_dropout_prob,
                    settings.qkv_bias,
                )?,
                attention_output: dense(width, width)?,
                layernorm_after: norm()?,
                intermediate: dense(width, settings.intermediate_size)?,
                activation: settings.hidden_act,
                output: dense(settings.intermediate_size, width)?,
            })
        };
        let vit = Self {
            embeddings: Embeddings {
                cls_token: nn::new_param([1, 1, width], Tensor::zero_)?,
                position_embeddings: nn::new_param([1, tokens, width], Tensor::zero_)?,
                patches: nn::Conv2d::new_with(settings.num_channels, width, patch, |o| o.stride(patch))?,
            },
            layers: stack(settings.num_hidden_layers, layer)?,
            layernorm: norm()?,
            dropout: nn::Dropout::new(settings.hidden_dropout_prob)?,
            image_size: settings.image_size,
        };
        Ok((vit, width))
    }
}

impl Forward for Vit {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let [count, _, height, width] = pixels.dims()?;
        let side = self.image_size;
        ensure!(
            [height, width] == [side; 2],
            Shape,
            "ImageClassifier",
            "the model takes {side} by {side} pixels, not {height} by {width}"
        );
        let Embeddings { cls_token, position_embeddings, patches } = &self.embeddings;
        let patches = pixels.apply(patches)?.flatten(2, 3)?.transpose(1, 2)?;
        let tokens = Tensor::cat([cls_token.tensor()?.expand((count, -1, -1))?, patches], 1)?;
        let mut x = tokens.add(position_embeddings)?.apply(&self.dropout)?;
        for (depth, layer) in (1..).zip(&self.layers) {
            // Only the first token is classified, so the last layer computes no other.
            let wanted = |x: &Tensor| if depth == self.layers.len() { x.narrow(1, 0, 1) } else { Ok(x.clone()) };
            let normed = x.apply(&layer.layernorm_before)?;
            let mixed = layer.attention.forward(&wanted(&normed)?, &normed)?;
            x = wanted(&x)?.add(mixed.apply(&layer.attention_output.dense)?.apply(&self.dropout)?)?;
            let hidden = x.apply(&layer.layernorm_after)?.apply(&layer.intermediate.dense)?.apply(&layer.activation)?;
            x = x.add(hidden.apply(&layer.output.dense)?.apply(&self.dropout)?)?;
        }
        x.select(1, 0)?.apply(&self.layernorm)
    }
}
