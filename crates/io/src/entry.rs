//! The entries of a file: those that become tensors, and the report on those that cannot.

use std::collections::{BTreeMap, BTreeSet};

use tapegrad_tensor::{Result, Tensor, bail};

use crate::LoadOptions;
use crate::limits::MOST_DEPTH;
use crate::options::ancestors;

/// An error message names this many entries, and counts the others.
const MOST_NAMED: usize = 20;

/// Why tapegrad cannot hold a sound entry. Unlike damage, this does not stop the reading of a file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unsupported(pub(crate) String);

impl Unsupported {
    pub(crate) fn dtype(name: &str) -> Self {
        Self(format!("it has the dtype {name:.80}, which tapegrad lacks"))
    }
}

pub(crate) type Entry<T = Tensor> = Result<T, Unsupported>;

/// What a reader returns: the wanted entries under their dotted paths.
pub(crate) type Entries<T = Tensor> = Vec<(String, Entry<T>)>;

/// What could be read of a file, and what could not.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Partial<T> {
    /// All that tapegrad can hold.
    pub loaded: T,
    /// The name of every other entry, with the reason in words.
    pub left_out: BTreeMap<String, String>,
}

impl<T> Partial<BTreeMap<String, T>> {
    /// Separates the entries that can be held from the others, and checks that every selected path was found.
    pub(crate) fn sort_out(entries: Entries<T>, options: &LoadOptions) -> Result<Self> {
        check_selection(&entries, options)?;
        let mut loaded = BTreeMap::new();
        let mut left_out = BTreeMap::new();
        for (name, entry) in entries {
            if loaded.remove(&name).is_some() || left_out.contains_key(&name) {
                left_out.insert(name, "two tensors have this name".into());
            } else if name.matches('.').count() > MOST_DEPTH {
                left_out.insert(name, format!("it is nested over {MOST_DEPTH} deep"));
            } else {
                match entry {
                    Ok(value) => _ = loaded.insert(name, value),
                    Err(Unsupported(reason)) => _ = left_out.insert(name, reason),
                }
            }
        }
        Ok(Self { loaded, left_out })
    }
}

impl<T> Partial<T> {
    /// Fails if anything was left out. `loader` is the name of the function that the advice builds on.
    pub(crate) fn into_whole(self, loader: &str) -> Result<T> {
        if self.left_out.is_empty() {
            return Ok(self.loaded);
        }
        let describe = |(name, reason): (&String, &String)| format!("{:?} ({reason})", format!("{name:.200}"));
        let mut listed: Vec<String> = self.left_out.iter().take(MOST_NAMED).map(describe).collect();
        if self.left_out.len() > MOST_NAMED {
            listed.push(format!("{} more", self.left_out.len() - MOST_NAMED));
        }
        bail!(
            Format,
            "",
            "cannot hold {}; to read the rest, `select` or `exclude` entries in `{loader}_with`, or call \
             `{loader}_partial`, which lists all that it leaves out",
            listed.join(", ")
        )
    }
}

fn check_selection<T>(entries: &Entries<T>, options: &LoadOptions) -> Result<()> {
    let selected = options.selected.iter().flatten().map(String::as_str);
    let mut missing: BTreeSet<&str> = selected.filter(|path| !options.excludes(path)).collect();
    for path in entries.iter().flat_map(|(name, _)| ancestors(name)) {
        missing.remove(path);
    }
    match missing.first() {
        Some(path) => bail!(Index, "", "{path:?} is selected, but no tensor lies at or below it"),
        None => Ok(()),
    }
}
