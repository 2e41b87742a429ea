//! The files of `tapegrad::io`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tapegrad::io::Gguf;
use tapegrad::{Result, Tensor, tree};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::touch;

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../crates/io/tests/fixtures", name].iter().collect()
}

fn fixtures(names: &[&str]) -> Result<Vec<Vec<u8>>> {
    names.iter().map(|name| Ok(fs::read(fixture(name))?)).collect()
}

/// Entries that cannot be held are passed over, so that the others are read too.
pub(crate) fn load(path: &Path) -> Result<()> {
    tapegrad::io::load_partial(path).map(|file| file.loaded.leaves().for_each(touch))
}

pub(crate) fn safetensors_seeds(path: &Path) -> Result<Vec<Vec<u8>>> {
    tapegrad::io::save_with(path, &tapegrad::io::load(fixture("dtypes.pt"))?, |o| o.metadata("key", "value"))?;
    Ok([vec![fs::read(path)?], fixtures(&["widened.safetensors", "unsupported.safetensors"])?].concat())
}

pub(crate) fn torch_seeds(_: &Path) -> Result<Vec<Vec<u8>>> {
    fixtures(&["checkpoint.pt", "no_checksums.pt", "legacy.bin", "unsupported.bin", "objects/legacy1.pt"])
}

pub(crate) fn numpy_seeds(_: &Path) -> Result<Vec<Vec<u8>>> {
    fixtures(&["arrays.npz", "unsupported.npz", "fortran_big_endian.npy"])
}

pub(crate) fn pickle_seeds(_: &Path) -> Result<Vec<Vec<u8>>> {
    let pickle = |name: &str| {
        let mut zip = ZipArchive::new(File::open(fixture(name))?)?;
        let mut bytes = Vec::new();
        // PyTorch writes the pickle first.
        zip.by_index(0)?.read_to_end(&mut bytes).map(|_| bytes)
    };
    let names = ["checkpoint.pt", "dtypes.pt", "layers.pt", "widened.pt", "objects/zip2.pt", "objects/zip5.pt"];
    Ok(names.into_iter().map(pickle).collect::<io::Result<_>>()?)
}

/// An archive's checksums would stop any change to its pickle, so this packs the pickle anew, beside some storages.
pub(crate) fn load_pickle(path: &Path) -> Result<()> {
    let mut zip = ZipWriter::new(io::Cursor::new(Vec::new()));
    let storages = (0..16).map(|key| (format!("data/{key}"), vec![0; 1024]));
    for (name, bytes) in [("data.pkl".into(), fs::read(path)?)].into_iter().chain(storages) {
        let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
        zip.start_file(format!("archive/{name}"), options).map_err(io::Error::from)?;
        zip.write_all(&bytes)?;
    }
    fs::write(path, zip.finish().map_err(io::Error::from)?.into_inner())?;
    load(path)
}

pub(crate) fn gguf_seeds(path: &Path) -> Result<Vec<Vec<u8>>> {
    for part in ["00002", "00003"] {
        fs::copy(fixture(&format!("aligned-{part}-of-00003.gguf")), gguf_part(path, part))?;
    }
    fixtures(&["blocks.gguf", "unsupported.gguf", "aligned-00001-of-00003.gguf"])
}

fn gguf_part(path: &Path, number: &str) -> PathBuf {
    path.with_file_name(format!("model-{number}-of-00003.gguf"))
}

/// A file that is refused may be the first of several parts, which are found by its name.
pub(crate) fn load_gguf(path: &Path) -> Result<()> {
    let first_part = gguf_part(path, "00001");
    fs::copy(path, &first_part)?;
    let file = Gguf::load_partial(path).or_else(|error| Gguf::load_partial(first_part).map_err(|_| error))?.loaded;
    file.tensors.values().for_each(|tensor| touch(&tensor.dequantize().expect("any blocks have values")));
    file.other_tensors.values().for_each(touch);
    Ok(())
}

/// The shards `a` and `b` are in the index's folder, and hold zeros. Another `a` lies outside, and holds a one.
pub(crate) fn index_seeds(path: &Path) -> Result<Vec<Vec<u8>>> {
    for (file, value) in [("a", 0.0), ("b", 0.0), ("../a", 1.0)] {
        tapegrad::io::save(path.with_file_name(file), &tree! { x: Tensor::new(value)?, y: Tensor::new(value)? })?;
    }
    Ok(vec![br#"{"metadata":{"total_size":16,"key":"value"},"weight_map":{"x":"./a","y":"\u0062"}}"#.into()])
}

pub(crate) fn load_index(path: &Path) -> Result<()> {
    let tree = tapegrad::io::load(path)?;
    let is_outside = |leaf: &Tensor| leaf.item::<f64>().is_ok_and(|value| value == 1.0);
    assert!(!tree.leaves().any(is_outside), "a shard came from outside the folder");
    Ok(())
}
