//! Loading and saving models as `transformers` and PEFT keep them.
//!
//! A model is built on the meta device from its configuration. Its tensors are then read one at a time, and converted or
//! quantized on the way, so loading takes little more memory than the model.

mod adapter;
mod config;
mod fill;
mod gguf;
#[cfg(feature = "hub")]
mod hub;
mod names;
mod save;
mod source;
mod weights;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tapegrad_tensor::{QFormat, Setting};

use crate::Tokenizer;
use crate::prelude::*;
pub(crate) use config::Config;
pub(crate) use gguf::GgufMetadata;
pub(crate) use names::Names;
pub(crate) use save::{PREPROCESSING, pretty};
pub(crate) use source::Source;
pub use source::model_file;
pub(crate) use weights::Weights;

/// The options of [`Pretrained::from_pretrained_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    device: Device,
    dtype: Option<DType>,
    quantize: Option<QFormat>,
    labels: Option<Vec<String>>,
    revision: Option<String>,
}

impl LoadOptions {
    /// The device of the weights. The default is the CPU.
    pub fn device(self, device: impl Setting<Device>) -> Self {
        Self { device: device.into_setting(), ..self }
    }

    /// The dtype of the weights that are not quantized, and so of the computation. The default is f32, whatever the file
    /// holds.
    pub fn dtype(self, dtype: impl Setting<Option<DType>>) -> Self {
        Self { dtype: dtype.into_setting(), ..self }
    }

    /// The format that each linear layer is kept in, such as `Q8_0` or `F16`. A GGUF file's layers keep theirs without it.
    pub fn quantize(self, format: impl Setting<Option<QFormat>>) -> Self {
        Self { quantize: format.into_setting(), ..self }
    }

    /// Gives a classifier a new head for these classes, with random weights, to be fine-tuned.
    #[doc(alias("num_labels"))]
    pub fn labels(self, labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { labels: Some(labels.into_iter().map(Into::into).collect()), ..self }
    }

    /// The branch, tag or commit of a model on the hub. The default is `main`.
    pub fn revision(self, revision: impl Into<String>) -> Self {
        Self { revision: Some(revision.into()), ..self }
    }
}

/// What a model keeps of the files that it came from.
pub struct Origin {
    pub(crate) source: Source,
    pub(crate) config: Config,
    pub(crate) names: &'static Names,
    /// The name of its class in `transformers`.
    pub(crate) class: String,
    pub(crate) labels: Vec<String>,
    /// The parameters of a new head, which are in none of the files. They are known once the weights are read.
    new_paths: OnceLock<HashSet<String>>,
    tokenizer: OnceLock<Tokenizer>,
}

/// What an architecture is built from.
pub struct Blueprint<'a> {
    pub(crate) source: &'a Source,
    pub(crate) config: &'a mut Config,
    pub(crate) weights: &'a mut Weights,
}

impl Blueprint<'_> {
    /// The origin of a model that has these `names`, and is of this `class` in `transformers`.
    pub(crate) fn origin(&self, names: &'static Names, class: impl Into<String>) -> Result<Arc<Origin>> {
        Ok(Arc::new(Origin {
            source: self.source.clone(),
            config: self.config.clone(),
            names,
            class: class.into(),
            labels: self.config.labels()?,
            new_paths: OnceLock::new(),
            tokenizer: OnceLock::new(),
        }))
    }
}

/// What differs between the types of models. No other crate can name it, which seals [`Pretrained`].
pub trait Task: Module + Sized + 'static {
    /// The model without its weights.
    fn build(blueprint: Blueprint<'_>) -> Result<Self>;

    /// Where it came from.
    fn origin(&self) -> &Origin;
}

/// A model that is loaded from, and saved as, the files of `transformers`.
pub trait Pretrained: Task {
    /// Loads a model in f32 on the CPU, in evaluation mode. `model` is a folder, a GGUF file, or with the feature `hub`
    /// a name such as `google/flan-t5-small` or `OWNER/NAME/FILE.gguf`.
    ///
    /// An option in its configuration that would change the results, but that is not implemented, is an error.
    #[track_caller]
    fn from_pretrained(model: impl AsRef<Path>) -> Result<Self> {
        Self::from_pretrained_with(model, |o| o)
    }

    /// [`from_pretrained`](Self::from_pretrained) on a device, in a dtype, quantized, or with a new head.
    #[track_caller]
    fn from_pretrained_with(model: impl AsRef<Path>, options: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<Self> {
        let model = model.as_ref();
        tapegrad_io::about_file("from_pretrained", model, || load(model, options(Default::default())))
    }

    /// Writes a folder that `from_pretrained` and `transformers` load, with the tokenizer and the other settings.
    /// Quantized weights are written as the floats that they stand for. Adapters must be merged first.
    #[track_caller]
    fn save_pretrained(&self, folder: impl AsRef<Path>) -> Result<()> {
        tapegrad_io::about_file("save_pretrained", folder.as_ref(), || save::save(self, self.origin(), folder.as_ref()))
    }

    /// Writes the LoRA adapters into a folder that PEFT loads, with a new head and any other layers that are not
    /// frozen.
    #[track_caller]
    fn save_adapter(&self, folder: impl AsRef<Path>) -> Result<()> {
        tapegrad_io::about_file("save_adapter", folder.as_ref(), || adapter::save(self, folder.as_ref()))
    }

    /// Freezes the model and adds the LoRA adapters that PEFT or [`save_adapter`](Self::save_adapter) has written.
    /// `adapter` is a folder or a name on the hub. After an error the model is as it was.
    #[track_caller]
    fn load_adapter(&mut self, adapter: impl AsRef<Path>) -> Result<()> {
        *self = tapegrad_io::about_file("load_adapter", adapter.as_ref(), || adapter::loaded(self, adapter.as_ref()))?;
        Ok(())
    }

    /// The model's tokenizer, which is read when it is first asked for.
    #[track_caller]
    fn tokenizer(&self) -> Result<&Tokenizer> {
        let origin = self.origin();
        if let Some(tokenizer) = origin.tokenizer.get() {
            return Ok(tokenizer);
        }
        let tokenizer = Tokenizer::of(&origin.source)?;
        Ok(origin.tokenizer.get_or_init(|| tokenizer))
    }

    /// The name of each class of a classifier.
    #[doc(alias("id2label"))]
    fn labels(&self) -> &[String] {
        &self.origin().labels
    }
}

impl<M: Task> Pretrained for M {}

fn load<M: Task>(model: &Path, options: LoadOptions) -> Result<M> {
    let (source, mut config, mut weights) = Source::open_with_weights(model, options.revision.clone())?;
    if let Some(labels) = &options.labels {
        config.set_labels(labels)?;
    }
    let blueprint = Blueprint { source: &source, config: &mut config, weights: &mut weights };
    let mut model = nn::build_with(|o| o.device(Device::meta()).dtype(DType::F32).init(false), || M::build(blueprint))?;
    let names = model.origin().names;
    let new_paths = fill::fill(&mut model, names, weights, &options)?;
    model.origin().new_paths.get_or_init(|| new_paths);
    model.eval();
    Ok(model)
}

/// The device and the dtype that a model computes in, which are those of any of its norms' weights.
pub(crate) fn placement(weight: &Option<Param>) -> Result<(Device, DType)> {
    let weight = weight.as_ref().expect("the norms of these models have weights").tensor()?;
    Ok((weight.device(), weight.dtype()))
}
