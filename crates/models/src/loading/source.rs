//! Where a model's files are.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tapegrad_io::{USUAL_NAMES, about_file};
use tapegrad_tensor::{Error, ErrorKind};

use super::{Config, GgufMetadata, Weights, gguf};
use crate::prelude::*;

/// The path of one file of a `model`, which is a folder or, with the feature `hub`, a name such as `OWNER/NAME`.
///
/// A download goes into Hugging Face's own cache, and follows `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and
/// `HF_HUB_OFFLINE`.
#[doc(alias("hf_hub_download"))]
#[track_caller]
pub fn model_file(model: impl AsRef<Path>, file: &str) -> Result<PathBuf> {
    about_file("model_file", model.as_ref(), || Source::of_files(model.as_ref(), None)?.required(file))
}

#[derive(Clone)]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub {
        name: String,
        revision: Option<String>,
    },
    /// A file, whose metadata stands for all others.
    Gguf(PathBuf, Arc<GgufMetadata>),
}

impl Source {
    /// A folder or a model on the hub.
    pub(crate) fn of_files(model: &Path, revision: Option<String>) -> Result<Self> {
        if model.is_dir() {
            // A tokenizer is read later, when the program may be in another directory.
            return Ok(Self::Folder(std::path::absolute(model)?));
        }
        ensure!(!model.exists(), Argument, "", "it is a file, but not a GGUF file; give the folder of the model");
        match model.to_str().filter(|name| name.split('/').count() <= 2 && is_made_of_names(name)) {
            Some(name) => Ok(Self::Hub { name: name.into(), revision }),
            None => bail!(Io, "", "there is no such folder, and it is no name of the form OWNER/NAME"),
        }
    }

    /// Any source, without reading its tensors.
    pub(crate) fn open(model: &Path) -> Result<Self> {
        match gguf_file(model, None)? {
            Some(path) => Ok(Self::Gguf(model.into(), gguf::read_metadata(&path)?.into())),
            None => Self::of_files(model, None),
        }
    }

    pub(super) fn open_with_weights(model: &Path, revision: Option<String>) -> Result<(Self, Config, Weights)> {
        if let Some(path) = gguf_file(model, revision.clone())? {
            let (metadata, config, weights) = gguf::read(&path)?;
            return Ok((Self::Gguf(model.into(), metadata.into()), config, weights));
        }
        let source = Self::of_files(model, revision)?;
        let config = source.required_config("config.json")?;
        for name in USUAL_NAMES {
            if let Some(path) = source.file(name)? {
                source.fetch_shards(name)?;
                return Ok((source, config, Weights::open(&path)?));
            }
        }
        bail!(Io, "", "it has none of {}", USUAL_NAMES.join(", "))
    }

    /// Makes sure that the shards lie beside their `index`, if that is one.
    fn fetch_shards(&self, index: &str) -> Result<()> {
        if index.ends_with(".json") {
            let places =
                self.required_config(index)?.get::<std::collections::BTreeMap<String, String>>("weight_map")?;
            let shards: std::collections::BTreeSet<_> = places.into_iter().flatten().map(|(_, shard)| shard).collect();
            shards.iter().try_for_each(|shard| self.required(shard).map(drop))?;
        }
        Ok(())
    }

    /// The path of a file, if the model has it.
    pub(crate) fn file(&self, file: &str) -> Result<Option<PathBuf>> {
        ensure!(is_made_of_names(file), Format, "", "{file:?} is no name of a file inside a model's folder");
        match self {
            Self::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Self::Hub { name, revision } => download(name, revision.as_deref(), file),
            Self::Gguf(..) => Ok(None),
        }
    }

    pub(crate) fn required(&self, file: &str) -> Result<PathBuf> {
        self.file(file)?.ok_or_else(|| Error::new(ErrorKind::Io, "", format!("it has no {file}")))
    }

    /// The contents of a JSON file, if the model has it.
    pub(crate) fn json(&self, file: &str) -> Result<Option<Value>> {
        let Some(path) = self.file(file)? else { return Ok(None) };
        serde_json::from_slice(&fs::read(path)?)
            .map_err(|error| Error::new(ErrorKind::Format, "", format!("{file}: {error}")))
    }

    /// The settings in a file, which are none if the model lacks it.
    pub(crate) fn config(&self, file: &str) -> Result<Config> {
        Config::new(file, self.json(file)?.unwrap_or(json!({})))
    }

    pub(crate) fn required_config(&self, file: &str) -> Result<Config> {
        let Some(values) = self.json(file)? else { bail!(Io, "", "it has no {file}") };
        Config::new(file, values)
    }

    /// What the user called it.
    pub(crate) fn name(&self) -> &Path {
        match self {
            Self::Folder(path) | Self::Gguf(path, _) => path,
            Self::Hub { name, .. } => name.as_ref(),
        }
    }
}

/// Whether it is plain names with slashes between them, which can lead neither out of a folder nor to another address.
fn is_made_of_names(path: &str) -> bool {
    let is_name = |name: &str| !name.starts_with('.') && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    path.split('/').all(|name| !name.is_empty() && is_name(name))
}

/// The file, if `model` names one in GGUF: here, or as `OWNER/NAME/FILE` on the hub.
fn gguf_file(model: &Path, revision: Option<String>) -> Result<Option<PathBuf>> {
    if !model.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) || model.is_dir() {
        return Ok(None);
    }
    match model.to_str().unwrap_or_default().splitn(3, '/').collect::<Vec<_>>()[..] {
        [owner, name, file] if !model.exists() && is_made_of_names(owner) && !Path::new(owner).exists() => {
            Source::of_files(format!("{owner}/{name}").as_ref(), revision)?.required(file).map(Some)
        }
        _ => Ok(Some(model.into())),
    }
}

#[cfg(feature = "hub")]
use super::hub::download;

#[cfg(not(feature = "hub"))]
fn download(_: &str, _: Option<&str>, _: &str) -> Result<Option<PathBuf>> {
    bail!(Io, "", "there is no such folder, and downloading it would need tapegrad's feature `hub`")
}
