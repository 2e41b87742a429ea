//! The ambient modes: all that a scope such as `no_grad` or `autocast` changes about the ops of its thread.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use tapegrad_core::clock::Instant;

use crate::promise::Recorder;
use crate::trace::{Call, Trace};
use crate::{DType, Result, Tensor};

/// The modes of one thread.
#[derive(Clone)]
pub struct Modes {
    /// The tapes below this level are paused.
    pub lowest_recording: usize,
    /// Whether a NaN in a recorded result or in a gradient is an error.
    pub detects_anomaly: bool,
    /// Whether the thread is inside a `vmap`.
    pub is_mapping: bool,
    /// Whether a model is being run only for its shapes. An operand that meets one on the meta device then follows it
    /// there, and nothing leaves that device.
    pub is_dry_run: bool,
    /// The dtype that products compute in.
    pub(crate) autocast: Option<DType>,
    /// Whether products with quantized weights may round their activations.
    pub(crate) rounds_activations: bool,
    /// What is shown every primitive that a back end runs.
    pub(crate) observer: Option<Observer>,
    /// What may put off a primitive in place of running it.
    pub recorder: Option<Arc<dyn Recorder>>,
    /// The traces that handle random draws, innermost last.
    pub(crate) draw_traces: Vec<Arc<dyn Trace>>,
}

thread_local! {
    // Every op reads this, and a value without a destructor is quicker to reach. Nothing leaks, since each scope puts
    // back the modes that it found, and the first ones own no memory.
    static MODES: ManuallyDrop<RefCell<Modes>> = const { ManuallyDrop::new(RefCell::new(Modes::FIRST)) };
}

impl Modes {
    const FIRST: Self = Self {
        lowest_recording: 0,
        detects_anomaly: false,
        is_mapping: false,
        is_dry_run: false,
        autocast: None,
        rounds_activations: false,
        observer: None,
        recorder: None,
        draw_traces: Vec::new(),
    };

    /// Looks at this thread's modes.
    #[inline]
    pub fn read<R>(look: impl FnOnce(&Self) -> R) -> R {
        MODES.with(|modes| look(&modes.borrow()))
    }

    /// Runs `body` in these modes, and puts back the thread's own when it returns or panics.
    #[inline]
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        let outer = MODES.with(|modes| modes.replace(self));
        let _restore = Finally::new(|| drop(MODES.with(|modes| modes.replace(outer))));
        body()
    }

    /// Runs `body` in this thread's modes with a `change`.
    #[inline]
    pub fn changed<R>(change: impl FnOnce(&mut Self), body: impl FnOnce() -> R) -> R {
        let mut modes = Self::read(Self::clone);
        change(&mut modes);
        modes.scope(body)
    }
}

impl Tensor {
    /// Whether an op may skip what changes only this tensor's values. On the meta device it may, unless an export is
    /// recording the ops in order to run them on real values later.
    pub(crate) fn is_only_a_shape(&self) -> bool {
        self.device().is_meta() && Modes::read(|modes| modes.recorder.as_ref().is_none_or(|recorder| recorder.defers()))
    }
}

/// Turns autocast off on this thread until it is dropped.
#[must_use]
pub struct AutocastPause(Option<DType>);

impl AutocastPause {
    /// Starts the pause.
    #[inline]
    pub fn start() -> Self {
        Self(MODES.with(|modes| modes.borrow_mut().autocast.take()))
    }
}

impl Drop for AutocastPause {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            MODES.with(|modes| modes.borrow_mut().autocast = self.0);
        }
    }
}

/// Has `trace` handle the random draws of `body`, which have no input that could carry it.
pub fn trace_draws<R>(trace: Arc<dyn Trace>, body: impl FnOnce() -> R) -> R {
    Modes::changed(|modes| modes.draw_traces.push(trace), body)
}

/// Hides the random draws of `body` from the traces that are watching for them. It may start its own.
pub fn hide_draws<R>(body: impl FnOnce() -> R) -> R {
    Modes::changed(|modes| modes.draw_traces.clear(), body)
}

/// A primitive that a back end has run.
pub struct Event<'a> {
    /// What was run, or the first of several primitives that were fused.
    pub call: Call<'a>,
    /// All of those, in order, or else nothing.
    pub fused: &'a [Call<'a>],
    /// Its inputs. Their shapes are as they were, but their values may be overwritten.
    pub inputs: &'a [Tensor],
    /// Its results.
    pub outputs: &'a [Tensor],
    /// When it began.
    pub start: Instant,
}

pub(crate) type Observer = Rc<dyn Fn(&Event<'_>)>;

/// Shows `observer` every primitive that `body` has a back end run from this thread.
pub fn observe<R>(observer: Observer, body: impl FnOnce() -> R) -> R {
    // What `compile` has put off is run on the side of the boundary where it was called. A tensor keeps its own
    // failure.
    _ = catch_up();
    Modes::changed(
        |modes| modes.observer = Some(observer),
        || {
            let result = body();
            _ = catch_up();
            result
        },
    )
}

fn catch_up() -> Result<()> {
    Modes::read(|modes| modes.recorder.clone()).map_or(Ok(()), |recorder| recorder.catch_up())
}

/// Runs all that `compile` has put off, and then `body` with nothing put off. What `body` stores then has its values,
/// so that no later failure can take them away.
#[inline]
pub fn eagerly<R>(body: impl FnOnce() -> Result<R>) -> Result<R> {
    if Modes::read(|modes| modes.recorder.as_ref().is_none_or(|recorder| !recorder.defers())) {
        return body();
    }
    catch_up()?;
    Modes::changed(|modes| modes.recorder = None, body)
}

/// Runs a closure when it is dropped, so that thread-local state is restored even by a panic.
pub struct Finally<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Finally<F> {
    /// Schedules `action`.
    pub fn new(action: F) -> Self {
        Self(Some(action))
    }
}

impl<F: FnOnce()> Drop for Finally<F> {
    fn drop(&mut self) {
        if let Some(action) = self.0.take() {
            action();
        }
    }
}
