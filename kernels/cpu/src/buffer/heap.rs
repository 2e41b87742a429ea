//! The small blocks that the system's allocator holds for us. After a great many are freed, glibc keeps their pages
//! for as long as one live block lies above them, unless it is asked to trim its heap.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tapegrad_core::clock::Instant;

use super::arena::IDLE;
use super::sweeper;

/// A smaller fall in use is not worth a walk over the heap.
const SLACK: usize = 16 << 20;

/// The bytes of all small blocks.
static HELD: AtomicUsize = AtomicUsize::new(0);
/// The most that `HELD` has been since the last sweep.
static RECENT_PEAK: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note_allocated(bytes: usize) {
    let held = HELD.fetch_add(bytes, Relaxed) + bytes;
    if held > RECENT_PEAK.load(Relaxed) {
        RECENT_PEAK.store(held, Relaxed);
    }
}

pub(super) fn note_freed(bytes: usize) {
    let held = HELD.fetch_sub(bytes, Relaxed) - bytes;
    if held + SLACK <= RECENT_PEAK.load(Relaxed) {
        sweeper::start();
    }
}

/// What the sweeper remembers of the heap.
pub(super) struct Heap {
    /// The most bytes that were held since the heap was last trimmed.
    peak: usize,
    last_near_peak: Instant,
}

impl Heap {
    pub(super) fn new() -> Self {
        Self { peak: 0, last_near_peak: Instant::now() }
    }

    /// Trims the heap if its use has stayed well below the peak. Returns whether that is still to come.
    pub(super) fn sweep(&mut self, now: Instant) -> bool {
        let held = HELD.load(Relaxed);
        let recent_peak = RECENT_PEAK.swap(held, Relaxed);
        if recent_peak + SLACK > self.peak {
            self.peak = self.peak.max(recent_peak);
            self.last_near_peak = now;
        } else if now - self.last_near_peak >= IDLE {
            trim();
            self.peak = recent_peak;
        }
        held + SLACK <= self.peak
    }
}

fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that has been freed.
    unsafe {
        libc::malloc_trim(0);
    }
}
