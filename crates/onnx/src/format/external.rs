//! Tensors whose bytes lie in files beside the model.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use tapegrad_tensor::{Result, bail};

use super::{proto, refuse, require};

/// The folder of a model, which is all that its external data may come from.
pub(crate) struct Folder {
    /// The model's own path. It is `None` for a model that was given as bytes.
    model: Option<PathBuf>,
    /// How many bytes have been read from each file.
    read: HashMap<PathBuf, u64>,
}

impl Folder {
    pub(crate) fn of(model: Option<&Path>) -> Self {
        Self { model: model.map(Path::to_owned), read: HashMap::new() }
    }

    /// Opens the data of a tensor that needs `len` bytes, at their start.
    pub(super) fn open(&mut self, entries: &[proto::Entry], len: usize) -> Result<impl Read + use<>> {
        /// Tensors may share bytes, as tied weights do, but a small file must not stand for any number of them.
        const MOST_REPEATS: u64 = 20;

        let value = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key| value(key).map(|text| text.parse::<u64>().or_else(|_| refuse!("its {key} is {text:.40}")));
        let Some(location) = value("location") else { refuse!("its external data has no location") };
        let path = self.resolve(location)?;
        let offset = number("offset").transpose()?.unwrap_or(0);
        let len = len as u64;
        let stated = number("length").transpose()?.unwrap_or(len);
        require!(stated == len, "its shape needs {len} bytes, but its external data has {stated}");

        let mut file = File::open(&path)?;
        let size = file.metadata()?.len();
        require!(offset <= size && len <= size - offset, "{location:?} ends at byte {size}, before its data does");
        let read = self.read.entry(path).or_default();
        *read += len;
        require!(*read <= size.saturating_mul(MOST_REPEATS), "the tensors read {location:?} over {MOST_REPEATS} times");
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    /// A link may lead only into the model's folder, or into that of the file which the model's own path links to.
    /// Hugging Face's cache holds both files that way.
    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = &self.model else {
            refuse!("its data is in the file {location:?}, so load the model by its path")
        };
        let is_plain =
            Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        require!(is_plain, "its external data {location:?} lies outside the model's folder");
        let folder = fs::canonicalize(std::path::absolute(model)?.with_file_name(""))?;
        let path = fs::canonicalize(folder.join(location)).or_else(|cause| bail!(Io, "", "{location:?}: {cause}"))?;
        let is_inside = path.starts_with(folder) || path.parent() == fs::canonicalize(model)?.parent();
        require!(is_inside, "its external data {location:?} is a link that leads outside the model's folder");
        require!(path.is_file(), "its external data {location:?} is not a regular file");
        Ok(path)
    }
}
