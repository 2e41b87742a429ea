//! Models that are split into several GGUF files, named `model-00001-of-00003.gguf` and so on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, bail, ensure};

use super::part::{Part, Stored};
use super::{ALIGNMENT, GgufValue, stated_alignment};
use crate::LoadOptions;
use crate::entry::Entries;
use crate::fault::{in_part, require};
use crate::input::Input;

/// The contents of all parts.
pub(super) struct Whole {
    pub(super) metadata: BTreeMap<String, GgufValue>,
    pub(super) entries: Entries<Stored>,
}

/// What a part says of its place in the model.
#[derive(Clone, Copy)]
struct Split {
    /// From zero, though the names count from one.
    index: u64,
    parts: u64,
    /// In all parts.
    tensors: Option<u64>,
}

impl Split {
    /// Takes the keys out of a part's metadata, since they are not true of the whole.
    fn take(part: &mut Part) -> Option<Self> {
        let parts = part.metadata.get("split.count")?.count().filter(|&parts| parts > 1)?;
        let mut take = |key| part.metadata.remove(key)?.count();
        take("split.count");
        Some(Self { index: take("split.no").unwrap_or(0), parts, tensors: take("split.tensors.count") })
    }

    /// The end of the name of the part at `index`.
    fn suffix(self, index: u64) -> String {
        format!("-{:05}-of-{:05}.gguf", index.saturating_add(1), self.parts)
    }

    /// The path of the part at `index`, given that of this part.
    fn sibling(self, path: &Path, index: u64) -> Option<PathBuf> {
        let stem = path.file_name()?.to_str()?.strip_suffix(&self.suffix(self.index))?;
        Some(path.with_file_name(format!("{stem}{}", self.suffix(index))))
    }
}

/// Reads a file and, if it is the first of several, the others.
pub(super) fn read_all_parts(input: Input, path: &Path, options: &LoadOptions) -> Result<Whole> {
    let mut first = Part::open(input)?;
    let split = Split::take(&mut first);
    let later_paths = split.map_or(Ok(Vec::new()), |split| find_later_parts(path, split, first.tensor_count()))?;
    let alignment = stated_alignment(&first.metadata)?;
    let mut tensor_count = first.tensor_count();
    let mut whole = Whole { entries: first.read_entries(alignment, options)?, metadata: first.metadata };
    let Some(Split { parts, tensors, .. }) = split else { return Ok(whole) };

    for (index, path) in (1..).zip(later_paths) {
        let mut read_part = || {
            let mut part = Part::open(Input::open(&path)?)?;
            let belongs = Split::take(&mut part)
                .is_some_and(|own| (own.index, own.parts, own.tensors) == (index, parts, tensors));
            require!(belongs, "it is not part {} of the same {parts}", index + 1);
            tensor_count += part.tensor_count();
            whole.entries.extend(part.read_entries(alignment, options)?);
            for (key, value) in part.metadata.into_iter().filter(|(key, _)| key != ALIGNMENT) {
                whole.metadata.entry(key).or_insert(value);
            }
            Ok(())
        };
        read_part().map_err(|error| in_part(&file_name(&path), error))?;
    }
    let stated = tensors.unwrap_or(tensor_count);
    require!(tensor_count == stated, "its {parts} parts hold {tensor_count} tensors, but should hold {stated}");
    Ok(whole)
}

/// The paths of the other parts, which all exist. The part at `path` holds `tensor_count` tensors.
fn find_later_parts(path: &Path, split: Split, tensor_count: u64) -> Result<Vec<PathBuf>> {
    let parts = split.parts;
    if split.index > 0 {
        let first = split.sibling(path, 0).map_or(format!("*{}", split.suffix(0)), |first| file_name(&first));
        let number = split.index.saturating_add(1);
        bail!(Format, "", "it is only part {number} of {parts}: load {first:?}, which brings in the others");
    }
    // A file that was joined from the parts may have kept the keys of the first.
    if split.tensors == Some(tensor_count) {
        return Ok(Vec::new());
    }
    let find = |index| {
        let Some(part) = split.sibling(path, index) else {
            let suffix = split.suffix(0);
            bail!(
                Format,
                "",
                "it is part 1 of {parts}, and the others can be found only if its name ends in {suffix:?}"
            );
        };
        ensure!(part.exists(), Io, "", "part {} of {parts}, {:?}, is missing", index + 1, file_name(&part));
        Ok(part)
    };
    (1..parts).map(find).collect()
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
