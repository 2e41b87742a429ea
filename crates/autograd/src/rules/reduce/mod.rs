//! The backward rules of reductions, scans, searches and sorts.

pub(super) mod aggregate;
pub(super) mod scan;
pub(super) mod search;
pub(super) mod sort;
