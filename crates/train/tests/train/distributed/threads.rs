//! Threads that stand in for the processes of a job, so that these tests need no MPI.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use tapegrad_train::distributed::{Messages, Transport, Watch, World};

/// Runs `body` as each of `ranks` ranks, two to a machine. It is also shown how many bytes of data its rank has
/// received.
pub(crate) fn job<T: Send>(ranks: usize, body: impl Fn(World, &AtomicUsize) -> T + Sync) -> Vec<T> {
    job_with_timeout(ranks, Duration::from_mins(5), body)
}

pub(crate) fn job_with_timeout<T: Send>(
    ranks: usize,
    timeout: Duration,
    body: impl Fn(World, &AtomicUsize) -> T + Sync,
) -> Vec<T> {
    let mailbox = |_| {
        let (sender, receiver) = mpsc::channel();
        (sender, Mutex::new(receiver))
    };
    let mailboxes: Arc<[_]> = (0..ranks * ranks).map(mailbox).collect();
    let run = |rank: usize| {
        let received = Arc::default();
        let seat = Seat { mailboxes: Arc::clone(&mailboxes), rank, ranks, received: Arc::clone(&received) };
        body(World::over(|| Ok(Box::new(seat)), timeout).unwrap().0, &received)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..ranks).map(|rank| scope.spawn(move || run(rank))));
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))).collect()
    })
}

type Mailbox = (Sender<Vec<u8>>, Mutex<Receiver<Vec<u8>>>);

struct Seat {
    /// By sender, and then by receiver.
    mailboxes: Arc<[Mailbox]>,
    rank: usize,
    ranks: usize,
    received: Arc<AtomicUsize>,
}

impl Transport for Seat {
    fn place(&self) -> [usize; 2] {
        [self.rank, self.ranks]
    }

    fn machine(&self) -> String {
        format!("machine {}", self.rank / 2)
    }

    fn exchange(&mut self, messages: Messages<'_>, watch: &Watch) {
        for (to, bytes) in messages.sends {
            self.mailboxes[self.rank * self.ranks + to].0.send(bytes.into()).unwrap();
        }
        for (from, room) in messages.receives {
            watch.awaits([from]);
            room.copy_from_slice(&self.mailboxes[from * self.ranks + self.rank].1.lock().unwrap().recv().unwrap());
            self.received.fetch_add(if messages.is_meeting { 0 } else { room.len() }, Ordering::SeqCst);
        }
    }
}
