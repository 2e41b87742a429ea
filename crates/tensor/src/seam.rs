//! The one function that every primitive passes through, and the hook by which transforms intercept it.
//!
//! This module serves the workspace's other crates. It is no part of the public API, and may change in any release.

use std::any::Any;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Instant;

use smallvec::SmallVec;
pub use tapegrad_cpu as kernels;
use tapegrad_cpu::{Array, Layout};

pub use crate::args::{Axes, IntList, OptionalTensor, Sealed};
pub use crate::autocast::AutocastPause;
pub use crate::backend::adam::adam;
pub use crate::backend::nccl::Nccl;
pub use crate::ops::promotion::{elementwise, epsilon, result_type};
pub use crate::primitive::*;
use crate::tensor::{Storage, Value};
use crate::{DType, Device, Result, Tensor, autocast, backend, bail, lost_write};

/// The results of a primitive.
pub type Outputs = SmallVec<[Tensor; 1]>;
/// The inputs of a primitive, where their number varies.
pub type Inputs = SmallVec<[Tensor; 3]>;

/// Collects a few items. Unlike `collect` it is inlined, which matters on the path of every op.
#[inline(always)]
pub fn list<A: smallvec::Array>(items: impl IntoIterator<Item = A::Item>) -> SmallVec<A> {
    let mut list = SmallVec::new();
    for item in items {
        list.push(item);
    }
    list
}

/// What a transform attaches to the tensors that it watches.
pub trait Trace: Any + Send + Sync {
    /// The ambient tape is level 0, and each nested transform has a higher one.
    fn level(&self) -> usize;

    /// Runs a call on behalf of this level, which is the highest among the inputs. It passes the work on to the
    /// levels below by calling [`Call::run`] on inputs that it has unwrapped. The contract is that of `run`.
    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs>;

    /// `tensor`, which carries this trace, with its derivatives cut at every level.
    fn detach(&self, tensor: &Tensor) -> Tensor;

    /// Whether derivatives flow through a tensor with this trace, at this level or below.
    fn is_tracked(&self) -> bool;
}

/// One use of a primitive.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The public op that messages name.
    pub name: &'static str,
    /// What to compute.
    pub primitive: &'a Primitive,
    /// The user's line.
    pub caller: &'static Location<'static>,
}

impl<'a> Call<'a> {
    /// A call from the caller's line.
    #[track_caller]
    pub fn new(name: &'static str, primitive: &'a Primitive) -> Self {
        Self { name, primitive, caller: Location::caller() }
    }

    /// Hands the primitive to the highest trace among the inputs, or else to their device.
    ///
    /// The inputs are given up: on success, one that nothing else shares may have been overwritten. On failure
    /// they are as they were.
    pub fn run(&self, inputs: &mut [Tensor]) -> Result<Outputs> {
        lost_write::check()?;
        self.hand_on(inputs).map_err(|error| error.blame(self.name, self.caller))
    }

    /// [`run`](Self::run), but for naming the call in an error.
    #[inline(always)]
    fn hand_on(&self, inputs: &mut [Tensor]) -> Result<Outputs> {
        // The dtypes are settled by now, so the ops that traces and custom ops are written in must keep them.
        let _pause = AutocastPause::start();
        match inputs.iter().filter_map(|input| input.trace.as_ref()).max_by_key(|trace| trace.level()) {
            Some(trace) => Arc::clone(trace).handle(self, inputs),
            None if matches!(self.primitive, Primitive::Create { source: Source::Random(..), .. })
                && let Some(trace) = DRAW_TRACES.with_borrow_mut(Vec::pop) =>
            {
                let _restore = Finally::new(|| DRAW_TRACES.with_borrow_mut(|traces| traces.push(Arc::clone(&trace))));
                trace.handle(self, inputs)
            }
            None if let Primitive::Cast(dtype) = *self.primitive
                && self.name == autocast::CAST =>
            {
                autocast::cast_once(inputs, dtype, |inputs| self.run_on_device(inputs))
            }
            None => self.run_on_device(inputs),
        }
    }

    fn run_for_first(&self, inputs: &mut [Tensor]) -> Result<Tensor> {
        lost_write::check()?;
        // The list is read where it was written. Moving it first would stall on those writes.
        match &mut self.hand_on(inputs) {
            Ok(outputs) => Ok(outputs.swap_remove(0)),
            Err(error) => Err(error.clone().blame(self.name, self.caller)),
        }
    }

    #[inline]
    fn run_on_device(&self, inputs: &mut [Tensor]) -> Result<Outputs> {
        for input in &*inputs {
            input.mark_read();
        }
        match OBSERVER.with_borrow(Clone::clone) {
            Some(observer) => self.run_observed(inputs, observer),
            None => backend::run(self.primitive, inputs),
        }
    }

    #[cold]
    fn run_observed(&self, inputs: &mut [Tensor], observer: Observer) -> Result<Outputs> {
        let start = Instant::now();
        let outputs = backend::run(self.primitive, inputs)?;
        observer(&Event { call: *self, inputs, outputs: &outputs, start });
        Ok(outputs)
    }
}

/// Runs a primitive, and returns its first result.
#[track_caller]
pub fn apply(name: &'static str, primitive: Primitive, mut inputs: impl AsMut<[Tensor]>) -> Result<Tensor> {
    Call::new(name, &primitive).run_for_first(inputs.as_mut())
}

/// Runs a primitive that has `N` results.
#[track_caller]
pub fn apply_many<const N: usize>(
    name: &'static str,
    primitive: Primitive,
    mut inputs: impl AsMut<[Tensor]>,
) -> Result<[Tensor; N]> {
    let mut outputs = Call::new(name, &primitive).run(inputs.as_mut())?.into_iter();
    Ok(std::array::from_fn(|_| outputs.next().expect("the primitive has this many results")))
}

/// Replaces `target` with the result of a primitive on it and `others`, reusing its buffer if nothing shares that.
/// An error leaves it unchanged.
#[track_caller]
pub fn apply_in_place(
    name: &'static str,
    primitive: Primitive,
    target: &mut Tensor,
    others: impl IntoIterator<Item = Tensor>,
) -> Result<()> {
    let mut inputs: Inputs = list([target.move_out()].into_iter().chain(others));
    let (tensor, outcome) = match Call::new(name, &primitive).run(&mut inputs) {
        Ok(mut outputs) => (outputs.swap_remove(0), Ok(())),
        Err(error) => (inputs.swap_remove(0), Err(error)),
    };
    *target = tensor;
    outcome
}

/// The outermost trace of a tensor.
#[inline]
pub fn trace(tensor: &Tensor) -> Option<&Arc<dyn Trace>> {
    // A tensor that is differentiated or handed to a transform is in use, even if its elements are never read.
    tensor.mark_read();
    tensor.trace.as_ref()
}

/// Gives a tensor another trace, and returns the one that it had.
#[inline]
pub fn replace_trace(tensor: &mut Tensor, trace: Option<Arc<dyn Trace>>) -> Option<Arc<dyn Trace>> {
    std::mem::replace(&mut tensor.trace, trace)
}

/// Tells a tensor and its clones from all others, without keeping its elements. A write makes it another tensor.
pub struct Identity(Weak<Value>);

impl Identity {
    /// The identity of `tensor`, whatever its traces.
    pub fn of(tensor: &Tensor) -> Self {
        Self(Arc::downgrade(&tensor.value))
    }

    /// Whether anything still holds the tensor.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

/// A tensor's dimensions from outermost to innermost in memory.
pub fn order(tensor: &Tensor) -> kernels::Sizes {
    tensor.layout().order()
}

/// The same values without gaps, and with the dimensions nested in `order`, outermost first.
#[track_caller]
pub fn arranged(tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
    let mut inverse: kernels::Sizes = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    tensor.permute(order)?.contiguous()?.permute(inverse)
}

/// A tensor without elements, for a trace that keeps them itself.
pub fn absent(shape: &[usize], dtype: DType, device: Device) -> Tensor {
    Tensor::wrap(Storage::Absent(Array { buffer: Arc::new(device), dtype, layout: Layout::contiguous(shape) }))
}

/// A tensor's elements in host memory, for the op `name` to read.
#[track_caller]
pub fn host_array(name: &'static str, tensor: &Tensor) -> Result<Array> {
    lost_write::check()?;
    tensor.mark_read();
    match &tensor.value.storage {
        Storage::Cpu(array) => Ok(array.clone()),
        #[cfg(feature = "cuda")]
        Storage::Cuda(array) => {
            let caller = Location::caller();
            tapegrad_cuda::OnDevice::download(array).map_err(|error| crate::Error::from(error).blame(name, caller))
        }
        Storage::Absent(_) => bail!(Autograd, name, "a tensor's values cannot be read under vmap"),
    }
}

thread_local! {
    /// Innermost last.
    static DRAW_TRACES: RefCell<Vec<Arc<dyn Trace>>> = const { RefCell::new(Vec::new()) };
}

/// Has `trace` handle the random draws of `body`, which have no input that could carry it.
pub fn trace_draws<R>(trace: Arc<dyn Trace>, body: impl FnOnce() -> R) -> R {
    DRAW_TRACES.with_borrow_mut(|traces| traces.push(trace));
    let _restore = Finally::new(|| drop(DRAW_TRACES.with_borrow_mut(Vec::pop)));
    body()
}

/// Hides the random draws of `body` from the traces that are watching for them. It may start its own.
pub fn hide_draws<R>(body: impl FnOnce() -> R) -> R {
    let outer = DRAW_TRACES.take();
    let _restore = Finally::new(|| DRAW_TRACES.set(outer));
    body()
}

/// A primitive that a back end has run.
pub struct Event<'a> {
    /// What was run.
    pub call: Call<'a>,
    /// Its inputs. Their shapes are as they were, but their values may be overwritten.
    pub inputs: &'a [Tensor],
    /// Its results.
    pub outputs: &'a [Tensor],
    /// When it began.
    pub start: Instant,
}

type Observer = Rc<dyn Fn(&Event<'_>)>;

thread_local! {
    static OBSERVER: RefCell<Option<Observer>> = const { RefCell::new(None) };
}

/// Shows `observer` every primitive that `body` has a back end run from this thread.
pub fn observe<R>(observer: Observer, body: impl FnOnce() -> R) -> R {
    let outer = OBSERVER.replace(Some(observer));
    let _restore = Finally::new(|| OBSERVER.set(outer));
    body()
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
