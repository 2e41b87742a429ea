//! How the paths in a model relate to the keys in its files.

/// The naming of one architecture. Its modules have the names that `transformers` gives them, but for `renames`.
pub(crate) struct Names {
    /// What the keys of the model's body start with in a file that also has a head, such as `bert.`.
    pub(crate) body: &'static str,
    /// Each part of a path that is spelled otherwise in a key. They are applied in order.
    pub(crate) renames: &'static [(&'static str, &'static str)],
    /// The same from a key to the name of its module in `transformers` 5, by which PEFT knows it.
    pub(crate) module_renames: &'static [(&'static str, &'static str)],
    /// Parts of the keys of matrices that the files hold as `[inputs, outputs]`.
    pub(crate) transposed: &'static [&'static str],
    /// Parts of the keys that a file may have beside the model's: constants, copies, and the heads of other tasks.
    pub(crate) ignored: &'static [&'static str],
    /// The starts of the paths that are made anew for new labels. They are tried in the file first unless they are the
    /// first, which is the layer that gives the logits.
    pub(crate) head: &'static [&'static str],
}

impl Names {
    pub(crate) const PLAIN: Self =
        Self { body: "", renames: &[], module_renames: &[], transposed: &[], ignored: &[], head: &[] };

    /// The key that `path` is saved under.
    pub(crate) fn key(&self, path: &str) -> String {
        renamed(path, self.renames)
    }

    /// The same in an adapter.
    pub(crate) fn adapter_key(&self, path: &str) -> String {
        renamed(&self.key(path), self.module_renames)
    }

    /// The keys that `path` may have in a file, the usual one first.
    pub(crate) fn candidates(&self, path: &str) -> Vec<String> {
        let key = self.key(path);
        let other_task = key.strip_prefix(self.body).map_or_else(|| format!("{}{key}", self.body), str::to_owned);
        // Checkpoints that were converted from TensorFlow have its names for a norm's parameters.
        let older = |key: &String| {
            key.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")
        };
        vec![key.clone(), other_task.clone(), older(&key), older(&other_task)]
    }

    pub(crate) fn is_transposed(&self, key: &str) -> bool {
        key.ends_with(".weight") && self.transposed.iter().any(|part| key.contains(part))
    }

    pub(crate) fn is_ignored(&self, key: &str) -> bool {
        self.ignored.iter().any(|part| key.contains(part))
    }
}

fn renamed(name: &str, renames: &[(&str, &str)]) -> String {
    renames.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new))
}
