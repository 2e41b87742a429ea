//! Sums, products and extremes over any set of dimensions.
//!
//! When there are too few results to keep the GPU busy, each is computed in chunks, which a second launch folds.
//! No atomics are involved, so the bits repeat.

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Layout, Result, Sizes};

use crate::catalog::wide;
use crate::launch::{BUSY, Param, WARP, Walk, Words, Work};
use crate::{Array, OnDevice};

/// The fewest elements that repay a thread of their own, and the most that one adds up in a row.
const PER_THREAD: [usize; 2] = [16, 512];

/// Sets of elements that are each folded into one value: the Rust side of `reduce.cuh`.
pub(crate) struct Sets<const N: usize> {
    starts: Walk<N>,
    members: Walk<N>,
    team: usize,
    pub(crate) chunks: usize,
}

impl<const N: usize> Sets<N> {
    /// The dimensions `kept`, outermost first, number the sets. The rest lie within a set.
    pub(crate) fn new(layouts: [&Layout; N], kept: &[usize]) -> Result<Self> {
        let folded: Sizes = layouts[0].order().into_iter().filter(|dim| !kept.contains(dim)).collect();
        let starts = Walk::along(layouts, kept)?;
        let members = Walk::along(layouts, &folded)?;
        let count = starts.numel().max(1);
        let len = members.numel();
        // Where it is the sets that are neighbours in memory, a thread for each keeps loads coalesced.
        let side_by_side = members.dims[0].1[0] > 1 && count >= WARP && count * len >= BUSY;
        let team = if side_by_side { 1 } else { Work::lines(count, len, 1).team };
        let [most, fewest] = PER_THREAD.map(|each| len / (team * each));
        Ok(Self { starts, members, team, chunks: (BUSY / (count * team)).clamp(fewest, most).max(1) })
    }

    pub(crate) fn count(&self) -> usize {
        self.starts.numel()
    }

    /// For a kernel in which each chunk goes through the results of all: they must not outnumber its own elements.
    pub(crate) fn with_few_chunks(self) -> Self {
        Self { chunks: self.chunks.min(self.members.numel().isqrt()).max(1), ..self }
    }

    pub(crate) fn work(&self) -> Work {
        Work { count: self.count() * self.chunks, team: self.team }
    }
}

impl<const N: usize> Param for Sets<N> {
    fn write(&self, words: &mut Words) {
        self.starts.write(words);
        self.members.write(words);
        [self.count(), self.members.numel(), self.chunks].write(words);
    }
}

/// Reduces the dimensions whose bits are set in `dims` to size 1. The result has the dtype of `x`.
pub fn reduce(op: Op, x: &Array, dims: u64) -> Result<Array> {
    reduce_to(op, x, dims, x.dtype)
}

fn reduce_to(op: Op, x: &Array, dims: u64, dtype: DType) -> Result<Array> {
    let is_reduced = |dim: usize| dim < 64 && dims >> dim & 1 == 1;
    let context = x.context();
    let order = x.layout.order();
    let shape: Sizes = (0..x.layout.rank()).map(|dim| if is_reduced(dim) { 1 } else { x.shape()[dim] }).collect();
    let layout = Layout::ordered(&shape, &order);
    let sets = Sets::new([&x.layout], &order.iter().copied().filter(|&dim| !is_reduced(dim)).collect::<Sizes>())?;
    let out = context.empty(if sets.chunks == 1 { dtype } else { wide(dtype) }, &[sets.chunks, sets.count()])?;
    context.launch("reduce", dtype, sets.work(), &[&(op as usize), x, &sets, &out])?;
    Ok(if sets.chunks == 1 { out } else { reduce_to(op, &out, 1, dtype)? }.view(layout))
}
