//! Work on each line of elements along one dimension, as scans and sorts do.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, DType, Element, Layout, Result, Sizes};

/// An array like `x` with `len` elements along `dim`. `task(lanes, results)` gets several whole lanes of `x` at
/// a time, side by side and cast to `T`, and fills as many of the result's. No lane that it gets is empty.
pub(crate) fn map<T: Element, U: Element>(
    x: &Array,
    dim: usize,
    len: usize,
    task: impl Fn(&[T], &mut [U]) -> Result<()> + Sync,
) -> Result<Array> {
    map_bytes(x, dim, len, [T::DTYPE, U::DTYPE], &|lanes, results| task(cast_slice(lanes), cast_slice_mut(results)))
}

type Task<'a> = dyn Fn(&[u8], &mut [u8]) -> Result<()> + Sync + 'a;

/// [`map`], compiled once for all types.
fn map_bytes(x: &Array, dim: usize, len: usize, [read_as, dtype]: [DType; 2], task: &Task<'_>) -> Result<Array> {
    let order: Sizes = x.layout.order().into_iter().filter(|&other| other != dim).chain([dim]).collect();
    let mut shape = x.layout.shape.clone();
    let size = std::mem::replace(&mut shape[dim], len);
    let mut out = Array::allocate(dtype, Layout::ordered(&shape, &order), false)?;
    if x.numel() == 0 || len == 0 {
        return Ok(out);
    }
    let lanes = x.numel() / size;
    let per_task = GRAIN.div_ceil(size);
    let lane_bytes = size * read_as.size();
    let result_bytes = len * dtype.size();
    let x = x.arranged(read_as, &order)?;
    let results = Disjoint::new(out.bytes_mut());
    threads::try_for_each(lanes.div_ceil(per_task), |piece| {
        let first = piece * per_task;
        let count = per_task.min(lanes - first);
        // SAFETY: each task has its own lanes.
        let results = unsafe { results.slice(first * result_bytes, count * result_bytes) };
        task(&x.bytes()[first * lane_bytes..][..count * lane_bytes], results)
    })?;
    Ok(out)
}
