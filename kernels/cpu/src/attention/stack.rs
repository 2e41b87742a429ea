//! Arrays of shape `[.., rows, columns]` as stacks of matrices, one for each head of each sample.

use std::ops::Range;

use crate::iterate::Walk;
use crate::matmul::pack::copy_rows;
use crate::matmul::{Matrix, last_two, widened};
use crate::threads::Disjoint;
use crate::{Array, Layout, Real, Result};

/// Finds the matrices of an array by their row-major index over its leading dimensions.
pub(super) struct Heads {
    walk: Walk<1>,
    pub shape: [usize; 2],
    pub steps: [usize; 2],
}

impl Heads {
    fn new(layout: &Layout) -> Self {
        let leading = layout.rank() - 2;
        let walk = Walk::new(&layout.shape[..leading], [&layout.strides[..leading]]);
        Self { walk, shape: last_two(&layout.shape), steps: last_two(&layout.strides) }
    }

    #[inline]
    pub(super) fn count(&self) -> usize {
        self.walk.numel()
    }

    #[inline]
    fn start(&self, head: usize, row: usize) -> usize {
        self.walk.offsets(head)[0] + row * self.steps[0]
    }
}

/// A stack of matrices to read.
pub(super) struct Stack {
    array: Array,
    pub heads: Heads,
}

impl Stack {
    pub(super) fn new<T: Real>(x: &Array) -> Result<Self> {
        let wide = widened::<T>(x)?;
        let heads = Heads::new(&wide.layout);
        Ok(Self { array: wide, heads })
    }

    #[inline]
    pub(super) fn rows<T: Real>(&self, head: usize, rows: &Range<usize>) -> Matrix<'_, T> {
        Matrix::new(
            &self.array.data()[self.heads.start(head, rows.start)..],
            [rows.len(), self.heads.shape[1]],
            self.heads.steps,
        )
    }
}

/// A stack of matrices that tasks fill, each its own rows.
pub(super) struct StackMut<'a, T> {
    data: Disjoint<'a, T>,
    heads: Heads,
}

impl<'a, T: Real> StackMut<'a, T> {
    /// An array like `model` but for its rows, which have `width` adjacent elements.
    pub(super) fn allocate(model: &Array, width: usize) -> Result<Array> {
        let mut shape = model.layout.shape.clone();
        let mut order = model.layout.order();
        let last = model.layout.rank() - 1;
        shape[last] = width;
        order.retain(|dim| *dim != last);
        order.push(last);
        Array::allocate(T::DTYPE, Layout::ordered(&shape, &order), false)
    }

    pub(super) fn new(array: &'a mut Array) -> Self {
        let heads = Heads::new(&array.layout);
        Self { data: Disjoint::new(array.data_mut()), heads }
    }

    /// All of a head's matrix, if nothing lies between its rows.
    ///
    /// # Safety
    ///
    /// Nothing else may use that head while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn dense(&self, head: usize) -> Option<&mut [T]> {
        let [rows, width] = self.heads.shape;
        // SAFETY: the caller's promise.
        (self.heads.steps[0] == width).then(|| unsafe { self.data.slice(self.heads.start(head, 0), rows * width) })
    }

    /// Writes some rows, from the `first` on.
    ///
    /// # Safety
    ///
    /// No other task may write those rows.
    #[inline]
    pub(super) unsafe fn write(&self, head: usize, first: usize, rows: Matrix<'_, T>) {
        let [count, width] = rows.shape();
        assert!(head < self.heads.count() && first + count <= self.heads.shape[0] && width == self.heads.shape[1]);
        // SAFETY: the rows exist, as checked above, and the caller has them to itself.
        unsafe { copy_rows(self.data.as_ptr().add(self.heads.start(head, first)), self.heads.steps[0], rows, width) }
    }
}
