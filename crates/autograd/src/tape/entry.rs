//! One recorded op.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::rule::Part;

/// For each input of an op, where it came from, if it is tracked.
pub(crate) type Sources = SmallVec<[Option<Link>; 3]>;

/// Names a tracked tensor without holding on to anything: its entry's number, and which output it is.
pub(crate) type Key = (u64, usize);

pub(crate) struct Entry {
    /// Larger than that of every entry that this one depends on.
    pub(crate) number: u64,
    pub(crate) name: &'static str,
    pub(crate) caller: &'static Location<'static>,
    /// Empty for a leaf.
    pub(crate) sources: Sources,
    /// The backward closures, until a replay releases them.
    pub(crate) parts: Mutex<Option<Arc<[Part]>>>,
}

/// One output of an entry.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) entry: Arc<Entry>,
    pub(crate) output: usize,
}

impl Entry {
    pub(crate) fn new(
        name: &'static str,
        caller: &'static Location<'static>,
        sources: Sources,
        parts: Option<Arc<[Part]>>,
    ) -> Arc<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { number: COUNT.fetch_add(1, Ordering::Relaxed), name, caller, sources, parts: parts.into() })
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.sources.is_empty()
    }

    /// Empties this entry, and adds to `orphans` the entries that nothing else holds.
    fn give_up_sources(&mut self, orphans: &mut SmallVec<[Entry; 2]>) {
        // Kept tensors lead only to the sources, which are still held, so dropping them first cannot recurse.
        *self.parts.get_mut() = None;
        orphans.extend(self.sources.drain(..).flatten().filter_map(|link| Arc::into_inner(link.entry)));
    }
}

impl Link {
    /// The start of a new history.
    #[track_caller]
    pub(crate) fn leaf() -> Self {
        Self { entry: Entry::new("leaf", Location::caller(), Sources::new(), None), output: 0 }
    }

    pub(crate) fn key(&self) -> Key {
        (self.entry.number, self.output)
    }
}

impl Drop for Entry {
    /// Frees a chain of any length in a loop, by emptying each entry that this one owns before dropping it.
    fn drop(&mut self) {
        let mut orphans = SmallVec::<[Entry; 2]>::new();
        self.give_up_sources(&mut orphans);
        while let Some(mut orphan) = orphans.pop() {
            orphan.give_up_sources(&mut orphans);
        }
    }
}
