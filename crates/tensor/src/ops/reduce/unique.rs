//! The distinct elements or slices of a tensor.

use tapegrad_core::Sizes;

use super::aggregate::require_ordered;
use crate::args::Axes;
use crate::ops::index::gather::index_range;
use crate::{DType, Dim, Result, Tensor, options};

options! {
    /// The options of [`Tensor::unique_with`] and [`Tensor::unique_consecutive_with`].
    UniqueOptions {
        /// The dimension whose slices are compared. Without it, single elements are.
        dim: Option<i64>,
    }
}

/// The result of [`Tensor::unique`] and [`Tensor::unique_consecutive`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements or slices. The gradient goes to the first occurrence of each.
    pub values: Tensor,
    /// For each element or slice of the input, its position in `values`.
    pub inverse: Tensor,
    /// How often each of `values` occurs.
    pub counts: Tensor,
    /// Where each of `values` first occurs in the input.
    #[doc(alias("return_index"))]
    pub indices: Tensor,
}

/// # Distinct elements
impl Tensor {
    /// The distinct elements, in ascending order. Every NaN is distinct.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let distinct = Tensor::new([5, 1, 5])?.unique()?;
    /// assert_eq!(distinct.values.to_vec::<i32>()?, [1, 5]);
    /// assert_eq!(distinct.inverse.to_vec::<i64>()?, [1, 0, 1]);
    /// assert_eq!(distinct.counts.to_vec::<i64>()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unique(&self) -> Result<Unique> {
        self.unique_with(|o| o)
    }

    /// [`unique`](Self::unique), or the distinct slices of a dimension in lexicographic order.
    #[doc(alias("unique_dim"))]
    #[track_caller]
    pub fn unique_with(&self, options: impl FnOnce(UniqueOptions) -> UniqueOptions) -> Result<Unique> {
        group("unique", self, options(Default::default()).dim, true)
    }

    /// The first element of each run of equal ones, in row-major order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([5, 5, 1, 5])?.unique_consecutive()?.values.to_vec::<i32>()?, [5, 1, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unique_consecutive(&self) -> Result<Unique> {
        self.unique_consecutive_with(|o| o)
    }

    /// [`unique_consecutive`](Self::unique_consecutive), or the same for the slices of a dimension.
    #[doc(alias("unique_dim_consecutive"))]
    #[track_caller]
    pub fn unique_consecutive_with(&self, options: impl FnOnce(UniqueOptions) -> UniqueOptions) -> Result<Unique> {
        group("unique_consecutive", self, options(Default::default()).dim, false)
    }
}

/// Groups equal neighbours, among the slices of `dim` or else the elements, after sorting them if `sort`.
#[track_caller]
fn group(op: &'static str, x: &Tensor, dim: Option<i64>, sort: bool) -> Result<Unique> {
    let (items, along, shape) = match dim {
        Some(dim) => (x.clone(), dim.resolve_strictly(op, x.dim())?, Sizes::from_slice(&[x.size(dim)?])),
        None => (x.reshape(x.numel())?, 0, Sizes::from_slice(x.shape())),
    };
    let count = items.shape()[along];
    let rows = items.detach().merged_last(Axes::of((0..items.dim()).filter(|&dim| dim != along)))?;
    let mut order = index_range(count, x)?;
    if sort && count > 1 {
        require_ordered(op, x.dtype())?;
        // Stable sorts from the last column to the first leave the rows in lexicographic order.
        for column in (0..rows.shape()[1]).rev() {
            order = order.index_select(0, rows.select(1, column)?.index_select(0, &order)?.argsort(0)?)?;
        }
    }
    let rows = rows.index_select(0, &order)?;
    let first = Tensor::ones_with(count.min(1), |o| o.like(x).dtype(DType::Bool))?;
    let is_new = Tensor::cat([first, rows.slice(0, 1..)?.ne(rows.slice(0, ..-1)?)?.any(1)?], 0)?;
    let starts = is_new.flat_nonzero(op)?;
    let end = order.new_full(1, count)?;
    let indices = order.index_select(0, &starts)?;
    Ok(Unique {
        values: items.index_select(along, &indices)?,
        indices,
        inverse: order.scatter(0, &order, is_new.cumsum(0)?.sub(1)?)?.reshape(shape)?,
        counts: starts.diff_with(0, |o| o.append(end))?,
    })
}
