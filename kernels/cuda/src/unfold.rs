//! The backward pass of `unfold`, whose forward pass is a view.

use tapegrad_core::ops::unfold::UnfoldKernels;
use tapegrad_core::{Result, Sizes};

use crate::launch::{Work, gathering};
use crate::{Array, Buffer, Context};

impl UnfoldKernels<Buffer> for &'static Context {
    fn unfold_backward(self, grad: &Array, dim: usize, len: usize, step: usize) -> Result<Array> {
        let last = grad.layout.rank() - 1;
        let mut shape = Sizes::from_slice(&grad.shape()[..last]);
        shape[dim] = len;
        let out = self.empty(grad.dtype, &shape)?;
        let walk = gathering(&out.layout, &grad.layout, dim)?;
        let [windows, size] = [dim, last].map(|dim| grad.shape()[dim]);
        let [between, within] = [dim, last].map(|dim| grad.layout.strides[dim]);
        // A longer step than this leaves one window, and might not fit the kernel's signed arithmetic.
        let step = step.min(len + 1);
        let work = Work::threads(out.numel());
        self.launch(
            "unfold_backward",
            out.dtype,
            work,
            &[grad, &out, &walk, &windows, &between, &size, &within, &step],
        )?;
        Ok(out)
    }
}
