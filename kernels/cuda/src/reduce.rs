//! Sums, products and extremes over any set of dimensions.
//!
//! When there are too few results to keep the GPU busy, each is computed in chunks, which a second launch folds.
//! No atomics are involved, so the bits repeat.

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Layout, Result, Sizes};

use crate::catalog::wide;
use crate::launch::{BUSY, Fixed, Param, Walk, Words, Work};
use crate::variant::Access;
use crate::{Array, OnDevice};

/// The fewest packs that repay a thread of their own. With fewer, the chunks' results would add much to the traffic.
const FEWEST_STEPS: usize = 32;
/// The most packs that a thread adds up in a row, which bounds the rounding error.
const MOST_STEPS: usize = 512;
/// The fewest neighbouring sets that fill a sector of memory, which is the least that a GPU reads.
const SECTOR: usize = 8;

/// Sets of elements that are each folded into one value: the Rust side of `reduce.cuh`.
pub(crate) struct Sets<const N: usize> {
    starts: Walk<N>,
    members: Walk<N>,
    side_by_side: bool,
    chunk_len: usize,
    pub(crate) chunks: usize,
    pub(crate) work: Work,
}

impl<const N: usize> Sets<N> {
    /// The dimensions `kept`, outermost first, number the sets. The rest lie within a set.
    pub(crate) fn new(layouts: [&Layout; N], kept: &[usize], access: Access) -> Result<Self> {
        let folded: Sizes = layouts[0].order().into_iter().filter(|dim| !kept.contains(dim)).collect();
        let starts = Walk::along(layouts, kept)?;
        let members = Walk::along(layouts, &folded)?;
        let count = starts.numel();
        let len = members.numel();
        // Where it is the sets that are neighbours in memory, a thread for each keeps loads coalesced.
        let side_by_side = members.dims[0].1[0] > 1 && count >= SECTOR && count * len >= BUSY;
        let (packed, other) = if side_by_side { (&starts, &members) } else { (&members, &starts) };
        let access = access.along(packed).along_run(packed.dims[0], &other.dims);
        let (items, team, members_per_pack) = match side_by_side {
            true => (count / access.pack, 1, 1),
            false => (count, Work::lines(count, len, 1).team, access.pack),
        };
        let steps = len / (team * members_per_pack);
        let chunks = (BUSY / (items.max(1) * team)).clamp(steps / MOST_STEPS, steps / FEWEST_STEPS).max(1);
        let chunk_len = len.div_ceil(chunks).max(1).next_multiple_of(members_per_pack);
        let chunks = len.div_ceil(chunk_len).max(1);
        let work = Work::teams(items * chunks, team).with(access);
        Ok(Self { starts, members, side_by_side, chunk_len, chunks, work })
    }

    pub(crate) fn count(&self) -> usize {
        self.starts.numel()
    }
}

impl<const N: usize> Param for Sets<N> {
    fn write(&self, words: &mut Words) {
        self.starts.write(words);
        self.members.write(words);
        [self.count(), self.members.numel(), self.chunk_len].write(words);
        self.side_by_side.write(words);
    }
}

/// Reduces the dimensions whose bits are set in `dims` to size 1. The result has the dtype of `x`.
pub fn reduce(op: Op, x: &Array, dims: u64) -> Result<Array> {
    reduce_to(op, x, dims, x.dtype)
}

/// The same, as `dtype`: that of `x`, or the one that its arithmetic is done in.
pub(crate) fn reduce_to(op: Op, x: &Array, dims: u64, dtype: DType) -> Result<Array> {
    let is_reduced = |dim: usize| dim < 64 && dims >> dim & 1 == 1;
    let context = x.context();
    let order = x.layout.order();
    let shape: Sizes = (0..x.layout.rank()).map(|dim| if is_reduced(dim) { 1 } else { x.shape()[dim] }).collect();
    let layout = Layout::ordered(&shape, &order);
    let kept: Sizes = order.iter().copied().filter(|&dim| !is_reduced(dim)).collect();
    let sets = Sets::new([&x.layout], &kept, Access::in_packs(x.numel(), [x]))?;
    let out = context.empty(if sets.chunks == 1 { dtype } else { wide(dtype) }, &[sets.chunks, sets.count()])?;
    context.launch("reduce", dtype, sets.work, &[&Fixed(op as usize), x, &sets, &out])?;
    Ok(if sets.chunks == 1 { out } else { reduce_to(op, &out, 1, dtype)? }.view(layout))
}
