//! Keeping a value off the cache lines of its neighbours.

/// A value with a pair of cache lines to itself. A write to a neighbour would otherwise take its line from every core
/// that reads it.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Apart<T>(pub T);
