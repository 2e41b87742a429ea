//! Speech to text.

mod mel;
mod network;
mod prompt;
mod wav;

use std::sync::Arc;

use crate::blocks::{shifted_right, vocabulary_loss};
use crate::generation::{Decoding, Defaults, Settings, Stepper};
use crate::loading::{Blueprint, Names, Origin, Task};
use crate::prelude::*;
use crate::{Cache, GenerateOptions, Pretrained};
use network::Network;
pub use wav::load_wav;

const NAMES: Names = Names { body: "model.", ..Names::PLAIN };

options! {
    /// The options of [`Whisper::transcribe_with`].
    TranscribeOptions {
        /// The spoken language, such as `de` or `German`. The default is the one in the model's
        /// `generation_config.json`. If that has none, the model guesses from the first window.
        language: Option<String>,
        /// Whether to write English, whatever is spoken. The default is the task in that file, or else false.
        translate: Option<bool>,
        /// How the tokens are chosen.
        generation: GenerateOptions,
    }
}

/// Whisper, which writes down speech.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let model = Whisper::from_pretrained("openai/whisper-tiny")?;
/// println!("{}", model.transcribe(&load_wav("speech.wav", Whisper::SAMPLE_RATE)?)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForSpeechSeq2Seq"))]
#[derive(Module)]
pub struct Whisper {
    model: Network,
    proj_out: Projection,
    start_token: i64,
    pad_token: i64,
    #[module(skip)]
    defaults: Defaults,
    #[module(skip)]
    origin: Arc<Origin>,
}

impl Task for Whisper {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        let config = &*blueprint.config;
        config.model_type(&["whisper"])?;
        let combined = blueprint.source.config("processor_config.json")?.get("feature_extractor")?;
        let front_end = blueprint.source.config("preprocessor_config.json")?;
        let front_end = front_end.with_defaults(combined.unwrap_or(serde_json::json!({})))?;
        front_end.require_defaults(serde_json::json!({
            "sampling_rate": Self::SAMPLE_RATE, "n_fft": mel::WINDOW, "hop_length": mel::HOP, "dither": 0,
        }))?;
        let model = Network::new(config)?;
        let embedding = &model.decoder.embed_tokens;
        Ok(Self {
            proj_out: if config.get("tie_word_embeddings")?.unwrap_or(true) {
                embedding.share()
            } else {
                embedding.copy()?
            },
            model,
            start_token: config.get("decoder_start_token_id")?.unwrap_or(0),
            pad_token: config.get("pad_token_id")?.unwrap_or(0),
            defaults: Defaults::of(blueprint.source, config)?,
            origin: blueprint.origin(&NAMES, "WhisperForConditionalGeneration")?,
        })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl Whisper {
    /// The samples per second that it takes.
    pub const SAMPLE_RATE: u32 = 16_000;

    /// The log-mel spectrogram `[.., mels, frames]` of samples `[.., T]`. They are padded to the model's window, which is
    /// 30 seconds, and more are an error.
    #[doc(alias("WhisperFeatureExtractor"))]
    pub fn log_mel(&self, samples: &Tensor) -> Result<Tensor> {
        let window = self.window()?;
        let count = samples.size(-1)?;
        ensure!(count <= window, Shape, "log_mel", "there are {count} samples, but the model takes {window} at a time");
        mel::log_mel(&samples.to(DType::F32)?.pad([0, window - count])?, self.model.encoder.mels()?)
    }

    /// The logits `[N, T, vocabulary]` of the token after each of the `decoder_tokens` `[N, T]`, for spectrograms
    /// `[N, mels, frames]`.
    pub fn forward(&self, spectrograms: &Tensor, decoder_tokens: &Tensor) -> Result<Tensor> {
        self.model
            .decoder
            .forward(decoder_tokens, &spectrograms.apply(&self.model.encoder)?, None)?
            .apply(&self.proj_out)
    }

    /// The mean cross-entropy of the `labels` `[N, T]`, in which -100 is passed over. They begin after the start token.
    pub fn loss(&self, spectrograms: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let decoder_tokens = shifted_right(labels, self.start_token, self.pad_token)?;
        let features = self.model.decoder.forward(&decoder_tokens, &spectrograms.apply(&self.model.encoder)?, None)?;
        vocabulary_loss(&self.proj_out, &features, labels)
    }

    /// The text of speech `[T]` of any length, at the [`SAMPLE_RATE`](Self::SAMPLE_RATE). What is longer than the model's
    /// window is cut at quiet moments, and each part is written down by itself.
    pub fn transcribe(&self, samples: &Tensor) -> Result<String> {
        self.transcribe_with(samples, |o| o)
    }

    /// [`transcribe`](Self::transcribe) in a given language, or into English.
    pub fn transcribe_with(
        &self,
        samples: &Tensor,
        options: impl FnOnce(TranscribeOptions) -> TranscribeOptions,
    ) -> Result<String> {
        ensure!(
            samples.dim() == 1,
            Shape,
            "transcribe",
            "expected one channel [T], but the shape is {:?}",
            samples.shape()
        );
        let options = options(Default::default());
        let mut prompt = None;
        let mut text = String::new();
        for part in mel::cut_at_pauses(samples, self.window()?)? {
            let memory = no_grad(|| self.log_mel(&part)?.unsqueeze(0)?.apply(&self.model.encoder))?;
            let prompt = match &prompt {
                Some(known) => known,
                None => prompt.insert(self.prompt(&memory, &options)?),
            };
            text += &self.tokenizer()?.decode(&self.write(memory, prompt, options.generation.clone())?[0])?;
        }
        Ok(text.trim().to_owned())
    }

    /// The tokens that follow a `prompt` of the decoder, for each of the `spectrograms`.
    pub fn generate(
        &self,
        spectrograms: &Tensor,
        prompt: &[i64],
        options: impl FnOnce(GenerateOptions) -> GenerateOptions,
    ) -> Result<Vec<Vec<i64>>> {
        self.write(no_grad(|| spectrograms.apply(&self.model.encoder))?, prompt, options(Default::default()))
    }

    fn write(&self, memory: Tensor, prompt: &[i64], options: GenerateOptions) -> Result<Vec<Vec<i64>>> {
        let rows = memory.size(0)?;
        let settings = Settings::new(options, &self.defaults, prompt.len(), self.model.decoder.positions()?)?;
        let pending = Tensor::new(prompt)?.expand((rows, -1))?;
        let stepper = Writing { model: self, memory, caches: Default::default() };
        Decoding::new(stepper, settings, vec![prompt.to_vec(); rows], pending).finish(rows)
    }

    /// The samples that it takes at a time.
    fn window(&self) -> Result<usize> {
        Ok(self.model.encoder.frames()? * mel::HOP)
    }

    fn prompt(&self, memory: &Tensor, options: &TranscribeOptions) -> Result<Vec<i64>> {
        let rest = prompt::after_start(&self.defaults.0, options, |languages| self.likeliest(memory, languages))?;
        Ok([vec![self.start_token], rest].concat())
    }

    /// Which of some `tokens` the decoder would write first.
    fn likeliest(&self, memory: &Tensor, tokens: Vec<i64>) -> Result<i64> {
        let mut stepper = Writing { model: self, memory: memory.clone(), caches: Default::default() };
        let logits = no_grad(|| stepper.step(&Tensor::new([[self.start_token]])?))?.to(Device::cpu())?;
        let tokens = Tensor::new(tokens)?;
        tokens.take(logits.take(&tokens)?.argmax(0)?)?.item()
    }
}

struct Writing<'a> {
    model: &'a Whisper,
    memory: Tensor,
    /// For the attention on the decoder's own tokens, and for that on the memory.
    caches: [Cache; 2],
}

impl Stepper for Writing<'_> {
    fn step(&mut self, tokens: &Tensor) -> Result<Tensor> {
        let features = self.model.model.decoder.forward(tokens, &self.memory, Some(&mut self.caches))?;
        features.select(1, -1)?.apply(&self.model.proj_out)
    }

    fn select_rows(&mut self, rows: &Tensor) -> Result<()> {
        // The memory is not read again, since its keys and values are cached.
        self.caches.iter_mut().try_for_each(|cache| cache.select_rows(rows))
    }
}
