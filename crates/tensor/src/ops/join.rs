//! Joining tensors along a dimension, and taking them apart again.

use super::promotion::result_type;
use crate::seam::{Primitive, apply};
use crate::{AsTensor, Dim, Result, Shape, Tensor, ensure};

/// The tensors of a list argument, of which there must be one at least.
#[track_caller]
pub(crate) fn tensor_list(op: &'static str, items: impl IntoIterator<Item = impl AsTensor>) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for item in items {
        tensors.push(item.to_tensor()?);
    }
    ensure!(!tensors.is_empty(), Argument, op, "the list of tensors is empty");
    Ok(tensors)
}

#[track_caller]
fn concatenate(op: &'static str, mut parts: Vec<Tensor>, dim: i64) -> Result<Tensor> {
    let dtype = result_type(&parts);
    // As in PyTorch, a tensor of shape [0] goes with any shape.
    if parts.iter().any(|part| part.shape() != [0]) {
        parts.retain(|part| part.shape() != [0]);
    }
    let mut shape = parts[0].shape().to_vec();
    ensure!(!shape.is_empty(), Shape, op, "zero-dim tensors cannot be joined; `stack` takes them");
    let dim = dim.resolve_strictly(op, shape.len())?;
    for (index, part) in parts.iter().enumerate().skip(1) {
        let (first, own) = (parts[0].shape(), part.shape());
        let fits = own.len() == first.len() && (0..own.len()).all(|other| other == dim || own[other] == first[other]);
        ensure!(fits, Shape, op, "cannot join {first:?} and {own:?} (tensor {index}) along dim {dim}");
        shape[dim] = shape[dim].saturating_add(own[dim]);
    }
    shape.to_sizes(op)?;
    for part in &mut parts {
        *part = part.to(dtype)?;
    }
    apply(op, Primitive::Concat { dim }, parts)
}

impl Tensor {
    /// Joins tensors along an existing dimension, in which alone their shapes may differ. Dtypes promote.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let (a, b) = (Tensor::zeros([2, 3])?, Tensor::ones([2, 1])?);
    /// assert_eq!(Tensor::cat([&a, &b], 1)?.shape(), [2, 4]);
    /// assert_eq!(Tensor::stack([&a, &a], 0)?.shape(), [2, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("concat"))]
    #[track_caller]
    pub fn cat(tensors: impl IntoIterator<Item = impl AsTensor>, dim: impl Dim) -> Result<Tensor> {
        concatenate("cat", tensor_list("cat", tensors)?, dim.to_i64())
    }

    /// Joins tensors of one shape along a new dimension. Dtypes promote.
    #[track_caller]
    pub fn stack(tensors: impl IntoIterator<Item = impl AsTensor>, dim: impl Dim) -> Result<Tensor> {
        let mut parts = tensor_list("stack", tensors)?;
        let first = parts[0].shape().to_vec();
        let dim = dim.resolve("stack", first.len() + 1)?;
        for (index, part) in parts.iter_mut().enumerate() {
            let own = part.shape();
            ensure!(own == first, Shape, "stack", "tensor {index} has shape {own:?}, but the first has {first:?}");
            *part = part.unsqueeze(dim)?;
        }
        concatenate("stack", parts, dim as i64)
    }

    /// The slices at every position of `dim`, each without that dimension.
    #[doc(alias("unstack"))]
    #[track_caller]
    pub fn unbind(&self, dim: impl Dim) -> Result<Vec<Tensor>> {
        let dim = dim.resolve_strictly("unbind", self.dim())?;
        let (mut slices, count) = (Vec::new(), self.shape()[dim]);
        ensure!(slices.try_reserve_exact(count).is_ok(), OutOfMemory, "unbind", "cannot hold {count} slices");
        for index in 0..count {
            slices.push(self.select(dim, index)?);
        }
        Ok(slices)
    }

    /// [`unbind`](Self::unbind) for destructuring: `let [q, k, v] = x.unbind_array(2)?`.
    #[track_caller]
    pub fn unbind_array<const N: usize>(&self, dim: impl Dim) -> Result<[Tensor; N]> {
        let size = self.shape()[dim.resolve_strictly("unbind_array", self.dim())?];
        ensure!(size == N, Shape, "unbind_array", "expected {N} slices, but {:?} gives {size}", self.shape());
        Ok(self.unbind(dim)?.try_into().expect("the count was checked"))
    }
}
