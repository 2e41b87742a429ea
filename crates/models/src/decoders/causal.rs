//! Language models that continue a text.

use std::borrow::BorrowMut;
use std::sync::Arc;

use tapegrad_tensor::seam::OptionalTensor;

use super::Cache;
use super::gpt2::{self, Gpt2};
use super::llama::{self, Llama};
use crate::blocks::{IGNORED, padding_bias, vocabulary_loss};
use crate::generation::{Decoding, Defaults, Settings, Stepper};
use crate::loading::{Blueprint, Origin, Task};
use crate::prelude::*;
use crate::{Chat, GenerateOptions, Pretrained, Tokens};

options! {
    /// The options of [`CausalLm::forward_with`] and [`CausalLm::loss_with`].
    CausalLmOptions {
        /// `[N, S]`, with 0 at padding. It covers the positions in the cache too. Padding takes up no position.
        attention_mask: OptionalTensor,
        /// For a loss, the tokens to learn, with -100 where there is none. They are not shifted, as in `transformers`.
        /// The default is all tokens but the padding.
        labels: OptionalTensor,
    }
}

/// A language model that continues a text: Llama, Mistral, Qwen 2, Qwen 3 or GPT-2.
///
/// ```no_run
/// # use {tapegrad_autograd::*, tapegrad_models::*, tapegrad_tensor::*};
/// let model = CausalLm::from_pretrained("distilbert/distilgpt2")?;
/// println!("{}", model.complete("The ferry left at", |o| o.max_new_tokens(20usize))?);
///
/// let batch = model.tokenizer()?.encode_batch(["A text to learn.", "Another."])?;
/// let gradients = model.loss_with(&batch.input_ids, |o| o.attention_mask(&batch.attention_mask))?.backward()?;
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForCausalLM"))]
#[derive(Module)]
pub struct CausalLm {
    #[module(flatten)]
    body: Body,
    lm_head: Projection,
    /// How many tokens it has positions for.
    max_length: usize,
    #[module(skip)]
    defaults: Defaults,
    #[module(skip)]
    origin: Arc<Origin>,
}

#[derive(Module)]
enum Body {
    Llama { model: Llama },
    Gpt2 { transformer: Gpt2 },
}

/// Where the tokens of a pass lie.
pub(super) struct Placing {
    /// How many positions came before them.
    pub(super) start: usize,
    /// The position of each token, `[N, T]`, if the rows are padded.
    pub(super) positions: Option<Tensor>,
    /// What hides the padding when it is added to the scores.
    pub(super) padding: Option<Tensor>,
}

impl Task for CausalLm {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        let config = &*blueprint.config;
        let (body, embedding, max_length, origin) = match config
            .model_type(&["llama", "mistral", "qwen2", "qwen3", "gpt2"])?
        {
            "gpt2" => {
                let transformer = Gpt2::new(config)?;
                let embedding = transformer.wte.share();
                let positions = transformer.positions()?;
                (Body::Gpt2 { transformer }, embedding, positions, blueprint.origin(&gpt2::NAMES, "GPT2LMHeadModel")?)
            }
            family => {
                let model = Llama::new(config, family)?;
                let embedding = model.embed_tokens.share();
                let class = format!("{}{}ForCausalLM", family[..1].to_uppercase(), &family[1..]);
                // Rotary positions have no end, though a model gets worse beyond those that it was trained on.
                (Body::Llama { model }, embedding, usize::MAX, blueprint.origin(&llama::NAMES, class)?)
            }
        };
        let is_tied = config.get("tie_word_embeddings")?.unwrap_or(matches!(body, Body::Gpt2 { .. }));
        let lm_head = if is_tied { embedding } else { embedding.copy()? };
        Ok(Self { body, lm_head, max_length, defaults: Defaults::of(blueprint.source, config)?, origin })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

/// From tokens `[N, T]` to the logits `[N, T, vocabulary]` of the token after each.
impl Forward for CausalLm {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        self.forward_with(tokens, None, |o| o)
    }
}

impl CausalLm {
    /// [`forward`](Forward::forward) on padded rows, or on tokens that continue those in a `cache`.
    pub fn forward_with(
        &self,
        tokens: &Tensor,
        cache: Option<&mut Cache>,
        options: impl FnOnce(CausalLmOptions) -> CausalLmOptions,
    ) -> Result<Tensor> {
        self.features(tokens, options(Default::default()).attention_mask.take()?.as_ref(), cache)?.apply(&self.lm_head)
    }

    /// The mean cross-entropy of predicting each of the `tokens` `[N, T]` from those before it. However large the
    /// vocabulary is, it holds only some of the logits at a time.
    pub fn loss(&self, tokens: &Tensor) -> Result<Tensor> {
        self.loss_with(tokens, |o| o)
    }

    /// [`loss`](Self::loss) on padded rows, or on only some tokens.
    pub fn loss_with(
        &self,
        tokens: &Tensor,
        options: impl FnOnce(CausalLmOptions) -> CausalLmOptions,
    ) -> Result<Tensor> {
        let CausalLmOptions { attention_mask, labels } = options(Default::default());
        let mask = attention_mask.take()?;
        let labels = match (labels.take()?, &mask) {
            (Some(labels), _) => labels,
            // The first token after padding has nothing to be predicted from.
            (None, Some(mask)) => tokens.masked_fill(mask.eq(0)?.logical_or(mask.roll(1, 1)?.eq(0)?)?, IGNORED)?,
            (None, None) => tokens.clone(),
        };
        ensure!(
            labels.is_same_size(tokens),
            Shape,
            "loss",
            "the tokens are {:?}, but the labels {:?}",
            tokens.shape(),
            labels.shape()
        );
        let features = self.features(tokens, mask.as_ref(), None)?;
        vocabulary_loss(&self.lm_head, &features.slice(1, ..-1)?, &labels.slice(1, 1..)?)
    }

    /// The text that follows a `prompt`.
    pub fn complete(&self, prompt: &str, options: impl FnOnce(GenerateOptions) -> GenerateOptions) -> Result<String> {
        let tokenizer = self.tokenizer()?;
        let mut tokens = tokenizer.encode(prompt)?;
        let before = tokenizer.decode(&tokens)?;
        let start = tokens.len();
        tokens.extend(self.stream(&tokens, options)?.collect::<Result<Vec<_>>>()?);
        // Some tokenizers drop the space in front of a text's first word, so the new tokens are not decoded alone.
        match tokenizer.decode(&tokens)?.strip_prefix(&before) {
            Some(new) => Ok(new.to_owned()),
            None => tokenizer.decode(&tokens[start..]),
        }
    }

    /// A conversation with this model, which must have a chat template.
    pub fn chat(&self) -> Result<Chat<'_>> {
        self.tokenizer()?;
        Ok(Chat::new(self))
    }

    /// The new tokens for each of several `prompts`, which are generated as one batch.
    pub fn generate(
        &self,
        prompts: &[impl AsRef<[i64]>],
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
    ) -> Result<Vec<Vec<i64>>> {
        let prompts: Vec<_> = prompts.iter().map(|prompt| prompt.as_ref().to_vec()).collect();
        let count = prompts.len();
        self.decoding(Cache::new(), prompts, options(Default::default()))?.finish(count)
    }

    /// The tokens that follow a `prompt`, as they are made.
    pub fn stream(
        &self,
        prompt: &[i64],
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
    ) -> Result<Tokens<'_>> {
        Ok(self.decoding(Cache::new(), vec![prompt.into()], options(Default::default()))?.stream())
    }

    /// [`stream`](Self::stream) with a `cache` that holds the first tokens of the `prompt`, but not all.
    pub fn stream_from<'a>(
        &'a self,
        cache: &'a mut Cache,
        prompt: &[i64],
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
    ) -> Result<Tokens<'a>> {
        Ok(self.decoding(cache, vec![prompt.into()], options(Default::default()))?.stream())
    }

    fn decoding<C: BorrowMut<Cache>>(
        &self,
        cache: C,
        prompts: Vec<Vec<i64>>,
        options: GenerateOptions,
    ) -> Result<Decoding<Continuing<'_, C>>> {
        let cached = cache.borrow().len();
        let is_each_new = prompts.iter().all(|prompt| prompt.len() > cached);
        ensure!(
            is_each_new,
            Argument,
            "generate",
            "a prompt needs at least one token beyond the {cached} in the cache"
        );
        let length = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let settings = Settings::new(options, &self.defaults, length, self.max_length)?;

        // Padding goes in front, so that every row's last token is at the end.
        let padded = |value: fn(i64) -> i64| {
            let row = |prompt: &Vec<i64>| {
                [vec![0; length - prompt.len()], prompt.iter().copied().map(value).collect()].concat()
            };
            Tensor::from_slice(&prompts.iter().flat_map(row).collect::<Vec<_>>(), [prompts.len(), length])
        };
        let mask = prompts.iter().any(|prompt| prompt.len() < length).then(|| padded(|_| 1)).transpose()?;
        let pending = padded(|token| token)?.slice(1, cached..)?;
        Ok(Decoding::new(Continuing { model: self, cache, mask }, settings, prompts, pending))
    }

    /// What the head is given for each token, `[N, T, width]`.
    fn features(&self, tokens: &Tensor, mask: Option<&Tensor>, cache: Option<&mut Cache>) -> Result<Tensor> {
        let op = "CausalLm";
        ensure!(
            matches!(tokens.shape(), [_, (1..)]),
            Shape,
            op,
            "expected tokens [N, T], but the shape is {:?}",
            tokens.shape()
        );
        let [rows, count] = tokens.dims()?;
        let start = cache.as_deref().map_or(0, Cache::len);
        let device = self.lm_head.device()?;
        let mut placing = Placing { start, positions: None, padding: None };
        if let Some(mask) = mask {
            let expected = [rows, start + count];
            ensure!(
                mask.shape() == expected,
                Shape,
                op,
                "the attention mask is {:?}, and not {expected:?}",
                mask.shape()
            );
            let mask = mask.to(&device)?.ne(0)?;
            placing.positions = Some(mask.cumsum(1)?.sub(1)?.clamp_min(0)?.slice(1, start..)?);
            placing.padding = Some(padding_bias(&mask)?);
        }
        let tokens = tokens.to(device)?;
        match &self.body {
            Body::Llama { model } => model.forward(&tokens, &placing, cache),
            Body::Gpt2 { transformer } => transformer.forward(&tokens, &placing, cache),
        }
    }
}

struct Continuing<'a, C> {
    model: &'a CausalLm,
    cache: C,
    /// That of the prompts, if they are padded.
    mask: Option<Tensor>,
}

impl<C: BorrowMut<Cache>> Stepper for Continuing<'_, C> {
    fn step(&mut self, tokens: &Tensor) -> Result<Tensor> {
        let cache = self.cache.borrow_mut();
        let end = cache.len() + tokens.size(1)?;
        let mask =
            self.mask.as_ref().map(|mask| mask.pad_with([0, end - mask.size(1)?], |o| o.value(1))).transpose()?;
        self.model.features(tokens, mask.as_ref(), Some(cache))?.select(1, -1)?.apply(&self.model.lm_head)
    }

    fn select_rows(&mut self, rows: &Tensor) -> Result<()> {
        self.mask = self.mask.as_ref().map(|mask| mask.index_select(0, rows)).transpose()?;
        self.cache.borrow_mut().select_rows(rows)
    }
}
