//! One vector for a text, as `sentence-transformers` makes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;
use tapegrad_tensor::Keep;

use super::bert::{Bert, Family, Settings, Wanted};
use super::in_batches;
use crate::loading::{Blueprint, Origin, Source, Task};
use crate::prelude::*;
use crate::{EncodeOptions, Pretrained, TextBatch};

/// BERT, RoBERTa or DistilBERT without a head. It pools and normalises as the model's files of `sentence-transformers`
/// say, and without those takes the mean of the tokens.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let model = SentenceEmbedder::from_pretrained("sentence-transformers/all-MiniLM-L6-v2")?;
/// let vectors = model.embed(["A cat sleeps.", "A kitten naps.", "Taxes are due."])?;
/// println!("{}", vectors.matmul(vectors.t()?)?);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModel", "SentenceTransformer"))]
#[derive(Module)]
pub struct SentenceEmbedder {
    #[module(flatten)]
    body: Bert,
    #[module(skip)]
    recipe: Recipe,
    #[module(skip)]
    origin: Arc<Origin>,
}

/// What is done around the encoder.
#[derive(Clone)]
struct Recipe {
    /// What is put before each text.
    prompt: String,
    /// Where the vectors are cut off.
    most_features: Option<usize>,
    lowercases: bool,
    max_length: Option<usize>,
    pooling: Pooling,
    normalises: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pooling {
    Cls,
    Mean,
    Max,
}

/// An entry of `modules.json`.
#[derive(Deserialize)]
struct Step {
    path: String,
    r#type: String,
}

impl Recipe {
    fn of(source: &Source) -> Result<Self> {
        let own = source.config("sentence_bert_config.json")?;
        let lowercases = own.get("do_lower_case")?.unwrap_or(false);
        let general = source.config("config_sentence_transformers.json")?;
        let prompts: BTreeMap<String, String> = general.get("prompts")?.unwrap_or_default();
        let prompt = general.get::<String>("default_prompt_name")?.and_then(|name| prompts.get(&name).cloned());
        // A tokenizer without a limit has 1e30 here.
        let tokenizer_limit = source.config("tokenizer_config.json")?.get::<f64>("model_max_length")?;
        let max_length = own.get("max_seq_length")?.or(tokenizer_limit.map(|limit| limit as usize));
        let mut recipe = Self {
            prompt: prompt.unwrap_or_default(),
            most_features: general.get("truncate_dim")?,
            lowercases,
            max_length,
            pooling: Pooling::Mean,
            normalises: false,
        };
        let steps = source.json("modules.json")?.unwrap_or(json!([]));
        let Ok(steps) = Vec::<Step>::deserialize(steps) else {
            bail!(Format, "", "modules.json is no list of modules")
        };
        for step in steps {
            match step.r#type.rsplit('.').next() {
                Some("Transformer") => {}
                Some("Pooling") => recipe.pooling = pooling(source, &step.path, &recipe.prompt)?,
                Some("Normalize") => recipe.normalises = true,
                _ => bail!(Format, "", "modules.json has a {}, which is not implemented", step.r#type),
            }
        }
        Ok(recipe)
    }
}

fn pooling(source: &Source, folder: &str, prompt: &str) -> Result<Pooling> {
    let config = source.required_config(&format!("{folder}/config.json"))?;
    if !prompt.is_empty() {
        config.require_defaults(json!({"include_prompt": true}))?;
    }
    if let Some(pooling) = config.get("pooling_mode")? {
        return Ok(pooling);
    }
    let chosen = config
        .values
        .iter()
        .filter(|(_, is_on)| **is_on == true)
        .filter_map(|(key, _)| key.strip_prefix("pooling_mode_"));
    match &chosen.collect::<Vec<_>>()[..] {
        ["cls_token"] => Ok(Pooling::Cls),
        ["mean_tokens"] => Ok(Pooling::Mean),
        ["max_tokens"] => Ok(Pooling::Max),
        modes => Err(config.fault(format_args!("the pooling is {modes:?}, which is not implemented"))),
    }
}

impl Task for SentenceEmbedder {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        let family = Family::of(blueprint.config)?;
        // The pooler is not used, but is kept so that a saved model is whole.
        let has_pooler = blueprint.weights.keys().any(|key| key.contains("pooler."));
        Ok(Self {
            body: Bert::new(&Settings::of(blueprint.config)?, family, has_pooler)?,
            recipe: Recipe::of(blueprint.source)?,
            origin: blueprint.origin(family.names(), family.class("Model"))?,
        })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl SentenceEmbedder {
    /// The vector of each text, `[N, width]`, without gradients. As in `sentence-transformers`, only the first
    /// [`max_length`](Self::max_length) tokens of a text count, and the model's default prompt and `truncate_dim`
    /// apply.
    pub fn embed(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        let tokenizer = self.tokenizer()?;
        let options = EncodeOptions::default().max_length(self.max_length()?);
        let encode = |text: &str| match self.recipe.lowercases {
            true => tokenizer.encoding(&text.trim().to_lowercase(), None, &options),
            false => tokenizer.encoding(text.trim(), None, &options),
        };
        let encodings = texts.into_iter().map(|text| encode(&format!("{}{}", self.recipe.prompt, text.as_ref())));
        let vectors = in_batches(tokenizer, encodings.collect::<Result<_>>()?, |batch| self.forward(batch))?;
        vectors.narrow(1, 0, vectors.size(1)?.min(self.recipe.most_features.unwrap_or(usize::MAX)))
    }

    /// The most tokens of a text that the model is meant to see.
    pub fn max_length(&self) -> Result<usize> {
        Ok(self.body.max_length()?.min(self.recipe.max_length.unwrap_or(usize::MAX)))
    }

    /// The vector of each row, `[N, width]`.
    pub fn forward(&self, batch: &TextBatch) -> Result<Tensor> {
        let wanted = if matches!(self.recipe.pooling, Pooling::Cls) { Wanted::First } else { Wanted::Unpadded };
        let features = self.body.forward(batch, wanted)?;
        let is_padding = batch.attention_mask.to(features.device())?.eq(0)?.unsqueeze(-1)?;
        let pooled = match self.recipe.pooling {
            Pooling::Cls => features.select(1, 0)?,
            Pooling::Mean => {
                let counts = is_padding.logical_not()?.sum(Keep(1))?.clamp_min(1)?;
                features.masked_fill(&is_padding, 0)?.div(counts)?.sum(1)?
            }
            Pooling::Max => features.masked_fill(&is_padding, f64::NEG_INFINITY)?.amax(1)?,
        };
        if self.recipe.normalises { pooled.normalize() } else { Ok(pooled) }
    }

    /// The last layer's features of each token, `[N, T, width]`.
    #[doc(alias("last_hidden_state"))]
    pub fn token_features(&self, batch: &TextBatch) -> Result<Tensor> {
        self.body.forward(batch, Wanted::All)
    }
}
