//! The seam: the one function that every primitive passes through, on its way to a trace or to a device.

use std::panic::Location;
use std::sync::Arc;

use tapegrad_core::clock::Instant;

use crate::backend::families::Link;
use crate::cast_cache::{CAST, cast_once};
use crate::modes::{AutocastPause, Event, Modes};
use crate::primitive::{Inputs, Outputs, Primitive, Source, list};
use crate::trace::Call;
use crate::{Result, Tensor, backend, lost_write};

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
                && let Some(trace) = Modes::read(|modes| modes.draw_traces.last().cloned()) =>
            {
                Modes::changed(|modes| drop(modes.draw_traces.pop()), || trace.handle(self, inputs))
            }
            None if let Primitive::Cast(dtype) = *self.primitive
                && self.name == CAST =>
            {
                cast_once(inputs, dtype, |inputs| self.run_on_device(inputs))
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
        if Modes::read(|modes| modes.observer.is_some() || modes.recorder.is_some()) {
            return self.run_watched(inputs);
        }
        backend::run(self.primitive, inputs)
    }

    #[inline(never)]
    fn run_watched(&self, inputs: &mut [Tensor]) -> Result<Outputs> {
        if let Some(recorder) = Modes::read(|modes| modes.recorder.clone())
            && let Some(outputs) = recorder.record(self, inputs)?
        {
            return Ok(outputs);
        }
        self.run_now(inputs)
    }

    /// Has a back end run the primitive on inputs that carry no trace, whatever is recording.
    pub fn run_now(&self, inputs: &mut [Tensor]) -> Result<Outputs> {
        let Some(observer) = Modes::read(|modes| modes.observer.clone()) else {
            return backend::run(self.primitive, inputs);
        };
        let start = Instant::now();
        let outputs = backend::run(self.primitive, inputs)?;
        observer(&Event { call: *self, fused: &[], inputs, outputs: &outputs, start });
        Ok(outputs)
    }
}

/// Runs the primitive of an op, and returns its first result.
#[inline]
#[track_caller]
pub(crate) fn apply(name: &'static str, primitive: impl Link, inputs: impl AsMut<[Tensor]>) -> Result<Tensor> {
    apply_linked(name, primitive.link(), inputs)
}

/// Runs a primitive for a rule or a transform, and returns its first result. An op must have linked its family.
#[track_caller]
pub fn apply_linked(name: &'static str, primitive: Primitive, mut inputs: impl AsMut<[Tensor]>) -> Result<Tensor> {
    Call::new(name, &primitive).run_for_first(inputs.as_mut())
}

/// [`apply`] for a primitive that has `N` results.
#[track_caller]
pub(crate) fn apply_many<const N: usize>(
    name: &'static str,
    primitive: impl Link,
    inputs: impl AsMut<[Tensor]>,
) -> Result<[Tensor; N]> {
    apply_many_linked(name, primitive.link(), inputs)
}

/// [`apply_linked`] for a primitive that has `N` results.
#[track_caller]
pub fn apply_many_linked<const N: usize>(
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
pub(crate) fn apply_in_place(
    name: &'static str,
    primitive: impl Link,
    target: &mut Tensor,
    others: impl IntoIterator<Item = Tensor>,
) -> Result<()> {
    let mut inputs: Inputs = list([target.move_out()].into_iter().chain(others));
    let (tensor, outcome) = match Call::new(name, &primitive.link()).run(&mut inputs) {
        Ok(mut outputs) => (outputs.swap_remove(0), Ok(())),
        Err(error) => (inputs.swap_remove(0), Err(error)),
    };
    *target = tensor;
    outcome
}

/// A tensor's elements in host memory, for the op `name` to read.
#[track_caller]
pub fn host_array(name: &'static str, tensor: &Tensor) -> Result<tapegrad_cpu::Array> {
    lost_write::check()?;
    tensor.mark_read();
    let caller = Location::caller();
    tensor.download().map_err(|error| error.blame(name, caller))
}
