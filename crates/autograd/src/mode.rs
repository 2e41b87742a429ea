//! Levels of transforms, and which of their tapes this thread records on.

use std::sync::atomic::{AtomicUsize, Ordering};

use tapegrad_tensor::seam::Modes;

/// The ambient tape is level 0. Levels are never reused, so a tensor that outlives its transform meets no stranger.
static NEXT_LEVEL: AtomicUsize = AtomicUsize::new(1);

/// Runs `body` without recording: its results are not tracked, and nothing is kept for a backward pass.
/// It affects this thread only. Forward mode, and a function transform that starts inside it, work as usual.
pub fn no_grad<R>(body: impl FnOnce() -> R) -> R {
    recording_from(NEXT_LEVEL.load(Ordering::Relaxed), body)
}

/// Runs `body` with recording on, even inside [`no_grad`].
pub fn enable_grad<R>(body: impl FnOnce() -> R) -> R {
    recording_from(0, body)
}

/// Whether ops on tracked tensors are recorded, which they are outside [`no_grad`].
pub fn is_grad_enabled() -> bool {
    is_recording(0)
}

/// A level above all others.
pub(crate) fn new_level() -> usize {
    NEXT_LEVEL.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn is_recording(level: usize) -> bool {
    level >= lowest_recording()
}

/// Runs `body` with the ambient tape on or off.
pub(crate) fn with_ambient_tape<R>(on: bool, body: impl FnOnce() -> R) -> R {
    recording_from(if on { 0 } else { lowest_recording().max(1) }, body)
}

/// Which tapes a thread was recording on at some moment.
#[derive(Clone, Copy)]
pub(crate) struct GradMode(usize);

impl GradMode {
    pub(crate) fn current() -> Self {
        Self(lowest_recording())
    }

    /// Runs `body` in this mode.
    pub(crate) fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        recording_from(self.0, body)
    }
}

fn recording_from<R>(level: usize, body: impl FnOnce() -> R) -> R {
    Modes::changed(|modes| modes.lowest_recording = level, body)
}

#[inline]
fn lowest_recording() -> usize {
    Modes::read(|modes| modes.lowest_recording)
}
