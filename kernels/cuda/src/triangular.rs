//! The triangles of matrices, and triangular systems, which cuBLAS solves.

use tapegrad_core::Result;
use tapegrad_core::ops::triangular::{Triangle, TriangularKernels};

use crate::blas::{Matrices, Trsm};
use crate::catalog::wide;
use crate::launch::{Walk, Work};
use crate::matmul::{batch_shape, last_two, stacked};
use crate::{Array, Buffer, Context, OnDevice, copy};

impl TriangularKernels<Buffer> for &'static Context {
    fn keep_triangle(self, x: &Array, upper: bool, diagonal: i64) -> Result<Array> {
        let out = self.empty(x.dtype, x.shape())?;
        write_triangle(&out, x, upper, diagonal)?;
        Ok(out)
    }

    fn triangular_solve(self, a: &Array, b: &Array, triangle: Triangle) -> Result<Array> {
        let dtype = a.dtype;
        let batch = batch_shape(a, b);
        let [n, m] = last_two(b);
        let x = self.empty(wide(dtype), &[&batch[..], &[n, m]].concat())?;
        if x.numel() > 0 {
            copy::write(&x, b)?;
            // To BLAS the system is `xᵀ aᵀ = bᵀ`. Unless it is told to transpose `a`, it finds the other triangle.
            let a = Matrices::new(stacked(&a.cast(x.dtype)?, &batch))?;
            let upper = triangle.upper == a.form.transposed;
            let count = x.numel() / (m * n);
            let trsm = Trsm { a, upper, unit: triangle.unit, x: x.clone(), m, n, count };
            if !self.trsm(&trsm)? {
                self.launch("trsm", dtype, Work::lines(count * m, n, 1), &[&trsm.a, &upper, &trsm.unit, &x, &m, &n])?;
            }
        }
        x.cast(dtype)
    }
}

/// Writes a triangle of `x` to the row-major `out`, which may be `x` itself.
pub(crate) fn write_triangle(out: &Array, x: &Array, upper: bool, diagonal: i64) -> Result<()> {
    let [rows, columns] = last_two(x);
    let walk = Walk::new(x.shape(), [&x.layout.strides])?;
    let work = Work::threads(out.numel());
    out.context().launch("keep_triangle", x.dtype, work, &[x, out, &walk, &rows, &columns, &upper, &diagonal])
}
