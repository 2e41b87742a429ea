//! The one thread pool: a fork-join loop over numbered tasks.
//!
//! The caller works on its own loop and never on another's, so its thread-local state cannot leak into foreign
//! work. `pool` decides how many threads a loop gets, and `job` hands its tasks out to them.

mod apart;
mod disjoint;
mod job;
mod pool;
mod sync;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

pub(crate) use apart::Apart;
pub use disjoint::Disjoint;
use parking_lot::Mutex;
pub(crate) use pool::is_in_loop;
pub use pool::replace_workers;

use crate::{Error, Result};

/// How many elements of cheap work repay a task of their own. With fewer, handing the task over would cost more than it
/// saves; with more, tensors of a middling size would run on one thread.
pub const GRAIN: usize = 1 << 14;
/// A larger setting is taken for a mistake.
pub const MOST_THREADS: usize = 1024;

// The counts guard no other memory, so any recent value will do.
/// How many threads share a loop, or 0 until that is first read or set.
static COUNT: Apart<AtomicUsize> = Apart(AtomicUsize::new(0));
/// How many processes use this one's cores.
static SHARERS: AtomicUsize = AtomicUsize::new(1);

/// Takes only a share of the cores, as one of `processes`. It has no effect once the count has been read or set.
pub fn share_cores(processes: usize) {
    SHARERS.store(processes.max(1), Relaxed);
}

/// The thread count that `TAPEGRAD_THREADS` asks for, or else this process's share of the cores.
pub fn configured() -> Result<usize> {
    let Some(text) = std::env::var_os("TAPEGRAD_THREADS").filter(|text| !text.is_empty()) else {
        return Ok((thread::available_parallelism().map_or(1, usize::from) / SHARERS.load(Relaxed)).max(1));
    };
    let count = text.to_string_lossy().trim().parse().ok().filter(|count| (1..=MOST_THREADS).contains(count));
    count.ok_or_else(|| Error::Device(format!("TAPEGRAD_THREADS is {text:?}, not a number from 1 to {MOST_THREADS}")))
}

/// How many threads share a loop, the caller included. Results must never depend on it.
pub fn count() -> usize {
    if COUNT.0.load(Relaxed) == 0 {
        // A bad setting is reported by the first op, through `configured`.
        let _unless_set_meanwhile = COUNT.0.compare_exchange(0, configured().unwrap_or(1), Relaxed, Relaxed);
    }
    COUNT.0.load(Relaxed)
}

/// How many tasks keep the threads evenly busy, where finer ones cost little. With several each, a slow core or an
/// uneven cut leaves the others waiting for only a part of a share.
pub fn balanced_count() -> usize {
    const TASKS_PER_THREAD: usize = 4;

    if count() == 1 { 1 } else { TASKS_PER_THREAD * count() }
}

/// Changes the [`count`] for the loops that start from now on. Workers that are no longer needed stay parked.
pub fn set_count(count: usize) {
    COUNT.0.store(count.clamp(1, MOST_THREADS), Relaxed);
}

/// Runs `task(0)` to `task(count - 1)`, in any order and on any threads.
#[inline]
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    pool::run(count, &task);
}

/// Like [`for_each`] for tasks that can fail. Returns the error of the lowest failing task.
pub fn try_for_each(count: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let first = Mutex::new(None);
    for_each(count, |index| {
        if let Err(error) = task(index) {
            let mut first = first.lock();
            if first.as_ref().is_none_or(|&(earlier, _)| index < earlier) {
                *first = Some((index, error));
            }
        }
    });
    first.into_inner().map_or(Ok(()), |(_, error)| Err(error))
}

/// Runs `task(index, chunk)` on each of `values.chunks_mut(size)`. `size` may be zero only if `values` is empty.
#[inline]
pub fn for_chunks<T: Send>(values: &mut [T], size: usize, task: impl Fn(usize, &mut [T]) + Sync) {
    let len = values.len();
    let values = Disjoint::new(values);
    for_each(len.div_ceil(size.max(1)), |index| {
        // SAFETY: chunks do not overlap, and each index is run once.
        task(index, unsafe { values.slice(index * size, size.min(len - index * size)) });
    });
}

/// Like [`for_chunks`] for tasks that can fail. Returns the error of the lowest failing task.
#[inline]
pub fn try_for_chunks<T: Send>(
    values: &mut [T],
    size: usize,
    task: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let len = values.len();
    if (1..=size).contains(&len) {
        return task(0, values);
    }
    let values = Disjoint::new(values);
    try_for_each(len.div_ceil(size.max(1)), |index| {
        // SAFETY: chunks do not overlap, and each index is run once.
        task(index, unsafe { values.slice(index * size, size.min(len - index * size)) })
    })
}
