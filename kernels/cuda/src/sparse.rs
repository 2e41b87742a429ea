//! Products with a sparse matrix, which is given as i64 vectors of `rows` and `columns` in any order.

use tapegrad_core::Result;

use crate::launch::Work;
use crate::matmul::last_two;
use crate::sort::argsort;
use crate::{Array, OnDevice};

/// The sparse matrix of `height` rows times `dense`, which has the dtype of `values`. Repeated entries add up.
pub fn product(rows: &Array, columns: &Array, values: &Array, dense: &Array, height: usize) -> Result<Array> {
    let rows = rows.contiguous()?;
    let columns = columns.contiguous()?;
    let values = values.contiguous()?;
    let dense = dense.contiguous()?;
    let context = dense.context();
    let entries = rows.numel();
    let [depth, width] = last_two(&dense);
    let ranked = argsort(&rows, 0, false, 0..entries)?;
    let out = context.empty(dense.dtype, &[height, width])?;
    context.launch(
        "sparse_product",
        out.dtype,
        Work::threads(out.numel()),
        &[&rows, &columns, &values, &ranked, &entries, &dense, &depth, &width, &out, &height],
    )?;
    Ok(out)
}

/// The elements of `a bᵀ` at the given places. The matrices have one dtype.
pub fn sampled_product(rows: &Array, columns: &Array, a: &Array, b: &Array) -> Result<Array> {
    let rows = rows.contiguous()?;
    let columns = columns.contiguous()?;
    let a = a.contiguous()?;
    let b = b.contiguous()?;
    let context = a.context();
    let [a_rows, depth] = last_two(&a);
    let [b_rows, _] = last_two(&b);
    let out = context.empty(a.dtype, rows.shape())?;
    let work = Work::lines(rows.numel(), depth, 1);
    context.launch("sampled_product", a.dtype, work, &[&rows, &columns, &a, &a_rows, &b, &b_rows, &depth, &out])?;
    Ok(out)
}
