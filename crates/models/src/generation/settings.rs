//! How tokens are chosen, and when that ends.

use serde_json::json;
use tapegrad_tensor::Generator;

use crate::loading::{Config, Source};
use crate::prelude::*;

/// The new tokens if neither the user nor the model sets a limit. The 20 of `transformers` cut off most answers.
const NEW_TOKENS: usize = 256;

options! {
    /// How a model generates. What is not set is taken from the model's `generation_config.json`.
    GenerateOptions {
        /// The most tokens to make. If the model has no limit of its own, it is 256.
        max_new_tokens: Option<usize>,
        /// Whether tokens are drawn at random. Otherwise the likeliest is taken. Setting the temperature, `top_k` or
        /// `top_p` turns it on.
        do_sample: Option<bool>,
        /// What the logits are divided by. At 0 the likeliest token is taken.
        temperature: Option<f64>,
        /// How many of the likeliest tokens can be drawn, or 0 for all. If the model has no number, it is 50.
        top_k: Option<usize>,
        /// Draws among the fewest likeliest tokens that have this probability together.
        top_p: Option<f64>,
        /// Above 1, it makes the tokens that have occurred less likely.
        repetition_penalty: Option<f64>,
        /// The tokens that end a generation, in place of the model's. They are not part of the result.
        stop_tokens: Option<Vec<i64>>,
        /// The source of the draws. The default is the thread's generator.
        generator: Option<Generator>,
        /// Whether the model's own settings for choosing tokens apply. Without them, only its stop tokens do.
        model_defaults: bool = true,
        /// Whether a quantized model may [round its activations](tapegrad_tensor::round_activations), which is faster.
        round_activations: bool = true,
    }
}

/// A model's own settings.
#[derive(Clone)]
pub(crate) struct Defaults(pub(crate) Config);

/// One token or several.
#[derive(Deserialize)]
#[serde(untagged)]
enum TokenList {
    One(i64),
    Several(Vec<i64>),
}

impl Defaults {
    /// Older models have these settings in their `config.json`.
    pub(crate) fn of(source: &Source, config: &Config) -> Result<Self> {
        let own = source.json("generation_config.json")?.map(|own| Config::new("generation_config.json", own));
        Ok(Self(
            own.transpose()?
                .unwrap_or_else(|| config.clone())
                .with_defaults(json!({"eos_token_id": config.values.get("eos_token_id")}))?,
        ))
    }

    pub(crate) fn tokens(&self, key: &str) -> Result<Vec<i64>> {
        Ok(match self.0.get(key)? {
            Some(TokenList::One(token)) => vec![token],
            Some(TokenList::Several(tokens)) => tokens,
            None => Vec::new(),
        })
    }
}

pub(crate) struct Settings {
    pub(super) max_new_tokens: usize,
    /// The most tokens that the model has positions for.
    pub(super) max_length: usize,
    pub(super) sampling: Option<Sampling>,
    pub(super) repetition_penalty: f32,
    pub(crate) stop_tokens: Vec<i64>,
    /// These are never chosen.
    pub(super) suppressed: Vec<i64>,
    /// These are not chosen as the first token.
    pub(super) suppressed_at_first: Vec<i64>,
    pub(super) rounds_activations: bool,
}

pub(super) struct Sampling {
    pub(super) temperature: f64,
    pub(super) top_k: usize,
    pub(super) top_p: f64,
    pub(super) generator: Option<Generator>,
}

impl Settings {
    /// For a model with `max_length` positions, whose longest prompt has `prompt_len` tokens.
    pub(crate) fn new(
        options: GenerateOptions,
        defaults: &Defaults,
        prompt_len: usize,
        max_length: usize,
    ) -> Result<Self> {
        let op = "generate";
        ensure!(
            prompt_len < max_length,
            Argument,
            op,
            "the prompt has {prompt_len} tokens, but the model has {max_length} positions"
        );
        let stop_tokens = options.stop_tokens.map_or_else(|| defaults.tokens("eos_token_id"), Ok)?;
        let none = Defaults(Config::new("", json!({}))?);
        let defaults = if options.model_defaults { defaults } else { &none };
        let own = &defaults.0;
        own.require_defaults(json!({
            "num_beams": 1, "penalty_alpha": 0, "min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0,
            "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1, "min_length": 0,
            "min_new_tokens": 0, "bad_words_ids": null, "forced_bos_token_id": null, "forced_eos_token_id": null,
            "sequence_bias": null, "guidance_scale": 1, "stop_strings": null, "top_h": null, "max_time": null,
            "exponential_decay_length_penalty": null, "watermarking_config": null, "num_return_sequences": 1,
        }))
        .map_err(|error| error.within("the model's defaults, which `model_defaults(false)` leaves out"))?;

        let asks_to_sample = options.temperature.is_some() || options.top_k.is_some() || options.top_p.is_some();
        let samples = options.do_sample.unwrap_or(asks_to_sample || own.get("do_sample")?.unwrap_or(false));
        let temperature = options.temperature.or(own.get("temperature")?).unwrap_or(1.0);
        let top_k = options.top_k.or(own.get("top_k")?).unwrap_or(50);
        let top_p = options.top_p.or(own.get("top_p")?).unwrap_or(1.0);
        let penalty = options.repetition_penalty.or(own.get("repetition_penalty")?).unwrap_or(1.0);
        ensure!(
            (0.0..f64::INFINITY).contains(&temperature),
            Argument,
            op,
            "the temperature must be 0 or more, but is {temperature}"
        );
        ensure!((0.0..=1.0).contains(&top_p), Argument, op, "top_p must be from 0 to 1, but is {top_p}");
        ensure!(
            penalty > 0.0 && penalty.is_finite(),
            Argument,
            op,
            "the repetition penalty must be positive, but is {penalty}"
        );

        let by_length =
            own.get::<usize>("max_length")?.and_then(|length| length.checked_sub(prompt_len + 1)).map(|rest| rest + 1);
        Ok(Self {
            max_new_tokens: options.max_new_tokens.or(own.get("max_new_tokens")?).or(by_length).unwrap_or(NEW_TOKENS),
            max_length,
            sampling: (samples && temperature > 0.0).then_some(Sampling {
                temperature,
                top_k,
                top_p,
                generator: options.generator,
            }),
            repetition_penalty: penalty as f32,
            stop_tokens,
            suppressed: defaults.tokens("suppress_tokens")?,
            rounds_activations: options.round_activations,
            suppressed_at_first: defaults.tokens("begin_suppress_tokens")?,
        })
    }
}
