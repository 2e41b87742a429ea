//! One recorded op.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::rule::BackwardFn;
use crate::Placement;

/// For each input of an op, where it came from, if it is tracked.
pub(crate) type Sources = SmallVec<[Option<Link>; 3]>;

/// Names a tracked tensor without holding on to anything: its entry's number, and which output it is.
pub(crate) type Key = (u64, usize);

/// A number larger than all before it, which puts entries and recipes in the order of their making.
#[inline]
pub(crate) fn next_number() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) struct Entry {
    /// Larger than that of every entry that this one depends on.
    pub(crate) number: u64,
    pub(crate) name: &'static str,
    pub(crate) caller: &'static Location<'static>,
    /// Empty for a leaf.
    pub(crate) sources: Sources,
    /// For a leaf that is one rank's slice of a parameter, where it lies.
    pub(crate) placement: Option<Arc<dyn Placement>>,
    /// The backward closures, until a replay releases them.
    backward_fns: RwLock<Option<Vec<BackwardFn>>>,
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
        backward_fns: Vec<BackwardFn>,
    ) -> Arc<Self> {
        let backward_fns = Some(backward_fns).into();
        Arc::new(Self { number: next_number(), name, caller, sources, placement: None, backward_fns })
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.sources.is_empty()
    }

    /// Lends `body` the closures, if they are still there. With `release` they then go, unless another pass is using
    /// them: that may be the one that this was called from, so it cannot be waited for.
    #[inline]
    pub(super) fn with_backward_fns<R>(&self, release: bool, body: impl FnOnce(Option<&[BackwardFn]>) -> R) -> R {
        let taken =
            release.then(|| self.backward_fns.try_write()).flatten().map(|mut backward_fns| backward_fns.take());
        match taken {
            Some(backward_fns) => body(backward_fns.as_deref()),
            None => body(self.backward_fns.read().as_deref()),
        }
    }
}

impl Link {
    /// The start of a new history.
    #[track_caller]
    pub(crate) fn leaf() -> Self {
        Self::leaf_of_slice(None)
    }

    /// The same for a slice of a parameter, if it has a `placement`.
    #[track_caller]
    pub(crate) fn leaf_of_slice(placement: Option<Arc<dyn Placement>>) -> Self {
        let entry = Entry {
            number: next_number(),
            name: "leaf",
            caller: Location::caller(),
            sources: Sources::new(),
            placement,
            backward_fns: Some(Vec::new()).into(),
        };
        Self { entry: Arc::new(entry), output: 0 }
    }

    pub(crate) fn key(&self) -> Key {
        (self.entry.number, self.output)
    }
}

impl Drop for Entry {
    /// Frees a chain of any length in a loop, by emptying each entry that this one owns before dropping it.
    fn drop(&mut self) {
        // A user's closure may hold the inputs. While the sources do too, dropping it cannot recurse.
        *self.backward_fns.get_mut() = None;
        while let Some(source) = self.sources.pop() {
            if let Some(mut orphan) = source.and_then(|link| Arc::into_inner(link.entry)) {
                while let Some(source) = orphan.sources.pop() {
                    // Nothing lies behind a leaf, so it is dropped at once.
                    if source.as_ref().is_some_and(|link| !link.entry.is_leaf()) {
                        self.sources.push(source);
                    }
                }
            }
        }
    }
}
