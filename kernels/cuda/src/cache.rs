//! Compiled kernels on disk.
//!
//! An entry appears by an atomic rename and starts with a checksum, so a reader sees all of it or takes it for
//! missing. The cache only saves time: when it cannot be read or written, kernels are compiled again.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, io};

use tapegrad_core::Result;
use xxhash_rust::xxh3::xxh3_128;

/// A folder of entries, each named by a hash of everything that went into it.
pub struct Cache(pub Option<PathBuf>);

impl Cache {
    /// `TAPEGRAD_CACHE`, or else `tapegrad` in the user's cache folder.
    pub fn of_user() -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let of_system = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" };
        let shared = || variable(of_system).or_else(|| Some(env::home_dir()?.join(".cache")));
        Self(variable("TAPEGRAD_CACHE").or_else(|| Some(shared()?.join("tapegrad"))))
    }

    /// The bytes stored under `key`, or else those of `make`, which are then stored.
    pub fn get_or_make(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let name = format!("{:032x}.kernel", xxh3_128(key.as_bytes()));
        if let Some(bytes) = self.read(&name) {
            return Ok(bytes);
        }
        let bytes = make()?;
        self.write(&name, &bytes).ok();
        Ok(bytes)
    }

    fn read(&self, name: &str) -> Option<Vec<u8>> {
        let entry = fs::read(self.0.as_ref()?.join(name)).ok()?;
        let (stored, bytes) = entry.split_first_chunk()?;
        (*stored == checksum(name, bytes)).then(|| bytes.to_vec())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let Some(folder) = &self.0 else { return Ok(()) };
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&checksum(name, bytes))?;
        file.write_all(bytes)?;
        file.persist(folder.join(name))?;
        Ok(())
    }
}

/// Covers the name too, so that a sound entry in another's place is refused.
fn checksum(name: &str, bytes: &[u8]) -> [u8; 16] {
    (xxh3_128(bytes) ^ xxh3_128(name.as_bytes())).to_le_bytes()
}
