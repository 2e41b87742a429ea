//! The workers, and how the callers of loops share them.
//!
//! A nested loop runs its tasks by itself, and so does a second caller while the pool is busy. Each such caller takes a
//! core, so the pool leaves one free for it: threads that outnumber the cores would wait for each other.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::job::{Job, Seat};

/// How long another caller still counts after it was last met in a loop. It is then mostly between two of its ops.
const LINGER: Duration = Duration::from_millis(1);

/// Locked by the caller whose loop is running. No thread ever waits for it.
static CREW: Mutex<Crew> = Mutex::new(Crew { seats: Vec::new(), tasks_run: 0 });
/// The threads that are in a loop of their own. It only advises, so any recent value will do.
static CALLERS: AtomicUsize = AtomicUsize::new(0);

/// Runs each of so many tasks.
type Runner = fn(usize, &(dyn Fn(usize) + Sync));
static RUNNER: OnceLock<Runner> = OnceLock::new();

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
        CALLERS.fetch_add(1, Relaxed);
        Self
    }

    /// How many threads its loop may have, beside the other callers.
    fn allowance(&self) -> usize {
        let present = CALLERS.load(Relaxed) - 1;
        let recent = LAST_MET.get().filter(|(others, when)| *others > present && when.elapsed() < LINGER);
        LAST_MET.set(recent.or_else(|| (present > 0).then(|| (present, Instant::now()))));
        super::count().saturating_sub(recent.map_or(present, |(others, _)| others))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        CALLERS.fetch_sub(1, Relaxed);
        IS_IN_LOOP.set(false);
    }
}

/// The threads that have been started.
struct Crew {
    seats: Vec<Arc<Seat>>,
    tasks_run: u64,
}

impl Crew {
    /// Starts workers until there are `wanted` threads, and returns how many of those there are.
    fn hire(&mut self, wanted: usize) -> usize {
        if self.seats.is_empty() {
            self.seats.push(Arc::default());
        }
        for index in self.seats.len()..wanted {
            let seat = Arc::new(Seat::default());
            let own_seat = Arc::clone(&seat);
            let serve = move || {
                IS_IN_LOOP.set(true);
                loop {
                    own_seat.serve(index);
                }
            };
            let Ok(worker) = thread::Builder::new().name(format!("tapegrad-{index}")).spawn(serve) else {
                super::set_count(index);
                break;
            };
            seat.worker.get_or_init(|| worker.thread().clone());
            self.seats.push(seat);
        }
        wanted.min(self.seats.len())
    }

    /// Runs a loop on up to so many `threads`.
    fn share(&mut self, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let threads = self.hire(threads.min(count));
        let tasks_before = self.tasks_run;
        self.tasks_run += count as u64;
        Job::run(&self.seats[..threads], tasks_before, count, task);
    }
}

/// Whether this thread is running a task of a loop that several threads may share.
pub(crate) fn is_in_loop() -> bool {
    IS_IN_LOOP.get()
}

/// Has `runner` get the tasks of every later loop in place of the workers, for a benchmark to time them one by one.
pub fn replace_workers(runner: Runner) {
    RUNNER.get_or_init(|| runner);
}

pub(super) fn run(count: usize, task: &(dyn Fn(usize) + Sync)) {
    if count <= 1 || super::count() == 1 || IS_IN_LOOP.get() {
        return (0..count).for_each(task);
    }
    let caller = Caller::enter();
    if let Some(runner) = RUNNER.get() {
        return runner(count, task);
    }
    // A caller that has to begin alone looks again after each task.
    for done in 0..count {
        let threads = caller.allowance();
        match (threads > 1).then(|| CREW.try_lock()).flatten() {
            Some(mut crew) if done == 0 => return crew.share(threads, count, task),
            Some(mut crew) => return crew.share(threads, count - done, &|index| task(done + index)),
            None => task(done),
        }
    }
}
