//! Reductions, scans, statistics and sorting.

pub(crate) mod aggregate;
mod histogram;
mod quantile;
mod scaling;
mod scan;
mod sort;
mod statistics;
mod unique;
mod vector_norm;

pub use aggregate::*;
pub use histogram::*;
pub use quantile::*;
pub use scan::*;
pub use sort::*;
pub use statistics::*;
pub use unique::*;
pub use vector_norm::*;
