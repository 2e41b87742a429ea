//! Joining tensors along a dimension.

use crate::call::apply;
use crate::ops::elementwise::promotion::result_type;
use crate::primitive::Primitive;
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
        let first = parts[0].shape();
        let own = part.shape();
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

/// # Joining
impl Tensor {
    /// Joins tensors along an existing dimension, in which alone their shapes may differ. Dtypes promote.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let a = Tensor::zeros([2, 3])?;
    /// let b = Tensor::ones([2, 1])?;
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
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let rows = [Tensor::new([1, 2])?, Tensor::new([3, 4])?];
    /// assert_eq!(Tensor::stack(&rows, 0)?.to_vec::<i32>()?, [1, 2, 3, 4]);
    /// assert_eq!(Tensor::stack(&rows, 1)?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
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

    /// Joins tensors side by side: along dimension 1, or along 0 if they are vectors or scalars.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::hstack([Tensor::new([1, 2])?, Tensor::new([3])?])?;
    /// assert_eq!(y.to_vec::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn hstack(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        let parts = map_each(tensor_list("hstack", tensors)?, Tensor::atleast_1d)?;
        Tensor::cat(&parts, usize::from(parts[0].dim() > 1))
    }

    /// Joins tensors along dimension 0. A vector counts as a row.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::vstack([Tensor::zeros([3])?, Tensor::ones([3])?])?.shape(), [2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("row_stack"))]
    #[track_caller]
    pub fn vstack(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        Tensor::cat(map_each(tensor_list("vstack", tensors)?, Tensor::atleast_2d)?, 0)
    }

    /// Joins tensors along dimension 2, after [`atleast_3d`](Self::atleast_3d).
    #[track_caller]
    pub fn dstack(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        Tensor::cat(map_each(tensor_list("dstack", tensors)?, Tensor::atleast_3d)?, 2)
    }

    /// Joins tensors along dimension 1. A vector counts as a column.
    #[track_caller]
    pub fn column_stack(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        let column = |x: &Tensor| if x.dim() < 2 { x.reshape([x.numel(), 1]) } else { Ok(x.clone()) };
        Tensor::cat(map_each(tensor_list("column_stack", tensors)?, column)?, 1)
    }

    /// The elements of all tensors in one vector.
    #[track_caller]
    pub fn flatten_dense_tensors(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        Tensor::cat(map_each(tensor_list("flatten_dense_tensors", tensors)?, Tensor::ravel)?, 0)
    }
}

/// Applies `reshape` to each tensor, to give it the rank that it needs.
fn map_each(tensors: Vec<Tensor>, reshape: fn(&Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
    tensors.iter().map(reshape).collect()
}
