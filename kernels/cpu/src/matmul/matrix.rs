//! A strided view of a slice as a matrix.

use std::ops::Range;

use bytemuck::Pod;

/// Element `[i, j]` is `data[i * row_step + j * col_step]`, and every one of them is in bounds.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    pub(super) data: &'a [T],
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) row_step: usize,
    pub(super) col_step: usize,
    /// Whether each element holds two [neighbouring terms](super::pairs) of the product that this is a factor of.
    pub(super) paired: bool,
}

impl<'a, T: Pod> Matrix<'a, T> {
    /// Any strides. Panics if `data` is too short.
    #[inline]
    pub fn new(data: &'a [T], [rows, cols]: [usize; 2], [row_step, col_step]: [usize; 2]) -> Self {
        assert!(extent([rows, cols], [row_step, col_step]) <= data.len());
        // A single row or column counts as contiguous, whatever its stride says.
        let unit = |size, step| if size == 1 { 1 } else { step };
        Self { data, rows, cols, row_step: unit(rows, row_step), col_step: unit(cols, col_step), paired: false }
    }

    /// Row-major, without gaps.
    #[inline]
    pub fn dense(data: &'a [T], rows: usize, cols: usize) -> Self {
        Self::new(data, [rows, cols], [cols, 1])
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// The transpose.
    #[inline]
    pub fn t(self) -> Self {
        Self { rows: self.cols, cols: self.rows, row_step: self.col_step, col_step: self.row_step, ..self }
    }

    /// Some rows and columns. Panics if they are out of bounds.
    #[inline]
    pub fn block(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        let data = self.data.get(rows.start * self.row_step + cols.start * self.col_step..).unwrap_or_default();
        Self { data, rows: rows.len(), cols: cols.len(), ..self }
    }

    /// One element.
    #[inline(always)]
    pub fn at(&self, row: usize, col: usize) -> T {
        self.data[row * self.row_step + col * self.col_step]
    }

    /// One row, whose elements must be adjacent.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        debug_assert!(self.col_step == 1);
        &self.data[row * self.row_step..][..self.cols]
    }

    /// Names the element type, which must be `T` under another name.
    #[inline]
    pub(crate) fn cast<U: Pod>(self) -> Matrix<'a, U> {
        assert_eq!(size_of::<T>(), size_of::<U>());
        let Self { data, rows, cols, row_step, col_step, paired } = self;
        Matrix { data: bytemuck::cast_slice(data), rows, cols, row_step, col_step, paired }
    }
}

/// The length of the shortest slice that holds such a matrix.
#[inline]
pub(super) fn extent([rows, cols]: [usize; 2], [row_step, col_step]: [usize; 2]) -> usize {
    if rows == 0 || cols == 0 {
        return 0;
    }
    (rows - 1).saturating_mul(row_step).saturating_add((cols - 1).saturating_mul(col_step)).saturating_add(1)
}
