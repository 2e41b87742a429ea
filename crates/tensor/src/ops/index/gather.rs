//! Reading elements at the positions that an index tensor gives.

use tapegrad_core::{Sizes, Span};

use crate::call::apply;
use crate::ops::elementwise::promotion::broadcast_shape;
use crate::primitive::IndexOp;
use crate::{AsTensor, DType, Dim, Result, Tensor, ensure, options};

/// What [`Tensor::take_with`] does with a position that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TakeMode {
    /// It is an error. A negative position counts from the end.
    Raise,
    /// It is taken modulo the number of elements.
    Wrap,
    /// It becomes the first or the last position. So does a negative one.
    Clip,
}

options! {
    /// The options of [`Tensor::take_with`].
    TakeOptions {
        /// What becomes of a position that is out of range.
        mode: TakeMode = TakeMode::Raise,
    }
}

/// A zero-dim tensor as a vector, which is how ops along a dimension treat it. Any other stays as it is.
#[track_caller]
pub(crate) fn scalar_as_vector(x: &Tensor) -> Result<Tensor> {
    if x.dim() == 0 { x.reshape(1) } else { Ok(x.clone()) }
}

/// The elements of `x` along dimension `dim` of `rank`, ready to broadcast along the others.
#[track_caller]
pub(crate) fn reshape_along(x: &Tensor, dim: usize, rank: usize) -> Result<Tensor> {
    x.reshape((0..rank).map(|other| if other == dim { x.numel() } else { 1 }).collect::<Sizes>())
}

/// `0..count` as i64, on the device of `template`.
#[track_caller]
pub(crate) fn index_range(count: usize, template: &Tensor) -> Result<Tensor> {
    Tensor::arange_with(count, |o| o.device(template.device()))
}

/// An index argument as i64, on the device of `target`.
#[track_caller]
pub(crate) fn as_indices(op: &'static str, index: &Tensor, target: &Tensor) -> Result<Tensor> {
    let dtype = index.dtype();
    ensure!(dtype.is_integer() || index.is_empty(), DType, op, "indices must be integers, but are {dtype}");
    index.to((target.device(), DType::I64))
}

/// Counts negative positions from the end. Those out of range stay as they are, for an error to name.
#[track_caller]
pub(crate) fn wrap_negative(index: &Tensor, size: usize) -> Result<Tensor> {
    index.lt(0)?.logical_and(index.ge(-(size as i64))?)?.where_cond(index.add(size)?, index)
}

/// Checks that every position is in `0..size`, for an op that does arithmetic on them before it uses them.
#[track_caller]
pub(crate) fn require_in_range(op: &'static str, index: &Tensor, size: usize) -> Result<()> {
    let placeholder = Tensor::zeros_with(1, |o| o.dtype(DType::Bool).device(index.device()))?.expand(size)?;
    placeholder.selected(op, 0, index).map(drop)
}

/// The elements of `index` along `dim` of `shape`, and repeated along the other dimensions.
#[track_caller]
pub(crate) fn expand_index(index: &Tensor, dim: usize, shape: &[usize]) -> Result<Tensor> {
    let mut shape = Sizes::from_slice(shape);
    shape[dim] = index.numel();
    reshape_along(index, dim, shape.len())?.expand(shape)
}

/// Checks that an index has the rank of `shape`, and is no larger in any dimension but `except`.
#[track_caller]
pub(crate) fn require_within(op: &'static str, index: &[usize], shape: &[usize], except: Option<usize>) -> Result<()> {
    ensure!(index.len() == shape.len(), Shape, op, "an index of shape {index:?} does not have the rank of {shape:?}");
    for dim in (0..shape.len()).filter(|&dim| Some(dim) != except) {
        ensure!(index[dim] <= shape[dim], Shape, op, "an index of shape {index:?} exceeds {shape:?} in dim {dim}");
    }
    Ok(())
}

/// The leading part of `x` that has `shape` in all dimensions but `except`.
#[track_caller]
pub(crate) fn cropped(op: &'static str, x: &Tensor, shape: &[usize], except: Option<usize>) -> Result<Tensor> {
    let mut x = x.clone();
    for (dim, &size) in shape.iter().enumerate() {
        if Some(dim) != except && x.shape()[dim] != size {
            x = x.spanned(op, dim, Span::new(0, size))?;
        }
    }
    Ok(x)
}

/// # Gathering
impl Tensor {
    /// One element for each of `index`: `out[i][j] = self[i][index[i][j]]` if `dim` is 1. The index has this
    /// tensor's rank, is no larger in the other dimensions, and holds no negative position.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1, 2], [3, 4]])?;
    /// assert_eq!(x.gather(1, Tensor::new([[1], [0]])?)?.to_vec::<i32>()?, [2, 3]);
    /// assert_eq!(x.index_select(0, Tensor::new([1, 1])?)?.to_vec::<i32>()?, [3, 4, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("index_sample"))]
    #[track_caller]
    pub fn gather(&self, dim: impl Dim, index: impl AsTensor) -> Result<Tensor> {
        self.gathered("gather", dim.resolve("gather", self.dim())?, &index.to_tensor()?)
    }

    #[track_caller]
    fn gathered(&self, op: &'static str, dim: usize, index: &Tensor) -> Result<Tensor> {
        let x = scalar_as_vector(self)?;
        let indices = scalar_as_vector(&as_indices(op, index, self)?)?;
        if index.is_empty() {
            return x.reshape(x.numel())?.slice(0, ..0)?.reshape(index.shape());
        }
        require_within(op, indices.shape(), x.shape(), Some(dim))?;
        let x = cropped(op, &x, indices.shape(), Some(dim))?;
        apply(op, IndexOp::Gather { dim, sparse: false }, [x, indices])?.reshape(index.shape())
    }

    /// The slices of `dim` at the positions in the vector `index`, none of which may be negative.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2, 3], [4, 5, 6]])?.index_select(1, Tensor::new([2, 0])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [3, 1, 6, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn index_select(&self, dim: impl Dim, index: impl AsTensor) -> Result<Tensor> {
        let op = "index_select";
        let index = index.to_tensor()?;
        let dim = dim.resolve(op, self.dim())?;
        let shape = index.shape();
        ensure!(shape.len() <= 1, Shape, op, "the index must be a vector, but its shape is {shape:?}");
        if self.dim() > 0 {
            return self.selected(op, dim, &index);
        }
        ensure!(index.numel() == 1, Shape, op, "a zero-dim tensor takes one index, not {}", index.numel());
        self.reshape(1)?.selected(op, 0, &index)?.reshape(())
    }

    /// The slices of `dim` at all the elements of `index`, in row-major order.
    #[track_caller]
    pub(crate) fn selected(&self, op: &'static str, dim: usize, index: &Tensor) -> Result<Tensor> {
        let index = expand_index(&as_indices(op, index, self)?, dim, self.shape())?;
        apply(op, IndexOp::Gather { dim, sparse: false }, [self.clone(), index])
    }

    /// The elements at row-major positions, in the shape of `index`. Negative ones count from the end.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1, 2], [3, 4]])?.take(Tensor::new([0, -1])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn take(&self, index: impl AsTensor) -> Result<Tensor> {
        self.take_with(index, |o| o)
    }

    /// [`take`](Self::take), which may wrap or clip the positions that are out of range.
    #[track_caller]
    pub fn take_with(&self, index: impl AsTensor, options: impl FnOnce(TakeOptions) -> TakeOptions) -> Result<Tensor> {
        let index = as_indices("take", &index.to_tensor()?, self)?;
        // An empty tensor has no position to move to, so position 0 gives the usual error.
        let count = self.numel().max(1);
        let index = match options(Default::default()).mode {
            TakeMode::Raise => wrap_negative(&index, self.numel())?,
            TakeMode::Wrap => index.remainder(count)?,
            TakeMode::Clip => index.clamp(0, count - 1)?,
        };
        self.reshape(self.numel())?.selected("take", 0, &index)?.reshape(index.shape())
    }

    /// [`gather`](Self::gather), but the other dimensions broadcast, and negative positions count from the end.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[3, 1, 2]])?;
    /// assert_eq!(x.take_along_dim(x.argsort(1)?, 1)?.to_vec::<i32>()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("take_along_axis"))]
    #[track_caller]
    pub fn take_along_dim(&self, indices: impl AsTensor, dim: impl Dim) -> Result<Tensor> {
        self.taken_along(&indices.to_tensor()?, dim.resolve_strictly("take_along_dim", self.dim())?)
    }

    #[track_caller]
    fn taken_along(&self, index: &Tensor, dim: usize) -> Result<Tensor> {
        let op = "take_along_dim";
        let own = self.shape();
        let index_shape = index.shape();
        ensure!(
            own.len() == index_shape.len(),
            Shape,
            op,
            "indices of shape {index_shape:?} do not have the rank of {own:?}"
        );
        let with_size = |shape: &[usize], size| [&shape[..dim], &[size], &shape[dim + 1..]].concat();
        let common = broadcast_shape(op, [&*with_size(own, 1), &*with_size(index_shape, 1)].into_iter())?;
        let index =
            wrap_negative(&as_indices(op, index, self)?, own[dim])?.expand(with_size(&common, index_shape[dim]))?;
        self.expand(with_size(&common, own[dim]))?.gathered(op, dim, &index)
    }
}
