//! How a backward rule is stated: closures, each naming the tensors that it keeps.

use std::sync::Arc;

use smallvec::SmallVec;
use tapegrad_tensor::seam::Primitive;
use tapegrad_tensor::{Result, Tensor};

use super::{Gradient, Link, Recipe, Saved};
use crate::rules;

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
    sources: &'a [Option<Link>],
    plan: &'a mut Plan,
}

/// What the tape does with one call of a primitive.
pub(super) enum Plan {
    /// It runs the call, and appends an entry with these closures.
    Record(Vec<BackwardFn>),
    /// It runs the call, and leaves the outputs untracked.
    Constant,
    /// It records the primitive's composite form.
    Composite,
    /// It records this primitive in its place.
    Instead(Box<Primitive>),
}

/// One backward closure, with the tensors that it keeps. PyTorch calls those its saved tensors.
pub(crate) struct BackwardFn {
    /// The input that it gives a gradient for, or `None` for all.
    pub(super) for_input: Option<usize>,
    pub(super) names: SmallVec<[Kept; 2]>,
    /// The tensors with those names, off this tape: an output's trace would make a cycle, and an input's a chain.
    pub(super) kept: SmallVec<[Tensor; 2]>,
    /// What stands in for `kept` under a checkpoint. It is empty otherwise.
    pub(super) saved: Box<[Saved]>,
    pub(super) closure: Box<Closure>,
}

impl BackwardFn {
    /// Completes `kept`, which has only inputs until the op has run.
    #[inline]
    pub(super) fn keep_outputs(&mut self, outputs: &[Tensor]) {
        for (position, name) in self.names.iter().enumerate() {
            if let Kept::Out(index) = *name {
                self.kept.insert(position, outputs[index].clone());
            }
        }
    }

    /// Lets go of the kept tensors that can be computed again, given the recipe of this closure's op.
    pub(super) fn release_recomputable(&mut self, recipe: &Arc<Recipe>) {
        let save = |(name, tensor): (&Kept, Tensor)| match *name {
            Kept::In(index) => recipe.operands[index].clone(),
            Kept::Out(index) if recipe.is_repeatable() => Saved::Output(Arc::clone(recipe), index),
            Kept::Out(_) => Saved::Value(tensor),
        };
        self.saved = self.names.iter().zip(self.kept.drain(..)).map(save).collect();
    }
}

type Closure = dyn Fn(&mut Step<'_>, &[Tensor]) -> Result<()> + Send + Sync;

impl<'a> Rule<'a> {
    /// What the rule of `primitive` says, for inputs that are off the tape and came from `sources`.
    #[inline]
    pub(super) fn plan(primitive: &Primitive, inputs: &[Tensor], sources: &[Option<Link>]) -> Plan {
        let mut plan = Plan::Record(Vec::new());
        rules::rule(primitive, Rule { inputs, sources, plan: &mut plan });
        plan
    }

    /// Whether the op has an input `index`, and it is tracked.
    #[inline]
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
        self.follow(Plan::Constant)
    }

    /// Records the primitive's composite form in its place.
    pub(crate) fn composite(self) -> Self {
        self.follow(Plan::Composite)
    }

    /// Runs and records another primitive in its place.
    pub(crate) fn instead(self, primitive: Primitive) -> Self {
        self.follow(Plan::Instead(Box::new(primitive)))
    }

    fn follow(self, plan: Plan) -> Self {
        *self.plan = plan;
        self
    }

    #[inline]
    fn add(self, for_input: Option<usize>, names: &[Kept], closure: Box<Closure>) -> Self {
        let Plan::Record(backward_fns) = self.plan else { return self };
        if backward_fns.is_empty() {
            // A rule has either one closure for each tracked input, or one for them all.
            let count = if for_input.is_some() { self.sources.iter().flatten().count() } else { 1 };
            *backward_fns = Vec::with_capacity(count);
        }
        let backward_fn = backward_fns.push_mut(BackwardFn {
            for_input,
            names: SmallVec::new(),
            kept: SmallVec::new(),
            saved: Box::default(),
            closure,
        });
        for &name in names {
            backward_fn.names.push(name);
            if let Kept::In(index) = name {
                backward_fn.kept.push(self.inputs[index].clone());
            }
        }
        self
    }
}

/// What a closure sees of the backward pass.
pub(crate) struct Step<'a> {
    /// The gradient of each output.
    pub(super) grads: &'a mut [Option<Tensor>],
    /// Whether no later closure needs `grads`.
    pub(super) is_last: bool,
    /// `Some` for each input whose gradient the pass needs.
    pub(super) wanted: &'a [Option<usize>],
    /// The gradients that the closures have given, each with the number of its input.
    pub(super) input_grads: &'a mut Vec<(usize, Gradient)>,
}

impl Step<'_> {
    /// The gradient of an output, or `None` if the loss does not depend on it. Ask once for each: it is handed over,
    /// so that its buffer can be reused.
    #[inline]
    pub(crate) fn grad(&mut self, output: usize) -> Option<Tensor> {
        let grad = self.grads.get_mut(output)?;
        if self.is_last { grad.take() } else { grad.clone() }
    }

    /// Whether the op has an input `index`, and this pass needs its gradient.
    #[inline]
    pub(crate) fn wants(&self, index: usize) -> bool {
        self.wanted.get(index).is_some_and(Option::is_some)
    }

    /// Hands in the gradient of an input, with its shape and dtype. It is dropped if it is not wanted.
    #[inline]
    pub(crate) fn give(&mut self, index: usize, gradient: impl Into<Gradient>) {
        if self.wants(index) {
            self.input_grads.push((index, gradient.into()));
        }
    }
}
