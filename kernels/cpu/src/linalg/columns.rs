//! What the factorizations share: arithmetic on columns, and the blocked sweep across them.
//!
//! The rows of [`Matrix`] are contiguous and here the columns are, so every product is written transposed.

use std::ops::Range;

use crate::matmul::{Matrix, TASK};
use crate::threads::{self, Disjoint};
use crate::{Buffer, Result, Wide};

/// The most columns that are factored without products. A product with fewer terms does not repay its set-up.
pub(super) const LEAF: usize = 8;

/// A factorization that finishes the columns of a matrix from left to right.
pub(super) trait Sweep<T> {
    /// The most columns that are applied to the later ones at once. A wider panel makes deeper products, but leaves
    /// more of the work to its own factorization, which threads share less well.
    const BLOCK: usize;

    /// Finishes a few columns, to which all earlier ones have been applied.
    fn leaf(&mut self, a: &mut [T], columns: Range<usize>) -> Result<()>;

    /// Applies the finished `columns`, whose values are `panel`, to the columns `rest` that follow them.
    fn apply(&self, panel: &[T], columns: Range<usize>, rest: &mut [T]) -> Result<()>;

    /// Finishes `columns` and applies them to the rest of `a`. Halving leaves nearly all the work to products.
    fn run(&mut self, a: &mut [T], rows: usize, columns: Range<usize>) -> Result<()> {
        let panel_width = columns.len().div_ceil(2).next_multiple_of(LEAF).clamp(1, Self::BLOCK);
        for panel in blocks(columns, panel_width) {
            let (done, rest) = a.split_at_mut(panel.end * rows);
            if panel.len() <= LEAF { self.leaf(done, panel.clone()) } else { self.run(done, rows, panel.clone()) }?;
            if !rest.is_empty() {
                self.apply(&done[panel.start * rows..], panel, rest)?;
            }
        }
        Ok(())
    }
}

/// `range`, cut every `size`.
pub(super) fn blocks(range: Range<usize>, size: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Runs `task(first, group)` on groups of the columns of `a`, in parallel if that pays at `cost` multiply-adds each.
pub(super) fn for_groups<T: Wide>(
    a: &mut [T],
    rows: usize,
    cost: usize,
    task: &(dyn Fn(usize, &mut [T]) -> Result<()> + Sync),
) -> Result<()> {
    /// Enough groups to keep a few threads evenly busy.
    const GROUPS: usize = 4;
    /// Each group packs the panel again, which fewer columns would not repay.
    const NARROWEST: usize = 32;
    /// Wider groups save little more packing, and would leave a large matrix with few tasks.
    const WIDEST: usize = 128;

    let count = a.len() / rows;
    let repays_task = TASK / 2 / cost.max(1);
    let width = (count / GROUPS).clamp(NARROWEST, WIDEST).max(repays_task).next_multiple_of(LEAF);
    let a = Disjoint::new(a);
    threads::try_for_each(count.div_ceil(width), |group| {
        let first = group * width;
        // SAFETY: groups do not overlap.
        task(first, unsafe { a.slice(first * rows, width.min(count - first) * rows) })
    })
}

/// The transpose of some rows of the column-major matrix `a`.
pub(super) fn transposed<T: Wide>(a: &[T], rows: usize, range: Range<usize>) -> Matrix<'_, T> {
    Matrix::new(&a[range.start..], [a.len() / rows, range.len()], [rows, 1])
}

/// A column-major copy of some rows of `a`, with `map` applied.
pub(super) fn copy_rows<T: Wide>(a: &[T], rows: usize, range: Range<usize>, map: impl Fn(T) -> T) -> Result<Buffer> {
    let mut copy = Buffer::scratch::<T>(a.len() / rows * range.len())?;
    for (to, from) in copy.as_mut_slice::<T>().chunks_mut(range.len()).zip(a.chunks(rows)) {
        to.iter_mut().zip(&from[range.clone()]).for_each(|(to, &from)| *to = map(from));
    }
    Ok(copy)
}

/// `y -= factor * x`.
#[inline]
pub(super) fn subtract<T: Wide>(y: &mut [T], factor: T, x: &[T]) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y -= factor * x);
}

/// `y /= divisor`.
#[inline(always)]
pub(crate) fn divide<T: Wide>(y: &mut [T], divisor: T) {
    if T::DTYPE.is_complex() {
        // The plain complex quotient squares the divisor, which can overflow.
        let size = divisor.to_complex().l1_norm();
        let direction = divisor.to_complex() / size;
        y.iter_mut().for_each(|y| *y = T::narrow(y.to_complex() / size / direction));
    } else {
        y.iter_mut().for_each(|y| *y /= divisor);
    }
}

/// `xᴴ y`.
#[inline]
pub(super) fn inner<T: Wide>(x: &[T], y: &[T]) -> T {
    /// Independent sums, which the compiler turns into a vector.
    const LANES: usize = 8;

    let (xs, x_rest) = x.as_chunks::<LANES>();
    let (ys, y_rest) = y.as_chunks::<LANES>();
    let mut sums = [T::zero(); LANES];
    for (x, y) in xs.iter().zip(ys) {
        (0..LANES).for_each(|lane| sums[lane] += conj(x[lane]) * y[lane]);
    }
    x_rest.iter().zip(y_rest).map(|(&x, &y)| conj(x) * y).chain(sums).fold(T::zero(), |sum, term| sum + term)
}

#[inline(always)]
pub(super) fn conj<T: Wide>(x: T) -> T {
    if T::DTYPE.is_complex() { T::narrow(x.to_complex().conj()) } else { x }
}
