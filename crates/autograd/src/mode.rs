//! Which of this thread's tapes are recording.

use std::cell::Cell;

use tapegrad_tensor::seam::Finally;

thread_local! {
    /// Bit `n` is set while the tape of level `n` is paused.
    static PAUSED: Cell<u64> = const { Cell::new(0) };
}

/// Runs `body` without recording: its results are not tracked, and nothing is kept for a backward pass.
/// It affects this thread only.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    with_paused(|_| u64::MAX, body)
}

/// Runs `body` with recording on, even inside [`no_grad`].
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    with_paused(|_| 0, body)
}

/// Whether ops on tracked tensors are recorded, which they are outside [`no_grad`].
pub fn is_grad_enabled() -> bool {
    is_recording(0)
}

pub(crate) fn is_recording(level: usize) -> bool {
    PAUSED.get() >> level & 1 == 0
}

/// Runs `body` with the tape of one level on or off, and the others as they are.
pub(crate) fn with_recording<R>(level: usize, on: bool, body: impl FnOnce() -> R) -> R {
    with_paused(|paused| paused & !(1 << level) | u64::from(!on) << level, body)
}

fn with_paused<R>(change: impl FnOnce(u64) -> u64, body: impl FnOnce() -> R) -> R {
    let outer = PAUSED.replace(change(PAUSED.get()));
    let _restore = Finally::new(|| PAUSED.set(outer));
    body()
}
