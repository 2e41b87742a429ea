//! The lock-free parts of the pool and the arena, under `loom`. It tries the orders in which threads may run, and the
//! stale values that a weakly ordered processor may read.

#![allow(unsafe_code)]

#[path = "../../src/threads/apart.rs"]
mod apart;
#[path = "../../src/buffer/duty.rs"]
mod duty;
#[path = "../../src/threads/job.rs"]
mod job;

/// Stands in for the file of this name beside `job.rs`.
mod sync {
    pub(super) use loom::sync::atomic::{AtomicPtr, AtomicU64};
    pub(super) use loom::thread::{Thread, yield_now};

    /// Three threads then make a tree of two levels.
    pub(super) const FAN_OUT: usize = 1;

    /// A worker that would sleep gives up instead, which is as if it had lost its core.
    pub(super) fn park() {
        std::panic::resume_unwind(Box::new(()));
    }

    pub(super) fn wait_until(ready: impl Fn() -> bool, rest: fn()) {
        while !ready() {
            rest();
        }
    }
}

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use loom::sync::atomic::AtomicBool;
use loom::thread;

use self::duty::Duty;
use self::job::{Job, Seat};

/// A number that `loom` fails for if two threads use it with no order between them.
#[derive(Default)]
struct Unguarded(UnsafeCell<usize>);

// SAFETY: `loom` runs one thread at a time.
unsafe impl Sync for Unguarded {}

impl Unguarded {
    fn increment(&self) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { std::mem::replace(&mut *value, *value + 1) })
    }
}

fn check_loops(threads: usize, loops: usize, tasks: usize) {
    let mut model = loom::model::Builder::new();
    // Nearly all faults show with so many interruptions, and each more takes ten times as long.
    model.preemption_bound = Some(3);
    model.check(move || {
        let seats: Vec<Arc<Seat>> = (0..threads).map(|_| Arc::default()).collect();
        let start_worker = |index: usize| {
            let seat = Arc::clone(&seats[index]);
            thread::spawn(move || (0..loops).for_each(|_| _ = catch_unwind(AssertUnwindSafe(|| seat.serve(index)))))
        };
        let workers: Vec<_> = (1..threads).map(start_worker).collect();
        for done in 0..loops {
            let runs: Vec<Unguarded> = (0..tasks).map(|_| Unguarded::default()).collect();
            Job::run(&seats, (done * tasks) as u64, tasks, &|task| _ = runs[task].increment());
            assert!(runs.iter().all(|runs| runs.increment() == 1));
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}

#[test]
fn each_task_runs_once_and_between_the_callers_own_work() {
    check_loops(2, 2, 2);
    check_loops(3, 1, 3);
}

#[test]
fn freed_memory_is_never_left_without_a_sweeper() {
    loom::model(|| {
        let shared = Arc::new((Mutex::new(false), Duty(AtomicBool::new(true))));
        let for_sweeper = Arc::clone(&shared);
        let last_sweep = thread::spawn(move || {
            let (is_waiting, duty) = &*for_sweeper;
            let is_waiting = is_waiting.lock().unwrap();
            if !*is_waiting {
                duty.end(&is_waiting);
            }
            *is_waiting
        });
        let (is_waiting, duty) = &*shared;
        *is_waiting.lock().unwrap() = true;
        let starts_another = duty.take();
        let goes_on = last_sweep.join().unwrap();
        assert_ne!(goes_on, starts_another);
    });
}
