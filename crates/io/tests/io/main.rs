//! Files from other libraries, our own round trips, and damaged files.
//!
//! `scripts/make_io_fixtures.py` writes the fixtures.

mod atomic;
mod damaged;
mod foreign;
mod gguf;
mod round_trip;

use std::path::PathBuf;

use tapegrad_tensor::{Result, Tree};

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
