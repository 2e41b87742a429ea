//! The hook by which a transform intercepts the primitives on the tensors that it watches.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::panic::Location;
use std::sync::{Arc, Weak};

use crate::primitive::{Outputs, Primitive};
use crate::tensor::Value;
use crate::{Result, Tensor};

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
