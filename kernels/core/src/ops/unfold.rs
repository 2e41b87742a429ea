//! The adjoint of `unfold`, which is itself only a view.

use crate::family::Holder;
use crate::signature::{gives, require, single};
use crate::{Array, Backend, Family, Memory, Result, Signature, Signatures};

/// `[windows] -> [x]`: the sum of windows that start every `step` along `dim`, which gets the size `len`. The last
/// dimension runs along each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "its comment covers its fields")]
pub struct UnfoldBackward {
    pub dim: usize,
    pub len: usize,
    pub step: usize,
}

/// The kernel of [`UnfoldBackward`].
pub trait UnfoldKernels<M> {
    /// Adds up windows that start every `step` along `dim`, which gets the size `len`.
    fn unfold_backward(self, windows: &Array<M>, dim: usize, len: usize, step: usize) -> Result<Array<M>>;
}

impl Family for UnfoldBackward {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let Self { dim, len, step } = *self;
        let windows = single(inputs)?;
        let (&size, leading) = windows.shape.split_last()?;
        require(*leading.get(dim)? == len.checked_sub(size)?.checked_div(step)? + 1)?;
        gives([Signature::new(leading, windows.dtype).with_size(dim, len)?])
    }

    fn add_batch_dim(&mut self) -> bool {
        self.dim += 1;
        true
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![backend.unfold_backward(inputs[0].array(), self.dim, self.len, self.step)?])
    }
}
