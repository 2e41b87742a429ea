//! Recognising a file by its first bytes, and reading it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, Tree, bail};

use crate::archive::Archive;
use crate::entry::Entries;
use crate::fault::IN_MEMORY;
use crate::input::Input;
use crate::limits::Budget;
use crate::mmap::Mapper;
use crate::{LoadOptions, Partial, about_file, numpy, safetensors, shards, torch};

/// What a model's folder is searched for, in order.
#[doc(hidden)]
pub const USUAL_NAMES: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

/// Reads the tensors of a file onto the CPU, as a tree in which the dots in their names separate the levels.
///
/// The file may be safetensors, PyTorch's `.pt`, `.pth` or `.bin`, NumPy's `.npz` or `.npy` (whose array is named
/// `arr_0`), or the JSON index of a sharded model. For a folder, `model.safetensors`, `pytorch_model.bin` or the
/// index of either is read. Of a PyTorch file the tensors and the NumPy arrays of numbers are kept: Python's numbers,
/// strings and other values beside them are passed over.
///
/// An entry that tapegrad cannot hold, such as a sparse tensor, is an error that names it. [`load_with`] and
/// [`load_partial`] read the rest of such a file.
#[doc(alias("load_file", "load_npz"))]
#[track_caller]
pub fn load(path: impl AsRef<Path>) -> Result<Tree> {
    load_with(path, |options| options)
}

/// [`load`] with options.
///
/// ```
/// # use tapegrad_tensor::*;
/// # use tapegrad_io as io;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// io::save(&path, &tree! { model: { bias: Tensor::zeros([10])? }, momentum: Tensor::zeros([10])? })?;
/// let model = io::load_with(&path, |o| o.select(["model"]))?;
/// assert!(model.paths().eq(["model.bias"]));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn load_with(path: impl AsRef<Path>, options: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<Tree> {
    load_whole("load", path.as_ref(), &options(LoadOptions::default()), None)
}

/// Reads the contents of a file as [`load`] does, where there is no file system or the weights are part of the program.
/// It takes a `Vec<u8>`, or the result of `include_bytes!`.
///
/// ```
/// # use tapegrad_tensor::*;
/// # use tapegrad_io as io;
/// let bytes = io::save_bytes(&tree! { bias: Tensor::zeros([10])? })?;
/// assert_eq!(io::load_bytes(bytes)?.leaf("bias")?.shape(), [10]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn load_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Tree> {
    load_bytes_with(bytes, |options| options)
}

/// [`load_bytes`] with options.
#[track_caller]
pub fn load_bytes_with(
    bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    options: impl FnOnce(LoadOptions) -> LoadOptions,
) -> Result<Tree> {
    load_from_memory(Input::in_memory(bytes), &options(LoadOptions::default()))
}

#[track_caller]
fn load_from_memory(input: Input, options: &LoadOptions) -> Result<Tree> {
    about_file("load_bytes", IN_MEMORY.as_ref(), || {
        let mut reader = WholeFiles { options, mapper: None, budget: Budget::new(options.max_expansion) };
        let entries = match recognise_input(input)? {
            (Kind::Index, _) => bail!(Format, "", "it is an index of shards, which only `load` can find"),
            opened => reader.read(IN_MEMORY.as_ref(), opened)?,
        };
        Ok(Tree::from_iter(Partial::sort_out(entries, options)?.into_whole("load_bytes")?))
    })
}

/// Reads a file as [`load`] does, but leaves out the entries that tapegrad cannot hold, and reports them. A damaged
/// file is still an error.
///
/// ```no_run
/// let file = tapegrad_io::load_partial("dataset.npz")?;
/// for (name, reason) in &file.left_out {
///     eprintln!("{name} is left out: {reason}");
/// }
/// let images = file.loaded.leaf("images")?;
/// # Ok::<(), tapegrad_tensor::Error>(())
/// ```
#[track_caller]
pub fn load_partial(path: impl AsRef<Path>) -> Result<Partial<Tree>> {
    load_partial_with(path, |options| options)
}

/// [`load_partial`] with options. Entries that the options rule out are not reported.
#[track_caller]
pub fn load_partial_with(
    path: impl AsRef<Path>,
    options: impl FnOnce(LoadOptions) -> LoadOptions,
) -> Result<Partial<Tree>> {
    let path = &find_in_folder(path.as_ref());
    about_file("load_partial", path, || read_tree(path, &options(LoadOptions::default()), None))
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
pub(crate) fn load_whole(op: &'static str, path: &Path, options: &LoadOptions, mapper: Option<Mapper>) -> Result<Tree> {
    let path = &find_in_folder(path);
    about_file(op, path, || read_tree(path, options, mapper)?.into_whole("load"))
}

pub(crate) fn find_in_folder(path: &Path) -> PathBuf {
    let mut candidates = USUAL_NAMES.iter().map(|name| path.join(name));
    let usual = path.is_dir().then(|| candidates.find(|path| path.exists()).unwrap_or(path.join(USUAL_NAMES[0])));
    usual.unwrap_or(path.into())
}

fn read_tree(path: &Path, options: &LoadOptions, mapper: Option<Mapper>) -> Result<Partial<Tree>> {
    let mut reader = WholeFiles { options, mapper, budget: Budget::new(options.max_expansion) };
    let entries = match recognise(path)? {
        (Kind::Index, mut input) => {
            shards::Index::read(&mut input)?.gather(path, options, |shard| reader.read(shard, recognise(shard)?))?
        }
        opened => reader.read(path, opened)?,
    };
    let Partial { loaded, left_out } = Partial::sort_out(entries, options)?;
    Ok(Partial { loaded: Tree::from_iter(loaded), left_out })
}

/// Reads one file, or each shard of a model in turn.
struct WholeFiles<'a> {
    options: &'a LoadOptions,
    mapper: Option<Mapper>,
    budget: Budget,
}

impl WholeFiles<'_> {
    fn read(&mut self, path: &Path, (kind, mut input): (Kind, Input)) -> Result<Entries> {
        self.budget.add_file(input.len);
        match kind {
            Kind::Safetensors => {
                let storage = self.mapper.map(|map| map(&input, path)).transpose()?;
                safetensors::read(&mut input, storage.as_ref(), self.options)
            }
            Kind::Zip => {
                let archive = Archive::open(input)?;
                match torch::find_root(&archive) {
                    Some(root) => torch::read_zip(archive, root, self.options, &mut self.budget),
                    None => numpy::read_npz(archive, self.options, &mut self.budget),
                }
            }
            Kind::LegacyTorch => torch::read_legacy(input, self.options, &mut self.budget),
            Kind::Npy if self.options.wants("arr_0") => Ok(vec![("arr_0".into(), numpy::read_npy(&mut input)?)]),
            Kind::Npy => Ok(Vec::new()),
            Kind::Index => bail!(Format, "", "a shard cannot be another index"),
        }
    }
}

pub(crate) enum Kind {
    Safetensors,
    Zip,
    LegacyTorch,
    Npy,
    Index,
}

pub(crate) fn recognise(path: &Path) -> Result<(Kind, Input)> {
    recognise_input(Input::open(path)?)
}

fn recognise_input(mut input: Input) -> Result<(Kind, Input)> {
    let start = input.bytes(input.len.min(32))?;
    input.seek(0)?;
    let kind = match start.as_slice() {
        [] => bail!(Format, "", "it is empty"),
        // This format starts with a length, whose low bytes may look like any other's mark.
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\n' | b'\r', ..] => Kind::Safetensors,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Zip,
        [b'G', b'G', b'U', b'F', ..] => bail!(Format, "", "it is a GGUF file: read it with `Gguf::load`"),
        _ if start.starts_with(numpy::MAGIC) => Kind::Npy,
        _ if torch::is_legacy(&start) => Kind::LegacyTorch,
        [0x80, 2..=5, ..] => {
            bail!(Format, "", "it is a pickle that `torch.save` did not write, or its start is damaged")
        }
        // A safetensors file that is damaged, for its reader to say how.
        [_, _, _, _, 0, 0, 0, 0, ..] => Kind::Safetensors,
        _ if start.trim_ascii_start().starts_with(b"{") => Kind::Index,
        [_, _, _, _, _, _, _, _, b'{', ..] => Kind::Safetensors,
        _ if start.starts_with(b"version https://git-lfs") => {
            bail!(Format, "", "it is a Git LFS pointer, not the weights: run `git lfs pull`")
        }
        _ => bail!(Format, "", "it is not a safetensors, PyTorch or NumPy file, or its start is damaged"),
    };
    Ok((kind, input))
}
