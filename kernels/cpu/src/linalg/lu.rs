//! Gaussian elimination with partial pivoting.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::columns::{LEAF, Sweep, blocks, copy_rows, divide, for_groups, subtract, transposed};
use super::{Stack, with_field};
use crate::matmul::{Matrix, add_product};
use crate::{Array, DType, Element, Error, Result, Wide};

/// `l` below the diagonal with `u` on and above it, and the i32 pivots: step `i` swapped rows `i` and `pivots[i] - 1`.
/// Rows stay in place unless `pivot`. A zero on the diagonal of `u` is an error if `invertible`.
pub fn lu(a: &Array, pivot: bool, invertible: bool) -> Result<[Array; 2]> {
    let stack = Stack::of(a);
    let rows = stack.rows;
    let side = stack.side();
    let mut pivots = stack.vectors(DType::I32, side)?;
    let factors = with_field!(a.dtype, T => {
        let mut factors = stack.copy(a, T::DTYPE)?;
        stack.for_each([&mut factors, &mut pivots], &|[a, pivots]| {
            let mut lu = Lu { rows, pivot, invertible, pivots: cast_slice_mut(pivots) };
            lu.run(cast_slice_mut::<u8, T>(a), rows, 0..side)
        })?;
        factors
    });
    Ok([factors.cast(a.dtype)?, pivots])
}

/// The i64 `p` of length `rows` with `a[p] = l u`, from the pivots of [`lu`], which may be no more than `rows`.
pub fn permutation(pivots: &Array, rows: usize) -> Result<Array> {
    let (&len, batch) = pivots.shape().split_last().expect("pivots have a dimension");
    let stack = Stack { batch, rows: len, cols: 1 };
    let mut pivots = crate::copy::copy(pivots, DType::I64, &(0..=batch.len()).collect::<crate::Sizes>())?;
    let mut order = stack.vectors(DType::I64, rows)?;
    stack.for_each([&mut pivots, &mut order], &|[pivots, order]| {
        let order = cast_slice_mut::<u8, i64>(order);
        order.iter_mut().zip(0..).for_each(|(to, row)| *to = row);
        for (row, &mut pivot) in cast_slice_mut::<u8, i64>(pivots).iter_mut().enumerate() {
            if !(1..=rows as i64).contains(&pivot) {
                return Err(Error::Numerical(format!("pivot {pivot} is not from 1 to {rows}")));
            }
            order.swap(row, pivot as usize - 1);
        }
        Ok(())
    })?;
    Ok(order)
}

struct Lu<'a> {
    rows: usize,
    pivot: bool,
    invertible: bool,
    pivots: &'a mut [i32],
}

impl Lu<'_> {
    fn swap_rows<T>(&self, a: &mut [T], steps: Range<usize>) {
        for column in a.chunks_mut(self.rows) {
            steps.clone().for_each(|row| column.swap(row, self.pivots[row] as usize - 1));
        }
    }

    /// Eliminates with the finished columns from `first` on, whose values are `panel`, in the rows of `a` above `end`.
    fn eliminate<T: Wide>(&self, panel: &[T], first: usize, a: &mut [T], end: usize) {
        for column in a.chunks_mut(self.rows) {
            for (multipliers, j) in panel.chunks(self.rows).zip(first..) {
                let factor = column[j];
                subtract(&mut column[j + 1..end], factor, &multipliers[j + 1..end]);
            }
        }
    }

    /// Like [`Lu::eliminate`], in products.
    fn eliminate_blocked<T: Wide>(&self, panel: &[T], first: usize, a: &mut [T], end: usize) -> Result<()> {
        let rows = self.rows;
        let count = panel.len() / self.rows;
        if count <= LEAF {
            self.eliminate(panel, first, a, end.min(first + count));
        } else {
            for part in blocks(0..count, count.div_ceil(2).next_multiple_of(LEAF)) {
                let columns = &panel[part.start * rows..part.end * rows];
                self.eliminate_blocked(columns, first + part.start, a, first + count)?;
            }
        }
        let below = first + count..end;
        if !below.is_empty() {
            let upper = copy_rows(a, rows, first..below.start, |x| T::zero() - x)?;
            let upper = Matrix::dense(upper.as_slice(), a.len() / rows, count);
            add_product(&mut a[below.start..], rows, T::one(), upper, transposed(panel, rows, below));
        }
        Ok(())
    }
}

impl<T: Wide> Sweep<T> for Lu<'_> {
    const BLOCK: usize = 128;

    fn leaf(&mut self, a: &mut [T], columns: Range<usize>) -> Result<()> {
        let rows = self.rows;
        let (earlier, panel) = a.split_at_mut(columns.start * rows);
        for (index, j) in columns.clone().enumerate() {
            let mut pivot_row = j;
            let mut largest = 0.0;
            for i in j..if self.pivot { rows } else { j } {
                let size = panel[index * rows + i].to_complex().l1_norm();
                if size > largest {
                    pivot_row = i;
                    largest = size;
                }
            }
            self.pivots[j] = pivot_row as i32 + 1;
            self.swap_rows(panel, j..j + 1);
            let (column, later) = panel[index * rows..].split_at_mut(rows);
            let divisor = column[j];
            if !divisor.is_zero() {
                divide(&mut column[j + 1..], divisor);
            } else if !self.pivot && column[j..].iter().any(|x| !x.is_zero()) {
                return Err(Error::Numerical(format!("there is no factorization without pivoting: u[{j}, {j}] is 0")));
            } else if self.invertible {
                return Err(Error::Numerical("the matrix is singular".into()));
            }
            self.eliminate(column, j, later, rows);
        }
        self.swap_rows(earlier, columns);
        Ok(())
    }

    fn apply(&self, panel: &[T], columns: Range<usize>, rest: &mut [T]) -> Result<()> {
        for_groups(rest, self.rows, columns.len() * (self.rows - columns.start), &|_, group| {
            self.swap_rows(group, columns.clone());
            self.eliminate_blocked(panel, columns.start, group, self.rows)
        })
    }
}
