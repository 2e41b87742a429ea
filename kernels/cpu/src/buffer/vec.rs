//! `Vec`s whose size follows the user's tensors. Where the standard library would abort, these return an error.

use super::ARENA;
use crate::{Error, Result};

/// An empty `Vec` with room for `capacity` values.
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    try_reserve(&mut values, capacity)?;
    Ok(values)
}

/// All of `items`, in a `Vec`.
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let items = items.into_iter();
    let (fewest, most) = items.size_hint();
    let mut values = try_with_capacity(fewest)?;
    if most == Some(fewest) {
        values.extend(items);
        return Ok(values);
    }
    for item in items {
        try_reserve(&mut values, 1)?;
        values.push(item);
    }
    Ok(values)
}

/// Makes room for `additional` more values, if need be at the cost of the memory that is kept for reuse.
#[inline]
pub fn try_reserve<T>(values: &mut Vec<T>, additional: usize) -> Result<()> {
    if values.try_reserve(additional).is_ok() {
        return Ok(());
    }
    ARENA.lock().release_unused_segments();
    let bytes = values.len().saturating_add(additional).saturating_mul(size_of::<T>());
    values.try_reserve(additional).map_err(|_| Error::OutOfMemory(bytes))
}
