//! Whether a thread is looking after some locked state. A test compiles this file over `loom`'s atomics.

use std::sync::atomic::Ordering::Relaxed;

use super::AtomicBool;

/// Whoever leaves work in the state then tries to [`take`](Self::take) the duty, and starts a thread if that succeeds.
///
/// The duty ends only under the state's lock. So work is either seen by the thread's last look, or finds the duty free.
/// The lock gives that order, and the flag itself needs none.
pub(super) struct Duty(pub(super) AtomicBool);

impl Duty {
    /// Returns whether the duty was free, and is now the caller's.
    #[inline]
    pub(super) fn take(&self) -> bool {
        !self.0.load(Relaxed) && !self.0.swap(true, Relaxed)
    }

    /// Ends the duty. The caller has the state locked.
    pub(super) fn end<State>(&self, _locked: &State) {
        self.0.store(false, Relaxed);
    }
}
