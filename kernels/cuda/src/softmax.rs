//! Softmax and log-softmax along one dimension, and their gradients.

use tapegrad_core::Result;
use tapegrad_core::ops::softmax::SoftmaxKernels;

use crate::launch::Lines;
use crate::{Array, Buffer, Context, OnDevice};

impl SoftmaxKernels<Buffer> for &'static Context {
    fn softmax(self, x: &Array, dim: usize, log: bool) -> Result<Array> {
        let out = x.like(x.dtype)?;
        let lines = Lines::new([x, &out], dim)?;
        self.launch("softmax", x.dtype, lines.work_in_packs([x, &out]), &[x, &out, &lines, &log])?;
        Ok(out)
    }

    fn softmax_backward(self, grad: &Array, output: &Array, dim: usize, log: bool) -> Result<Array> {
        let out = output.like(output.dtype)?;
        let lines = Lines::new([output, grad, &out], dim)?;
        let work = lines.work_in_packs([output, grad, &out]);
        self.launch("softmax_backward", out.dtype, work, &[output, grad, &out, &lines, &log])?;
        Ok(out)
    }
}
