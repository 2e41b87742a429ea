//! Streams and events. Work runs only when something waits for it, on the thread that waits, so a missing wait shows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cudarc::driver::sys::CUresult::*;
use parking_lot::Mutex;

use super::{Fault, current};
use crate::{SUCCESS, Status, leak, trace};

pub(crate) type Work = Arc<dyn Fn() -> Result<(), Fault> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Stream {
    gpu: usize,
    /// The work that has not begun, and how much has been queued in all.
    queue: Mutex<(VecDeque<Work>, usize)>,
    done: AtomicUsize,
    /// Held while a piece of work runs.
    turn: Mutex<()>,
    /// As on a GPU, the first failure is reported by every later wait.
    status: AtomicU32,
    /// During a capture, work goes here instead.
    pub(super) captured: Mutex<Option<Vec<Work>>>,
}

impl Stream {
    pub(crate) fn push(&self, work: Work) -> Status {
        assert_eq!(self.gpu, current(), "the stream is another GPU's");
        match &mut *self.captured.lock() {
            Some(captured) => captured.push(work),
            None => {
                let (queue, count) = &mut *self.queue.lock();
                queue.push_back(work);
                *count += 1;
            }
        }
        SUCCESS
    }

    /// Queues work that cannot fail.
    pub(crate) fn later(&self, work: impl Fn() + Send + Sync + 'static) -> Status {
        self.push(Arc::new(move || {
            work();
            Ok(())
        }))
    }

    fn end(&self) -> usize {
        self.queue.lock().1
    }

    fn run_until(&self, position: usize) -> Status {
        while self.done.load(SeqCst) < position {
            // The thread that has the turn may pass this position, and then wait for us.
            let Some(_turn) = self.turn.try_lock_for(Duration::from_millis(1)) else { continue };
            if self.done.load(SeqCst) >= position {
                break;
            }
            let work = self.queue.lock().0.pop_front().expect("what is not done is queued");
            if self.status.load(SeqCst) == SUCCESS
                && let Err(Fault { code, cause }) = work()
            {
                eprintln!("the stand-in for the driver: {cause}");
                self.status.store(code as Status, SeqCst);
            }
            self.done.fetch_add(1, SeqCst);
        }
        self.status.load(SeqCst)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(to: &mut *mut Stream, _flags: u32) -> Status {
    leak(to, Stream { gpu: current(), ..Stream::default() })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: &Stream) -> Status {
    let status = stream.run_until(stream.end());
    trace::write("wait", &[]);
    status
}

/// The place in a stream at which it was last recorded.
type Event = Mutex<Option<(&'static Stream, usize)>>;

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(to: &mut *mut Event, _flags: u32) -> Status {
    leak(to, Event::default())
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(_event: Box<Event>) -> Status {
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: &Event, stream: &'static Stream) -> Status {
    *event.lock() = Some((stream, stream.end()));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: &Event) -> Status {
    let is_reached = event.lock().is_none_or(|(stream, position)| stream.done.load(SeqCst) >= position);
    if is_reached { SUCCESS } else { CUDA_ERROR_NOT_READY as Status }
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: &Event) -> Status {
    let mark = *event.lock();
    mark.map_or(SUCCESS, |(stream, position)| stream.run_until(position))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: &Stream, event: &Event, _flags: u32) -> Status {
    let mark = *event.lock();
    stream.later(move || _ = mark.map(|(other, position)| other.run_until(position)))
}
