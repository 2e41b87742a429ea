//! The basic views. They share memory with their input where strides allow it, and copy otherwise.

use std::sync::Arc;

use tapegrad_core::{Sizes, Span};

use crate::args::IntList;
use crate::call::apply;
use crate::index::{Entry, resolve_position, resolve_reversible_range};
use crate::lost_write::derived_from;
use crate::ops::in_place::in_place;
use crate::primitive::{Primitive, Spans, View};
use crate::{Dim, Dims, Index, Int, Ints, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::slice_with`].
    SliceOptions {
        /// The distance between the elements taken. A negative one goes backward, as in Python, and copies.
        step: i64 = 1,
    }
}

/// The shape `wanted` with its -1 worked out, for the elements of shape `old`.
#[track_caller]
pub(crate) fn infer_shape(op: &'static str, wanted: &IntList, old: &[usize]) -> Result<Sizes> {
    let unknown = wanted.iter().position(|&size| size == -1);
    let mut known = wanted.clone();
    if let Some(dim) = unknown {
        ensure!(!wanted[dim + 1..].contains(&-1), Shape, op, "only one size may be -1, but the shape is {wanted:?}");
        known.0[dim] = 1;
    }
    let mut shape = known.sizes(op)?;
    let numel: usize = old.iter().product();
    let given: usize = shape.iter().product();
    match unknown {
        Some(dim) if given > 0 && numel.is_multiple_of(given) => shape[dim] = numel / given,
        Some(_) if given == 0 && numel == 0 => bail!(Shape, op, "the -1 in {wanted:?} could be any size"),
        None if given == numel => {}
        _ => bail!(Shape, op, "cannot arrange the {numel} elements of {old:?} as {wanted:?}"),
    }
    Ok(shape)
}

/// # Basic views
impl Tensor {
    #[track_caller]
    pub(crate) fn viewed(&self, op: &'static str, view: View) -> Result<Tensor> {
        let view = apply(op, Primitive::View(view), [self.clone()])?;
        // While a view lives, a write to its parent copies all of that. So a loop that reads one row and writes the
        // next would take quadratic time, were the row not given memory of its own.
        let needs_own_memory = self.value.is_being_filled && self.is_much_larger_than(view.numel());
        Ok(derived_from(self, if needs_own_memory { view.copy()? } else { view }))
    }

    /// Notes that `count` elements have just been written in place.
    pub(crate) fn note_write(&mut self, count: usize) {
        Arc::make_mut(&mut self.value).is_being_filled = self.is_much_larger_than(count);
    }

    /// Whether `count` elements are so few of this tensor's that copying them is cheap beside copying all.
    fn is_much_larger_than(&self, count: usize) -> bool {
        /// A lower ratio would copy larger views, perhaps in vain. A higher one would leave more loops over rows to
        /// copy the whole tensor at each step.
        const RATIO: usize = 8;

        count < self.numel() / RATIO
    }

    /// A reshape whose sizes are known to be right.
    #[track_caller]
    pub(crate) fn reshaped(&self, op: &'static str, shape: Sizes) -> Result<Tensor> {
        if *shape == *self.shape() { Ok(self.alias()) } else { self.viewed(op, View::Reshape(shape)) }
    }

    /// The spans that take the whole tensor.
    pub(crate) fn whole(&self) -> Spans {
        self.shape().iter().map(|&size| Span::new(0, size)).collect()
    }

    /// A slice of one dimension that is known to be in range.
    #[track_caller]
    pub(crate) fn spanned(&self, op: &'static str, dim: usize, span: Span) -> Result<Tensor> {
        let mut spans = self.whole();
        spans[dim] = span;
        self.viewed(op, View::Slice(spans))
    }

    /// The same elements in the same row-major order under another shape. One size may be -1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::arange(6)?.reshape((2, -1))?;
    /// assert_eq!(x.shape(), [2, 3]);
    /// assert_eq!(x.select(0, 1)?.to_vec::<i64>()?, [3, 4, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn reshape(&self, shape: impl Shape) -> Result<Tensor> {
        self.reshaped("reshape", infer_shape("reshape", &shape.to_list(), self.shape())?)
    }

    /// Merges the dimensions from `start` to `end`, both included. `flatten(0, -1)` gives a vector.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let images = Tensor::zeros([8, 3, 4, 4])?;
    /// assert_eq!(images.flatten(1, -1)?.shape(), [8, 48]);
    /// assert_eq!(images.flatten(0, -1)?.shape(), [384]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("flatten_all", "flatten_from", "flatten_to"))]
    #[track_caller]
    pub fn flatten(&self, start: impl Dim, end: impl Dim) -> Result<Tensor> {
        let start = start.resolve("flatten", self.dim())?;
        let end = end.resolve("flatten", self.dim())?;
        ensure!(start <= end, Argument, "flatten", "the first dim, {start}, comes after the last, {end}");
        let mut shape = Sizes::from_slice(self.shape());
        let merged = shape.drain(start..self.dim().min(end + 1)).product();
        shape.insert(start, merged);
        self.reshaped("flatten", shape)
    }

    /// Splits one dimension into several. One of `sizes` may be -1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros([8, 12])?.unflatten(1, (3, -1))?.shape(), [8, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unflatten(&self, dim: impl Dim, sizes: impl Shape) -> Result<Tensor> {
        let op = "unflatten";
        let sizes = sizes.to_list();
        let dim = dim.resolve_strictly(op, self.dim())?;
        ensure!(!sizes.is_empty(), Shape, op, "no sizes were given");
        let mut shape = Sizes::from_slice(self.shape());
        let size = shape.remove(dim);
        shape.insert_from_slice(dim, &infer_shape(op, &sizes, &[size])?);
        self.reshaped(op, shape.to_sizes(op)?)
    }

    /// Removes those of `dims` that have size 1. `squeeze(..)` removes all that do.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::zeros([1, 3, 1])?;
    /// assert_eq!(x.squeeze(0)?.shape(), [3, 1]);
    /// assert_eq!(x.squeeze(..)?.shape(), [3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn squeeze(&self, dims: impl Dims) -> Result<Tensor> {
        let axes = dims.to_axes("squeeze", self.dim())?;
        let shape = self.shape();
        let stays = |&dim: &usize| shape[dim] != 1 || !axes.contains(dim);
        self.reshaped("squeeze", (0..self.dim()).filter(stays).map(|dim| shape[dim]).collect())
    }

    /// Adds a dimension of size 1, which becomes `dim` of the result.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::zeros([3])?;
    /// assert_eq!(x.unsqueeze(0)?.shape(), [1, 3]);
    /// assert_eq!(x.unsqueeze(-1)?.shape(), [3, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn unsqueeze(&self, dim: impl Dim) -> Result<Tensor> {
        let mut shape = Sizes::from_slice(self.shape());
        shape.insert(dim.resolve("unsqueeze", self.dim() + 1)?, 1);
        self.reshaped("unsqueeze", shape.to_sizes("unsqueeze")?)
    }

    /// Reorders the dimensions: dimension `i` of the result is `dims[i]` of this tensor.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros([8, 32, 24, 3])?.permute([0, 3, 1, 2])?.shape(), [8, 3, 32, 24]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn permute(&self, dims: impl Ints) -> Result<Tensor> {
        let dims = dims.to_list();
        let shape = self.shape();
        ensure!(dims.len() == shape.len(), Shape, "permute", "{dims:?} does not name each dimension of {shape:?}");
        self.viewed("permute", View::Permute(dims.dims("permute", shape.len())?))
    }

    /// Swaps two dimensions.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1, 2, 3], [4, 5, 6]])?.transpose(0, 1)?;
    /// assert_eq!(x.shape(), [3, 2]);
    /// assert_eq!(x.to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("swapaxes", "swapdims"))]
    #[track_caller]
    pub fn transpose(&self, dim0: impl Dim, dim1: impl Dim) -> Result<Tensor> {
        let dim0 = dim0.resolve("transpose", self.dim())?;
        let dim1 = dim1.resolve("transpose", self.dim())?;
        if dim0 == dim1 {
            return Ok(self.alias());
        }
        let mut dims: Sizes = (0..self.dim()).collect();
        dims.swap(dim0, dim1);
        self.viewed("transpose", View::Permute(dims))
    }

    /// The transpose of a matrix. A vector or a scalar is returned as it is.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.t()?.to_vec::<i32>()?, [1, 3, 2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn t(&self) -> Result<Tensor> {
        ensure!(self.dim() <= 2, Shape, "t", "expected at most 2 dimensions, but the shape is {:?}", self.shape());
        self.transpose(0, -1)
    }

    /// Swaps the last two dimensions: PyTorch's `mT`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::zeros([8, 2, 3])?.matrix_transpose()?.shape(), [8, 3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("mT"))]
    #[track_caller]
    pub fn matrix_transpose(&self) -> Result<Tensor> {
        let shape = self.shape();
        ensure!(shape.len() >= 2, Shape, "matrix_transpose", "expected matrices, but the shape is {shape:?}");
        self.transpose(-2, -1)
    }

    /// The conjugate transpose of the last two dimensions: PyTorch's `mH`.
    #[doc(alias("mH"))]
    #[track_caller]
    pub fn adjoint(&self) -> Result<Tensor> {
        self.matrix_transpose()?.conj()
    }

    /// Repeats dimensions of size 1, and adds leading ones, without copying. A size of -1 keeps that dimension.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1], [2]])?.expand((-1, 3))?.to_vec::<i32>()?, [1, 1, 1, 2, 2, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn expand(&self, shape: impl Shape) -> Result<Tensor> {
        self.expand_to("expand", shape.to_list())
    }

    /// The same as [`expand`](Self::expand).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2])?.broadcast_to([2, 2])?.to_vec::<i32>()?, [1, 2, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("broadcast_as"))]
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl Shape) -> Result<Tensor> {
        self.expand_to("broadcast_to", shape.to_list())
    }

    #[track_caller]
    fn expand_to(&self, op: &'static str, mut wanted: IntList) -> Result<Tensor> {
        for (wanted, &size) in wanted.0.iter_mut().rev().zip(self.shape().iter().rev()).filter(|pair| *pair.0 == -1) {
            *wanted = size as i64;
        }
        let own = self.shape();
        let shape = wanted.sizes(op)?;
        let fits = own.iter().rev().zip(shape.iter().rev()).all(|(&own, &size)| own == 1 || own == size);
        ensure!(fits && own.len() <= shape.len(), Shape, op, "cannot broadcast {own:?} to {shape:?}");
        if *own == *shape { Ok(self.alias()) } else { self.viewed(op, View::Expand(shape)) }
    }

    /// The `length` elements of `dim` from `start` on. Unlike a [`slice`](Self::slice), they must all exist.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::arange(5)?.narrow(0, 1, 3)?.to_vec::<i64>()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn narrow(&self, dim: impl Dim, start: impl Int, length: impl Int) -> Result<Tensor> {
        let dim = dim.resolve_strictly("narrow", self.dim())?;
        let size = self.shape()[dim] as i64;
        let start = start.to_i64();
        let length = length.to_i64();
        let first = if start < 0 { start + size } else { start };
        let inside = (0..=size).contains(&first) && (0..=size - first).contains(&length);
        ensure!(inside, Index, "narrow", "{length} elements from {start} do not fit dim {dim} of size {size}");
        self.spanned("narrow", dim, Span::new(first as usize, length as usize))
    }

    /// The slice at one position of `dim`, without that dimension.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.select(1, -1)?.to_vec::<i32>()?, [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("get"))]
    #[track_caller]
    pub fn select(&self, dim: impl Dim, index: impl Int) -> Result<Tensor> {
        let dim = dim.resolve_strictly("select", self.dim())?;
        let position = resolve_position("select", index.to_i64(), dim, self.shape()[dim])?;
        self.spanned("select", dim, Span::new(position, 1))?.squeeze(dim)
    }

    /// A range of one dimension, such as `1..` or `..-1`, clipped to its size as in Python.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::arange(5)?;
    /// assert_eq!(x.slice(0, 3..)?.to_vec::<i64>()?, [3, 4]);
    /// assert_eq!(x.slice(0, ..-2)?.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn slice(&self, dim: impl Dim, range: impl Into<Index>) -> Result<Tensor> {
        // For a plain range the compiler sees that the step is 1, and then links no kernel for `flip`.
        let Index { entry, step, .. } = range.into();
        let dim = dim.resolve_strictly("slice", self.dim())?;
        let Entry::Range { start, end } = entry else {
            bail!(Argument, "slice", "expected a range; `select` takes one position");
        };
        let span = resolve_reversible_range("slice", [start, end], step, self.shape()[dim])?;
        let ascending = self.spanned("slice", dim, span)?;
        if step < 0 { ascending.flip(dim) } else { Ok(ascending) }
    }

    /// [`slice`](Self::slice) with a step.
    #[doc(alias("strided_slice"))]
    #[track_caller]
    pub fn slice_with(
        &self,
        dim: impl Dim,
        range: impl Into<Index>,
        options: impl FnOnce(SliceOptions) -> SliceOptions,
    ) -> Result<Tensor> {
        self.slice(dim, range.into().step(options(Default::default()).step))
    }
}

in_place! {
    reshaping:
    reshape_ = reshape(shape: impl Shape);
    flatten_ = flatten(start: impl Dim, end: impl Dim);
    squeeze_ = squeeze(dims: impl Dims);
    unsqueeze_ = unsqueeze(dim: impl Dim);
    transpose_ = transpose(dim0: impl Dim, dim1: impl Dim);
    t_ = t();
}
