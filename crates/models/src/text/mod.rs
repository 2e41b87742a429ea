//! Text to tokens and back.

mod template;
mod vocabularies;

use std::path::Path;

use serde_json::{Value, json};
use tapegrad_io::about_file;
use tapegrad_tensor::{Error, ErrorKind};
use tokenizers::{Encoding, ModelWrapper, PostProcessor, PostProcessorWrapper, TruncationParams};

use crate::loading::{Config, Source, pretty};
use crate::prelude::*;
pub use template::Message;

options! {
    /// The options of [`Tokenizer::encode_batch_with`] and [`Tokenizer::encode_pairs_with`].
    EncodeOptions {
        /// The most tokens that a row keeps, special ones included. Without it, none is cut off.
        max_length: Option<usize>,
        /// Whether the tokens that the model expects around a text are added, such as `[CLS]` and `[SEP]`.
        add_special_tokens: bool = true,
    }
}

/// Texts as the inputs of a model, each `[N, T]` in i64. The shorter ones are padded at the end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextBatch {
    /// The tokens.
    pub input_ids: Tensor,
    /// 1 for a token, and 0 for padding.
    pub attention_mask: Tensor,
    /// Which text of a pair each token belongs to.
    pub token_type_ids: Tensor,
}

impl TextBatch {
    /// A batch from tokens and their mask, in which no row is a pair.
    #[track_caller]
    pub fn new(input_ids: Tensor, attention_mask: Tensor) -> Result<Self> {
        let shapes = [input_ids.shape(), attention_mask.shape()];
        ensure!(
            input_ids.dim() == 2 && shapes[0] == shapes[1],
            Shape,
            "TextBatch",
            "expected two of [N, T], not {shapes:?}"
        );
        Ok(Self { token_type_ids: input_ids.zeros_like()?, input_ids, attention_mask })
    }

    /// The tokens as the labels of a loss, which passes over the padding.
    #[track_caller]
    pub fn labels(&self) -> Result<Tensor> {
        self.input_ids.masked_fill(self.attention_mask.eq(0)?, crate::blocks::IGNORED)
    }

    /// The mask on `device`, unless no row is padded.
    pub(crate) fn mask(&self, device: &Device) -> Result<Option<Tensor>> {
        let is_full = !self.attention_mask.device().is_meta() && self.attention_mask.all(..)?.item()?;
        if is_full { Ok(None) } else { self.attention_mask.to(device).map(Some) }
    }
}

/// A model's tokenizer, with its chat template.
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// It is kept out of `inner`, so that it runs only once, after a text is cut off. It may also trim the offsets.
    post_processor: Option<PostProcessorWrapper>,
    /// Those of `tokenizer_config.json`.
    settings: Config,
}

pub(crate) fn failure(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, "tokenizer", cause)
}

/// Removes the spaces that splitting into words has put before punctuation and English contractions.
fn closed_up(text: String) -> String {
    let spaced = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
    spaced.iter().fold(text, |text, spaced| text.replace(spaced, spaced.trim()))
}

impl Tokenizer {
    /// The tokenizer of a model, which is named as for [`from_pretrained`](crate::Pretrained::from_pretrained).
    #[track_caller]
    pub fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Self::of(&about_file("Tokenizer", model.as_ref(), || Source::open(model.as_ref()))?)
    }

    #[track_caller]
    pub(crate) fn of(source: &Source) -> Result<Self> {
        about_file("Tokenizer", source.name(), || {
            let (description, settings) = match source {
                Source::Gguf(_, metadata) => vocabularies::of_gguf(metadata)?,
                _ => vocabularies::of_files(source)?,
            };
            let mut inner = tokenizers::Tokenizer::from_bytes(description).map_err(failure)?;
            // A file may ask for a fixed length, which `transformers` ignores too.
            inner.with_padding(None).with_truncation(None).map_err(failure)?;
            let post_processor = inner.get_post_processor().cloned();
            inner.with_post_processor(None::<PostProcessorWrapper>);
            Ok(Self { inner, post_processor, settings })
        })
    }

    /// The files that `transformers` reads a tokenizer from.
    pub(crate) fn to_files(&self) -> Result<[(String, Vec<u8>); 2]> {
        let mut settings = self.settings.values.clone();
        settings.insert("tokenizer_class".into(), json!("PreTrainedTokenizerFast"));
        let description =
            self.inner.clone().with_post_processor(self.post_processor.clone()).to_string(false).map_err(failure)?;
        Ok([("tokenizer.json".into(), description.into()), ("tokenizer_config.json".into(), pretty(&settings.into()))])
    }

    /// The tokens of a text, with the special ones that the model expects around it.
    pub fn encode(&self, text: &str) -> Result<Vec<i64>> {
        self.encode_with(text, |o| o)
    }

    /// [`encode`](Self::encode) without special tokens, or cut off.
    pub fn encode_with(&self, text: &str, options: impl FnOnce(EncodeOptions) -> EncodeOptions) -> Result<Vec<i64>> {
        Ok(self.encoding(text, None, &options(Default::default()))?.get_ids().iter().map(|&id| id.into()).collect())
    }

    /// Several texts as one batch.
    pub fn encode_batch(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<TextBatch> {
        self.encode_batch_with(texts, |o| o)
    }

    /// [`encode_batch`](Self::encode_batch) with options.
    pub fn encode_batch_with(
        &self,
        texts: impl IntoIterator<Item = impl AsRef<str>>,
        options: impl FnOnce(EncodeOptions) -> EncodeOptions,
    ) -> Result<TextBatch> {
        let options = options(Default::default());
        self.batch(
            &texts.into_iter().map(|text| self.encoding(text.as_ref(), None, &options)).collect::<Result<Vec<_>>>()?,
        )
    }

    /// Pairs of texts, such as a question and a passage, as one batch with a row for each pair.
    pub fn encode_pairs(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<TextBatch> {
        self.encode_pairs_with(pairs, |o| o)
    }

    /// [`encode_pairs`](Self::encode_pairs) with options. The longer text of a pair is cut off first.
    pub fn encode_pairs_with(
        &self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
        options: impl FnOnce(EncodeOptions) -> EncodeOptions,
    ) -> Result<TextBatch> {
        let options = options(Default::default());
        let encodings = pairs.into_iter().map(|(a, b)| self.encoding(a.as_ref(), Some(b.as_ref()), &options));
        self.batch(&encodings.collect::<Result<Vec<_>>>()?)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[i64]) -> Result<String> {
        let ids =
            tokens.iter().map(|&id| u32::try_from(id).map_err(|_| failure(format_args!("there is no token {id}"))));
        let text = self.inner.decode(&ids.collect::<Result<Vec<_>>>()?, true).map_err(failure)?;
        // Byte pairs keep the text's own spaces, so `transformers` leaves those alone.
        let is_exact = matches!(self.inner.get_model(), ModelWrapper::BPE(_));
        Ok(if self.setting("clean_up_tokenization_spaces") == true && !is_exact { closed_up(text) } else { text })
    }

    /// The number of a token, if the vocabulary has it.
    pub fn token_id(&self, token: &str) -> Option<i64> {
        self.inner.token_to_id(token).map(i64::from)
    }

    /// A conversation as the text that the model was trained on. With `add_generation_prompt` it ends where the
    /// assistant's next message begins. Encode the result without special tokens, since it has them already.
    pub fn apply_chat_template(&self, messages: &[Message], add_generation_prompt: bool) -> Result<String> {
        template::render(self, messages, add_generation_prompt)
    }

    /// The text of a special token, such as `eos_token`.
    pub(crate) fn special(&self, role: &str) -> Option<&str> {
        let token = self.settings.values.get(role)?;
        token.get("content").unwrap_or(token).as_str()
    }

    pub(crate) fn setting(&self, key: &str) -> &Value {
        self.settings.values.get(key).unwrap_or(&Value::Null)
    }

    pub(crate) fn encoding(&self, text: &str, second: Option<&str>, options: &EncodeOptions) -> Result<Encoding> {
        let mut first = self.inner.encode(text, false).map_err(failure)?;
        let mut second = second.map(|text| self.inner.encode(text, false)).transpose().map_err(failure)?;
        second.iter_mut().for_each(|second| second.set_type_ids(vec![1; second.len()]));
        if let Some(max_length) = options.max_length {
            let empty = second.as_ref().map(|_| Encoding::default());
            let special = self.post_process(Encoding::default(), empty, options)?.len();
            ensure!(
                max_length > special,
                Argument,
                "tokenizer",
                "a max_length of {max_length} leaves no room for text"
            );
            let limits = TruncationParams { max_length: max_length - special, ..Default::default() };
            (first, second) = tokenizers::truncate_encodings(first, second, &limits).map_err(failure)?;
            std::iter::once(&mut first).chain(&mut second).for_each(|part| drop(part.take_overflowing()));
        }
        self.post_process(first, second, options)
    }

    fn post_process(&self, first: Encoding, second: Option<Encoding>, options: &EncodeOptions) -> Result<Encoding> {
        let joined = match &self.post_processor {
            Some(processor) => processor.process(first, second, options.add_special_tokens),
            None => self.inner.post_process(first, second, options.add_special_tokens),
        };
        joined.map_err(failure)
    }

    pub(crate) fn batch(&self, encodings: &[Encoding]) -> Result<TextBatch> {
        let Some(length) = encodings.iter().map(Encoding::len).max() else {
            bail!(Argument, "tokenizer", "there is no text")
        };
        let padding =
            self.special("pad_token").into_iter().chain(["<pad>", "[PAD]"]).find_map(|token| self.token_id(token));
        let matrix = |part: fn(&Encoding) -> &[u32], padding: i64| {
            let padded = |own| part(own).iter().map(|&id| i64::from(id)).chain(std::iter::repeat(padding)).take(length);
            Tensor::from_slice(&encodings.iter().flat_map(padded).collect::<Vec<_>>(), [encodings.len(), length])
        };
        Ok(TextBatch {
            input_ids: matrix(Encoding::get_ids, padding.unwrap_or(0))?,
            attention_mask: matrix(Encoding::get_attention_mask, 0)?,
            token_type_ids: matrix(Encoding::get_type_ids, 0)?,
        })
    }
}
