//! Models split over several files, with a JSON index that says which file holds each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Component, Path};

use serde_json::{Value, json};
use tapegrad_tensor::{Result, Tensor, Tree, bail};

use crate::fault::{damaged, in_part, require};
use crate::input::Input;
use crate::load::{Kind, recognise};
use crate::{Named, atomic, safetensors};

pub(crate) struct Index {
    pub(crate) metadata: BTreeMap<String, String>,
    /// The names of each file's tensors.
    shards: BTreeMap<String, BTreeSet<String>>,
}

impl Index {
    pub(crate) fn read(input: &mut Input) -> Result<Self> {
        let index: Value = serde_json::from_slice(&input.bytes(input.len)?)
            .map_err(|error| damaged(format!("it is a damaged index of shards: {error}")))?;
        let Some(places) = index["weight_map"].as_object() else {
            bail!(Format, "", "it is JSON without a \"weight_map\", so not an index of shards");
        };
        let mut shards = BTreeMap::<String, BTreeSet<String>>::new();
        for (name, file) in places {
            let is_inside = |file: &&str| {
                !file.contains('\\')
                    && Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            };
            let Some(inside) = file.as_str().filter(is_inside) else {
                bail!(Format, "", "the shard {file} is not a file inside the index's folder");
            };
            shards.entry(inside.into()).or_default().insert(name.clone());
        }
        let entries = index["metadata"].as_object().into_iter().flatten();
        let metadata = entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect();
        Ok(Self { metadata, shards })
    }

    /// The tensors that the index at `path` lists.
    pub(crate) fn gather(self, path: &Path, read: impl Fn(&Path) -> Result<Named>) -> Result<Named> {
        let mut all = Named::new();
        for (file, mut names) in self.shards {
            let found = read(&path.with_file_name(&file)).map_err(|error| in_part(&file, error))?;
            all.extend(found.into_iter().filter(|(name, _)| names.remove(name)));
            require!(names.is_empty(), "the shard {file:?} lacks {names:?}");
        }
        Ok(all)
    }
}

/// The index is replaced last, and the new shards avoid the names of the old, so the old model is whole until the new one is.
pub(crate) fn write(path: &Path, tree: &Tree, metadata: &BTreeMap<String, String>, limit: usize) -> Result<()> {
    let size = |tensor: &Tensor| tensor.numel().saturating_mul(tensor.element_size());
    let (mut groups, mut filled) = (Vec::<Tree>::new(), 0usize);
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

    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = [".json", ".index", ".safetensors"].iter().fold(&*name, |name, end| name.trim_end_matches(end));
    let file_names = |mark: &str| -> Vec<String> {
        (1..=groups.len()).map(|shard| format!("{stem}-{shard:05}-of-{:05}{mark}.safetensors", groups.len())).collect()
    };
    let old = match recognise(path) {
        Ok((Kind::Index, mut input)) => Index::read(&mut input).map(|index| index.shards).unwrap_or_default(),
        _ => BTreeMap::new(),
    };
    let mut files = file_names("");
    if files.iter().any(|file| old.contains_key(file)) {
        files = file_names("-b");
    }

    let mut places = BTreeMap::new();
    for (file, group) in files.iter().zip(&groups) {
        safetensors::write(&path.with_file_name(file), group, metadata).map_err(|error| in_part(file, error))?;
        places.extend(group.paths().map(|name| (name, file)));
    }
    let mut index = json!({ "metadata": metadata, "weight_map": places });
    index["metadata"]["total_size"] = tree.leaves().map(size).sum::<usize>().into();
    atomic::replace(path, |out| Ok(writeln!(out, "{index:#}")?))?;
    for file in old.keys().filter(|file| file.starts_with(&format!("{stem}-")) && !files.contains(file)) {
        // The save has succeeded; a shard that stays behind only takes room.
        _ = fs::remove_file(path.with_file_name(file));
    }
    Ok(())
}
