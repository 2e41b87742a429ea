//! The tape as a trace: it appends an entry for each primitive that sees a tracked tensor.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_tensor::seam::{self, Call, Outputs, Trace};
use tapegrad_tensor::{Result, Tensor};

use super::entry::{Entry, Sources};
use super::rule::Plan;
use super::{Link, Rule};
use crate::checkpoint::{recipe_for, remember};
use crate::debug::check_for_nan;
use crate::mode;

/// The trace of a tracked tensor.
pub(crate) struct Recorded {
    pub(crate) link: Link,
    pub(crate) level: usize,
    /// What the tensor carries for the levels below.
    pub(crate) below: Option<Arc<dyn Trace>>,
}

impl Recorded {
    /// The outermost trace of `tensor`, if it is a tape's.
    #[inline]
    pub(crate) fn of(tensor: &Tensor) -> Option<&Recorded> {
        (&**seam::trace(tensor)? as &dyn Any).downcast_ref()
    }

    /// Puts `tensor` on the tape of `level`, over whatever traces it has.
    #[inline]
    pub(crate) fn attach(tensor: &mut Tensor, link: Link, level: usize) {
        let below = seam::replace_trace(tensor, None);
        seam::replace_trace(tensor, Some(Arc::new(Self { link, level, below })));
    }

    /// Takes `tensor` off the tape of `level`, shows `visit_link` where it was there, and returns its old trace.
    #[inline(always)]
    pub(crate) fn peel(tensor: &mut Tensor, level: usize, visit_link: impl FnOnce(&Link)) -> Option<Arc<dyn Trace>> {
        let own = Self::of(tensor).filter(|own| own.level == level)?;
        visit_link(&own.link);
        seam::replace_trace(tensor, own.below.clone())
    }
}

/// A call's inputs as the levels below see them. They get their traces back when this is dropped.
struct Peeled<'a> {
    inputs: &'a mut [Tensor],
    traces: SmallVec<[(usize, Arc<dyn Trace>); 3]>,
}

impl Peeled<'_> {
    /// Takes the inputs off the tape of `level`, and shows `visit_link` where each was there.
    #[inline(always)]
    fn peel(&mut self, level: usize, mut visit_link: impl FnMut(Option<&Link>)) {
        for (index, input) in self.inputs.iter_mut().enumerate() {
            match Recorded::peel(input, level, |link| visit_link(Some(link))) {
                Some(trace) => self.traces.push((index, trace)),
                None => visit_link(None),
            }
        }
    }
}

impl Drop for Peeled<'_> {
    #[inline]
    fn drop(&mut self) {
        while let Some((index, trace)) = self.traces.pop() {
            seam::replace_trace(&mut self.inputs[index], Some(trace));
        }
    }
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
        let mut below = Peeled { inputs, traces: SmallVec::new() };
        if !mode::is_recording(self.level) {
            below.peel(self.level, |_| {});
            return call.run(below.inputs);
        }
        let mut sources = Sources::new();
        below.peel(self.level, |link| sources.push(link.cloned()));
        let mut backward_fns = match Rule::plan(call.primitive, below.inputs, &sources) {
            Plan::Record(backward_fns) => backward_fns,
            Plan::Constant => return call.run(below.inputs),
            Plan::Composite => {
                drop(below);
                return call.primitive.composite(inputs).expect("the primitive has a composite form");
            }
            Plan::Instead(primitive) => {
                drop(below);
                return self.handle(&Call { primitive: &primitive, ..*call }, inputs);
            }
        };
        let recipe = recipe_for(call, below.inputs, &sources, self.level);
        let mut outputs = call.run(below.inputs)?;
        outputs.iter().try_for_each(|output| check_for_nan("its result", output))?;
        backward_fns.iter_mut().for_each(|backward_fn| backward_fn.keep_outputs(&outputs));
        if let Some(recipe) = &recipe {
            backward_fns.iter_mut().for_each(|backward_fn| backward_fn.release_recomputable(recipe));
        }
        let entry = Entry::new(call.name, call.caller, sources, backward_fns);
        if let Some(recipe) = recipe.filter(|recipe| recipe.is_repeatable()) {
            remember(entry.number, recipe);
        }
        for (output, tensor) in outputs.iter_mut().enumerate().filter(|(_, tensor)| tensor.dtype().is_inexact()) {
            Self::attach(tensor, Link { entry: Arc::clone(&entry), output }, self.level);
        }
        Ok(outputs)
    }

    fn detach(&self, tensor: &Tensor) -> Tensor {
        let mut tensor = tensor.clone();
        seam::replace_trace(&mut tensor, self.below.clone());
        tensor.detach_();
        tensor
    }

    fn is_tracked(&self) -> bool {
        true
    }
}
