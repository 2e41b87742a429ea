//! Sums of the sparse gradients of a table.
//!
//! Every program has the backward pass, and these sums need the kernels that sort. So, like a family's kernels, they are
//! entered by the op that calls for them, and a program without that op does not carry them.

use std::sync::OnceLock;

use crate::{Result, SparseTensor};

type Sum = fn(Option<&SparseTensor>, &SparseTensor) -> Result<SparseTensor>;

static SUM: OnceLock<Sum> = OnceLock::new();

/// Makes sure that the program can [`add_rows`].
pub(super) fn link() {
    SUM.get_or_init(|| |total, rows| total.map_or_else(|| rows.coalesce(), |total| total.add(rows)));
}

/// The coalesced sum of a `total`, if there is one yet, and some `rows` that are the gradient of a lookup.
pub fn add_rows(total: Option<&SparseTensor>, rows: &SparseTensor) -> Result<SparseTensor> {
    SUM.get().expect("the lookup has linked this")(total, rows)
}
