//! How the threads of one loop get its tasks, with no lock and no word that all of them write.
//!
//! The threads form a tree, with the caller at its root. Each offers the job to its children, and starts on a fixed
//! share of the tasks. It then steals from a few others' shares, so that a slow core holds up only the task that it has
//! begun. At the end it waits for the children that have accepted. From one that has not, perhaps for want of a core,
//! it takes the offer back, and does that child's part itself.
//!
//! An offer is released to the child, and the child's return to idleness is released to the parent. So all that the
//! caller wrote before the loop is seen by every task, and all that the tasks wrote is seen by the caller afterwards.
//! The cursors only need to give each number out once, and so are relaxed.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::apart::Apart;
use super::sync::{AtomicPtr, AtomicU64, FAN_OUT, Thread, park, wait_until, yield_now};

/// A thread steals from all threads that follow it within this distance. Beyond that it tries only the powers of two,
/// which still spreads uneven work, and keeps the looks at others' cursors from growing with the square of the threads.
const NEIGHBOURS: usize = 8;

/// The values of a mailbox that are no offer.
const IDLE: *mut Job<'static> = ptr::null_mut();
const WORKING: *mut Job<'static> = ptr::dangling_mut();

/// One thread's place in the pool. The caller of a loop has the first, and a worker each of the others.
#[derive(Default)]
pub(super) struct Seat {
    mailbox: Apart<AtomicPtr<Job<'static>>>,
    /// How many tasks of this seat's share have been taken, beyond the job's first ticket.
    cursor: Apart<AtomicU64>,
    pub(super) worker: OnceLock<Thread>,
}

impl Seat {
    /// Waits for an offer to this seat, which is the `index`-th, and does its part. Returns whether it was in time.
    pub(super) fn serve(&self, index: usize) -> bool {
        let mailbox = &self.mailbox.0;
        wait_until(|| mailbox.load(Relaxed) != IDLE, park);
        let Ok(job) = mailbox.fetch_update(Acquire, Relaxed, |offer| (offer != IDLE).then_some(WORKING)) else {
            return false;
        };
        // SAFETY: the parent can no longer take the offer back, and keeps the job alive until this seat is idle.
        unsafe { &*job }.lead(index);
        mailbox.store(IDLE, Release);
        true
    }
}

/// One loop.
pub(super) struct Job<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    count: usize,
    seats: &'a [Arc<Seat>],
    /// No cursor is beyond this when the job begins. Counting on from job to job spares the caller resetting them all.
    first_ticket: u64,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl<'a> Job<'a> {
    /// Runs `count` tasks on `seats`, which have run `tasks_before` in all. Nothing else may be using them.
    pub(super) fn run(seats: &'a [Arc<Seat>], tasks_before: u64, count: usize, task: &'a (dyn Fn(usize) + Sync)) {
        let job = Self { task, count, seats, first_ticket: tasks_before, panic: Mutex::new(None) };
        job.lead(0);
        if let Some(payload) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }

    /// Does the part of one seat. When this returns, the shares of that seat and of all below it have been taken, and
    /// none of their workers is looking at the job.
    fn lead(&self, seat: usize) {
        let offer: *mut Job<'static> = ptr::from_ref(self).cast_mut().cast();
        let children = || self.seats.iter().enumerate().skip(seat * FAN_OUT + 1).take(FAN_OUT);
        for (_, child) in children() {
            child.mailbox.0.store(offer, Release);
            child.worker.get().into_iter().for_each(Thread::unpark);
        }
        self.work(seat);
        for (index, child) in children() {
            if child.mailbox.0.compare_exchange(offer, IDLE, Relaxed, Relaxed).is_ok() {
                self.lead(index);
            }
        }
        for (_, child) in children() {
            wait_until(|| child.mailbox.0.load(Acquire) == IDLE, yield_now);
        }
    }

    /// Runs a seat's share, and then what is left of some others. Starting from a fixed share lets a thread meet the
    /// data that it wrote in the last op, still in its own cache.
    fn work(&self, seat: usize) {
        let threads = self.seats.len();
        let next_distance = |&distance: &usize| Some(if distance < NEIGHBOURS { distance + 1 } else { 2 * distance });
        let tasks = AssertUnwindSafe(|| {
            for distance in std::iter::successors(Some(0), next_distance).take_while(|&distance| distance < threads) {
                let owner = (seat + distance) % threads;
                let share = self.share(owner);
                while let Some(taken) = self.take(owner, share.len()) {
                    (self.task)(share.start + taken);
                }
            }
        });
        if let Err(payload) = panic::catch_unwind(tasks) {
            *self.panic.lock() = Some(payload);
        }
    }

    fn share(&self, seat: usize) -> Range<usize> {
        let edge = |seat: usize| (seat as u64 * self.count as u64).div_ceil(self.seats.len() as u64) as usize;
        edge(seat)..edge(seat + 1)
    }

    /// Takes the next of a share's `len` tasks. Looking at a share that has run out writes nothing.
    fn take(&self, owner: usize, len: usize) -> Option<usize> {
        let taken = |ticket: u64| ticket.saturating_sub(self.first_ticket);
        let advance = |ticket| (taken(ticket) < len as u64).then(|| self.first_ticket + taken(ticket) + 1);
        self.seats[owner].cursor.0.fetch_update(Relaxed, Relaxed, advance).ok().map(|ticket| taken(ticket) as usize)
    }
}
