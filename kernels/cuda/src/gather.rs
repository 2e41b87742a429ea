//! Reading and writing along one dimension at the positions that an `i64` index gives.
//!
//! An index out of range is reported when the host next waits for the device.

use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Layout, Result};

use crate::array::without_repeats;
use crate::launch::{Walk, Work, counter, line_starts};
use crate::sort::argsort;
use crate::{Array, OnDevice};

/// `out[i, j] = x[index[i, j], j]`, for `dim` 0.
pub fn gather(x: &Array, dim: usize, index: &Array) -> Result<Array> {
    let context = x.context();
    let order = x.layout.order();
    let out = context.allocate(x.dtype, Layout::ordered(index.shape(), &order))?;
    let walk = Walk::along([&index.layout, &line_starts(&x.layout, dim)], &order)?;
    let size = x.shape()[dim];
    let stride = x.layout.strides[dim];
    context.launch("gather", x.dtype, Work::threads(out.numel()), &[x, &size, &stride, index, &out, &walk])?;
    Ok(out)
}

/// Combines `target[index[i, j], j]` with `source[i, j]`, for `dim` 0, or without an `op` overwrites it.
/// Repeated positions are served in the index's order, so the results repeat and the last assignment stands.
pub fn scatter(target: &mut Array, dim: usize, index: &Array, source: &Array, op: Option<Op>) -> Result<()> {
    if index.numel() == 0 {
        return Ok(());
    }
    target.make_writable()?;
    let target = &*target;
    let context = target.context();
    let dtype = target.dtype;
    let order = target.layout.order();
    let work = Work::threads(index.numel());
    let size = target.shape()[dim];
    let len = index.shape()[dim];
    let lines = |x: &Array| Layout { shape: index.layout.shape.clone(), ..line_starts(&x.layout, dim) };
    if dtype == DType::I64 && op == Some(Op::Sum) {
        let walk = Walk::along([&lines(target), &index.layout, &source.layout], &order)?;
        let stride = target.layout.strides[dim];
        return context.launch("scatter_count", dtype, work, &[target, &size, &stride, index, source, &walk]);
    }
    // Lines that share their indices, as the columns of an embedding do, share one sort.
    let mut distinct = without_repeats(&index.layout);
    distinct.shape[dim] = len;
    let ranked = (len > 1).then(|| argsort(&index.view(distinct), dim, false, 0..len)).transpose()?;
    let ranked = ranked.map(|ranked| ranked.view(ranked.layout.broadcast(index.shape())));
    let arrays = [target, index, source, ranked.as_ref().unwrap_or(index)];
    let [a, b, c, d] = arrays.map(lines);
    let strides = arrays.map(|x| x.layout.strides[dim]);
    let walk = Walk::along([&a, &b, &c, &d, &counter(&index.layout, dim)], &order)?;
    let combines = op.is_some();
    let op = op.unwrap_or(Op::Sum) as usize;
    context.launch(
        "scatter",
        dtype,
        work,
        &[target, &size, index, source, &ranked.as_ref(), &walk, &strides, &len, &combines, &op],
    )
}
