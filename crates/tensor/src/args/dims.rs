//! Arguments that name dimensions.

use std::ops::RangeFull;

use tapegrad_core::Sizes;

use super::{Int, IntList, Ints, Sealed};
use crate::{Result, ensure};

/// One dimension, as any [`Int`]. A negative one counts from the end.
pub trait Dim: Int {
    /// The dimension's number. As in PyTorch, a zero-dim tensor has the dimensions 0 and -1.
    #[doc(hidden)]
    #[track_caller]
    fn resolve(self, op: &'static str, rank: usize) -> Result<usize> {
        resolve(op, self.to_i64(), rank.max(1))
    }

    /// The dimension's number, which is less than `rank`.
    #[doc(hidden)]
    #[track_caller]
    fn resolve_strictly(self, op: &'static str, rank: usize) -> Result<usize> {
        resolve(op, self.to_i64(), rank)
    }
}

impl<T: Int> Dim for T {}

#[track_caller]
fn resolve(op: &'static str, dim: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&dim), Index, op, "dim {dim} is out of range for {rank} dimensions");
    Ok(if dim < 0 { dim + count } else { dim } as usize)
}

/// The dimensions to reduce: `..` for all, one or a list of them, or any of these inside [`Keep`].
/// As in PyTorch, an empty list also means all.
pub trait Dims: Sealed {
    #[doc(hidden)]
    #[track_caller]
    fn to_axes(&self, op: &'static str, rank: usize) -> Result<Axes>;
}

/// Leaves the reduced dimensions in the result, with size 1: PyTorch's `keepdim=True`.
#[doc(alias("keepdim"))]
#[derive(Clone, Copy, Debug)]
pub struct Keep<D>(pub D);

/// What [`Dims`] become. It is itself a `Dims`, in which an empty set means none.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axes {
    /// Bit `d` is set for dimension `d`.
    pub mask: u64,
    /// Whether reduced dimensions stay, with size 1.
    pub keep: bool,
}

impl Axes {
    /// The given dimensions, not kept.
    pub fn of(dims: impl IntoIterator<Item = usize>) -> Self {
        Self { mask: dims.into_iter().fold(0, |mask, dim| mask | 1 << dim), keep: false }
    }

    /// The same dimensions, kept.
    pub fn kept(self) -> Self {
        Self { keep: true, ..self }
    }

    /// Whether `dim` is one of them.
    pub fn contains(self, dim: usize) -> bool {
        self.mask >> dim & 1 == 1
    }

    /// How many elements of a tensor of `shape` go into each result.
    pub fn count(self, shape: &[usize]) -> usize {
        (0..shape.len()).filter(|&dim| self.contains(dim)).map(|dim| shape[dim]).product()
    }

    /// The shape of the result.
    pub fn reduced(self, shape: &[usize]) -> Sizes {
        let size = |dim| if self.contains(dim) { self.keep.then_some(1) } else { Some(shape[dim]) };
        (0..shape.len()).filter_map(size).collect()
    }
}

impl IntList {
    /// The list as distinct dimensions, in its own order. A zero-dim tensor has the dimensions 0 and -1.
    #[track_caller]
    pub fn dims(&self, op: &'static str, rank: usize) -> Result<Sizes> {
        let mut dims = Sizes::new();
        for dim in self.iter() {
            let dim = dim.resolve(op, rank)?;
            ensure!(!dims.contains(&dim), Argument, op, "dim {dim} appears twice in {self:?}");
            dims.push(dim);
        }
        Ok(dims)
    }
}

impl<T: Ints + ?Sized> Dims for T {
    fn to_axes(&self, op: &'static str, rank: usize) -> Result<Axes> {
        let dims = self.to_list().dims(op, rank)?;
        Ok(if dims.is_empty() || rank == 0 { Axes::of(0..rank) } else { Axes::of(dims) })
    }
}

impl Sealed for RangeFull {}

impl Dims for RangeFull {
    fn to_axes(&self, _: &'static str, rank: usize) -> Result<Axes> {
        Ok(Axes::of(0..rank))
    }
}

impl<D> Sealed for Keep<D> {}

impl<D: Dims> Dims for Keep<D> {
    fn to_axes(&self, op: &'static str, rank: usize) -> Result<Axes> {
        Ok(self.0.to_axes(op, rank)?.kept())
    }
}

impl Sealed for Axes {}

impl Dims for Axes {
    fn to_axes(&self, _: &'static str, _: usize) -> Result<Axes> {
        Ok(*self)
    }
}
