//! A cache of values that are costly to make and that a training loop asks for at every step.

use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Instant;

/// The values that were used last, up to some total weight.
pub struct Recent<K, V> {
    most_weight: usize,
    weigh: fn(&V) -> usize,
    /// Least recently used first.
    entries: Mutex<Vec<Entry<K, V>>>,
}

struct Entry<K, V> {
    key: K,
    value: V,
    last_used: Instant,
}

impl<K: PartialEq, V: Clone> Recent<K, V> {
    /// An empty cache.
    pub const fn new(most_weight: usize, weigh: fn(&V) -> usize) -> Self {
        Self { most_weight, weigh, entries: Mutex::new(Vec::new()) }
    }

    /// The value that is kept for `key`, or else the one from `make`. Other threads wait meanwhile.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce() -> Result<V, E>) -> Result<V, E> {
        let mut entries = self.entries.lock();
        let value = match entries.iter().position(|entry| entry.key == key) {
            Some(index) => entries.remove(index).value,
            None => make()?,
        };
        entries.push(Entry { key, value: value.clone(), last_used: Instant::now() });
        while entries.iter().map(|entry| (self.weigh)(&entry.value)).sum::<usize>() > self.most_weight {
            entries.remove(0);
        }
        Ok(value)
    }

    /// Drops the values that nothing has asked for in `age`. Returns whether others may remain.
    pub fn drop_unused_for(&self, age: Duration) -> bool {
        let Some(mut entries) = self.entries.try_lock() else { return true };
        while entries.first().is_some_and(|oldest| oldest.last_used.elapsed() >= age) {
            entries.remove(0);
        }
        !entries.is_empty()
    }
}
