//! Running a model on the inputs that `scripts/record_models.py` has given to `transformers`.

use std::path::Path;

use tapegrad_autograd::{Autograd, no_grad};
use tapegrad_models::*;
use tapegrad_nn::{Forward, Module};
use tapegrad_optim::{Optimizer, SGD};
use tapegrad_tensor::{Device, Result, Tensor, Tree, bail, tree};

/// How many tokens are generated, and how many steps are trained.
const NEW_TOKENS: usize = 12;
const STEPS: usize = 5;

/// A model of any task.
#[derive(Module)]
#[allow(clippy::large_enum_variant, reason = "a run has only one")]
pub(crate) enum Model {
    Causal(CausalLm),
    Embedding(SentenceEmbedder),
    Text(TextClassifier),
    Token(TokenClassifier),
    T5(T5),
    Whisper(Whisper),
    Image(ImageClassifier),
}

/// The inputs and the results of one model in `transformers`.
pub(crate) struct Recording {
    pub(crate) task: String,
    pub(crate) tensors: Tree,
}

impl Recording {
    pub(crate) fn load(path: &Path, device: &Device) -> Result<Self> {
        let task = tapegrad_io::load_metadata(path)?.remove("task").unwrap_or_default();
        Ok(Self { task, tensors: tapegrad_io::load(path)?.to(device)? })
    }

    pub(crate) fn model(&self, folder: &Path, options: LoadOptions) -> Result<Model> {
        let options = |_| options;
        Ok(match &*self.task {
            "causal" => Model::Causal(Pretrained::from_pretrained_with(folder, options)?),
            "embedding" => Model::Embedding(Pretrained::from_pretrained_with(folder, options)?),
            "text" => Model::Text(Pretrained::from_pretrained_with(folder, options)?),
            "token" => Model::Token(Pretrained::from_pretrained_with(folder, options)?),
            "t5" => Model::T5(Pretrained::from_pretrained_with(folder, options)?),
            "whisper" => Model::Whisper(Pretrained::from_pretrained_with(folder, options)?),
            "image" => Model::Image(Pretrained::from_pretrained_with(folder, options)?),
            task => bail!(Format, "", "there is no task {task:?}"),
        })
    }

    pub(crate) fn get(&self, name: &str) -> Result<Tensor> {
        Ok(self.tensors.leaf(name)?.clone())
    }

    fn batch(&self) -> Result<TextBatch> {
        let mut batch = TextBatch::new(self.get("input_ids")?, self.get("attention_mask")?)?;
        batch.token_type_ids = self.get("token_type_ids").unwrap_or(batch.token_type_ids);
        Ok(batch)
    }

    /// The logits, or an encoder's features. They are zero at padding.
    pub(crate) fn outputs(&self, model: &Model) -> Result<Tensor> {
        let unpadded = |outputs: Tensor| outputs.masked_fill(self.get("attention_mask")?.eq(0)?.unsqueeze(-1)?, 0);
        no_grad(|| match model {
            Model::Causal(_) | Model::Embedding(_) | Model::Token(_) => unpadded(self.forward(model)?),
            _ => self.forward(model),
        })
    }

    pub(crate) fn forward(&self, model: &Model) -> Result<Tensor> {
        match model {
            Model::Causal(model) => {
                let batch = self.batch()?;
                model.forward_with(&batch.input_ids, None, |o| o.attention_mask(batch.attention_mask))
            }
            Model::Embedding(model) => model.token_features(&self.batch()?),
            Model::Text(model) => model.forward(&self.batch()?),
            Model::Token(model) => model.forward(&self.batch()?),
            Model::T5(model) => model.forward(&self.batch()?, &self.get("labels")?),
            Model::Whisper(model) => model.forward(&model.log_mel(&self.get("samples")?)?, &self.get("labels")?),
            Model::Image(model) => model.forward(&self.get("pixel_values")?),
        }
    }

    pub(crate) fn loss(&self, model: &Model) -> Result<Tensor> {
        let labels = &self.get("labels")?;
        match model {
            Model::Causal(model) => {
                let batch = self.batch()?;
                model.loss_with(&batch.input_ids, |o| o.attention_mask(batch.attention_mask))
            }
            Model::T5(model) => model.loss(&self.batch()?, labels),
            Model::Whisper(model) => model.loss(&model.log_mel(&self.get("samples")?)?, labels),
            Model::Embedding(_) => self.forward(model)?.select(1, 0)?.mse_loss(labels),
            _ if labels.is_floating_point() => self.forward(model)?.mse_loss(labels),
            _ => self.forward(model)?.flatten(0, -2)?.cross_entropy(labels.ravel()?),
        }
    }

    /// The likeliest tokens for each row, if the model generates.
    fn greedy(&self, model: &Model) -> Result<Option<Vec<Vec<i64>>>> {
        let options = |o: GenerateOptions| o.model_defaults(false).stop_tokens(Vec::new()).max_new_tokens(NEW_TOKENS);
        Ok(Some(match model {
            Model::Causal(model) => {
                let TextBatch { input_ids, attention_mask, .. } = self.batch()?;
                let rows = input_ids.unbind(0)?.into_iter().zip(attention_mask.unbind(0)?);
                let prompts = rows.map(|(tokens, mask)| tokens.masked_select(mask.ne(0)?)?.to_vec::<i64>());
                model.generate(&prompts.collect::<Result<Vec<_>>>()?, options)?
            }
            Model::T5(model) => model.generate(&self.batch()?, options)?,
            Model::Whisper(model) => {
                model.generate(&model.log_mel(&self.get("samples")?)?, &self.get("prompt")?.to_vec()?, options)?
            }
            _ => return Ok(None),
        }))
    }

    /// The largest difference from `transformers` in each result. It fine-tunes the model, without dropout.
    pub(crate) fn differences(&self, model: &Model) -> Result<Vec<(String, f64)>> {
        let mut results = tree! { outputs: self.outputs(model)? };
        if let Some(rows) = self.greedy(model)? {
            results.insert("greedy", Tensor::from_slice(&rows.concat(), [rows.len(), NEW_TOKENS])?);
        }
        if let Model::Image(model) = model {
            results.insert("preprocessed", model.preprocess(&self.get("picture")?)?);
        }
        model.set_training(self.get("batch_statistics").is_ok());
        let mut optimizer = SGD::new_with(model.parameters(), self.get("lr")?.item()?, |o| o.momentum(0.9))?;
        let step = |_| self.loss(model).and_then(|loss| optimizer.step(&loss.backward()?).map(|()| loss.detach()));
        results.insert("losses", Tensor::stack((0..STEPS).map(step).collect::<Result<Vec<_>>>()?, 0)?);

        let difference = |(name, ours): (String, Tensor)| {
            let theirs = self.get(&name)?;
            assert_eq!(ours.shape(), theirs.shape(), "{name}");
            Ok((name, ours.to(theirs.device())?.sub(theirs)?.abs()?.amax(..)?.item()?))
        };
        results.into_iter().map(difference).collect()
    }
}
