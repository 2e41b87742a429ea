//! The tape as a trace: it appends an entry for each primitive that sees a tracked tensor.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_tensor::seam::{self, Call, Outputs, Trace};
use tapegrad_tensor::{Result, Tensor};

use super::entry::{Entry, Sources};
use super::rule::{Part, Plan};
use super::{Kept, Link, Rule};
use crate::debug::check_for_nan;
use crate::{mode, rules};

/// The trace of a tracked tensor.
pub(crate) struct Recorded {
    pub(crate) link: Link,
    pub(crate) level: usize,
    /// What the tensor carries for the levels below.
    pub(crate) below: Option<Arc<dyn Trace>>,
}

impl Recorded {
    /// The outermost trace of `tensor`, if it is a tape's.
    pub(crate) fn of(tensor: &Tensor) -> Option<&Recorded> {
        (&**seam::trace(tensor)? as &dyn Any).downcast_ref()
    }

    /// Puts `tensor` on the tape of `level`, over whatever traces it has.
    pub(crate) fn attach(tensor: &mut Tensor, link: Link, level: usize) {
        let below = seam::replace_trace(tensor, None);
        seam::replace_trace(tensor, Some(Arc::new(Self { link, level, below })));
    }

    /// Takes `tensor` off the tape of `level`, and returns the trace that it had there.
    pub(crate) fn peel(tensor: &mut Tensor, level: usize) -> Option<Arc<dyn Trace>> {
        let below = Self::of(tensor).filter(|own| own.level == level)?.below.clone();
        seam::replace_trace(tensor, below)
    }

    /// Runs a call on the levels below, and leaves the inputs' traces as they were.
    fn run_below(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        let mut lifted = SmallVec::<[_; 3]>::new();
        for (index, input) in inputs.iter_mut().enumerate() {
            if let Some(trace) = Self::peel(input, self.level) {
                lifted.push((index, Some(trace)));
            }
        }
        let outputs = call.run(inputs);
        for (index, trace) in lifted {
            seam::replace_trace(&mut inputs[index], trace);
        }
        outputs
    }
}

/// Moves the parts to the heap, with one allocation.
fn shared(parts: SmallVec<[Part; 2]>) -> Arc<[Part]> {
    let mut parts = parts.into_iter();
    // The standard library trusts the length of a range.
    (0..parts.len()).map(|_| parts.next().expect("there are as many")).collect()
}

/// Where `tensor` is on the tape of `level`, if that is its outermost trace.
pub(crate) fn link_of(tensor: &Tensor, level: usize) -> Option<&Link> {
    Recorded::of(tensor).filter(|own| own.level == level).map(|own| &own.link)
}

impl Trace for Recorded {
    fn level(&self) -> usize {
        self.level
    }

    fn handle(&self, call: &Call<'_>, inputs: &mut [Tensor]) -> Result<Outputs> {
        if !mode::is_recording(self.level) {
            return self.run_below(call, inputs);
        }
        let sources: Sources = seam::list(inputs.iter().map(|input| link_of(input, self.level).cloned()));
        let mut parts = match rules::rule(call.primitive, Rule::new(inputs, &sources)).plan {
            Plan::Record(parts) => parts,
            Plan::Constant => return self.run_below(call, inputs),
            Plan::Composite => return call.primitive.composite(inputs).expect("the primitive has a composite form"),
        };
        let mut outputs = self.run_below(call, inputs)?;
        outputs.iter().try_for_each(|output| check_for_nan("its result", output))?;
        for (kept, tensor) in parts.iter_mut().flat_map(|part| &mut part.kept) {
            if let Kept::Out(index) = *kept {
                *tensor = Some(outputs[index].clone());
            }
        }
        let entry = Entry::new(call.name, call.caller, sources, Some(shared(parts)));
        for (output, tensor) in outputs.iter_mut().enumerate().filter(|(_, tensor)| tensor.dtype().is_inexact()) {
            Self::attach(tensor, Link { entry: Arc::clone(&entry), output }, self.level);
        }
        Ok(outputs)
    }

    fn detach(&self, tensor: &Tensor) -> Tensor {
        let mut tensor = tensor.clone();
        seam::replace_trace(&mut tensor, self.below.clone());
        tensor.detach()
    }

    fn is_tracked(&self) -> bool {
        true
    }
}
