//! What reading a file may cost. `docs/files.md` lists these limits for users.

use tapegrad_tensor::Result;

use crate::fault::require;

/// The most bytes of names, shapes and metadata in one file. It is the `safetensors` library's own limit.
pub(crate) const MOST_HEADER_BYTES: u64 = 100_000_000;
/// The memory that the values of any header or pickle may take: enough for several vocabularies of 400,000 words.
pub(crate) const MOST_VALUE_BYTES: u64 = 256 << 20;
/// The most dimensions of a tensor.
pub(crate) const MOST_DIMS: usize = 64;
/// The most containers around a tensor.
pub(crate) const MOST_DEPTH: usize = 64;
/// Any file may unpack to this many bytes. One-hot labels and masks pack as tightly as a bomb does, so only the
/// size tells them apart.
const HARMLESS_BYTES: u64 = 1 << 30;

/// The memory that one load may fill, in proportion to the files that it has opened. Shards share one budget.
pub(crate) struct Budget {
    max_expansion: f64,
    file_bytes: u64,
    spent: u64,
}

impl Budget {
    pub(crate) fn new(max_expansion: f64) -> Self {
        Self { max_expansion, file_bytes: 0, spent: 0 }
    }

    pub(crate) fn add_file(&mut self, bytes: u64) {
        self.file_bytes = self.file_bytes.saturating_add(bytes);
    }

    /// Accounts for data before it is unpacked.
    pub(crate) fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        self.check(self.spent)
    }

    /// Fails if this many bytes are out of proportion to the files.
    pub(crate) fn check(&self, unpacked: u64) -> Result<()> {
        require!(
            unpacked <= HARMLESS_BYTES.max(self.in_proportion()),
            "its {} bytes would unpack to {unpacked}, over {} times as many; `select` fewer entries in `load_with` \
             or, if you trust it, raise `max_expansion`",
            self.file_bytes,
            self.max_expansion
        );
        Ok(())
    }

    /// The memory that the values of a pickle may take.
    pub(crate) fn for_pickle(&self) -> u64 {
        MOST_VALUE_BYTES.max(self.in_proportion())
    }

    fn in_proportion(&self) -> u64 {
        (self.max_expansion * self.file_bytes as f64) as u64
    }
}
