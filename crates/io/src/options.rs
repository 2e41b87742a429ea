//! Which entries of a file to read, and at what cost.

use std::collections::BTreeSet;

use tapegrad_tensor::Setting;

/// The options of [`load_with`](crate::load_with) and [`Gguf::load_with`](crate::Gguf::load_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    /// `None` stands for every entry.
    pub(crate) selected: Option<BTreeSet<String>>,
    excluded: BTreeSet<String>,
    pub(crate) max_expansion: f64,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { selected: None, excluded: BTreeSet::new(), max_expansion: 20.0 }
    }
}

impl LoadOptions {
    /// Reads only the tensors at or below these dotted paths. They keep their whole names, so `["model"]` gives
    /// `model.weight`. It is an error if a path leads to no tensor.
    pub fn select(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.selected.get_or_insert_default().extend(paths.into_iter().map(Into::into));
        self
    }

    /// Does not read the entries at or below these dotted paths, even if they are selected.
    pub fn exclude(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.excluded.extend(paths.into_iter().map(Into::into));
        self
    }

    /// How many times its own size a file may unpack to, beyond 1 GiB. Raise it for a trusted archive of nearly
    /// constant arrays.
    ///
    /// Default: `20`.
    pub fn max_expansion(mut self, value: impl Setting<f64>) -> Self {
        self.max_expansion = value.into_setting();
        self
    }

    /// Whether the entry of this name is to be read.
    pub(crate) fn wants(&self, name: &str) -> bool {
        self.selected.as_ref().is_none_or(|selected| covers(selected, name)) && !self.excludes(name)
    }

    /// Whether anything at or below `path` may be wanted.
    pub(crate) fn wants_any_of(&self, path: &str) -> bool {
        let Some(selected) = &self.selected else { return !self.excludes(path) };
        let prefix = format!("{path}.");
        let is_on_the_way = selected.range(prefix.clone()..).next().is_some_and(|next| next.starts_with(&prefix));
        (is_on_the_way || covers(selected, path)) && !self.excludes(path)
    }

    pub(crate) fn excludes(&self, name: &str) -> bool {
        covers(&self.excluded, name)
    }
}

/// Whether `name` is one of `paths`, or lies below one.
fn covers(paths: &BTreeSet<String>, name: &str) -> bool {
    !paths.is_empty() && ancestors(name).any(|path| paths.contains(path))
}

/// For `a.b.c` these are `a`, `a.b` and `a.b.c`.
pub(crate) fn ancestors(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(end, _)| &name[..end]).chain([name])
}
