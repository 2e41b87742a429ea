//! The backward rules of reductions and scans.

pub(super) mod aggregate;
pub(super) mod scan;
