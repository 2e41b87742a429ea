//! How a backward rule is stated: closures, each naming the tensors that it keeps.

use smallvec::SmallVec;
use tapegrad_tensor::seam::list;
use tapegrad_tensor::{Result, Tensor};

use super::Gradient;
use super::entry::Sources;

/// A tensor that a closure needs again in the backward pass.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    /// The op's input with this number.
    In(usize),
    /// The op's output with this number.
    Out(usize),
}

/// The rule for one use of a primitive, being put together before the primitive runs. Closures for inputs that are
/// not tracked are dropped at once, with what they would have kept.
///
/// Closures capture sizes and options but no tensors: the tape keeps those, so that it can free them in a loop.
pub(crate) struct Rule<'a> {
    /// The op's inputs, for their shapes and dtypes.
    pub(crate) inputs: &'a [Tensor],
    sources: &'a Sources,
    pub(super) plan: Plan,
}

#[allow(clippy::large_enum_variant, reason = "nearly every plan is the large one, and lives on the stack")]
pub(super) enum Plan {
    Record(SmallVec<[Part; 2]>),
    Constant,
    Composite,
}

/// One closure, with what it keeps.
pub(crate) struct Part {
    /// The input that it gives a gradient for, or `None` for all.
    pub(super) serves: Option<usize>,
    /// An output is filled in once the op has run, without the trace that would make a cycle.
    pub(super) kept: SmallVec<[(Kept, Option<Tensor>); 2]>,
    pub(super) closure: Box<Closure>,
}

type Closure = dyn Fn(&mut Step<'_>, &[Tensor]) -> Result<()> + Send + Sync;

impl<'a> Rule<'a> {
    pub(super) fn new(inputs: &'a [Tensor], sources: &'a Sources) -> Self {
        Self { inputs, sources, plan: Plan::Record(SmallVec::new()) }
    }

    /// Whether the op has an input `index`, and it is tracked.
    pub(crate) fn tracks(&self, index: usize) -> bool {
        self.sources.get(index).is_some_and(Option::is_some)
    }

    /// Gives the gradient of one input, from that of the first output and from the kept tensors.
    pub(crate) fn input<const N: usize, G: Into<Gradient>>(
        self,
        index: usize,
        kept: [Kept; N],
        gradient: impl Fn(Tensor, &[Tensor; N]) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        self.input_keeping(index, &kept, move |g, kept| gradient(g, kept.try_into().expect("as many as were kept")))
    }

    /// [`input`](Self::input) for a list of kept tensors whose length is known only at run time.
    pub(crate) fn input_keeping<G: Into<Gradient>>(
        self,
        index: usize,
        kept: &[Kept],
        gradient: impl Fn(Tensor, &[Tensor]) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        if !self.tracks(index) {
            return self;
        }
        let closure = move |step: &mut Step<'_>, kept: &[Tensor]| {
            if let Some(g) = step.grad(0) {
                step.give(index, gradient(g, kept)?);
            }
            Ok(())
        };
        self.add(Some(index), kept, Box::new(closure))
    }

    /// Gives the gradients of all inputs at once: for ops with several outputs, or whose gradients share work.
    pub(crate) fn jointly(
        self,
        kept: &[Kept],
        closure: impl Fn(&mut Step<'_>, &[Tensor]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.add(None, kept, Box::new(closure))
    }

    /// Says that the outputs do not depend smoothly on the inputs, and so are not tracked.
    pub(crate) fn constant(self) -> Self {
        Self { plan: Plan::Constant, ..self }
    }

    /// Records the primitive's composite form in its place.
    pub(crate) fn composite(self) -> Self {
        Self { plan: Plan::Composite, ..self }
    }

    fn add(mut self, serves: Option<usize>, kept: &[Kept], closure: Box<Closure>) -> Self {
        let keep = |&kept: &Kept| match kept {
            Kept::In(index) => (kept, Some(self.inputs[index].clone())),
            Kept::Out(_) => (kept, None),
        };
        if let Plan::Record(parts) = &mut self.plan {
            parts.push(Part { serves, kept: list(kept.iter().map(keep)), closure });
        }
        self
    }
}

/// What a closure sees of the backward pass.
pub(crate) struct Step<'a> {
    pub(super) grads: &'a mut [Option<Tensor>],
    /// Whether no later closure needs `grads`.
    pub(super) is_last: bool,
    pub(super) wanted: &'a [bool],
    pub(super) given: &'a mut Vec<(usize, Gradient)>,
}

impl Step<'_> {
    /// The gradient of an output, or `None` if the loss does not depend on it. Ask once for each: it is handed over,
    /// so that its buffer can be reused.
    pub(crate) fn grad(&mut self, output: usize) -> Option<Tensor> {
        let grad = self.grads.get_mut(output)?;
        if self.is_last { grad.take() } else { grad.clone() }
    }

    /// Whether the op has an input `index`, and this pass needs its gradient.
    pub(crate) fn wants(&self, index: usize) -> bool {
        self.wanted.get(index) == Some(&true)
    }

    /// Hands in the gradient of an input, with its shape and dtype. It is dropped if it is not wanted.
    pub(crate) fn give(&mut self, index: usize, gradient: impl Into<Gradient>) {
        if self.wants(index) {
            self.given.push((index, gradient.into()));
        }
    }
}
