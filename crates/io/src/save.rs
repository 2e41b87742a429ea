//! Saving trees as safetensors.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::{Result, Tensor, Tree};

use crate::fault::IN_MEMORY;
use crate::{about_file, safetensors, shards};

/// The options of [`save_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SaveOptions {
    metadata: BTreeMap<String, String>,
    max_shard_bytes: Option<usize>,
}

impl SaveOptions {
    /// Adds one entry of text metadata, which [`load_metadata`](crate::load_metadata) returns.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Splits the tensors over files of at most this many bytes of data, or of one larger tensor each. The path
    /// then holds their index, which other libraries expect to be called `model.safetensors.index.json`.
    pub fn max_shard_bytes(mut self, bytes: usize) -> Self {
        self.max_shard_bytes = Some(bytes);
        self
    }
}

/// Writes a tree as a safetensors file, whatever the path's extension, with dotted paths for names.
///
/// Equal trees give equal bytes. The save is [atomic and durable](crate::write_atomically).
#[doc(alias("save_file"))]
#[track_caller]
pub fn save(path: impl AsRef<Path>, tree: &Tree) -> Result<()> {
    save_with(path, tree, |options| options)
}

/// [`save`] with options.
#[track_caller]
pub fn save_with(path: impl AsRef<Path>, tree: &Tree, options: impl FnOnce(SaveOptions) -> SaveOptions) -> Result<()> {
    save_tree(path.as_ref(), tree, &options(SaveOptions::default()))
}

/// The contents of the file that [`save`] would write.
#[track_caller]
pub fn save_bytes(tree: &Tree) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    about_file("save_bytes", IN_MEMORY.as_ref(), || safetensors::write_to(&mut bytes, tree, &BTreeMap::new()))?;
    Ok(bytes)
}

#[track_caller]
fn save_tree(path: &Path, tree: &Tree, options: &SaveOptions) -> Result<()> {
    about_file("save", path, || match options.max_shard_bytes {
        Some(limit) => shards::write(path, tree, &options.metadata, limit),
        None => safetensors::write(path, tree, &options.metadata),
    })
}

/// Writes the elements in row-major order.
pub(crate) fn write_elements(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    Ok(out.write_all(host_array("save", tensor)?.contiguous()?.bytes())?)
}
