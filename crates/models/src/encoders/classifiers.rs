//! The heads that label a text or each of its tokens.

use std::ops::Range;
use std::sync::Arc;

use super::bert::{Bert, Family, Settings, Wanted};
use super::in_batches;
use crate::blocks::linear;
use crate::loading::{Blueprint, Origin, Task};
use crate::prelude::*;
use crate::{EncodeOptions, Pretrained, TextBatch};

/// BERT, RoBERTa or DistilBERT with a head that classifies a text or a pair of texts, or scores a pair.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let model = TextClassifier::from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")?;
/// let ranking = model.rerank("How many live in Berlin?", ["Berlin has a zoo.", "Berlin has 3.7 million people."])?;
/// assert_eq!(ranking[0].0, 1);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForSequenceClassification", "CrossEncoder"))]
#[derive(Module)]
pub struct TextClassifier {
    bert: Bert,
    #[module(flatten)]
    head: Head,
    dropout: nn::Dropout,
    #[module(skip)]
    origin: Arc<Origin>,
}

#[derive(Module)]
enum Head {
    Bert { classifier: Projection },
    Roberta { classifier: TwoLayers },
    Distilbert { pre_classifier: Projection, classifier: Projection },
}

#[derive(Module)]
struct TwoLayers {
    dense: Projection,
    out_proj: Projection,
}

fn head_dropout(blueprint: &Blueprint<'_>, key: &str, settings: &Settings) -> Result<nn::Dropout> {
    nn::Dropout::new(blueprint.config.get(key)?.unwrap_or(settings.hidden_dropout_prob))
}

impl Task for TextClassifier {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        let family = Family::of(blueprint.config)?;
        let settings = Settings::of(blueprint.config)?;
        let origin = blueprint.origin(family.names(), family.class("ForSequenceClassification"))?;
        let width = settings.hidden_size;
        let logits = linear(width, origin.labels.len(), true)?;
        let (head, dropout) = match family {
            Family::Bert => (Head::Bert { classifier: logits }, "classifier_dropout"),
            Family::Distilbert => (
                Head::Distilbert { pre_classifier: linear(width, width, true)?, classifier: logits },
                "seq_classif_dropout",
            ),
            _ => (
                Head::Roberta { classifier: TwoLayers { dense: linear(width, width, true)?, out_proj: logits } },
                "classifier_dropout",
            ),
        };
        let bert = Bert::new(&settings, family, family == Family::Bert)?;
        Ok(Self { bert, head, dropout: head_dropout(&blueprint, dropout, &settings)?, origin })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl TextClassifier {
    /// The logits `[N, classes]`.
    pub fn forward(&self, batch: &TextBatch) -> Result<Tensor> {
        let mut first = self.bert.forward(batch, Wanted::First)?.select(1, 0)?;
        if let Some(pooler) = &self.bert.pooler {
            first = first.apply(&pooler.dense)?.tanh()?;
        }
        let dropout = &self.dropout;
        match &self.head {
            Head::Bert { classifier } => first.apply(dropout)?.apply(classifier),
            Head::Roberta { classifier } => {
                first.apply(dropout)?.apply(&classifier.dense)?.tanh()?.apply(dropout)?.apply(&classifier.out_proj)
            }
            Head::Distilbert { pre_classifier, classifier } => {
                first.apply(pre_classifier)?.relu()?.apply(dropout)?.apply(classifier)
            }
        }
    }

    /// The logits `[N, classes]` of any number of texts, without gradients. A text that is too long is an error.
    pub fn classify(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        let tokenizer = self.tokenizer()?;
        let encodings = texts.into_iter().map(|text| tokenizer.encoding(text.as_ref(), None, &Default::default()));
        in_batches(tokenizer, encodings.collect::<Result<_>>()?, |batch| self.forward(batch))
    }

    /// The position and the score of each passage, the most relevant to `query` first. The model must have one label. As in
    /// `sentence-transformers`, a pair that is too long is cut off.
    pub fn rerank(
        &self,
        query: &str,
        passages: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<(usize, f32)>> {
        let count = self.labels().len();
        ensure!(count == 1, Argument, "rerank", "the model gives {count} logits, and not one score");
        let tokenizer = self.tokenizer()?;
        let options = EncodeOptions::default().max_length(self.bert.max_length()?);
        let encodings = passages.into_iter().map(|passage| tokenizer.encoding(query, Some(passage.as_ref()), &options));
        let scores = in_batches(tokenizer, encodings.collect::<Result<_>>()?, |batch| self.forward(batch))?;
        let mut ranking: Vec<_> = scores.to_vec::<f32>()?.into_iter().enumerate().collect();
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranking)
    }
}

/// BERT, RoBERTa or DistilBERT with a head that labels each token, for example as part of a name.
///
/// ```no_run
/// # use {tapegrad_models::*, tapegrad_tensor::*};
/// let text = "Ada lives in London.";
/// for token in TokenClassifier::from_pretrained("dslim/bert-base-NER")?.label(text)? {
///     println!("{}: {}", &text[token.span], token.label);
/// }
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("AutoModelForTokenClassification"))]
#[derive(Module)]
pub struct TokenClassifier {
    bert: Bert,
    dropout: nn::Dropout,
    classifier: Projection,
    #[module(skip)]
    origin: Arc<Origin>,
}

/// What [`TokenClassifier::label`] says of one token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TokenLabel {
    /// Its bytes in the text.
    pub span: Range<usize>,
    /// The likeliest label.
    pub label: String,
    /// That label's probability.
    pub score: f32,
}

impl Task for TokenClassifier {
    fn build(blueprint: Blueprint<'_>) -> Result<Self> {
        let family = Family::of(blueprint.config)?;
        let settings = Settings::of(blueprint.config)?;
        let origin = blueprint.origin(family.names(), family.class("ForTokenClassification"))?;
        Ok(Self {
            bert: Bert::new(&settings, family, false)?,
            dropout: head_dropout(&blueprint, "classifier_dropout", &settings)?,
            classifier: linear(settings.hidden_size, origin.labels.len(), true)?,
            origin,
        })
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl TokenClassifier {
    /// The logits `[N, T, classes]`.
    pub fn forward(&self, batch: &TextBatch) -> Result<Tensor> {
        self.bert.forward(batch, Wanted::All)?.apply(&self.dropout)?.apply(&self.classifier)
    }

    /// The label of each token of a text, without the special ones.
    pub fn label(&self, text: &str) -> Result<Vec<TokenLabel>> {
        let tokenizer = self.tokenizer()?;
        let encoding = tokenizer.encoding(text, None, &Default::default())?;
        let best =
            no_grad(|| self.forward(&tokenizer.batch(std::slice::from_ref(&encoding))?))?.softmax(-1)?.max(-1)?;
        let guesses = best.indices.to_vec::<i64>()?.into_iter().zip(best.values.to_vec::<f32>()?);
        let mut labels = Vec::new();
        for (position, (class, score)) in guesses.enumerate() {
            let (start, end) = encoding.get_offsets()[position];
            if encoding.get_special_tokens_mask()[position] == 0 {
                labels.push(TokenLabel { span: start..end, label: self.labels()[class as usize].clone(), score });
            }
        }
        Ok(labels)
    }
}
