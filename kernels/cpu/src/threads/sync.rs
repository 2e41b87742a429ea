//! What `job` is built on. A test compiles that file over `loom`'s versions of these, to try its interleavings.

use std::hint;
pub(super) use std::sync::atomic::{AtomicPtr, AtomicU64};
pub(super) use std::thread::{Thread, park, yield_now};
use std::time::{Duration, Instant};

/// Long enough to bridge the gap between two ops; short enough that an idle program uses no processor.
const SPIN: Duration = Duration::from_micros(200);

/// How many threads each thread hands a loop to. More would be woken one after another, and fewer through more hands.
pub(super) const FAN_OUT: usize = 8;

/// Spins for a while, and from then on calls `rest` between looks.
#[inline]
pub(super) fn wait_until(ready: impl Fn() -> bool, rest: fn()) {
    if ready() {
        return;
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() < SPIN { hint::spin_loop() } else { rest() }
    }
}
