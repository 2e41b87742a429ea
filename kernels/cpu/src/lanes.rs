//! Work on each line of elements along one dimension, as scans and sorts do.

use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Element, Layout, Result, Sizes};

/// An array like `x` with `len` elements along `dim`. `task(lanes, results)` gets several whole lanes of `x` at
/// a time, side by side and cast to `T`, and fills as many of the result's. No lane that it gets is empty.
pub(crate) fn map<T: Element, U: Element>(
    x: &Array,
    dim: usize,
    len: usize,
    task: impl Fn(&[T], &mut [U]) -> Result<()> + Sync,
) -> Result<Array> {
    let order: Sizes = x.layout.order().into_iter().filter(|&other| other != dim).chain([dim]).collect();
    let mut shape = x.layout.shape.clone();
    let size = std::mem::replace(&mut shape[dim], len);
    let mut out = Array::allocate(U::DTYPE, Layout::ordered(&shape, &order), false)?;
    if x.numel() == 0 || len == 0 {
        return Ok(out);
    }
    let lanes = x.numel() / size;
    let per_task = GRAIN.div_ceil(size);
    let x = x.arranged(T::DTYPE, &order)?;
    let values = x.data::<T>();
    let results = Disjoint::new(out.data_mut::<U>());
    threads::try_for_each(lanes.div_ceil(per_task), |piece| {
        let first = piece * per_task;
        let count = per_task.min(lanes - piece * per_task);
        // SAFETY: each task has its own lanes.
        task(&values[first * size..][..count * size], unsafe { results.slice(first * len, count * len) })
    })?;
    Ok(out)
}
