//! The one thread pool: a fork-join loop over numbered tasks.
//!
//! The caller works on its own loop and never on another's, so its thread-local state cannot leak into foreign
//! work. A nested loop runs its tasks by itself, and so does a second caller while the pool is busy. Each such caller
//! takes a core, so the pool leaves one free for it: threads that outnumber the cores would wait for each other.
//!
//! Each thread starts on a fixed share of the task numbers, and then steals what is left of the others' shares. Between
//! loops a worker spins briefly, and then parks.

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use parking_lot::Mutex;

use crate::{Error, Result};

/// How many elements of cheap work repay a task of their own. With fewer, handing the task over would cost more than it
/// saves; with more, tensors of a middling size would run on one thread.
pub const GRAIN: usize = 1 << 14;
/// Long enough to bridge the gap between two ops; short enough that an idle program uses no processor.
const SPIN: Duration = Duration::from_micros(200);
/// How long another caller still counts after it was last met in a loop. It is then mostly between two of its ops.
const LINGER: Duration = Duration::from_millis(1);
/// A larger setting is taken for a mistake.
pub const MOST_THREADS: usize = 1024;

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
    if POOL.count.load(Relaxed) == 0 {
        // A bad setting is reported by the first op, through `configured`.
        let _unless_set_meanwhile = POOL.count.compare_exchange(0, configured().unwrap_or(1), Relaxed, Relaxed);
    }
    POOL.count.load(Relaxed)
}

/// Changes the [`count`] for the loops that start from now on. Workers that are no longer needed stay parked.
pub fn set_count(count: usize) {
    POOL.count.store(count.clamp(1, MOST_THREADS), Relaxed);
}

/// Runs `task(0)` to `task(count - 1)`, in any order and on any threads.
#[inline]
pub fn for_each(count: usize, task: impl Fn(usize) + Sync) {
    run(count, &task);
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

/// A slice that several tasks write, each to its own elements.
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: access goes through `unsafe` code that promises not to share an element between threads.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    /// Takes over a slice.
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// The first element, for tasks whose elements interleave.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.start
    }

    /// `len` elements from `start`. Panics if they are out of bounds.
    ///
    /// # Safety
    ///
    /// Nothing else may use those elements while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn slice(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: in bounds by the assertion, and exclusive by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }
}

static POOL: Pool = Pool {
    count: AtomicUsize::new(0),
    crew: Mutex::new(Crew { workers: Vec::new(), cursors: Vec::new() }),
    job: AtomicPtr::new(ptr::null_mut()),
    jobs_posted: AtomicUsize::new(0),
    visitors: AtomicUsize::new(0),
    callers: AtomicUsize::new(0),
};

thread_local! {
    /// Whether this thread is a worker, or the caller of a loop that is running.
    static IS_IN_LOOP: Cell<bool> = const { Cell::new(false) };
    /// How many other callers this thread has last met, and when.
    static LAST_MET: Cell<Option<(usize, Instant)>> = const { Cell::new(None) };
}

/// A thread while it calls a loop.
struct Caller;

impl Caller {
    fn enter() -> Self {
        IS_IN_LOOP.set(true);
        POOL.callers.fetch_add(1, Relaxed);
        Self
    }

    /// How many threads its loop may have, beside the other callers.
    fn allowance(&self) -> usize {
        let present = POOL.callers.load(Relaxed) - 1;
        let recent = LAST_MET.get().filter(|(others, when)| *others > present && when.elapsed() < LINGER);
        LAST_MET.set(recent.or_else(|| (present > 0).then(|| (present, Instant::now()))));
        count().saturating_sub(recent.map_or(present, |(others, _)| others))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        POOL.callers.fetch_sub(1, Relaxed);
        IS_IN_LOOP.set(false);
    }
}

struct Pool {
    /// How many threads share a loop, or 0 until that is first read or set.
    count: AtomicUsize,
    /// Locked by the caller whose loop is running.
    crew: Mutex<Crew>,
    job: AtomicPtr<Job<'static>>,
    jobs_posted: AtomicUsize,
    /// The workers that may be looking at `job`.
    visitors: AtomicUsize,
    /// The threads that are in a loop of their own.
    callers: AtomicUsize,
}

/// The threads that have been started. The caller of a loop is thread 0, and the workers count from 1.
struct Crew {
    workers: Vec<Thread>,
    /// One for each thread.
    cursors: Vec<Cursor>,
}

impl Crew {
    /// Starts workers until there are `wanted` threads, and returns how many of those there are.
    fn hire(&mut self, wanted: usize) -> usize {
        for thread_index in self.workers.len() + 1..wanted {
            let builder = thread::Builder::new().name(format!("tapegrad-{thread_index}"));
            let Ok(worker) = builder.spawn(move || POOL.serve(thread_index)) else {
                set_count(thread_index);
                break;
            };
            self.workers.push(worker.thread().clone());
        }
        self.cursors.resize_with(self.workers.len() + 1, Cursor::default);
        wanted.min(self.cursors.len())
    }
}

/// It has a pair of cache lines to itself, so that threads do not contend for each other's.
#[derive(Default)]
#[repr(align(128))]
struct Cursor(AtomicUsize);

struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    /// The next task of each thread's share.
    cursors: &'a [Cursor],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    if count <= 1 || self::count() == 1 || IS_IN_LOOP.get() {
        return (0..count).for_each(task);
    }
    let caller = Caller::enter();
    // A caller that has to begin alone looks again after each task.
    for done in 0..count {
        let threads = caller.allowance();
        match (threads > 1).then(|| POOL.crew.try_lock()).flatten() {
            Some(mut crew) if done == 0 => return share(&mut crew, threads, count, task),
            Some(mut crew) => return share(&mut crew, threads, count - done, &|index| task(done + index)),
            None => task(done),
        }
    }
}

/// Runs a loop on up to so many `threads`.
fn share(crew: &mut Crew, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
    let threads = crew.hire(threads);
    let job = Job { task, count, cursors: &crew.cursors[..threads], panic: Mutex::new(None) };
    for (thread_index, cursor) in job.cursors.iter().enumerate() {
        cursor.0.store(job.share_start(thread_index), Relaxed);
    }
    POOL.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    POOL.jobs_posted.fetch_add(1, SeqCst);
    crew.workers.iter().take(threads.min(count) - 1).for_each(Thread::unpark);
    job.work(0);
    POOL.job.store(ptr::null_mut(), SeqCst);
    wait_until(|| POOL.visitors.load(SeqCst) == 0, thread::yield_now);
    if let Some(payload) = job.panic.into_inner() {
        panic::resume_unwind(payload);
    }
}

impl Job<'_> {
    fn share_start(&self, thread_index: usize) -> usize {
        (thread_index * self.count).div_ceil(self.cursors.len())
    }

    /// Runs this thread's share and then what is left of the others'. Starting from a fixed share lets a
    /// thread meet the data that it wrote in the last op, still in its own cache.
    fn work(&self, thread_index: usize) {
        let tasks = AssertUnwindSafe(|| {
            for share in (thread_index..self.cursors.len()).chain(0..thread_index) {
                let end = self.share_start(share + 1);
                let next = || Some(self.cursors[share].0.fetch_add(1, Relaxed)).filter(|&index| index < end);
                std::iter::from_fn(next).for_each(self.task);
            }
        });
        if let Err(payload) = panic::catch_unwind(tasks) {
            *self.panic.lock() = Some(payload);
        }
    }
}

impl Pool {
    fn serve(&self, thread_index: usize) {
        IS_IN_LOOP.set(true);
        let mut seen = 0;
        loop {
            let is_wanted = || thread_index + self.callers.load(Relaxed).saturating_sub(1) < self.count.load(Relaxed);
            wait_until(|| self.jobs_posted.load(SeqCst) != seen && is_wanted(), thread::park);
            seen = self.jobs_posted.load(SeqCst);
            self.visitors.fetch_add(1, SeqCst);
            // SAFETY: `run` withdraws its job and then waits for `visitors` to reach zero before dropping it.
            if let Some(job) = unsafe { self.job.load(SeqCst).as_ref() }
                && thread_index < job.cursors.len()
            {
                job.work(thread_index);
            }
            self.visitors.fetch_sub(1, SeqCst);
        }
    }
}

/// Spins for a while, and from then on calls `rest` between looks.
fn wait_until(ready: impl Fn() -> bool, rest: fn()) {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() < SPIN { hint::spin_loop() } else { rest() }
    }
}
