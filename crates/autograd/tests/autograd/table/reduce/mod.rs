//! Ops that combine, order or count the elements along a dimension.

mod histogram;
mod reductions;
mod scan;
mod sort;

families!(histogram, reductions, scan, sort);
