//! Separable resampling: one launch for each dimension, with the CPU's table of taps.

use tapegrad_core::ops::resample::{Axis, ResampleKernels};
use tapegrad_core::{DType, Layout, Result};

use crate::catalog::wide;
use crate::launch::{Work, gathering};
use crate::{Array, Buffer, Context};

impl ResampleKernels<Buffer> for &'static Context {
    fn resample(self, x: &Array, axes: &[Axis]) -> Result<Array> {
        let order = x.layout.order();
        let mut shape = x.layout.shape.clone();
        if x.numel() == 0 || axes.iter().any(|axis| axis.result_size() == 0) {
            axes.iter().for_each(|axis| shape[axis.dim] = axis.result_size());
            return self.zeros(x.dtype, &shape);
        }
        let selects = axes.iter().all(Axis::selects);
        let dtype = if selects || x.dtype.is_inexact() { x.dtype } else { DType::F64 };
        let mut current = x.clone();
        // The CPU's order, outermost first, so that sums round alike.
        for (done, axis) in order.iter().flat_map(|&dim| axes.iter().find(|axis| axis.dim == dim)).enumerate() {
            shape[axis.dim] = axis.result_size();
            let stored = if selects || done + 1 == axes.len() { x.dtype } else { wide(dtype) };
            let out = self.allocate(stored, Layout::ordered(&shape, &order))?;
            let taps = tapegrad_cpu::resample::taps(axis, dtype)?;
            let [starts, sources] =
                [&taps.starts, &taps.sources].map(|list| self.table(list.iter().map(|&at| at as i64)));
            let weights = tapegrad_cpu::Array::from_slice(&taps.weights, &[taps.weights.len()])?.cast(wide(dtype))?;
            let weights = (!selects).then(|| self.upload(&weights)).transpose()?;
            let walk = gathering(&out.layout, &current.layout, axis.dim)?;
            let stride = current.layout.strides[axis.dim];
            let work = Work::threads(out.numel());
            self.launch(
                "resample",
                dtype,
                work,
                &[&current, &stride, &out, &walk, &starts?, &sources?, &weights.as_ref()],
            )?;
            current = out;
        }
        Ok(current)
    }
}
