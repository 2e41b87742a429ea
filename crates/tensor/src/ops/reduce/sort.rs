//! Sorting, and choosing elements by their rank. NaN sorts after every number.

use std::ops::{Range, RangeFull};

use tapegrad_core::ops::reduce::Op;

use super::aggregate::{require_candidates, require_ordered};
use crate::args::Axes;
use crate::call::apply;
use crate::ops::index::gather::scalar_as_vector;
use crate::primitive::{SearchOp, SortOp};
use crate::{AsTensor, DType, Dim, Dims, Int, Keep, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of sorting.
    SortOptions {
        /// Whether the largest comes first.
        descending: bool = false,
    }

    /// The options of [`Tensor::topk_with`].
    TopkOptions {
        /// Whether the largest are taken, or the smallest.
        largest: bool = true,
    }
}

/// Elements chosen along a dimension, and where they were.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selected {
    /// The elements. Their gradient goes to the positions in `indices`.
    pub values: Tensor,
    /// Their positions along the dimension, as i64.
    pub indices: Tensor,
}

impl Selected {
    #[track_caller]
    pub(crate) fn new(x: &Tensor, dim: impl Dim, indices: Tensor) -> Result<Self> {
        Ok(Self { values: x.gather(dim, &indices)?, indices })
    }

    /// One element of each of `rows`, which is `x.merged_last(axes)`, in the shape of that reduction.
    #[track_caller]
    pub(crate) fn reduced(x: &Tensor, axes: Axes, rows: &Tensor, indices: Tensor) -> Result<Self> {
        let shape = axes.reduced(x.shape());
        Ok(Self { values: rows.gather(-1, &indices)?.reshape(&shape)?, indices: indices.reshape(shape)? })
    }
}

/// Where `max`, `min` and `median` look. Over `..` they give a tensor. Along one [`Dim`], which may be inside
/// [`Keep`], they give a [`Selected`] with the positions too.
pub trait Along: Dims {
    /// [`Tensor`] or [`Selected`].
    type Output;

    #[doc(hidden)]
    const HAS_INDICES: bool;

    #[doc(hidden)]
    fn output(values: Tensor, indices: Option<Tensor>) -> Self::Output;
}

impl Along for RangeFull {
    type Output = Tensor;
    const HAS_INDICES: bool = false;

    fn output(values: Tensor, _: Option<Tensor>) -> Tensor {
        values
    }
}

impl<D: Dim + Dims> Along for D {
    type Output = Selected;
    const HAS_INDICES: bool = true;

    fn output(values: Tensor, indices: Option<Tensor>) -> Selected {
        Selected { values, indices: indices.expect("they were asked for") }
    }
}

impl<D: Along> Along for Keep<D> {
    type Output = D::Output;
    const HAS_INDICES: bool = D::HAS_INDICES;

    fn output(values: Tensor, indices: Option<Tensor>) -> D::Output {
        D::output(values, indices)
    }
}

/// The positions along `dim` of the elements that a stable sort would put at `ranks`.
#[track_caller]
pub(crate) fn ranked(
    op: &'static str,
    x: &Tensor,
    dim: usize,
    descending: bool,
    ranks: Range<usize>,
) -> Result<Tensor> {
    require_ordered(op, x.dtype())?;
    let positions = apply(op, SortOp::Argsort { dim, descending, ranks }, [scalar_as_vector(&x.detach())?])?;
    if x.dim() == 0 && positions.numel() == 1 { positions.reshape(()) } else { Ok(positions) }
}

/// # Sorting and selecting by rank
impl Tensor {
    /// The largest element, or NaN if there is one. Along a dimension, the first of equals is chosen and takes the
    /// whole gradient; over `..` they share it. For the larger of two tensors, see `maximum`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1, 7, 3], [9, 2, 9]])?;
    /// assert_eq!(x.max(..)?.item::<i32>()?, 9);
    /// assert_eq!(x.max(1)?.indices.to_vec::<i64>()?, [1, 0]);
    /// assert_eq!(x.topk(2, -1)?.values.to_vec::<i32>()?, [7, 3, 9, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("max_keepdim"))]
    #[track_caller]
    pub fn max<D: Along>(&self, dim: D) -> Result<D::Output> {
        let (values, indices) = self.best("max", Op::Max, dim.to_axes("max", self.dim())?, D::HAS_INDICES)?;
        Ok(D::output(values, indices))
    }

    /// The smallest element, chosen as by [`max`](Self::max).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[4, 1], [2, 3]])?;
    /// assert_eq!(x.min(..)?.item::<i32>()?, 1);
    /// assert_eq!(x.min(1)?.values.to_vec::<i32>()?, [1, 2]);
    /// assert_eq!(x.min(1)?.indices.to_vec::<i64>()?, [1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("min_keepdim"))]
    #[track_caller]
    pub fn min<D: Along>(&self, dim: D) -> Result<D::Output> {
        let (values, indices) = self.best("min", Op::Min, dim.to_axes("min", self.dim())?, D::HAS_INDICES)?;
        Ok(D::output(values, indices))
    }

    #[track_caller]
    fn best(&self, name: &'static str, op: Op, axes: Axes, indexed: bool) -> Result<(Tensor, Option<Tensor>)> {
        if !indexed {
            return Ok((self.extreme(name, op, axes)?, None));
        }
        let indices = self.arg_extreme(name, op == Op::Max, axes)?;
        let best = Selected::reduced(self, axes, &self.merged_last(axes)?, indices)?;
        Ok((best.values, Some(best.indices)))
    }

    /// The position of the first largest element, or of the first NaN. Several dimensions are flattened into one first.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let scores = Tensor::new([[1, 7, 3], [9, 2, 9]])?;
    /// assert_eq!(scores.argmax(1)?.to_vec::<i64>()?, [1, 0]);
    /// assert_eq!(scores.argmax(..)?.item::<i64>()?, 3);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("argmax_keepdim"))]
    #[track_caller]
    pub fn argmax(&self, dims: impl Dims) -> Result<Tensor> {
        let axes = dims.to_axes("argmax", self.dim())?;
        self.arg_extreme("argmax", true, axes)?.reshape(axes.reduced(self.shape()))
    }

    /// The position of the first smallest element, or of the first NaN. Several dimensions are flattened into one
    /// first.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 7, 3], [9, 2, 9]])?.argmin(1)?.to_vec::<i64>()?, [0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("argmin_keepdim"))]
    #[track_caller]
    pub fn argmin(&self, dims: impl Dims) -> Result<Tensor> {
        let axes = dims.to_axes("argmin", self.dim())?;
        self.arg_extreme("argmin", false, axes)?.reshape(axes.reduced(self.shape()))
    }

    /// Positions along the last dimension of `self.merged_last(axes)`.
    #[track_caller]
    fn arg_extreme(&self, name: &'static str, largest: bool, axes: Axes) -> Result<Tensor> {
        require_candidates(name, self, axes)?;
        let rows = self.detach().merged_last(axes)?;
        apply(name, SearchOp::ArgExtreme { dim: rows.dim() - 1, largest }, [rows])
    }

    /// The positions that sort `dim` in ascending order. Equal elements keep their order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([30, 10, 20])?.argsort(0)?.to_vec::<i64>()?, [1, 2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn argsort(&self, dim: impl Dim) -> Result<Tensor> {
        self.argsort_with(dim, |o| o)
    }

    /// [`argsort`](Self::argsort) in either order.
    #[track_caller]
    pub fn argsort_with(&self, dim: impl Dim, options: impl FnOnce(SortOptions) -> SortOptions) -> Result<Tensor> {
        let dim = dim.resolve("argsort", self.dim())?;
        ranked("argsort", self, dim, options(Default::default()).descending, 0..scalar_as_vector(self)?.shape()[dim])
    }

    /// Sorts `dim` in ascending order. Equal elements keep their order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sorted = Tensor::new([30, 10, 20])?.sort(0)?;
    /// assert_eq!(sorted.values.to_vec::<i32>()?, [10, 20, 30]);
    /// assert_eq!(sorted.indices.to_vec::<i64>()?, [1, 2, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort(&self, dim: impl Dim) -> Result<Selected> {
        self.sort_with(dim, |o| o)
    }

    /// [`sort`](Self::sort) in either order.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sorted = Tensor::new([30, 10, 20])?.sort_with(0, |o| o.descending(true))?;
    /// assert_eq!(sorted.values.to_vec::<i32>()?, [30, 20, 10]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn sort_with(&self, dim: impl Dim, options: impl FnOnce(SortOptions) -> SortOptions) -> Result<Selected> {
        Selected::new(self, dim, self.argsort_with(dim.resolve("sort", self.dim())?, options)?)
    }

    /// The values sorted along the first dimension.
    #[track_caller]
    pub fn msort(&self) -> Result<Tensor> {
        Ok(self.sort(0)?.values)
    }

    /// The `k` largest elements along `dim`, largest first. The others are not sorted.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let best = Tensor::new([10, 40, 20, 30])?.topk(2, 0)?;
    /// assert_eq!(best.values.to_vec::<i32>()?, [40, 30]);
    /// assert_eq!(best.indices.to_vec::<i64>()?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn topk(&self, k: impl Int, dim: impl Dim) -> Result<Selected> {
        self.topk_with(k, dim, |o| o)
    }

    /// [`topk`](Self::topk), or the `k` smallest elements, smallest first.
    #[track_caller]
    pub fn topk_with(
        &self,
        k: impl Int,
        dim: impl Dim,
        options: impl FnOnce(TopkOptions) -> TopkOptions,
    ) -> Result<Selected> {
        let k = k.to_i64();
        let dim = dim.resolve("topk", self.dim())?;
        let size = scalar_as_vector(self)?.shape()[dim];
        ensure!((0..=size as i64).contains(&k), Index, "topk", "k is {k}, but dim {dim} has {size} elements");
        Selected::new(self, dim, ranked("topk", self, dim, options(Default::default()).largest, 0..k as usize)?)
    }

    /// The `k`-th smallest element over `dims`, counting from 1. It takes linear time.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([10, 40, 20, 30])?.kthvalue(2, 0)?.values.item::<i32>()?, 20);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn kthvalue(&self, k: impl Int, dims: impl Dims) -> Result<Selected> {
        let k = k.to_i64();
        let axes = dims.to_axes("kthvalue", self.dim())?;
        let rows = self.merged_last(axes)?;
        let size = axes.count(self.shape());
        ensure!((1..=size as i64).contains(&k), Index, "kthvalue", "k is {k}, but there are {size} elements");
        let indices = ranked("kthvalue", &rows, rows.dim() - 1, false, k as usize - 1..k as usize)?;
        Selected::reduced(self, axes, &rows, indices)
    }

    /// The gradient of an input of `shape`, if this is that of the values which `max`, `min`, `kthvalue`, `median`
    /// or `mode` chose at `indices`. `dim` is inside [`Keep`] if it was there.
    #[track_caller]
    pub fn value_selecting_reduction_backward(
        &self,
        dim: impl Along<Output = Selected>,
        indices: impl AsTensor,
        shape: impl Shape,
    ) -> Result<Tensor> {
        let op = "value_selecting_reduction_backward";
        let shape = shape.to_sizes(op)?;
        let indices = indices.to_tensor()?;
        let axes = dim.to_axes(op, shape.len())?;
        let reduced = axes.reduced(&shape);
        let kept = axes.kept().reduced(&shape);
        let given = [self.shape(), indices.shape()];
        ensure!(given == [&reduced[..]; 2], Shape, op, "gradient and indices must be {reduced:?}, but are {given:?}");
        let mut grad = Tensor::zeros_with(&shape, |o| o.like(self))?;
        let dim = axes.mask.checked_ilog2().unwrap_or(0);
        grad.scatter_(dim, indices.to(DType::I64)?.reshape(&kept)?, self.reshape(kept)?)?;
        Ok(grad)
    }
}
