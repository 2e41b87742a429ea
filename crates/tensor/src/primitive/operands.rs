//! The lists of tensors that primitives take and give.

use smallvec::SmallVec;

use crate::Tensor;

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

/// The first `N` inputs, to be given names, and the rest.
#[inline]
pub(crate) fn named<const N: usize>(inputs: &[Tensor]) -> (&[Tensor; N], &[Tensor]) {
    inputs.split_first_chunk().expect("the primitive has this many inputs")
}

/// One gradient for each result of a forward pass, from the `grads` of those that are `given`.
pub(crate) fn given_gradients<const N: usize>(given: [bool; N], grads: &[Tensor]) -> [Option<&Tensor>; N] {
    let mut grads = grads.iter();
    given.map(|given| given.then(|| grads.next()).flatten())
}
