//! Turns a write that can only be lost into an error.
//!
//! Tensors are values, so `x.diagonal()?.fill_(1)?` changes a temporary and not `x`, where PyTorch would change `x`.
//! No op can know that its target is a temporary, so the mistake is found in three steps:
//!
//! 1. A view, and any other handle that PyTorch would write through, remembers its *parent*.
//! 2. An in-place op on a handle whose parent is alive leaves an `UnreadWrite` on the new value. Whatever reads that
//!    value, or takes it over, marks the write as read.
//! 3. A value that is dropped while its write is unread, and its parent alive, makes the thread's next op fail.

use std::cell::Cell;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use crate::error::errors_on_this_thread;
use crate::tensor::Value;
use crate::{Error, ErrorKind, Result, Tensor};

/// An in-place op whose result was dropped unread.
#[derive(Clone, Copy, PartialEq)]
pub struct LostWrite {
    /// The in-place op.
    pub op: &'static str,
    caller: &'static Location<'static>,
}

impl From<LostWrite> for Error {
    fn from(LostWrite { op, caller }: LostWrite) -> Self {
        // The line is in the message too, because callers such as the backward pass give an error their own.
        let cause = format!(
            "the write at {}:{} was lost: it changed only a view or a copy, which was then dropped unread. Use `set` \
             or `update_at` for part of a tensor, `update` for a Param or a Buffer, and `get_mut` for a gradient. If \
             the write may go unused, make it on a `clone()`",
            caller.file(),
            caller.line()
        );
        Error::new(ErrorKind::LostWrite, op, cause).blame(op, caller)
    }
}

/// The thread's first lost write that no op has reported.
struct Unreported(Cell<Option<LostWrite>>);

impl Drop for Unreported {
    /// The thread has ended without another op, so there is nothing left to return the error from.
    fn drop(&mut self) {
        if let Some(write) = self.0.take() {
            eprintln!("tapegrad: {}", Error::from(write));
        }
    }
}

thread_local! {
    static UNREPORTED: Unreported = const { Unreported(Cell::new(None)) };
}

/// Takes the lost write that this thread has yet to report, if there is one.
#[inline]
pub fn take() -> Option<LostWrite> {
    UNREPORTED.try_with(|unreported| unreported.0.take()).ok().flatten()
}

fn put(write: LostWrite) {
    let _thread_has_ended = UNREPORTED.try_with(|unreported| unreported.0.set(unreported.0.get().or(Some(write))));
}

/// Fails if this thread has lost a write since its last op.
#[inline]
pub fn check() -> Result<()> {
    take().map_or(Ok(()), |write| Err(write.into()))
}

/// Runs ops for a function that cannot return an error, and keeps any lost write for the next one that can.
pub fn postpone<R>(body: impl FnOnce() -> R) -> R {
    let lost = take();
    let result = body();
    lost.into_iter().for_each(put);
    result
}

/// The tensor that a view was taken from.
#[derive(Clone)]
pub(crate) struct Parent(Weak<Value>);

impl Parent {
    /// Stands for a `Param` or a `Buffer`, which outlives each of its values.
    const HOLDER: Self = Self(Weak::new());

    /// Whether anything could still expect to see a write to the view.
    #[inline]
    fn is_alive(&self) -> bool {
        self.0.strong_count() > 0 || self.0.ptr_eq(&Self::HOLDER.0)
    }
}

/// The writes that one view has had, without repeats.
#[derive(Clone)]
struct History {
    parent: Parent,
    writes: Vec<LostWrite>,
    /// How many of them, from the first on, were followed by a read.
    read: usize,
}

/// The note that an in-place op leaves on a value which its parent will never see.
pub(crate) struct UnreadWrite {
    write: LostWrite,
    history: History,
    is_read: AtomicBool,
    thread: ThreadId,
    errors_before: u64,
}

impl Drop for UnreadWrite {
    fn drop(&mut self) {
        let is_lost = !*self.is_read.get_mut() && self.history.parent.is_alive();
        // A value that an error cut short, or that was sent to another thread, is no forgotten temporary.
        let was_cut_short = thread::panicking() || errors_on_this_thread() != self.errors_before;
        if is_lost && !was_cut_short && thread::current().id() == self.thread {
            put(self.write);
        }
    }
}

/// One in-place op, from before it reads its target until it has written that. It has a history if the target is a view.
#[must_use]
pub struct Write(Option<History>);

impl Write {
    /// Looks at the target before the op does: the op's own reading of an earlier write does not make that useful.
    #[inline]
    pub fn begin(target: &Tensor) -> Self {
        let was_unread = target.mark_read();
        Self(target.living_parent().map(|parent| Self::history(target, parent, was_unread)))
    }

    #[cold]
    fn history(target: &Tensor, parent: &Parent, was_unread: bool) -> History {
        let Some(note) = &target.value.unread_write else {
            return History { parent: parent.clone(), writes: Vec::new(), read: 0 };
        };
        let read = if was_unread { note.history.read } else { note.history.writes.len() };
        History { read, ..note.history.clone() }
    }

    /// Notes that `op` has changed the target.
    #[inline]
    #[track_caller]
    pub fn end(self, op: &'static str, target: &mut Tensor) {
        adopt(target);
        if let Some(history) = self.0 {
            target.leave_note(LostWrite { op, caller: Location::caller() }, history);
        }
    }
}

/// Makes `tensor` a value in its own right, as it is once a `Param` or the like holds it: no write to it counts as lost.
#[inline]
pub fn adopt(tensor: &mut Tensor) {
    tensor.mark_read();
    tensor.parent = None;
}

/// Marks `part` as taken from `whole`, so that a write to it is lost unless it is read.
#[inline]
pub fn derived_from(whole: &Tensor, mut part: Tensor) -> Tensor {
    part.parent = Some(whole.living_parent().cloned().unwrap_or_else(|| Parent(Arc::downgrade(&whole.value))));
    part
}

/// Marks `value` as read from a `Param` or a `Buffer`, so that a write to it is lost unless it is read.
#[inline]
pub fn handed_out(value: Tensor) -> Tensor {
    Tensor { parent: Some(Parent::HOLDER), ..value }
}

/// A clone that stands for the very same handle. An ordinary clone is a tensor in its own right, and has no parent.
#[inline]
pub fn same_handle(tensor: &Tensor) -> Tensor {
    Tensor { parent: tensor.parent.clone(), ..tensor.clone() }
}

impl Tensor {
    /// The result of a view that has nothing to change. It has a value of its own, so that its clones are not taken for
    /// its parent.
    pub(crate) fn alias(&self) -> Tensor {
        self.mark_read();
        derived_from(
            self,
            Tensor { value: Arc::new(Value::clone(&self.value)), trace: self.trace.clone(), parent: None },
        )
    }

    /// Notes that the value is being used, and returns whether it held an unread write.
    #[inline]
    pub(crate) fn mark_read(&self) -> bool {
        self.value.unread_write.as_ref().is_some_and(|write| !write.is_read.swap(true, Ordering::Relaxed))
    }

    #[inline]
    fn living_parent(&self) -> Option<&Parent> {
        self.parent.as_ref().filter(|parent| parent.is_alive())
    }

    #[cold]
    fn leave_note(&mut self, write: LostWrite, mut history: History) {
        // A loop that writes and reads in turn keeps its state here, and nothing need read its last write.
        let is_state_of_loop = history.writes[..history.read].contains(&write);
        if is_state_of_loop || self.is_empty() {
            return;
        }
        if !history.writes.contains(&write) {
            history.writes.push(write);
        }
        self.parent = Some(history.parent.clone());
        let thread = thread::current().id();
        let note =
            UnreadWrite { write, history, is_read: false.into(), thread, errors_before: errors_on_this_thread() };
        Arc::make_mut(&mut self.value).unread_write = Some(Box::new(note));
    }
}

/// Runs `$body`, the in-place op `$op` on `$target`, between the two halves of a [`Write`]. It is a macro because a
/// closure would hide the user's line from errors.
macro_rules! writing {
    ($op:expr, $target:expr, $body:expr) => {{
        let write = $crate::lost_write::Write::begin($target);
        let outcome: $crate::Result<()> = $body;
        if outcome.is_ok() {
            write.end($op, $target);
        }
        outcome
    }};
}

pub(crate) use writing;
