//! Reductions, scans, statistics and sorting.

mod scaling;

// These are in the order of their topics in the documentation of `Tensor`.
pub(crate) mod aggregate;

mod sort;

mod statistics;

mod quantile;

mod vector_norm;

mod scan;

mod unique;

mod histogram;

pub use aggregate::*;
pub use histogram::*;
pub use quantile::*;
pub use scan::*;
pub use sort::*;
pub use statistics::*;
pub use unique::*;
pub use vector_norm::*;
