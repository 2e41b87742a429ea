//! Tiny random models that `transformers` has saved, which `scripts/record_models.py` makes. Nothing is downloaded.

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod adapters;
mod audio;
mod exported;
mod families;
mod generation;
#[cfg(feature = "hub")]
mod hub;
mod loading;
mod padding;
mod recording;
mod tokenizers;

use std::fs;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, Tensor};
use tempfile::TempDir;

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name)
}

/// A copy of a model in which one JSON `file` has some `changes`. If it lacks the file, they are all of it.
fn edited(name: &str, file: &str, changes: serde_json::Value) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for entry in fs::read_dir(data(name))? {
        let entry = entry?;
        fs::copy(entry.path(), folder.path().join(entry.file_name()))?;
    }
    let path = folder.path().join(file);
    let mut settings: serde_json::Map<_, _> =
        fs::read(&path).map_or_else(|_| Default::default(), |bytes| serde_json::from_slice(&bytes).unwrap());
    settings.extend(changes.as_object().unwrap().clone());
    fs::write(path, serde_json::to_vec(&settings).unwrap())?;
    Ok(folder)
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(actual.shape(), expected.shape());
    let gap: f64 = actual.sub(expected).and_then(|gap| gap.abs()?.amax(..)?.item()).unwrap();
    assert!(gap <= tolerance, "they differ by {gap}");
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("expected an error about {cause:?}")).to_string();
    assert!(error.contains(cause), "{error}");
}
