//! What carries bytes between the ranks. MPI does; the tests have threads do it.

use std::thread;

use parking_lot::Mutex;

/// One rank's end of a job. It is made, used and dropped on one thread, and is no part of the public API.
#[doc(hidden)]
pub trait Transport {
    /// This rank's number, and how many there are.
    fn place(&self) -> [usize; 2];

    /// The name of this rank's machine.
    fn machine(&self) -> String;

    /// Returns once all the messages have gone and come. Those between two ranks arrive in their order. Meanwhile it
    /// keeps `watch` informed.
    fn exchange(&mut self, messages: Messages<'_>, watch: &Watch);
}

/// Messages of any length, each with the rank at its other end.
#[doc(hidden)]
pub struct Messages<'a> {
    pub sends: Vec<(usize, &'a [u8])>,
    pub receives: Vec<(usize, &'a mut [u8])>,
    /// Whether the others may still be busy for long, so that the wait must spare the processor.
    pub is_meeting: bool,
}

/// How the progress thread is getting on, for the threads that wait for it.
#[doc(hidden)]
#[derive(Default)]
pub struct Watch(pub(super) Mutex<Status>);

#[derive(Default)]
pub(super) struct Status {
    /// What the current request is for.
    pub(super) purpose: String,
    /// The ranks that it is waiting for.
    pub(super) awaited: Vec<usize>,
    /// It grows whenever something has happened.
    pub(super) events: u64,
    /// Why the connection is of no more use.
    pub(super) failure: Option<String>,
}

impl Watch {
    /// Notes that the exchange has got further, and now waits for these ranks.
    pub fn awaits(&self, ranks: impl IntoIterator<Item = usize>) {
        let mut status = self.0.lock();
        status.awaited.clear();
        status.awaited.extend(ranks);
        status.events += 1;
    }

    /// Notes that a message to or from `rank` has failed.
    pub fn fail(&self, rank: usize, cause: &str) {
        let mut status = self.0.lock();
        let failure = format!("the connection to rank {rank} broke while it waited in {}: {cause}", status.purpose);
        status.failure.get_or_insert(failure);
    }

    /// After a failure or a timeout, this never returns. Messages that are under way cannot be called back, so their
    /// memory must stay borrowed.
    pub fn halt_if_failed(&self) {
        while self.0.lock().failure.is_some() {
            thread::park();
        }
    }
}
