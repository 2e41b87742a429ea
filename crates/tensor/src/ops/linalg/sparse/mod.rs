//! Tensors that store only some of their elements.

mod arithmetic;

pub use arithmetic::*;
use tapegrad_core::Sizes;

use crate::args::Axes;
use crate::{AsTensor, DType, Destination, Device, Dim, Result, Shape, Tensor, bail, ensure, options};

options! {
    /// The options of [`Tensor::to_sparse_with`].
    ToSparseOptions {
        /// How many leading dimensions are indexed; whole slices of the others are stored. The default is all of them.
        sparse_dim: Option<i64>,
    }
}

/// A tensor that is zero but for a list of entries. Every op costs in proportion to their number.
///
/// Its first dimensions are *sparse*: [`indices`](Self::indices) has one row for each, and one column per entry. Any
/// others are *dense*, and are the trailing dimensions of [`values`](Self::values). Entries at one place add up. The
/// values are an ordinary tensor, so gradients reach them.
///
/// ```
/// # use tapegrad_tensor::*;
/// let a = SparseTensor::coo(Tensor::new([[0, 1, 1], [2, 0, 0]])?, Tensor::new([3.0f32, 1.0, 1.0])?, [2, 3])?;
/// assert_eq!(a.coalesce()?.nnz(), 2);
/// assert_eq!(a.matmul(Tensor::ones(3)?)?.to_vec::<f32>()?, [3.0, 2.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SparseTensor {
    shape: Sizes,
    indices: Tensor,
    values: Tensor,
    /// Whether the places are known to be distinct and in row-major order.
    coalesced: bool,
    /// Where each row starts, in the CSR layout. The row of each entry is kept as well, so both layouts share all ops.
    crow_indices: Option<Tensor>,
}

impl SparseTensor {
    /// From coordinates: integer `indices` of `[sparse dims, entries]` in any order, and `values` of
    /// `[entries, dense dims..]`. An index outside `shape` is an error.
    #[doc(alias("sparse_coo_tensor"))]
    #[track_caller]
    pub fn coo(indices: impl AsTensor, values: impl AsTensor, shape: impl Shape) -> Result<SparseTensor> {
        Self::checked("coo", &indices.to_tensor()?, values.to_tensor()?, shape.to_sizes("coo")?)
    }

    /// A matrix from compressed rows: row `i` has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`.
    #[doc(alias("sparse_csr_tensor"))]
    #[track_caller]
    pub fn csr(
        crow_indices: impl AsTensor,
        col_indices: impl AsTensor,
        values: impl AsTensor,
        shape: impl Shape,
    ) -> Result<SparseTensor> {
        Self::compressed(
            &crow_indices.to_tensor()?,
            &col_indices.to_tensor()?,
            values.to_tensor()?,
            shape.to_sizes("csr")?,
        )
    }

    #[track_caller]
    fn compressed(starts: &Tensor, columns: &Tensor, values: Tensor, shape: Sizes) -> Result<Self> {
        let op = "csr";
        let count = columns.numel() as i64;
        let starts = integers(op, starts, &values)?;
        let columns = integers(op, columns, &values)?;
        let rows = starts.shape();
        let cols = columns.shape();
        let fits = shape.len() >= 2 && rows == [shape[0] + 1] && cols.len() == 1;
        ensure!(fits, Shape, op, "crow_indices {rows:?} and col_indices {cols:?} do not fit the shape {shape:?}");
        let edges = starts.to_vec::<i64>()?;
        let rises = edges.is_sorted() && edges.first() == Some(&0) && edges.last() == Some(&count);
        ensure!(rises, Argument, op, "crow_indices must rise from 0 to the number of entries, {count}");
        let entries = Tensor::arange_with(count, |o| o.like(&starts))?;
        let rows = starts.slice(0, 1..)?.searchsorted_with(entries, |o| o.right(true))?;
        Ok(Self {
            crow_indices: Some(starts),
            ..Self::checked(op, &Tensor::stack([rows, columns], 0)?, values, shape)?
        })
    }

    #[track_caller]
    fn checked(op: &'static str, indices: &Tensor, values: Tensor, shape: Sizes) -> Result<Self> {
        let indices = integers(op, indices, &values)?;
        let stored = values.shape();
        let fits = matches!(*indices.shape(), [dims, count]
            if shape.get(dims..).is_some_and(|dense| stored.split_first() == Some((&count, dense))));
        ensure!(fits, Shape, op, "indices {:?} and values {stored:?} do not fit the shape {shape:?}", indices.shape());
        for (dim, &size) in shape.iter().enumerate().take(indices.shape()[0]) {
            crate::ops::index::gather::require_in_range(op, &indices.select(0, dim)?, size)?;
        }
        let mut sparse = Self::unordered(shape, indices, values);
        let flat_indices = sparse.flat_indices()?;
        sparse.coalesced = match flat_indices.device().is_meta() {
            true => flat_indices.is_only_a_shape(),
            false => flat_indices.slice(0, 1..)?.gt(flat_indices.slice(0, ..-1)?)?.all(..)?.item()?,
        };
        Ok(sparse)
    }

    /// In the COO layout, from parts that are known to be valid.
    fn unordered(shape: Sizes, indices: Tensor, values: Tensor) -> Self {
        Self { shape, indices, values, coalesced: false, crow_indices: None }
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.values.dtype()
    }

    /// Where the indices and the values live.
    pub fn device(&self) -> Device {
        self.values.device()
    }

    /// The number of entries, counting repeated places and stored zeros.
    pub fn nnz(&self) -> usize {
        self.indices.shape()[1]
    }

    /// The number of leading dimensions that are indexed.
    pub fn sparse_dim(&self) -> usize {
        self.indices.shape()[0]
    }

    /// The number of trailing dimensions that each entry spans.
    pub fn dense_dim(&self) -> usize {
        self.shape.len() - self.sparse_dim()
    }

    /// The i64 coordinates of the entries, one column each, in either layout.
    pub fn indices(&self) -> &Tensor {
        &self.indices
    }

    /// The values of the entries, along the first dimension.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// Where each row's entries start, and where the last ends. It is an error in the COO layout.
    #[track_caller]
    pub fn crow_indices(&self) -> Result<Tensor> {
        let Some(starts) = &self.crow_indices else {
            bail!(Argument, "crow_indices", "the layout is COO: call `to_sparse_csr` first");
        };
        Ok(starts.clone())
    }

    /// The column of each entry of a matrix.
    #[track_caller]
    pub fn col_indices(&self) -> Result<Tensor> {
        Ok(self.coordinates("col_indices")?.1)
    }

    /// Whether the layout is CSR, and not COO.
    pub fn is_sparse_csr(&self) -> bool {
        self.crow_indices.is_some()
    }

    /// Whether the places are known to be distinct and in row-major order.
    pub fn is_coalesced(&self) -> bool {
        self.coalesced
    }

    /// The same places with other values, of the same shape and on the same device.
    #[track_caller]
    pub fn with_values(&self, values: impl AsTensor) -> Result<SparseTensor> {
        let op = "with_values";
        let values = values.to_tensor()?;
        let own = self.values.shape();
        let given = values.shape();
        ensure!(own == given, Shape, op, "expected values of shape {own:?}, but they are {given:?}");
        ensure!(values.device() == self.device(), Device, op, "the values are not on {}", self.device());
        Ok(Self { values, ..self.clone() })
    }

    /// On another device, or with values of another dtype, as by [`Tensor::to`].
    #[track_caller]
    pub fn to(&self, destination: impl Destination) -> Result<SparseTensor> {
        let values = self.values.to(destination)?;
        let crow_indices = self.crow_indices.as_ref().map(|starts| starts.to(values.device())).transpose()?;
        Ok(Self { indices: self.indices.to(values.device())?, crow_indices, values, ..self.clone() })
    }

    /// The same tensor with its entries in row-major order, and those at one place added up.
    #[track_caller]
    pub fn coalesce(&self) -> Result<SparseTensor> {
        if self.coalesced {
            return Ok(self.clone());
        }
        if self.values.is_only_a_shape() {
            // No duplicates can be seen, so the result has as many entries as it could have at most.
            return Ok(Self { coalesced: true, ..self.clone() });
        }
        let groups = self.flat_indices()?.unique()?;
        let count = groups.values.numel();
        let sums = self.values.new_zeros([&[count], &self.values.shape()[1..]].concat())?;
        let indices =
            self.indices.new_zeros([self.sparse_dim(), count])?.index_copy(1, &groups.inverse, &self.indices)?;
        let values = sums.index_add(0, &groups.inverse, &self.values)?;
        let merged = Self { coalesced: true, ..Self::unordered(self.shape.clone(), indices, values) };
        if self.is_sparse_csr() { merged.to_sparse_csr() } else { Ok(merged) }
    }

    /// The same tensor in the COO layout.
    pub fn to_sparse_coo(&self) -> SparseTensor {
        Self { crow_indices: None, ..self.clone() }
    }

    /// In the CSR layout, coalesced. There must be two sparse dimensions.
    #[track_caller]
    pub fn to_sparse_csr(&self) -> Result<SparseTensor> {
        let sorted = self.to_sparse_coo().coalesce()?;
        let (rows, _) = sorted.coordinates("to_sparse_csr")?;
        let edges = Tensor::arange_with(self.shape[0] as i64, |o| o.like(&rows).inclusive(true))?;
        let starts = rows.searchsorted(edges)?;
        Ok(Self { crow_indices: Some(starts), ..sorted })
    }

    /// The same values as an ordinary tensor, which stores its zeros too.
    #[track_caller]
    pub fn to_dense(&self) -> Result<Tensor> {
        let mut dense = self.values.new_zeros(self.flat_shape())?;
        dense.index_add_(0, self.flat_indices()?, &self.values)?;
        dense.reshape(&self.shape)
    }

    /// Swaps two sparse dimensions, or two dense ones. The result has the COO layout.
    #[track_caller]
    pub fn transpose(&self, dim0: impl Dim, dim1: impl Dim) -> Result<SparseTensor> {
        let op = "transpose";
        let rank = self.shape.len();
        let sparse = self.sparse_dim();
        let a = dim0.resolve_strictly(op, rank)?;
        let b = dim1.resolve_strictly(op, rank)?;
        ensure!((a < sparse) == (b < sparse), Argument, op, "of dims {a} and {b}, one is sparse and one is dense");
        let mut result = self.to_sparse_coo();
        result.shape.swap(a, b);
        if a < sparse {
            let mut coordinates = self.indices.unbind(0)?;
            coordinates.swap(a, b);
            result.indices = Tensor::stack(coordinates, 0)?;
            result.coalesced = false;
        } else {
            result.values = self.values.transpose(a - sparse + 1, b - sparse + 1)?;
        }
        Ok(result)
    }

    /// The row and the column of each entry of a matrix.
    #[track_caller]
    fn coordinates(&self, op: &'static str) -> Result<(Tensor, Tensor)> {
        let dims = self.sparse_dim();
        let shape = self.shape();
        ensure!(dims == 2, Shape, op, "expected two sparse dimensions, but {shape:?} has {dims}");
        Ok((self.indices.select(0, 0)?, self.indices.select(0, 1)?))
    }

    /// The shape with its sparse dimensions merged.
    fn flat_shape(&self) -> Sizes {
        let (sparse, dense) = self.shape.split_at(self.sparse_dim());
        [sparse.iter().product()].into_iter().chain(dense.iter().copied()).collect()
    }

    /// The position of each entry in the first dimension of [`Self::flat_shape`].
    #[track_caller]
    fn flat_indices(&self) -> Result<Tensor> {
        let mut flat_indices = self.indices.new_zeros(self.nnz())?;
        for dim in 0..self.sparse_dim() {
            flat_indices = flat_indices.mul(self.shape[dim] as i64)?.add(self.indices.select(0, dim)?)?;
        }
        Ok(flat_indices)
    }
}

/// # Conversion to sparse tensors
impl Tensor {
    /// The elements that are not zero, in the COO layout.
    #[track_caller]
    pub fn to_sparse(&self) -> Result<SparseTensor> {
        self.to_sparse_with(|o| o)
    }

    /// [`to_sparse`](Self::to_sparse) of whole slices, such as the rows that are not all zero.
    #[track_caller]
    pub fn to_sparse_with(&self, options: impl FnOnce(ToSparseOptions) -> ToSparseOptions) -> Result<SparseTensor> {
        let rank = self.dim() as i64;
        let shape = self.shape();
        let dims = options(Default::default()).sparse_dim.unwrap_or(rank);
        ensure!(
            (rank.min(1)..=rank).contains(&dims),
            Argument,
            "to_sparse",
            "{shape:?} cannot have {dims} sparse dims"
        );
        let indices = self.ne(0)?.any(Axes::of(dims as usize..self.dim()))?.nonzero()?.t()?;
        // The values are only a placeholder, until the mask is applied.
        self.sparse_mask(&SparseTensor {
            coalesced: true,
            ..SparseTensor::unordered(shape.into(), indices, self.clone())
        })
    }

    /// The elements of a matrix that are not zero, in the CSR layout.
    #[track_caller]
    pub fn to_sparse_csr(&self) -> Result<SparseTensor> {
        self.to_sparse()?.to_sparse_csr()
    }

    /// This tensor's elements at the places of `mask`, which has the same shape, and in its layout.
    #[track_caller]
    pub fn sparse_mask(&self, mask: &SparseTensor) -> Result<SparseTensor> {
        mask.check_shape("sparse_mask", self.shape())?;
        let mask = mask.coalesce()?;
        Ok(SparseTensor { values: mask.gather_dense(self)?, ..mask })
    }
}

/// Integer indices as i64, on the device of `values`.
#[track_caller]
fn integers(op: &'static str, indices: &Tensor, values: &Tensor) -> Result<Tensor> {
    ensure!(indices.is_integer(), DType, op, "indices must be integers, but are {}", indices.dtype());
    indices.to((values.device(), DType::I64))
}
