//! A fuzz target for each parser that tapegrad has written. `scripts/fuzz` runs them under libFuzzer, and the test
//! here runs each on some mutations of its seeds.

mod checkpoint;
mod files;
mod onnx;
mod tables;

use std::fs;
use std::path::Path;

use tapegrad::{Result, Tensor};

/// A parser, with valid inputs to start from.
pub struct Target {
    /// What `scripts/fuzz` calls it.
    pub name: &'static str,
    /// Makes the seeds. It may use the path of the file under test, and leave other files beside it.
    seeds: fn(&Path) -> Result<Vec<Vec<u8>>>,
    /// Reads the file, which it may rewrite first, and uses what it holds.
    read: fn(&Path) -> Result<()>,
}

/// Every target.
pub const TARGETS: [Target; 10] = [
    Target { name: "safetensors", seeds: files::safetensors_seeds, read: files::load },
    Target { name: "torch", seeds: files::torch_seeds, read: files::load },
    Target { name: "pickle", seeds: files::pickle_seeds, read: files::load_pickle },
    Target { name: "numpy", seeds: files::numpy_seeds, read: files::load },
    Target { name: "gguf", seeds: files::gguf_seeds, read: files::load_gguf },
    Target { name: "index", seeds: files::index_seeds, read: files::load_index },
    Target { name: "idx", seeds: tables::idx_seeds, read: tables::load_idx },
    Target { name: "csv", seeds: tables::csv_seeds, read: tables::load_csv },
    Target { name: "onnx", seeds: onnx::seeds, read: onnx::load },
    Target { name: "checkpoint", seeds: checkpoint::seeds, read: checkpoint::resume },
];

const FILE: &str = "inside/suspect";

impl Target {
    /// The target of this name.
    pub fn named(name: &str) -> &'static Self {
        let found = TARGETS.iter().find(|target| target.name == name);
        found.unwrap_or_else(|| panic!("{name} is not one of {:?}", TARGETS.map(|target| target.name)))
    }

    /// Makes an empty folder ready for [`check`](Self::check), and returns the seeds.
    pub fn prepare(&self, folder: &Path) -> Result<Vec<Vec<u8>>> {
        fs::create_dir_all(folder.join(FILE).with_file_name(""))?;
        (self.seeds)(&folder.join(FILE))
    }

    /// Reads `bytes` as a file. It panics if the parser does, or if an error fails to name the file.
    pub fn check(&self, folder: &Path, bytes: &[u8]) -> Result<()> {
        fs::write(folder.join(FILE), bytes).expect("the folder is prepared");
        (self.read)(&folder.join(FILE)).inspect_err(|error| assert!(error.message().contains("suspect: "), "{error}"))
    }
}

/// Reads every element, so that a layout that passes its buffer shows. A broadcast view may be too large for that.
fn touch(tensor: &Tensor) {
    if tensor.numel() < 1 << 16 {
        drop(tensor.copy().expect("what has been loaded can be copied"));
    }
}

#[test]
fn seeds_load_and_their_mutations_load_or_are_refused() -> Result<()> {
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for target in TARGETS {
        let folder = tempfile::tempdir()?;
        for seed in target.prepare(folder.path())? {
            target.check(folder.path(), &seed)?;
            for _ in 0..50 {
                let mut bytes = seed.clone();
                for _ in 0..=below(3) {
                    // Headers lie at either end.
                    let from_end = below(4) == 0;
                    let run = [1, 1, 1, 8][below(4)];
                    let at = below(bytes.len().min(2000) - run);
                    let at = if from_end { bytes.len() - run - at } else { at };
                    let byte = [0, 0x7f, 0xff, b'9', seed[below(seed.len())], below(256) as u8][below(6)];
                    bytes[at..at + run].fill(byte);
                }
                _ = target.check(folder.path(), &bytes);
            }
        }
    }
    Ok(())
}
