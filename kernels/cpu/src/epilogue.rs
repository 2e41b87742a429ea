//! Work on the parts of a kernel's result while they are still in the cache.

/// Gets the position in memory of some neighbouring elements of a result, and their bytes to read or to change.
pub(crate) type Finish<'a> = &'a (dyn Fn(usize, &mut [u8]) + Sync);

/// What is to be done with each element of a result. A kernel that takes it must call it exactly once for each. One
/// that has no good moment for that leaves it, and the caller then makes a pass of its own.
pub(crate) type Epilogue<'a> = Option<Finish<'a>>;
