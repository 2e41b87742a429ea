//! Triangular systems, by cuBLAS.

use tapegrad_core::Result;
use tapegrad_core::ops::triangular::{Triangle, TriangularKernels};

use crate::blas::{Matrices, Trsm};
use crate::catalog::wide;
use crate::launch::Work;
use crate::matmul::{batch_shape, last_two, stacked};
use crate::{Array, Buffer, Context, copy};

impl TriangularKernels<Buffer> for &'static Context {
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
