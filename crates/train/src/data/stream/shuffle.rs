//! Shuffling a stream through a buffer.

use tapegrad_tensor::rand_core::Rng;
use tapegrad_tensor::{Generator, Result};

/// The `records`, each drawn from among the next `capacity`. An error comes as soon as it is read.
pub(super) fn shuffled<R>(
    records: impl Iterator<Item = Result<R>>,
    capacity: usize,
    mut generator: Generator,
) -> impl Iterator<Item = Result<R>> {
    let mut records = records.fuse();
    let mut buffer = Vec::new();
    std::iter::from_fn(move || {
        for record in records.by_ref().take(capacity.max(1) - buffer.len()) {
            match record {
                Ok(record) => buffer.push(record),
                Err(error) => return Some(Err(error)),
            }
        }
        let place = (u128::from(generator.next_u64()) * buffer.len() as u128) >> 64;
        (!buffer.is_empty()).then(|| Ok(buffer.swap_remove(place as usize)))
    })
}
