//! The thread that does all of a rank's communication, and how others wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tapegrad_tensor::{Error, ErrorKind, Result};

use super::{Link, Transport, Watch};

/// How often a waiting thread looks at the watch. Time is counted in such looks and not by the clock, so a job whose
/// ranks were all suspended goes on afterwards.
const TICK: Duration = Duration::from_millis(50);

type Request = Box<dyn FnOnce(&mut Link<'_>) + Send>;

/// A handle on the progress thread. Dropping it leaves the job.
pub(in crate::distributed) struct Progress {
    requests: Option<Sender<Request>>,
    /// It is closed when the thread has dropped its transport.
    ended: Mutex<Receiver<()>>,
    patience: Arc<Patience>,
}

struct Patience {
    watch: Watch,
    timeout: Duration,
    /// Whether any request has failed.
    has_failed: AtomicBool,
}

/// The result of a request, once it has run.
pub(in crate::distributed) struct Ticket<T> {
    result: Receiver<Result<T>>,
    patience: Arc<Patience>,
}

impl Progress {
    /// How long a rank waits for another.
    pub(in crate::distributed) fn timeout(&self) -> Duration {
        self.patience.timeout
    }

    /// Starts the thread, which calls `connect`. It also gives the transport's place and machine.
    pub(in crate::distributed) fn start(
        connect: impl FnOnce() -> Result<Box<dyn Transport>> + Send + 'static,
        timeout: Duration,
    ) -> Result<(Self, [usize; 2], String)> {
        let patience = Arc::new(Patience { watch: Watch::default(), timeout, has_failed: false.into() });
        patience.watch.0.lock().purpose = "the start of the job".into();
        let (requests, queue) = mpsc::channel::<Request>();
        let (report, result) = mpsc::channel();
        let (has_ended, ended) = mpsc::channel();
        let shared = Arc::clone(&patience);
        let serve = move || {
            let _until_the_end: Sender<()> = has_ended;
            let transport = match connect() {
                Ok(transport) => transport,
                Err(error) => return drop(report.send(Err(error))),
            };
            let [rank, size] = transport.place();
            _ = report.send(Ok(([rank, size], transport.machine())));
            let mut link = Link { transport, watch: &shared.watch, rank, has_left: vec![false; size] };
            queue.into_iter().for_each(|request| request(&mut link));
            link.leave();
        };
        thread::Builder::new().name("tapegrad-progress".into()).spawn(serve)?;
        let (place, machine) = Ticket { result, patience: Arc::clone(&patience) }.wait()?;
        Ok((Self { requests: Some(requests), ended: ended.into(), patience }, place, machine))
    }

    /// Has `request` run after all earlier ones.
    pub(in crate::distributed) fn submit<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Link<'_>) -> Result<T> + Send + 'static,
    ) -> Ticket<T> {
        let (report, result) = mpsc::channel();
        if let Some(requests) = &self.requests {
            // If the thread has died, the ticket tells.
            _ = requests.send(Box::new(move |link| _ = report.send(request(link))));
        }
        Ticket { result, patience: Arc::clone(&self.patience) }
    }
}

impl Drop for Progress {
    /// A rank that ends well waits as long as it takes, since another may go on alone for hours.
    fn drop(&mut self) {
        self.requests = None;
        let is_failing = self.patience.has_failed.load(Relaxed) || thread::panicking();
        _ = self.patience.receive(self.ended.get_mut(), if is_failing { self.patience.timeout } else { Duration::MAX });
    }
}

impl<T> Ticket<T> {
    pub(in crate::distributed) fn wait(self) -> Result<T> {
        let outcome = self.patience.receive(&self.result, self.patience.timeout);
        let outcome = outcome.unwrap_or_else(|cause| Err(Error::new(ErrorKind::Distributed, "", cause)));
        outcome.inspect_err(|_| self.patience.has_failed.store(true, Relaxed))
    }
}

impl Patience {
    /// The next value, unless the connection fails or nothing happens for the length of `timeout`.
    fn receive<T>(&self, values: &Receiver<T>, timeout: Duration) -> std::result::Result<T, String> {
        let mut idle = Duration::ZERO;
        let mut events = None;
        loop {
            match values.recv_timeout(TICK) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Disconnected) => return Err("the thread that communicates has ended".into()),
                Err(RecvTimeoutError::Timeout) => {}
            }
            let mut status = self.watch.0.lock();
            idle = if events.replace(status.events) == Some(status.events) { idle + TICK } else { Duration::ZERO };
            if idle >= timeout && status.failure.is_none() {
                let whom = listed(&status.awaited);
                status.failure = Some(format!(
                    "it waited {timeout:?} for {whom} in {}; if no rank has stopped and no link is down, set a longer timeout",
                    status.purpose
                ));
            }
            if let Some(failure) = &status.failure {
                return Err(failure.clone());
            }
        }
    }
}

fn listed(ranks: &[usize]) -> String {
    let mut ranks = ranks.to_vec();
    ranks.sort_unstable();
    ranks.dedup();
    match ranks[..] {
        [] => "the other ranks".into(),
        [rank] => format!("rank {rank}"),
        _ => format!("the ranks {ranks:?}"),
    }
}
