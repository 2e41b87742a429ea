//! Files from other libraries, our own round trips, and damaged files.
//!
//! `scripts/make_io_fixtures.py` writes the fixtures.

mod atomic;
mod damaged;
mod foreign;
mod gguf;
mod large;
mod round_trip;
mod selection;
mod torch;

use std::io::{Cursor, Write};
use std::path::PathBuf;

use tapegrad_tensor::{Result, Tree};
use zip::write::SimpleFileOptions;

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures", name].iter().collect()
}

#[track_caller]
fn assert_leaf(tree: &Tree, path: &str, shape: &[usize], values: &[f64]) -> Result<()> {
    let leaf = tree.leaf(path)?;
    assert_eq!((leaf.shape(), &leaf.to_vec::<f64>()?[..]), (shape, values), "{path}");
    Ok(())
}

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The opcodes that make a vector of one byte, from the storage of [`torch_file`].
const PICKLED_TENSOR: &[u8] =
    b"ctorch._utils\n_rebuild_tensor\n((U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x01tQK\0K\x01\x85K\x01\x85tR";

/// An archive whose pickle has these opcodes, and whose one storage holds the byte 7.
fn torch_file(opcodes: &[&[u8]]) -> Vec<u8> {
    let pickle = [b"\x80\x02", &opcodes.concat()[..], b"."].concat();
    zipped(&[("archive/data.pkl", &pickle), ("archive/data/0", &[7])])
}

fn load_bytes(bytes: &[u8]) -> Result<Tree> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    tapegrad_io::load(file.path())
}
