//! Ops whose elements are chosen by a mask, by coordinates or by counts.

use super::gather::{as_indices, index_range, require_in_range, scalar_as_vector};
use super::scatter::require_same_dtype;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::ops::in_place::in_place;
use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, DType, Dim, Index, Result, Shape, Tensor, bail, ensure};

/// # Masks, coordinates and counts
impl Tensor {
    /// The elements where `mask` is true, as a vector in row-major order. The two broadcast.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, -2, 3])?;
    /// let positive = x.masked_select(x.gt(0)?)?;
    /// assert_eq!(positive.repeat_interleave(&positive, 0)?.to_vec::<i32>()?, [1, 3, 3, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn masked_select(&self, mask: impl AsTensor) -> Result<Tensor> {
        let (x, positions) = masked_positions("masked_select", self, &mask.to_tensor()?)?;
        x.reshape(x.numel())?.selected("masked_select", 0, &positions)
    }

    /// Replaces the elements where `mask` is true with the first elements of `source`, both in row-major order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mask = Tensor::new([true, false, true])?;
    /// let y = Tensor::new([1, 2, 3])?.masked_scatter(mask, Tensor::new([8, 9])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [8, 2, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn masked_scatter(&self, mask: impl AsTensor, source: impl AsTensor) -> Result<Tensor> {
        let op = "masked_scatter";
        let source = source.to_tensor()?;
        let (x, positions) = masked_positions(op, self, &mask.to_tensor()?)?;
        let wanted = positions.numel();
        let given = source.numel();
        ensure!(wanted <= given, Shape, op, "the mask selects {wanted} elements, but the source has {given}");
        require_same_dtype(op, self, &source)?;
        x.reshape(x.numel())?.scatter(0, positions, source.reshape(given)?)?.reshape(x.shape())
    }

    /// The slices at the coordinates that the last dimension of `index` holds, which address the leading dimensions.
    #[track_caller]
    pub fn gather_nd(&self, index: impl AsTensor) -> Result<Tensor> {
        self.unsqueeze(0)?.at(coordinates("gather_nd", &index.to_tensor()?, self)?)
    }

    /// Adds `updates` to the slices that [`gather_nd`](Self::gather_nd) would read: its adjoint.
    #[doc(alias("scatter_nd"))]
    #[track_caller]
    pub fn scatter_nd_add(&self, index: impl AsTensor, updates: impl AsTensor) -> Result<Tensor> {
        let index = coordinates("scatter_nd_add", &index.to_tensor()?, self)?;
        self.unsqueeze(0)?.index_put_with(index, updates, |o| o.accumulate(true))?.squeeze(0)
    }

    /// Takes each row `i` from `inputs[index[i]]`. The inputs share a shape, and the index may be a column.
    #[track_caller]
    pub fn multiplex(inputs: impl IntoIterator<Item = impl AsTensor>, index: impl AsTensor) -> Result<Tensor> {
        let op = "multiplex";
        let index = index.to_tensor()?;
        let choices = Tensor::stack(tensor_list(op, inputs)?, 0)?;
        let index = as_indices(op, &index, &choices)?.reshape(index.numel())?;
        require_in_range(op, &index, choices.shape()[0])?;
        choices.at(crate::s![&index, index_range(index.numel(), &choices)?])
    }

    /// Repeats each slice of `dim`, with its copies side by side. `repeats` is one count for all, or a vector with a
    /// count for each.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([7, 8])?;
    /// assert_eq!(x.repeat_interleave(2, 0)?.to_vec::<i32>()?, [7, 7, 8, 8]);
    /// assert_eq!(x.repeat_interleave(Tensor::new([1, 3])?, 0)?.to_vec::<i32>()?, [7, 8, 8, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn repeat_interleave(&self, repeats: impl AsTensor, dim: impl Dim) -> Result<Tensor> {
        repeated(&scalar_as_vector(self)?, &repeats.to_tensor()?, dim.resolve("repeat_interleave", self.dim())?)?
            .unshared_with(self)
    }
}

in_place! {
    masked_scatter_ = masked_scatter(mask: impl AsTensor, source: impl AsTensor);
}

/// `x` broadcast with `mask`, and the row-major positions in it that the mask selects.
#[track_caller]
fn masked_positions(op: &'static str, x: &Tensor, mask: &Tensor) -> Result<(Tensor, Tensor)> {
    ensure!(mask.dtype() == DType::Bool, DType, op, "the mask must be bool, but is {}", mask.dtype());
    let shape = broadcast_shape(op, [x.shape(), mask.shape()].into_iter())?;
    Ok((x.expand(&shape)?, mask.expand(&shape)?.flat_nonzero(op)?))
}

/// An index into `x.unsqueeze(0)`. The leading zeros give it a shape even if there are no coordinates.
#[track_caller]
fn coordinates(op: &'static str, index: &Tensor, x: &Tensor) -> Result<Vec<Index>> {
    let own = x.shape();
    let index_shape = index.shape();
    let fits = index_shape.last().is_some_and(|&count| count <= own.len());
    ensure!(fits, Shape, op, "the last dim of an index of shape {index_shape:?} cannot hold coordinates into {own:?}");
    let index = as_indices(op, index, x)?;
    let zeros = index.new_zeros(&index_shape[..index_shape.len() - 1])?;
    Ok([zeros].into_iter().chain(index.unbind(-1)?).map(Index::from).collect())
}

#[track_caller]
fn repeated(x: &Tensor, repeats: &Tensor, dim: usize) -> Result<Tensor> {
    let op = "repeat_interleave";
    let size = x.shape()[dim];
    let given = repeats.shape();
    let fits = given.len() <= 1 && [1, size].contains(&repeats.numel());
    ensure!(fits, Shape, op, "dim {dim} has size {size}, but the repeats have shape {given:?}");
    let counts = as_indices(op, repeats, repeats)?.to_vec::<i64>()?;
    if let Some(count) = counts.iter().find(|&&count| count < 0) {
        bail!(Argument, op, "repeats must not be negative, but one is {count}");
    }
    let mut shape = x.shape().to_vec();
    if let [count] = counts[..] {
        shape.insert(dim + 1, count as usize);
        return x.unsqueeze(dim + 1)?.expand(shape.to_sizes(op)?)?.flatten(dim, dim + 1);
    }
    shape[dim] = counts.iter().fold(0, |total: usize, &count| total.saturating_add(count as usize));
    shape.to_sizes(op)?;
    // The source of each result is the number of runs that have ended before it.
    let ends = as_indices(op, repeats, x)?.cumsum(0)?;
    let sources = ends.new_zeros(shape[dim] + 1)?.scatter_add(0, &ends, 1)?.cumsum(0)?;
    x.selected(op, dim, &sources.slice(0, ..-1)?)
}
