//! Reductions, scans, statistics and sorting.

super::families! {
    aggregate,
    sort,
}
