//! The diagonals of matrices.

use tapegrad_core::{Sizes, Span};

use super::join::tensor_list;
use crate::autocast::Policy;
use crate::lost_write::writing;
use crate::ops::elementwise::promotion::result_type;
use crate::ops::in_place::view_note;
use crate::primitive::View;
use crate::{AsTensor, DType, Dim, Result, Scalar, Shape, Tensor, bail, ensure, options, s};

options! {
    /// Which diagonal, of which two dimensions.
    DiagonalOptions {
        /// How far above the main diagonal it lies; below, if negative.
        offset: i64 = 0,
        /// The dimension of the rows. The default is 0, but -2 for [`Tensor::diag_embed_with`].
        dim1: Option<i64>,
        /// The dimension of the columns. The default is 1, but -1 for [`Tensor::diag_embed_with`].
        dim2: Option<i64>,
    }

    /// The options of [`Tensor::diag_with`] and [`Tensor::diagflat_with`].
    DiagOptions {
        /// How far above the main diagonal it lies; below, if negative.
        diagonal: i64 = 0,
        /// What a new matrix holds off that diagonal.
        padding_value: Scalar = 0,
    }

    /// The options of [`Tensor::fill_diagonal_with_`].
    FillDiagonalOptions {
        /// Whether the diagonal of a tall matrix starts again, one row after it has reached the last column.
        wrap: bool = false,
    }
}

impl DiagonalOptions {
    #[track_caller]
    fn dims(&self, op: &'static str, rank: usize, defaults: [i64; 2]) -> Result<[usize; 2]> {
        let dim1 = self.dim1.unwrap_or(defaults[0]).resolve_strictly(op, rank)?;
        let dim2 = self.dim2.unwrap_or(defaults[1]).resolve_strictly(op, rank)?;
        ensure!(dim1 != dim2, Argument, op, "the rows and the columns are both dim {dim1}");
        Ok([dim1, dim2])
    }
}

/// The first row, the first column and the length of a diagonal of the last two dimensions.
fn locate(shape: &[usize], offset: i64) -> [usize; 3] {
    let rows = shape[shape.len() - 2];
    let columns = shape[shape.len() - 1];
    let row = rows.min(offset.min(0).unsigned_abs() as usize);
    let column = columns.min(offset.max(0) as usize);
    [row, column, (rows - row).min(columns - column)]
}

/// # Diagonals
impl Tensor {
    /// A view of the main diagonal of the first two dimensions. They are removed, and it becomes the last.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([[1, 2], [3, 4]])?;
    /// assert_eq!(x.diagonal()?.diag_embed()?.to_vec::<i32>()?, [1, 0, 0, 4]);
    /// assert_eq!(x.triu_with(|o| o.diagonal(1))?.to_vec::<i32>()?, [0, 2, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn diagonal(&self) -> Result<Tensor> {
        self.diagonal_with(|o| o)
    }

    /// Any [`diagonal`](Self::diagonal) of any two dimensions.
    #[track_caller]
    pub fn diagonal_with(&self, options: impl FnOnce(DiagonalOptions) -> DiagonalOptions) -> Result<Tensor> {
        let options = options(Default::default());
        let matrices = self.movedim(options.dims("diagonal", self.dim(), [0, 1])?, [-2, -1])?;
        let [row, column, len] = locate(matrices.shape(), options.offset);
        matrices.narrow(-2, row, len)?.narrow(-1, column, len)?.viewed("diagonal", View::Diagonal)
    }

    /// A copy in which `source` replaces the main [`diagonal`](Self::diagonal).
    #[track_caller]
    pub fn diagonal_scatter(&self, source: impl AsTensor) -> Result<Tensor> {
        self.diagonal_scatter_with(source, |o| o)
    }

    /// [`diagonal_scatter`](Self::diagonal_scatter) on any diagonal of any two dimensions.
    #[track_caller]
    pub fn diagonal_scatter_with(
        &self,
        source: impl AsTensor,
        options: impl FnOnce(DiagonalOptions) -> DiagonalOptions,
    ) -> Result<Tensor> {
        let op = "diagonal_scatter";
        let options = options(Default::default());
        let dims = options.dims(op, self.dim(), [0, 1])?;
        self.movedim(dims, [-2, -1])?.with_diagonal(op, options.offset, source.to_tensor()?)?.movedim([-2, -1], dims)
    }

    /// Sets the elements whose indices are all equal to `value`. With more than two dimensions, all must have one size.
    ///
    #[doc = view_note!()]
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut distances = Tensor::new([[0, 5], [5, 0]])?;
    /// distances.fill_diagonal_(99)?;
    /// assert_eq!(distances.to_vec::<i32>()?, [99, 5, 5, 99]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn fill_diagonal_(&mut self, value: impl AsTensor) -> Result<()> {
        self.fill_diagonal_with_(value, |o| o)
    }

    /// [`fill_diagonal_`](Self::fill_diagonal_), which may wrap around in a tall matrix.
    #[track_caller]
    pub fn fill_diagonal_with_(
        &mut self,
        value: impl AsTensor,
        options: impl FnOnce(FillDiagonalOptions) -> FillDiagonalOptions,
    ) -> Result<()> {
        let op = "fill_diagonal_";
        writing!(op, self, self.store(op, self.filled_diagonal(op, value.to_tensor()?, options(Default::default()))?))
    }

    #[track_caller]
    fn filled_diagonal(&self, op: &'static str, value: Tensor, options: FillDiagonalOptions) -> Result<Tensor> {
        let shape = self.shape();
        let fits = shape.len() == 2 || (shape.len() > 2 && shape.iter().all(|&size| size == shape[0]));
        ensure!(fits, Shape, op, "expected a matrix, or more dimensions of one size, but the shape is {shape:?}");
        if self.is_empty() {
            return Ok(self.clone());
        }
        // In row-major order, the next element of the diagonal is one stride of each dimension further on.
        let step: usize = (1..=shape.len()).map(|dim| shape[dim..].iter().product::<usize>()).sum();
        let end = if options.wrap { self.numel() } else { self.numel().min(step * shape[1]) };
        let mut flat = self.ravel()?.clone();
        flat.set(s![..end;step], value)?;
        flat.reshape(shape)
    }

    /// Replaces a diagonal of the last two dimensions, which is a stepped slice once they are merged.
    #[track_caller]
    fn with_diagonal(self, op: &'static str, offset: i64, source: Tensor) -> Result<Tensor> {
        let shape = Sizes::from_slice(self.shape());
        let last = self.dim() - 1;
        let [row, column, len] = locate(&shape, offset);
        let start = if len == 0 { 0 } else { row * shape[last] + column };
        // Giving up `self` lets a fresh tensor be written in place.
        let flat = { self }.flatten(-2, -1)?;
        flat.scattered(op, last - 1, Span { start, len, step: shape[last] + 1 }, source)?.reshaped(op, shape)
    }

    /// Square matrices of zeros, with the last dimension on their main diagonals.
    #[track_caller]
    pub fn diag_embed(&self) -> Result<Tensor> {
        self.diag_embed_with(|o| o)
    }

    /// [`diag_embed`](Self::diag_embed) on any diagonal of any two dimensions of the result.
    #[track_caller]
    pub fn diag_embed_with(&self, options: impl FnOnce(DiagonalOptions) -> DiagonalOptions) -> Result<Tensor> {
        let op = "diag_embed";
        let options = options(Default::default());
        let dims = options.dims(op, self.dim() + 1, [-2, -1])?;
        let side = self.size(-1)?.saturating_add(options.offset.unsigned_abs() as usize);
        let shape = [&self.shape()[..self.dim() - 1], &[side, side]].concat().to_sizes(op)?;
        let zeros = Tensor::zeros_with(shape, |o| o.like(self))?;
        zeros.with_diagonal(op, options.offset, self.clone())?.movedim([-2, -1], dims)
    }

    /// The diagonal matrix of a vector, or the main diagonal of a matrix.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2])?.diag()?.to_vec::<i32>()?, [1, 0, 0, 2]);
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.diag()?.to_vec::<i32>()?, [1, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn diag(&self) -> Result<Tensor> {
        self.diag_with(|o| o)
    }

    /// [`diag`](Self::diag) for any diagonal, or with another value around it.
    #[track_caller]
    pub fn diag_with(&self, options: impl FnOnce(DiagOptions) -> DiagOptions) -> Result<Tensor> {
        let DiagOptions { diagonal: offset, padding_value } = options(Default::default());
        match self.shape() {
            [len] => {
                let side = len.saturating_add(offset.unsigned_abs() as usize);
                self.new_full([side, side].to_sizes("diag")?, padding_value)?.with_diagonal(
                    "diag",
                    offset,
                    self.clone(),
                )
            }
            [_, _] => self.diagonal_with(|o| o.offset(offset))?.copy(),
            shape => bail!(Shape, "diag", "expected a vector or a matrix, but the shape is {shape:?}"),
        }
    }

    /// The diagonal matrix of all elements, in row-major order.
    #[track_caller]
    pub fn diagflat(&self) -> Result<Tensor> {
        self.diagflat_with(|o| o)
    }

    /// [`diagflat`](Self::diagflat) on any diagonal.
    #[track_caller]
    pub fn diagflat_with(&self, options: impl FnOnce(DiagOptions) -> DiagOptions) -> Result<Tensor> {
        self.ravel()?.diag_with(options)
    }

    /// The sum of a matrix's main diagonal.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.trace()?.item::<i64>()?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn trace(&self) -> Result<Tensor> {
        ensure!(self.dim() == 2, Shape, "trace", "expected a matrix, but the shape is {:?}", self.shape());
        self.diagonal()?.autocast_for(Policy::FULL_ON_CPU)?.sum(..)
    }

    /// One matrix with the given ones along its diagonal, and zeros elsewhere. A vector counts as a row.
    #[track_caller]
    pub fn block_diag(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        let op = "block_diag";
        let mut size = [0usize; 2];
        let mut blocks = tensor_list(op, tensors)?;
        let dtype = blocks.iter().map(Tensor::dtype).fold(result_type(&blocks), DType::promote);
        for block in &mut blocks {
            ensure!(block.dim() <= 2, Shape, op, "expected at most 2 dimensions, but a shape is {:?}", block.shape());
            *block = block.atleast_2d()?;
            size = [0, 1].map(|dim| size[dim].saturating_add(block.shape()[dim]));
        }
        let mut matrix = Tensor::zeros_with(size, |o| o.like(&blocks[0]).dtype(dtype))?;
        let mut row = 0;
        let mut column = 0;
        for block in blocks {
            let [rows, columns] = block.dims()?;
            matrix.set(s![row..row + rows, column..column + columns], block)?;
            row += rows;
            column += columns;
        }
        Ok(matrix)
    }
}
