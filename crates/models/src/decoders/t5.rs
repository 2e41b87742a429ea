//! T5: an encoder and a decoder whose attention is biased by the distance between positions.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde_json::json;

use super::Cache;
use crate::blocks::{
    Activation, Heads, computed_once, linear, padding_bias, remembered, rms_norm, shifted_right, stack, vocabulary_loss,
};
use crate::generation::{self, Decoding, Defaults, Stepper};
use crate::loading::{Blueprint, Names, Origin, Task, placement};
use crate::prelude::*;
use crate::{GenerateOptions, Pretrained, TextBatch};

const NAMES: Names = Names {
    // `transformers` keeps a block's parts in a list, in which the encoder's has no second attention.
    renames: &[
        (".self_attention.attention.", ".layer.0.SelfAttention."),
        (".self_attention.", ".layer.0."),
        (".cross_attention.attention.", ".layer.1.EncDecAttention."),
        (".cross_attention.", ".layer.1."),
        (".encoder_mlp.", ".layer.1."),
        (".decoder_mlp.", ".layer.2."),
        ("coder.relative_attention_bias.", "coder.block.0.layer.0.SelfAttention.relative_attention_bias."),
    ],
    ignored: &[".embed_tokens.", "EncDecAttention.relative_attention_bias."],
    ..Names::PLAIN
};

#[derive(Deserialize)]
struct Settings {
    vocab_size: usize,
    d_model: usize,
    d_kv: usize,
    d_ff: usize,
    num_layers: usize,
    num_decoder_layers: Option<usize>,
    num_heads: NonZeroUsize,
    relative_attention_num_buckets: usize,
    relative_attention_max_distance: usize,
    dropout_rate: f64,
    layer_norm_epsilon: f64,
    feed_forward_proj: String,
    dense_act_fn: Option<Activation>,
    tie_word_embeddings: bool,
    scale_decoder_outputs: Option<bool>,
    pad_token_id: i64,
    decoder_start_token_id: Option<i64>,
}

/// T5 or Flan-T5, which turn one text into another.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let model = T5::from_pretrained("google/flan-t5-small")?;
/// println!("{}", model.complete("Translate to German: How old are you?", |o| o)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForSeq2SeqLM"))]
#[derive(Module)]
pub struct T5 {
    shared: Projection,
    encoder: Stack,
    decoder: Stack,
    lm_head: Projection,
    /// The factor of the decoder's output.
    output_scale: f64,
    start_token: i64,
    pad_token: i64,
    #[module(skip)]
    defaults: Defaults,
    #[module(skip)]
    origin: Arc<Origin>,
}

impl Task for T5 {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        blueprint.config.model_type(&["t5"])?;
        let defaults = json!({
            "relative_attention_num_buckets": 32, "relative_attention_max_distance": 128, "dropout_rate": 0.1,
            "layer_norm_epsilon": 1e-6, "feed_forward_proj": "relu", "tie_word_embeddings": true, "pad_token_id": 0,
        });
        let settings: Settings = blueprint.config.with_defaults(defaults)?.parse()?;
        let shared = linear(settings.d_model, settings.vocab_size, false)?;
        // Newer files say that they are tied in any case, and have a flag of their own for the scale.
        let is_scaled = settings.scale_decoder_outputs.unwrap_or(settings.tie_word_embeddings);
        let is_tied = is_scaled || !blueprint.weights.has("lm_head.weight");
        Ok(Self {
            encoder: Stack::new(&settings, false)?,
            decoder: Stack::new(&settings, true)?,
            lm_head: if is_tied { shared.share() } else { shared.copy()? },
            shared,
            output_scale: if is_scaled { (settings.d_model as f64).sqrt().recip() } else { 1.0 },
            start_token: settings.decoder_start_token_id.unwrap_or(settings.pad_token_id),
            pad_token: settings.pad_token_id,
            defaults: Defaults::of(blueprint.source, blueprint.config)?,
            origin: blueprint.origin(&NAMES, "T5ForConditionalGeneration")?,
        })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl T5 {
    /// The logits `[N, T, vocabulary]` of the token after each of the `decoder_tokens` `[N, T]`.
    pub fn forward(&self, input: &TextBatch, decoder_tokens: &Tensor) -> Result<Tensor> {
        self.decode(decoder_tokens, &self.encode(input)?, None)?.apply(&self.lm_head)
    }

    /// The mean cross-entropy of the `labels` `[N, T]`, in which -100 is passed over. [`TextBatch::labels`] makes them.
    pub fn loss(&self, input: &TextBatch, labels: &Tensor) -> Result<Tensor> {
        let decoder_tokens = shifted_right(labels, self.start_token, self.pad_token)?;
        vocabulary_loss(&self.lm_head, &self.decode(&decoder_tokens, &self.encode(input)?, None)?, labels)
    }

    /// The tokens that the model writes for each row of the `input`.
    pub fn generate(
        &self,
        input: &TextBatch,
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
    ) -> Result<Vec<Vec<i64>>> {
        let rows = input.input_ids.size(0)?;
        let settings = generation::Settings::new(options(Default::default()), &self.defaults, 1, usize::MAX)?;
        let stepper = Writing { model: self, memory: no_grad(|| self.encode(input))?, caches: Default::default() };
        let pending = Tensor::full([rows, 1], self.start_token)?;
        Decoding::new(stepper, settings, vec![vec![self.start_token]; rows], pending).finish(rows)
    }

    /// The text that the model writes for one text.
    pub fn complete(&self, text: &str, options: impl FnOnce(GenerateOptions) -> GenerateOptions) -> Result<String> {
        let tokenizer = self.tokenizer()?;
        tokenizer.decode(&self.generate(&tokenizer.encode_batch([text])?, options)?[0])
    }

    fn embed(&self, tokens: &Tensor) -> Result<Tensor> {
        ensure!(
            matches!(tokens.shape(), [_, (1..)]),
            Shape,
            "T5",
            "expected tokens [N, T], but the shape is {:?}",
            tokens.shape()
        );
        let (device, dtype) = placement(&self.encoder.final_layer_norm.weight)?;
        self.shared.lookup(&tokens.to(device)?, None)?.to(dtype)
    }

    fn encode(&self, input: &TextBatch) -> Result<Memory> {
        let x = self.embed(&input.input_ids)?;
        let padding = input.mask(&x.device())?.as_ref().map(padding_bias).transpose()?;
        Ok(Memory { states: self.encoder.forward(x, padding.as_ref(), None, None)?, padding })
    }

    fn decode(&self, tokens: &Tensor, memory: &Memory, caches: Option<&mut [Cache; 2]>) -> Result<Tensor> {
        self.decoder.forward(self.embed(tokens)?, None, Some(memory), caches)?.mul(self.output_scale)
    }
}

/// The encoder's output.
struct Memory {
    states: Tensor,
    padding: Option<Tensor>,
}

struct Writing<'a> {
    model: &'a T5,
    memory: Memory,
    /// For the attention on the decoder's own tokens, and for that on the memory.
    caches: [Cache; 2],
}

impl Stepper for Writing<'_> {
    fn step(&mut self, tokens: &Tensor) -> Result<Tensor> {
        self.model.decode(tokens, &self.memory, Some(&mut self.caches))?.select(1, -1)?.apply(&self.model.lm_head)
    }

    fn select_rows(&mut self, rows: &Tensor) -> Result<()> {
        // The memory's states are not read again, since their keys and values are cached.
        self.memory.padding = self.memory.padding.as_ref().map(|padding| padding.index_select(0, rows)).transpose()?;
        self.caches.iter_mut().try_for_each(|cache| cache.select_rows(rows))
    }
}

#[derive(Module)]
struct Stack {
    relative_attention_bias: nn::Embedding,
    block: Vec<Block>,
    final_layer_norm: nn::RMSNorm,
    dropout: nn::Dropout,
    buckets: usize,
    max_distance: usize,
}

impl Stack {
    fn new(settings: &Settings, is_decoder: bool) -> Result<Self> {
        let buckets = settings.relative_attention_num_buckets;
        ensure!(buckets >= 4, Format, "", "{buckets} buckets are too few for the distances");
        let count = settings.num_decoder_layers.filter(|_| is_decoder).unwrap_or(settings.num_layers);
        Ok(Self {
            relative_attention_bias: nn::Embedding::new(buckets, settings.num_heads.get())?,
            block: stack(count, |_| Block::new(settings, is_decoder))?,
            final_layer_norm: rms_norm(settings.d_model, settings.layer_norm_epsilon)?,
            dropout: nn::Dropout::new(settings.dropout_rate)?,
            buckets,
            max_distance: settings.relative_attention_max_distance,
        })
    }

    /// It is the decoder if it has a `memory`.
    fn forward(
        &self,
        x: Tensor,
        padding: Option<&Tensor>,
        memory: Option<&Memory>,
        caches: Option<&mut [Cache; 2]>,
    ) -> Result<Tensor> {
        let (own, other) = caches.map(|[own, other]| (own, other)).unzip();
        let start = own.as_deref().map_or(0, Cache::len);
        let bias = self.position_bias(start, &x, memory.is_some())?;
        let bias = padding.map_or(Ok(bias.clone()), |padding| bias.add(padding))?;
        let caches = Cache::layers(own, self.block.len()).zip(Cache::layers(other, self.block.len()));

        let mut x = x.apply(&self.dropout)?;
        for (block, (own, other)) in self.block.iter().zip(caches) {
            let Attending { attention, layer_norm } = &block.self_attention;
            let normed = x.apply(layer_norm)?;
            let (k, v) = attention.keys_and_values(&normed).and_then(|(k, v)| remembered(own, k, v))?;
            x = x.add(attention.forward(&normed, [&k, &v], Some(&bias), memory.is_some())?.apply(&self.dropout)?)?;
            if let Some((Attending { attention, layer_norm }, memory)) = block.cross_attention.as_ref().zip(memory) {
                let (k, v) = computed_once(other, || attention.keys_and_values(&memory.states))?;
                let read = attention.forward(&x.apply(layer_norm)?, [&k, &v], memory.padding.as_ref(), false)?;
                x = x.add(read.apply(&self.dropout)?)?;
            }
            let (Position::Encoder { encoder_mlp: mlp } | Position::Decoder { decoder_mlp: mlp }) = &block.mlp;
            x = x.add(x.apply(&mlp.layer_norm)?.apply(&mlp.dense)?.apply(&self.dropout)?)?;
        }
        x.apply(&self.final_layer_norm)?.apply(&self.dropout)
    }

    /// What is added to the scores `[heads, T, start + T]` of the positions of `x`.
    fn position_bias(&self, start: usize, x: &Tensor, is_decoder: bool) -> Result<Tensor> {
        let end = start + x.size(1)?;
        let bucket = |query: usize, key: usize| match is_decoder {
            true => self.bucket(query.saturating_sub(key), self.buckets),
            false => self.bucket(query.abs_diff(key), self.buckets / 2) + usize::from(key > query) * (self.buckets / 2),
        };
        let buckets: Vec<i64> =
            (start..end).flat_map(|query| (0..end).map(move |key| bucket(query, key) as i64)).collect();
        let buckets = Tensor::from_slice(&buckets, [end - start, end])?.to(x.device())?;
        buckets.apply(&self.relative_attention_bias)?.permute([2, 0, 1])?.contiguous()
    }

    /// Each short distance has its own of `count` buckets, and longer ones share those of a logarithmic scale.
    fn bucket(&self, distance: usize, count: usize) -> usize {
        let exact = count / 2;
        if distance < exact {
            return distance;
        }
        // It is f32 because the models were trained with that rounding at the buckets' edges.
        let share = (distance as f32 / exact as f32).ln() / (self.max_distance as f64 / exact as f64).ln() as f32;
        exact.saturating_add((share * (count - exact) as f32) as usize).min(count - 1)
    }
}

#[derive(Module)]
struct Block {
    self_attention: Attending,
    cross_attention: Option<Attending>,
    #[module(flatten)]
    mlp: Position,
}

/// The feed-forward part has another name in each half of the model.
#[derive(Module)]
enum Position {
    Encoder { encoder_mlp: FeedForward },
    Decoder { decoder_mlp: FeedForward },
}

impl Block {
    fn new(settings: &Settings, is_decoder: bool) -> Result<Self> {
        let norm = || rms_norm(settings.d_model, settings.layer_norm_epsilon);
        let attending = || -> Result<_> { Ok(Attending { attention: Attention::new(settings)?, layer_norm: norm()? }) };
        let mlp = FeedForward { dense: Mlp::new(settings)?, layer_norm: norm()? };
        Ok(Self {
            self_attention: attending()?,
            cross_attention: is_decoder.then(attending).transpose()?,
            mlp: if is_decoder {
                Position::Decoder { decoder_mlp: mlp }
            } else {
                Position::Encoder { encoder_mlp: mlp }
            },
        })
    }
}

#[derive(Module)]
struct Attending {
    attention: Attention,
    layer_norm: nn::RMSNorm,
}

#[derive(Module)]
struct Attention {
    q: Projection,
    k: Projection,
    v: Projection,
    o: Projection,
    heads: Heads,
}

impl Attention {
    fn new(settings: &Settings) -> Result<Self> {
        let inner = settings.d_kv.saturating_mul(settings.num_heads.get());
        let input = || linear(settings.d_model, inner, false);
        let mut heads = Heads::of_size(settings.d_kv, settings.dropout_rate);
        heads.scale = Some(1.0);
        Ok(Self { q: input()?, k: input()?, v: input()?, o: linear(inner, settings.d_model, false)?, heads })
    }

    fn keys_and_values(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.heads.split(&x.apply(&self.k)?)?, self.heads.split(&x.apply(&self.v)?)?))
    }

    fn forward(&self, x: &Tensor, [k, v]: [&Tensor; 2], bias: Option<&Tensor>, is_causal: bool) -> Result<Tensor> {
        self.heads.attend([&self.heads.split(&x.apply(&self.q)?)?, k, v], bias, is_causal)?.apply(&self.o)
    }
}

#[derive(Module)]
struct FeedForward {
    #[module(rename = "DenseReluDense")]
    dense: Mlp,
    layer_norm: nn::RMSNorm,
}

#[derive(Module)]
struct Mlp {
    #[module(flatten)]
    input: MlpInput,
    wo: Projection,
    act: Activation,
    dropout: nn::Dropout,
}

#[derive(Module)]
enum MlpInput {
    Plain { wi: Projection },
    Gated { wi_0: Projection, wi_1: Projection },
}

impl Mlp {
    fn new(settings: &Settings) -> Result<Self> {
        let input = || linear(settings.d_model, settings.d_ff, false);
        let (input, act) = match &*settings.feed_forward_proj {
            "relu" => (MlpInput::Plain { wi: input()? }, Activation::Relu),
            "gated-gelu" => (MlpInput::Gated { wi_0: input()?, wi_1: input()? }, Activation::GeluNew),
            "gated-silu" => (MlpInput::Gated { wi_0: input()?, wi_1: input()? }, Activation::Silu),
            other => bail!(Format, "", "in config.json, feed_forward_proj is {other:?}, which is not implemented"),
        };
        Ok(Self {
            input,
            wo: linear(settings.d_ff, settings.d_model, false)?,
            act: settings.dense_act_fn.unwrap_or(act),
            dropout: nn::Dropout::new(settings.dropout_rate)?,
        })
    }
}

impl Forward for Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let hidden = match &self.input {
            MlpInput::Plain { wi } => x.apply(wi)?.apply(&self.act)?,
            MlpInput::Gated { wi_0, wi_1 } => x.apply(wi_0)?.apply(&self.act)?.mul(x.apply(wi_1)?)?,
        };
        hidden.apply(&self.dropout)?.apply(&self.wo)
    }
}
