//! Recognising a file by its first bytes, and reading it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, Tree, bail, options};

use crate::archive::Archive;
use crate::fault::require;
use crate::input::{Input, MOST_DEPTH};
use crate::mmap::Mapper;
use crate::{Named, about_file, numpy, safetensors, shards, torch};

/// What a model's folder is searched for, in order.
const USUAL_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];
/// Any file may unpack to this many bytes.
const HARMLESS_BYTES: u64 = 64 << 20;

options! {
    /// The options of [`load_with`].
    LoadOptions {
        /// How many times its own size a file may unpack to, beyond 64 MiB. Raise it for a trusted archive of
        /// nearly constant arrays.
        max_expansion: f64 = 20,
    }
}

impl LoadOptions {
    pub(crate) fn check_expansion(&self, unpacked: u64, size: u64) -> Result<()> {
        require!(
            unpacked <= HARMLESS_BYTES || unpacked as f64 <= self.max_expansion * size as f64,
            "its {size} bytes would unpack to {unpacked}, over {} times as many; if you trust it, raise \
             `max_expansion` in `load_with`",
            self.max_expansion
        );
        Ok(())
    }
}

/// Reads the tensors of a file onto the CPU. Dots in their names nest them.
///
/// The file may be safetensors, PyTorch's `.pt`, `.pth` or `.bin`, NumPy's `.npz` or `.npy` (whose array is named
/// `arr_0`), or the JSON index of a sharded model. For a folder, `model.safetensors`, `pytorch_model.bin` or the
/// index of either is read. Of a PyTorch file only the tensors are kept: numbers, strings and other objects beside
/// them are passed over.
#[doc(alias("load_file", "load_npz"))]
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<Tree> {
    load_with(path, |options| options)
}

/// [`load`] with options.
#[track_caller]
pub fn load_with(path: impl AsRef<Path>, options: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<Tree> {
    load_tree("load", path.as_ref(), &options(LoadOptions::default()), None)
}

/// The text metadata of a safetensors file or of an index of shards, without reading any tensor.
#[track_caller]
pub fn load_metadata(path: impl AsRef<Path>) -> Result<BTreeMap<String, String>> {
    let path = &find_in_folder(path.as_ref());
    about_file("load_metadata", path, || match recognise(path)? {
        (Kind::Safetensors, mut input) => Ok(safetensors::Header::read(&mut input)?.metadata),
        (Kind::Index, mut input) => Ok(shards::Index::read(&mut input)?.metadata),
        _ => bail!(Format, "", "it is not a safetensors file"),
    })
}

#[track_caller]
pub(crate) fn load_tree(op: &'static str, path: &Path, options: &LoadOptions, mapper: Option<Mapper>) -> Result<Tree> {
    let path = &find_in_folder(path);
    about_file(op, path, || {
        let named = match recognise(path)? {
            (Kind::Index, mut input) => {
                shards::Index::read(&mut input)?.gather(path, |path| read(path, recognise(path)?, options, mapper))?
            }
            opened => read(path, opened, options, mapper)?,
        };
        let depth = named.iter().map(|(name, _)| name.matches('.').count()).max().unwrap_or(0);
        require!(depth <= MOST_DEPTH, "a name is nested {depth} deep, and the limit is {MOST_DEPTH}");
        let mut tree = Tree::new();
        for (name, tensor) in named {
            require!(tree.get(&name).is_none(), "two tensors are named {name:?}");
            tree.extend([(name, tensor)]);
        }
        Ok(tree)
    })
}

fn find_in_folder(path: &Path) -> PathBuf {
    let mut candidates = USUAL_NAMES.iter().map(|name| path.join(name));
    let usual = path.is_dir().then(|| candidates.find(|path| path.exists()).unwrap_or(path.join(USUAL_NAMES[0])));
    usual.unwrap_or(path.into())
}

fn read(path: &Path, (kind, mut input): (Kind, Input), options: &LoadOptions, mapper: Option<Mapper>) -> Result<Named> {
    match kind {
        Kind::Safetensors => {
            let storage = mapper.map(|map| map(&input, path)).transpose()?;
            safetensors::read(&mut input, storage.as_ref())
        }
        Kind::Zip => {
            let (size, mut archive) = (input.len, Archive::open(input, options)?);
            match archive.names.iter().find_map(|name| name.strip_suffix("data.pkl")).map(String::from) {
                Some(root) => torch::read_zip(&mut archive, &root, &|bytes| options.check_expansion(bytes, size)),
                None => numpy::read_npz(&mut archive),
            }
        }
        Kind::Pickle => {
            let size = input.len;
            torch::read_legacy(&mut input, &|bytes| options.check_expansion(bytes, size))
        }
        Kind::Npy => Ok(vec![("arr_0".into(), numpy::read_npy(&mut input)?)]),
        Kind::Index => bail!(Format, "", "a shard cannot be another index"),
    }
}

pub(crate) enum Kind {
    Safetensors,
    Zip,
    Pickle,
    Npy,
    Index,
}

pub(crate) fn recognise(path: &Path) -> Result<(Kind, Input)> {
    let mut input = Input::open(path)?;
    let start = input.bytes(input.len.min(32))?;
    input.seek(0)?;
    let kind = match start.as_slice() {
        [] => bail!(Format, "", "it is empty"),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Zip,
        [b'G', b'G', b'U', b'F', ..] => bail!(Format, "", "it is a GGUF file: read it with `Gguf::load`"),
        _ if start.starts_with(numpy::MAGIC) => Kind::Npy,
        // This format starts with a length, whose low bytes may look like any other's mark.
        [_, _, _, _, 0, 0, 0, 0, ..] => Kind::Safetensors,
        [0x80, 2..=5, ..] => Kind::Pickle,
        _ if start.trim_ascii_start().starts_with(b"{") => Kind::Index,
        [_, _, _, _, _, _, _, _, b'{', ..] => Kind::Safetensors,
        _ if start.starts_with(b"version https://git-lfs") => {
            bail!(Format, "", "it is a Git LFS pointer, not the weights: run `git lfs pull`")
        }
        _ => bail!(Format, "", "it is not a safetensors, PyTorch or NumPy file, or its start is damaged"),
    };
    Ok((kind, input))
}
