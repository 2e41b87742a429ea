//! The lower and upper triangles of matrices.

use tapegrad_cpu::Array;

use crate::call::apply;
use crate::ops::in_place::in_place;
use crate::primitive::TriangularOp;
use crate::{DType, Device, Int, Result, Shape, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::tril_with`] and [`Tensor::triu_with`].
    TriangleOptions {
        /// How far above the main diagonal the triangle's edge lies; below, if negative.
        diagonal: i64 = 0,
    }

    /// The options of [`Tensor::tril_indices_with`] and [`Tensor::triu_indices_with`].
    TriangleIndicesOptions {
        /// How far above the main diagonal the triangle's edge lies; below, if negative.
        offset: i64 = 0,
        /// The dtype of the result.
        dtype: DType = DType::I64,
        /// The device of the result. The default is the CPU.
        device: Option<Device>,
    }
}

/// # Triangles
impl Tensor {
    /// Keeps the lower triangle of the last two dimensions, main diagonal included, and zeroes the rest.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.tril()?.to_vec::<i32>()?, [1, 0, 3, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn tril(&self) -> Result<Tensor> {
        self.tril_with(|o| o)
    }

    /// [`tril`](Self::tril) up to any diagonal.
    #[track_caller]
    pub fn tril_with(&self, options: impl FnOnce(TriangleOptions) -> TriangleOptions) -> Result<Tensor> {
        self.triangle("tril", false, options(Default::default()).diagonal)
    }

    /// Keeps the upper triangle of the last two dimensions, main diagonal included, and zeroes the rest.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([[1, 2], [3, 4]])?.triu()?.to_vec::<i32>()?, [1, 2, 0, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn triu(&self) -> Result<Tensor> {
        self.triu_with(|o| o)
    }

    /// [`triu`](Self::triu) from any diagonal.
    #[track_caller]
    pub fn triu_with(&self, options: impl FnOnce(TriangleOptions) -> TriangleOptions) -> Result<Tensor> {
        self.triangle("triu", true, options(Default::default()).diagonal)
    }

    #[track_caller]
    fn triangle(&self, op: &'static str, upper: bool, diagonal: i64) -> Result<Tensor> {
        ensure!(self.dim() >= 2, Shape, op, "expected matrices, but the shape is {:?}", self.shape());
        apply(op, TriangularOp::Keep { upper, diagonal }, [self.clone()])
    }

    /// The coordinates of the lower triangle of a `rows` by `columns` matrix, in row-major order. The result is
    /// `[2, count]`: first the row of each element, and then its column.
    #[track_caller]
    pub fn tril_indices(rows: impl Int, columns: impl Int) -> Result<Tensor> {
        Self::tril_indices_with(rows, columns, |o| o)
    }

    /// [`tril_indices`](Self::tril_indices) up to any diagonal.
    #[track_caller]
    pub fn tril_indices_with(
        rows: impl Int,
        columns: impl Int,
        options: impl FnOnce(TriangleIndicesOptions) -> TriangleIndicesOptions,
    ) -> Result<Tensor> {
        options(Default::default()).indices("tril_indices", rows.to_i64(), columns.to_i64(), false)
    }

    /// The coordinates of the upper triangle, in the form of [`tril_indices`](Self::tril_indices).
    #[track_caller]
    pub fn triu_indices(rows: impl Int, columns: impl Int) -> Result<Tensor> {
        Self::triu_indices_with(rows, columns, |o| o)
    }

    /// [`triu_indices`](Self::triu_indices) from any diagonal.
    #[track_caller]
    pub fn triu_indices_with(
        rows: impl Int,
        columns: impl Int,
        options: impl FnOnce(TriangleIndicesOptions) -> TriangleIndicesOptions,
    ) -> Result<Tensor> {
        options(Default::default()).indices("triu_indices", rows.to_i64(), columns.to_i64(), true)
    }
}

impl TriangleIndicesOptions {
    #[track_caller]
    fn indices(self, op: &'static str, rows: i64, columns: i64, upper: bool) -> Result<Tensor> {
        ensure!(rows >= 0 && columns >= 0, Shape, op, "the shape [{rows}, {columns}] has a negative size");
        // Row `i` changes sides at column `i + edge`.
        let rows = i128::from(rows);
        let columns = i128::from(columns);
        let edge = i128::from(self.offset) + i128::from(!upper);
        let first = (1 - edge).clamp(0, rows);
        let full = (columns - edge).clamp(0, rows);
        let sloping = (full - first).max(0);
        let lower = sloping * (first + edge) + sloping * (sloping - 1) / 2 + (rows - full.max(first)) * columns;
        let count = usize::try_from(if upper { rows * columns - lower } else { lower }).unwrap_or(usize::MAX);
        let mut array = Array::empty(DType::I64, &[2, count].to_sizes(op)?)?;
        let (row_of, column_of) = array.data_mut::<i64>().split_at_mut(count);
        let cells = (if upper { 0 } else { first }..rows).flat_map(|row| {
            let change = (row + edge).clamp(0, columns);
            if upper { change..columns } else { 0..change }.map(move |column| (row as i64, column as i64))
        });
        row_of.iter_mut().zip(column_of).zip(cells).for_each(|((row, column), cell)| (*row, *column) = cell);
        Tensor::from(array).to(self.dtype)?.to(self.device.unwrap_or_default())
    }
}

in_place! {
    tril_ = tril();
    tril_with_ = tril_with(options: impl FnOnce(TriangleOptions) -> TriangleOptions);
    triu_ = triu();
    triu_with_ = triu_with(options: impl FnOnce(TriangleOptions) -> TriangleOptions);
}
