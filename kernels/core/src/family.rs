//! A family is a few primitives whose kernels share a file on each back end.
//!
//! Its module in [`ops`](crate::ops) says all that back ends need to agree on: the primitives with their options, a
//! trait with their kernels, and the shape rule that those kernels may rely on.

use crate::{Array, Backend, Memory, Result, Signature, Signatures};

/// One primitive of a family.
pub trait Family {
    /// The shape rule: the signatures of the outputs, or `None` if the inputs do not fit. It must refuse every input
    /// for which a kernel would be unsound.
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures>;

    /// Whether only running it can tell the shapes of its outputs. Its shape rule then gives `None`, and its kernels
    /// must take any input.
    fn shape_depends_on_values(&self) -> bool {
        false
    }

    /// Changes it to do the same to each item of a batch, which is a new first dimension of all its inputs and outputs.
    /// It returns false if it has no such form.
    fn add_batch_dim(&mut self) -> bool;

    /// Calls its kernel. The inputs must have passed the shape rule.
    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>>
    where
        Self: Sized;
}

/// What holds an input of a kernel. It is a tensor, which this crate does not know.
pub trait Holder<M> {
    /// The array.
    fn array(&self) -> &Array<M>;

    /// The array, for a kernel to change or replace. Its buffer may still be shared.
    fn array_mut(&mut self) -> &mut Array<M>;
}

/// The arrays of the first `N` inputs.
#[inline]
pub fn arrays<M, const N: usize>(inputs: &[impl Holder<M>]) -> [&Array<M>; N] {
    arrays_and_last(inputs).0
}

/// The arrays of `N` inputs, and of one more that may be left out.
#[inline]
pub fn arrays_and_last<M, const N: usize>(inputs: &[impl Holder<M>]) -> ([&Array<M>; N], Option<&Array<M>>) {
    let (required, optional) = inputs.split_first_chunk().expect("the primitive has this many inputs");
    (required.each_ref().map(Holder::array), optional.first().map(Holder::array))
}

/// The first input for a kernel to change, and the `N` others.
pub fn target_and_arrays<M, const N: usize>(inputs: &mut [impl Holder<M>]) -> (&mut Array<M>, [&Array<M>; N]) {
    let (target, others) = inputs.split_at_mut(1);
    (target[0].array_mut(), arrays(others))
}
