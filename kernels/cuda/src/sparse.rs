//! Products with a sparse matrix, which is given as i64 vectors of `rows` and `columns` in any order.

use tapegrad_core::Result;
use tapegrad_core::ops::sort::SortKernels;
use tapegrad_core::ops::sparse::SparseKernels;

use crate::launch::Work;
use crate::matmul::last_two;
use crate::{Array, Buffer, Context};

impl SparseKernels<Buffer> for &'static Context {
    fn sparse_product(
        self,
        rows: &Array,
        columns: &Array,
        values: &Array,
        dense: &Array,
        height: usize,
    ) -> Result<Array> {
        let rows = rows.contiguous()?;
        let columns = columns.contiguous()?;
        let values = values.contiguous()?;
        let dense = dense.contiguous()?;
        let entries = rows.numel();
        let [depth, width] = last_two(&dense);
        let ranked = self.argsort(&rows, 0, false, 0..entries)?;
        let out = self.empty(dense.dtype, &[height, width])?;
        self.launch(
            "sparse_product",
            out.dtype,
            Work::threads(out.numel()),
            &[&rows, &columns, &values, &ranked, &entries, &dense, &depth, &width, &out, &height],
        )?;
        Ok(out)
    }

    fn sampled_product(self, rows: &Array, columns: &Array, a: &Array, b: &Array) -> Result<Array> {
        let rows = rows.contiguous()?;
        let columns = columns.contiguous()?;
        let a = a.contiguous()?;
        let b = b.contiguous()?;
        let [a_rows, depth] = last_two(&a);
        let [b_rows, _] = last_two(&b);
        let out = self.empty(a.dtype, rows.shape())?;
        let work = Work::lines(rows.numel(), depth, 1);
        self.launch("sampled_product", a.dtype, work, &[&rows, &columns, &a, &a_rows, &b, &b_rows, &depth, &out])?;
        Ok(out)
    }
}
