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
