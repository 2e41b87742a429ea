//! Telling whether a resumed run has the data that it started with.

use std::path::Path;

use tapegrad::{Checkpoint, Error, ErrorKind, Result, Tensor, io};

const KEY: &str = "data.crc32";

/// A checksum of the data that a run learns from. It follows from the values, so the files may move.
pub struct Fingerprint(String);

impl Fingerprint {
    /// The fingerprint of these tensors' shapes and values.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Result<Self> {
        /// Values are converted this many at a time, so that memory never holds a wider copy of a dataset.
        const CHUNK: usize = 1 << 16;

        let mut hasher = crc32fast::Hasher::new();
        for tensor in tensors {
            hasher.update(format!("{:?}", tensor.shape()).as_bytes());
            for chunk in tensor.ravel()?.split(CHUNK, 0)? {
                let bytes: Vec<[u8; 8]> = chunk.to_vec::<f64>()?.into_iter().map(f64::to_le_bytes).collect();
                hasher.update(bytes.as_flattened());
            }
        }
        Ok(Self(format!("{:08x}", hasher.finalize())))
    }

    /// `checkpoint`, with this fingerprint in its metadata.
    pub fn add_to<'a>(&self, checkpoint: Checkpoint<'a>) -> Checkpoint<'a> {
        checkpoint.metadata(KEY, &self.0)
    }

    /// Refuses a checkpoint that has another fingerprint, and names the `flag` that gives the data. One that has none
    /// is accepted.
    pub fn check(&self, checkpoint: &Path, flag: &str) -> Result<()> {
        if io::load_metadata(checkpoint)?.get(KEY).is_some_and(|saved| *saved != self.0) {
            let cause = format!("{}: it was trained on other data; give the same {flag} as then", checkpoint.display());
            return Err(Error::new(ErrorKind::Argument, "", cause));
        }
        Ok(())
    }
}
