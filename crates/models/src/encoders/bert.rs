//! BERT's encoder. RoBERTa counts its positions from after the padding token, and DistilBERT has no token types.

use std::num::NonZeroUsize;

use serde_json::json;

use super::packing::Packing;
use crate::TextBatch;
use crate::blocks::{Activation, Dense, Heads, layer_norm, linear, padding_bias, stack};
use crate::loading::{Config, Names};
use crate::prelude::*;

/// The heads that a file may have from pretraining, and its buffers of constants.
const IGNORED: &[&str] =
    &["cls.", "lm_head.", "vocab_", "pooler.", "classifier.", "qa_outputs.", ".position_ids", ".token_type_ids"];
const HEAD: &[&str] = &["classifier.", "pre_classifier.", "bert.pooler."];
const BERT: Names = Names { body: "bert.", ignored: IGNORED, head: HEAD, ..Names::PLAIN };
const ROBERTA: Names = Names { body: "roberta.", renames: &[("bert.", "roberta.")], ..BERT };
const DISTILBERT: Names = Names {
    body: "distilbert.",
    renames: &[
        ("bert.", "distilbert."),
        ("encoder.layer.", "transformer.layer."),
        (".attention.self.query.", ".attention.q_lin."),
        (".attention.self.key.", ".attention.k_lin."),
        (".attention.self.value.", ".attention.v_lin."),
        (".attention.output.dense.", ".attention.out_lin."),
        (".attention.output.LayerNorm.", ".sa_layer_norm."),
        (".intermediate.dense.", ".ffn.lin1."),
        (".output.dense.", ".ffn.lin2."),
        (".output.LayerNorm.", ".output_layer_norm."),
    ],
    ..BERT
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Bert,
    Roberta,
    XlmRoberta,
    Distilbert,
}

impl Family {
    pub(super) fn of(config: &Config) -> Result<Self> {
        Ok(match config.model_type(&["bert", "roberta", "xlm-roberta", "distilbert"])? {
            "bert" => Self::Bert,
            "roberta" => Self::Roberta,
            "xlm-roberta" => Self::XlmRoberta,
            _ => Self::Distilbert,
        })
    }

    pub(super) fn names(self) -> &'static Names {
        match self {
            Self::Bert => &BERT,
            Self::Roberta | Self::XlmRoberta => &ROBERTA,
            Self::Distilbert => &DISTILBERT,
        }
    }

    /// The name in `transformers` of its class for a `task`.
    pub(super) fn class(self, task: &str) -> String {
        let family = match self {
            Self::Bert => "Bert",
            Self::Roberta => "Roberta",
            Self::XlmRoberta => "XLMRoberta",
            Self::Distilbert => "DistilBert",
        };
        format!("{family}{task}")
    }
}

#[derive(Deserialize)]
pub(super) struct Settings {
    vocab_size: usize,
    #[serde(alias = "dim")]
    pub(super) hidden_size: usize,
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: NonZeroUsize,
    #[serde(alias = "hidden_dim")]
    intermediate_size: usize,
    #[serde(alias = "activation")]
    hidden_act: Activation,
    #[serde(alias = "dropout")]
    pub(super) hidden_dropout_prob: f64,
    #[serde(alias = "attention_dropout")]
    attention_probs_dropout_prob: f64,
    max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    layer_norm_eps: Option<f64>,
    pad_token_id: Option<i64>,
}

impl Settings {
    pub(super) fn of(config: &Config) -> Result<Self> {
        config.require_defaults(json!({"position_embedding_type": "absolute", "is_decoder": false}))?;
        config.parse()
    }

    fn norm(&self) -> Result<nn::LayerNorm> {
        layer_norm(self.hidden_size, self.layer_norm_eps.unwrap_or(1e-12))
    }
}

/// The positions whose features a head reads. What only the others would need is not computed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    All,
    /// All but the padding, at which the features have no meaning.
    Unpadded,
    /// The first of each row. The features are `[N, 1, width]`.
    First,
}

#[derive(Module)]
pub(super) struct Bert {
    embeddings: Embeddings,
    #[module(rename = "encoder.layer")]
    layers: Vec<Layer>,
    /// What BERT classifies is this layer's view of the first token.
    pub(super) pooler: Option<Dense>,
}

impl Bert {
    pub(super) fn new(settings: &Settings, family: Family, has_pooler: bool) -> Result<Self> {
        let width = settings.hidden_size;
        Ok(Self {
            embeddings: Embeddings::new(settings, family)?,
            layers: stack(settings.num_hidden_layers, |_| Layer::new(settings, family))?,
            pooler: has_pooler.then(|| linear(width, width, true)).transpose()?.map(|dense| Dense { dense }),
        })
    }

    /// The most tokens in a row.
    pub(super) fn max_length(&self) -> Result<usize> {
        let skipped = self.embeddings.counts_from.map_or(0, |padding| padding as usize + 1);
        Ok(self.embeddings.position_embeddings.weight.tensor()?.size(0)?.saturating_sub(skipped))
    }

    /// The features `[N, T, width]` of the tokens.
    pub(super) fn forward(&self, batch: &TextBatch, wanted: Wanted) -> Result<Tensor> {
        let [_, length] = batch.input_ids.dims()?;
        let most = self.max_length()?;
        ensure!(
            length <= most,
            Shape,
            "",
            "a text has {length} tokens, but the model takes {most}; set the tokenizer's max_length"
        );
        let x = self.embeddings.forward(batch)?;
        let padding = batch.mask(&x.device())?.as_ref().map(padding_bias).transpose()?;
        let packing = match padding.is_some() && wanted != Wanted::All {
            true => Packing::without_padding(&batch.attention_mask.expand(batch.input_ids.shape())?, &x.device())?,
            false => Packing::default(),
        };
        let mut x = packing.pack(x)?;
        for (count, layer) in (1..).zip(&self.layers) {
            if wanted == Wanted::First && count == self.layers.len() {
                return layer.forward_first(&x, &packing, padding.as_ref());
            }
            x = layer.forward(&x, &packing, padding.as_ref())?;
        }
        packing.unpack(x)
    }
}

#[derive(Module)]
struct Embeddings {
    word_embeddings: nn::Embedding,
    position_embeddings: nn::Embedding,
    token_type_embeddings: Option<nn::Embedding>,
    #[module(rename = "LayerNorm")]
    norm: nn::LayerNorm,
    dropout: nn::Dropout,
    /// For RoBERTa, the padding token. It is the position of padding too, and the others come after it.
    counts_from: Option<i64>,
}

impl Embeddings {
    fn new(settings: &Settings, family: Family) -> Result<Self> {
        let table = |rows: usize, padding: Option<i64>| {
            nn::Embedding::new_with(rows, settings.hidden_size, |o| o.padding_idx(padding))
        };
        let counts_from =
            matches!(family, Family::Roberta | Family::XlmRoberta).then(|| settings.pad_token_id.unwrap_or(1).max(0));
        let types = (family != Family::Distilbert).then(|| table(settings.type_vocab_size.unwrap_or(2), None));
        Ok(Self {
            word_embeddings: table(settings.vocab_size, settings.pad_token_id)?,
            position_embeddings: table(settings.max_position_embeddings, counts_from)?,
            token_type_embeddings: types.transpose()?,
            norm: settings.norm()?,
            dropout: nn::Dropout::new(settings.hidden_dropout_prob)?,
            counts_from,
        })
    }

    fn forward(&self, batch: &TextBatch) -> Result<Tensor> {
        let device = self.word_embeddings.weight.tensor()?.device();
        let tokens = batch.input_ids.to(&device)?;
        let positions = match self.counts_from {
            Some(padding) => tokens.ne(padding)?.cumsum(1)?.mul(tokens.ne(padding)?)?.add(padding)?,
            None => Tensor::arange_with(tokens.size(1)?, |o| o.device(&device))?,
        };
        let mut x = tokens.apply(&self.word_embeddings)?;
        if let Some(table) = &self.token_type_embeddings {
            x = x.add(batch.token_type_ids.to(device)?.apply(table)?)?;
        }
        x.add(positions.apply(&self.position_embeddings)?)?.apply(&self.norm)?.apply(&self.dropout)
    }
}

#[derive(Module)]
struct Layer {
    #[module(rename = "attention.self")]
    attention: SelfAttention,
    #[module(rename = "attention.output")]
    attention_output: Residual,
    intermediate: Dense,
    activation: Activation,
    output: Residual,
}

impl Layer {
    /// `x` and the result are packed.
    fn forward(&self, x: &Tensor, packing: &Packing, padding: Option<&Tensor>) -> Result<Tensor> {
        let SelfAttention { query, key, value, .. } = &self.attention;
        let [q, k, v] = [query, key, value].map(|layer| packing.unpack(x.apply(layer)?));
        self.after_attention(&packing.pack(self.attention.mix([q?, k?, v?], padding)?)?, x)
    }

    /// The result for the first token of each row.
    fn forward_first(&self, x: &Tensor, packing: &Packing, padding: Option<&Tensor>) -> Result<Tensor> {
        let SelfAttention { query, key, value, .. } = &self.attention;
        let first = packing.unpack(x.clone())?.narrow(1, 0, 1)?;
        let [k, v] = [key, value].map(|layer| packing.unpack(x.apply(layer)?));
        self.after_attention(&self.attention.mix([first.apply(query)?, k?, v?], padding)?, &first)
    }

    fn after_attention(&self, mixed: &Tensor, x: &Tensor) -> Result<Tensor> {
        let x = self.attention_output.forward(mixed, x)?;
        self.output.forward(&x.apply(&self.intermediate.dense)?.apply(&self.activation)?, &x)
    }

    fn new(settings: &Settings, family: Family) -> Result<Self> {
        let width = settings.hidden_size;
        let residual = |inputs: usize, dropout: f64| -> Result<_> {
            Ok(Residual {
                dense: linear(inputs, width, true)?,
                norm: settings.norm()?,
                dropout: nn::Dropout::new(dropout)?,
            })
        };
        let dropout = settings.hidden_dropout_prob;
        Ok(Self {
            attention: SelfAttention::new(
                width,
                settings.num_attention_heads,
                settings.attention_probs_dropout_prob,
                true,
            )?,
            attention_output: residual(width, if family == Family::Distilbert { 0.0 } else { dropout })?,
            intermediate: Dense { dense: linear(width, settings.intermediate_size, true)? },
            activation: settings.hidden_act,
            output: residual(settings.intermediate_size, dropout)?,
        })
    }
}

/// Attention of every position on every other, without the projection of its result. ViT has it too.
#[derive(Module)]
pub(crate) struct SelfAttention {
    query: Projection,
    key: Projection,
    value: Projection,
    heads: Heads,
}

impl SelfAttention {
    pub(crate) fn new(width: usize, heads: NonZeroUsize, dropout: f64, bias: bool) -> Result<Self> {
        let square = || linear(width, width, bias);
        Ok(Self { query: square()?, key: square()?, value: square()?, heads: Heads::sharing(width, heads, dropout)? })
    }

    /// The result at the positions of `queries`, which attend to all of `x`. Neither is projected yet.
    pub(crate) fn forward(&self, queries: &Tensor, x: &Tensor) -> Result<Tensor> {
        self.mix([queries.apply(&self.query)?, x.apply(&self.key)?, x.apply(&self.value)?], None)
    }

    /// The result from the queries, the keys and the values, as `[N, T, width]`.
    fn mix(&self, projected: [Tensor; 3], padding: Option<&Tensor>) -> Result<Tensor> {
        let [q, k, v] = projected.map(|x| self.heads.split(&x));
        self.heads.attend([&q?, &k?, &v?], padding, false)
    }
}

/// The end of a sublayer: a projection, the sum with the sublayer's input, and a norm.
#[derive(Module)]
struct Residual {
    dense: Projection,
    #[module(rename = "LayerNorm")]
    norm: nn::LayerNorm,
    dropout: nn::Dropout,
}

impl Residual {
    fn forward(&self, result: &Tensor, input: &Tensor) -> Result<Tensor> {
        result.apply(&self.dense)?.apply(&self.dropout)?.add(input)?.apply(&self.norm)
    }
}
