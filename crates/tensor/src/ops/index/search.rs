//! Finding elements: by value in a sorted sequence, or by not being zero.

use super::gather::{as_indices, require_in_range};
use crate::args::OptionalTensor;
use crate::call::apply;
use crate::ops::elementwise::promotion::result_type;
use crate::ops::reduce::aggregate::require_ordered;
use crate::primitive::{SearchOp, SortOp};
use crate::{AsTensor, DType, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::searchsorted_with`] and [`Tensor::bucketize_with`].
    SearchOptions {
        /// Whether a value goes after the elements that equal it, and not before them.
        right: bool = false,
        /// Whether the result is i32, and not i64.
        out_int32: bool = false,
        /// The positions that sort the sequence, if it is not sorted itself.
        sorter: OptionalTensor,
    }

    /// The options of [`Tensor::isin_with`].
    IsinOptions {
        /// Whether the answer is negated.
        invert: bool = false,
    }
}

/// # Searching
impl Tensor {
    /// Where each of `values` would go in this ascending sequence to keep it sorted. A sequence of several
    /// dimensions is one sorted row for each row of `values`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let distinct = Tensor::new([5, 1, 5, 3])?.unique()?;
    /// assert_eq!(distinct.counts.to_vec::<i64>()?, [1, 1, 2]);
    /// assert_eq!(distinct.values.searchsorted(4)?.item::<i64>()?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl AsTensor) -> Result<Tensor> {
        self.searchsorted_with(values, |o| o)
    }

    /// [`searchsorted`](Self::searchsorted) from the right, or through a sorting permutation.
    #[track_caller]
    pub fn searchsorted_with(
        &self,
        values: impl AsTensor,
        options: impl FnOnce(SearchOptions) -> SearchOptions,
    ) -> Result<Tensor> {
        search("searchsorted", self, &values.to_tensor()?, options(Default::default()))
    }

    /// The bucket of each element: how many of the ascending vector `boundaries` are less than it.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([5, 15, 25])?.bucketize(Tensor::new([10, 20])?)?;
    /// assert_eq!(y.to_vec::<i64>()?, [0, 1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn bucketize(&self, boundaries: impl AsTensor) -> Result<Tensor> {
        self.bucketize_with(boundaries, |o| o)
    }

    /// [`bucketize`](Self::bucketize) with the options of [`searchsorted_with`](Self::searchsorted_with).
    #[track_caller]
    pub fn bucketize_with(
        &self,
        boundaries: impl AsTensor,
        options: impl FnOnce(SearchOptions) -> SearchOptions,
    ) -> Result<Tensor> {
        let boundaries = boundaries.to_tensor()?;
        let shape = boundaries.shape();
        ensure!(shape.len() == 1, Shape, "bucketize", "the boundaries must be a vector, but their shape is {shape:?}");
        search("bucketize", &boundaries, self, options(Default::default()))
    }

    /// Whether each element equals any of `test_elements`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1, 2, 3])?.isin(Tensor::new([3, 1])?)?;
    /// assert_eq!(y.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn isin(&self, test_elements: impl AsTensor) -> Result<Tensor> {
        self.isin_with(test_elements, |o| o)
    }

    /// [`isin`](Self::isin), or its negation.
    #[track_caller]
    pub fn isin_with(
        &self,
        test_elements: impl AsTensor,
        options: impl FnOnce(IsinOptions) -> IsinOptions,
    ) -> Result<Tensor> {
        self.is_among(test_elements.to_tensor()?)?.ne(options(Default::default()).invert)
    }

    #[track_caller]
    fn is_among(&self, candidates: Tensor) -> Result<Tensor> {
        let dtype = result_type(&[self.clone(), candidates.clone()]);
        require_ordered("isin", dtype)?;
        let x = self.detach().to(dtype)?;
        if candidates.is_empty() {
            return x.to(DType::Bool)?.zeros_like();
        }
        let sorted = candidates.detach().to(&x)?.reshape(-1)?.msort()?;
        sorted.take(sorted.slice(0, ..-1)?.searchsorted(&x)?)?.eq(x)
    }

    /// The row-major positions of the elements that are not zero.
    #[track_caller]
    pub(crate) fn flat_nonzero(&self, op: &'static str) -> Result<Tensor> {
        apply(op, SearchOp::Nonzero, [self.detach()])
    }

    /// The coordinates of the elements that are not zero, one row each, in row-major order. For PyTorch's
    /// `as_tuple=True`, call `unbind(1)` on it.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let coordinates = Tensor::new([[0, 5], [7, 0]])?.nonzero()?;
    /// assert_eq!(coordinates.shape(), [2, 2]);
    /// assert_eq!(coordinates.to_vec::<i64>()?, [0, 1, 1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn nonzero(&self) -> Result<Tensor> {
        let found = self.flat_nonzero("nonzero")?;
        if self.dim() == 0 || found.is_empty() {
            return found.new_zeros([found.numel(), self.dim()]);
        }
        Tensor::stack(coordinates(found, self.shape())?, 1)
    }

    /// The same as [`nonzero`](Self::nonzero).
    #[track_caller]
    pub fn argwhere(&self) -> Result<Tensor> {
        self.nonzero()
    }

    /// The coordinates in `shape` of these row-major positions, as one tensor per dimension. As in PyTorch,
    /// positions wrap around.
    #[track_caller]
    pub fn unravel_index(&self, shape: impl Shape) -> Result<Vec<Tensor>> {
        let op = "unravel_index";
        let shape = shape.to_sizes("unravel_index")?;
        let count: usize = shape.iter().product();
        ensure!(count > 0 || self.is_empty(), Index, op, "the shape {shape:?} has no positions");
        coordinates(as_indices(op, self, self)?.remainder(count.max(1))?, &shape)
    }

    /// Splits the ids `0..index_num` into `nshards` equal shards. These ids become offsets into shard `shard_id`,
    /// and those of other shards become `ignore_value`.
    #[track_caller]
    pub fn shard_index(&self, index_num: usize, nshards: usize, shard_id: usize, ignore_value: i64) -> Result<Tensor> {
        ensure!(shard_id < nshards, Argument, "shard_index", "there is no shard {shard_id} among {nshards}");
        let ids = as_indices("shard_index", self, self)?;
        let size = index_num.div_ceil(nshards);
        require_in_range("shard_index", &ids, index_num)?;
        ids.floor_divide(size)?.eq(shard_id)?.where_cond(ids.remainder(size)?, ignore_value)?.to(self.dtype())
    }
}

#[track_caller]
fn search(op: &'static str, sorted: &Tensor, values: &Tensor, options: SearchOptions) -> Result<Tensor> {
    let own = sorted.shape();
    let values_shape = values.shape();
    let rows_match =
        own.len() > 1 && own.len() == values_shape.len() && own[..own.len() - 1] == values_shape[..own.len() - 1];
    ensure!(
        own.len() == 1 || rows_match,
        Shape,
        op,
        "cannot search a sequence of {own:?} for values of {values_shape:?}"
    );
    let dtype = result_type(&[sorted.clone(), values.clone()]);
    require_ordered(op, dtype)?;
    let mut sorted = sorted.detach().to(dtype)?;
    if let Some(sorter) = options.sorter.get()? {
        ensure!(
            sorter.shape() == own,
            Shape,
            op,
            "the sequence has shape {own:?}, but the sorter {:?}",
            sorter.shape()
        );
        sorted = sorted.gather(-1, sorter)?;
    }
    let rows = if rows_match { values.detach() } else { values.detach().reshape(values.numel())? }.to(&sorted)?;
    let found = apply(op, SortOp::SearchSorted { right: options.right }, [sorted, rows])?.reshape(values_shape)?;
    if options.out_int32 { found.to(DType::I32) } else { Ok(found) }
}

/// Splits row-major positions, which lie inside `shape`, into one tensor per dimension.
#[track_caller]
fn coordinates(mut rest: Tensor, shape: &[usize]) -> Result<Vec<Tensor>> {
    let mut coordinates = vec![rest.clone(); shape.len()];
    for dim in (1..shape.len()).rev() {
        let outer = rest.floor_divide(shape[dim])?;
        coordinates[dim] = rest.sub(outer.mul(shape[dim])?)?;
        coordinates[0] = outer.clone();
        rest = outer;
    }
    Ok(coordinates)
}
