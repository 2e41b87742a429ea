//! Models split over several files, with a JSON index that says which file holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use serde_json::json;
use serde_json::value::RawValue;
use tapegrad_tensor::{Result, Tensor, Tree, bail, ensure};

use crate::entry::Entries;
use crate::fault::{damaged, in_part};
use crate::input::Input;
use crate::json::{MOST_MEMBERS, Members};
use crate::limits::MOST_HEADER_BYTES;
use crate::load::{Kind, recognise};
use crate::{LoadOptions, atomic, safetensors};

pub(crate) struct Index {
    pub(crate) metadata: BTreeMap<String, String>,
    /// Each tensor's file and name, in order.
    pub(crate) places: Vec<(String, String)>,
}

impl Index {
    pub(crate) fn read(input: &mut Input) -> Result<Self> {
        let json = input.bytes(input.len)?;
        let broken = |error| damaged(format!("it is a damaged index of shards: {error}"));
        let mut index = Members::of(&json).map_err(broken)?;
        let places = index.take_object("weight_map");
        let metadata = index.take_object("metadata");
        drop(index);
        let Some(places) = places.map_err(broken)? else {
            bail!(Format, "", "it is JSON without a \"weight_map\", so not an index of shards");
        };
        let locate = |(name, file): (String, &RawValue)| match serde_json::from_str(file.get()).ok().and_then(inside) {
            Some(file) => Ok((file, name)),
            None => bail!(Format, "", "the shard {:.200} is not a file inside the index's folder", file.get()),
        };
        let mut places = places.0.into_iter().map(locate).collect::<Result<Vec<_>>>()?;
        places.sort_unstable();
        Ok(Self { metadata: metadata.map_err(broken)?.into_iter().flat_map(Members::texts).collect(), places })
    }

    /// The wanted entries among those that the index at `path` lists. A shard without any is not opened.
    pub(crate) fn gather(
        mut self,
        path: &Path,
        options: &LoadOptions,
        mut read: impl FnMut(&Path) -> Result<Entries>,
    ) -> Result<Entries> {
        self.places.retain(|(_, name)| options.wants(name));
        let mut all = Entries::new();
        for places in self.places.chunk_by(|a, b| a.0 == b.0) {
            let file = &places[0].0;
            let mut names = BTreeSet::from_iter(places.iter().map(|(_, name)| name));
            let mut found = read(&path.with_file_name(file)).map_err(|error| in_part(file, error))?;
            found.retain(|(name, _)| names.contains(name));
            for (name, _) in &found {
                names.remove(name);
            }
            all.extend(found);
            if let Some(name) = names.first() {
                bail!(Format, "", "the shard {file:?} lacks {} of its tensors, such as {name:?}", names.len());
            }
        }
        Ok(all)
    }
}

/// The one spelling of a relative path that stays inside its folder, so that no shard is read twice.
fn inside(file: String) -> Option<String> {
    let mut parts = Path::new(&file).components().filter(|&part| part != Component::CurDir);
    let path = parts.try_fold(String::new(), |path, part| match part {
        Component::Normal(name) => Some(path + name.to_str()? + "/"),
        _ => None,
    })?;
    path.strip_suffix('/').filter(|path| !path.contains('\\')).map(String::from)
}

/// A set of shards that is being written. The index is replaced last, and the new shards avoid the names of the old, so
/// the old set is whole until the new one is.
#[doc(hidden)]
pub struct NewShards<'a> {
    path: &'a Path,
    /// The name of each shard, in the folder of the index.
    pub files: Vec<String>,
    /// The shards of the index that is there now.
    old_files: BTreeSet<String>,
}

impl<'a> NewShards<'a> {
    /// Chooses the names of `count` shards for the index at `path`.
    pub fn new(path: &'a Path, count: usize) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = [".json", ".index", ".safetensors"].iter().fold(&*name, |name, end| name.trim_end_matches(end));
        let file_names = |mark: &str| -> Vec<String> {
            (1..=count).map(|shard| format!("{stem}-{shard:05}-of-{count:05}{mark}.safetensors")).collect()
        };
        // Opening a pipe would wait for a writer.
        let old = match path.is_file().then(|| recognise(path)) {
            Some(Ok((Kind::Index, mut input))) => Index::read(&mut input).map(|index| index.places).unwrap_or_default(),
            _ => Vec::new(),
        };
        // A renamed or copied index lists the shards of another, which must stay.
        let is_own = |file: &String| {
            let numbers = file.strip_prefix(stem).and_then(|rest| rest.strip_prefix('-')?.split_once("-of-"));
            numbers.is_some_and(|(number, _)| number.bytes().all(|byte| byte.is_ascii_digit()))
        };
        let old_files: BTreeSet<_> = old.into_iter().map(|(file, _)| file).filter(is_own).collect();
        let mut files = file_names("");
        if files.iter().any(|file| old_files.contains(file)) {
            files = file_names("-b");
        }
        Self { path, files, old_files }
    }

    /// The text of the index, given the shard of each tensor by its name, and the bytes of them all.
    pub fn index(
        &self,
        places: &BTreeMap<&str, usize>,
        metadata: &BTreeMap<String, String>,
        bytes: usize,
    ) -> Result<String> {
        let weight_map = BTreeMap::from_iter(places.iter().map(|(name, &shard)| (name, &self.files[shard])));
        let mut index = json!({ "metadata": metadata, "weight_map": weight_map });
        index["metadata"]["total_size"] = bytes.into();
        let index = format!("{index:#}\n");
        let count = places.len();
        let is_readable = index.len() as u64 <= MOST_HEADER_BYTES && count <= MOST_MEMBERS;
        ensure!(
            is_readable,
            Argument,
            "",
            "the index would have {count} tensors in {} bytes, over the limit",
            index.len()
        );
        Ok(index)
    }

    /// Writes the `index`, once all the shards have been written, and removes the old ones.
    pub fn commit(self, index: &str) -> Result<()> {
        atomic::replace(self.path, |out| Ok(out.write_all(index.as_bytes())?))?;
        self.remove_old();
        Ok(())
    }

    /// Removes the shards of the old index, once that has been replaced.
    pub fn remove_old(self) {
        for file in &self.old_files {
            // The save has succeeded; a shard that stays behind only takes room.
            _ = fs::remove_file(self.path.with_file_name(file));
        }
    }
}

pub(crate) fn write(path: &Path, tree: &Tree, metadata: &BTreeMap<String, String>, limit: usize) -> Result<()> {
    let size = |tensor: &Tensor| tensor.numel().saturating_mul(tensor.element_size());
    let mut groups = Vec::<Tree>::new();
    let mut filled = 0usize;
    for (name, tensor) in tree.iter() {
        filled = filled.saturating_add(size(tensor));
        match groups.last_mut() {
            Some(group) if filled <= limit => group.extend([(name, tensor.clone())]),
            _ => {
                groups.push(Tree::from_iter([(name, tensor.clone())]));
                filled = size(tensor);
            }
        }
    }

    let shards = NewShards::new(path, groups.len());
    let places = groups.iter().enumerate().flat_map(|(shard, group)| group.paths().map(move |name| (name, shard)));
    let index = shards.index(&places.collect(), metadata, tree.leaves().map(size).sum())?;
    for (file, group) in shards.files.iter().zip(&groups) {
        safetensors::write(&path.with_file_name(file), group, metadata).map_err(|error| in_part(file, error))?;
    }
    shards.commit(&index)
}
