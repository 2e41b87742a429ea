//! The thread that ends a collective whose peer has died.
//!
//! Such a collective is a kernel that never returns, so whoever waits for the GPU would wait for ever.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUstream;
use parking_lot::Mutex;
use tapegrad_core::{Error, Result};

use super::Nccl;
use crate::Context;
use crate::gpu::{Event, Handle};

/// The time between two looks, which a failure is noticed late by.
const PATROL: Duration = Duration::from_millis(100);
/// A call that takes longer than this to queue a collective is stuck, and it is the abort that will end it.
const LONGEST_CALL: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    watched: Arc<Watched>,
    /// Dropping the sender ends the thread.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Watched {
    nccl: &'static Nccl,
    context: &'static Context,
    comm: Handle<c_void>,
    /// When each unfinished collective was begun, and the mark behind it once it is queued. The oldest is first.
    pending: Mutex<VecDeque<(Instant, Option<Event>)>>,
    /// Held during a call on the communicator, which an abort would free.
    call: Mutex<()>,
    is_aborted: AtomicBool,
}

impl Watchdog {
    pub(super) fn start(
        nccl: &'static Nccl,
        context: &'static Context,
        comm: Handle<c_void>,
        timeout: Duration,
    ) -> Result<Self> {
        let (pending, call, is_aborted) = Default::default();
        let watched = Arc::new(Watched { nccl, context, comm, pending, call, is_aborted });
        let (sender, receiver) = mpsc::channel();
        let own = Arc::clone(&watched);
        let patrol = move || {
            while receiver.recv_timeout(PATROL) == Err(RecvTimeoutError::Timeout) {
                if let Err(cause) = own.look(timeout) {
                    return own.abort(&cause);
                }
            }
        };
        let thread = thread::Builder::new().name("tapegrad-nccl".into()).spawn(patrol);
        let thread = thread.map_err(|cause| Error::Device(format!("cannot start NCCL's watchdog: {cause}")))?;
        Ok(Self { watched, thread: Some((sender, thread)) })
    }

    /// Has `queue` put a collective on `stream`, unless the GPU has been lost to an abort.
    pub(super) fn watch(&self, stream: CUstream, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let watched = &self.watched;
        let _call = watched.call.lock();
        watched.context.loss.get().map_or(Ok(()), |loss| Err(loss.clone()))?;
        let mark = Event::new()?;
        let began = Instant::now();
        watched.pending.lock().push_back((began, None));
        let outcome = queue().and(mark.record(stream));
        watched.pending.lock().back_mut().expect("an entry without a mark stays").1 = Some(mark);
        outcome
    }

    /// Ends the thread, and says whether the communicator is still live.
    pub(super) fn stop(&mut self) -> bool {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            _ = thread.join();
        }
        !self.watched.is_aborted.load(SeqCst)
    }
}

impl Watched {
    fn look(&self, timeout: Duration) -> Result<()> {
        self.context.gpu.enter()?;
        let mut status = 0;
        // SAFETY: only this thread aborts the communicator, and it is destroyed only once this thread has ended.
        self.nccl.check(unsafe { (self.nccl.async_error)(self.comm.0, &mut status) })?;
        self.nccl.check(status)?;
        let mut pending = self.pending.lock();
        while pending.pop_front_if(|(_, mark)| mark.as_ref().is_some_and(Event::is_reached)).is_some() {}
        match pending.front() {
            Some((began, _)) if began.elapsed() > timeout => {
                Err(Error::Device(format!("a collective was not done after {timeout:?}")))
            }
            _ => Ok(()),
        }
    }

    fn abort(&self, cause: &Error) {
        // This comes first, so that whoever the abort releases finds it.
        self.context.loss.get_or_init(|| {
            Error::Device(format!("NCCL was aborted, and the values on this GPU may be wrong, because {cause}"))
        });
        self.is_aborted.store(true, SeqCst);
        let _call = self.call.try_lock_for(LONGEST_CALL);
        // SAFETY: the communicator is live. No new call is made on it, and NCCL lets an abort end one that is stuck.
        unsafe { (self.nccl.abort)(self.comm.0) };
    }
}
