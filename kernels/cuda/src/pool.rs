//! Max pooling over the last dimensions, and its backward pass.

use tapegrad_core::ops::pool::{PoolKernels, Windows, shape_of_indices};
use tapegrad_core::{DType, Error, Layout, Result, Sizes};

use crate::launch::{Fixed, Param, Step, Walk, Words, Work};
use crate::variant::Access;
use crate::{Array, Buffer, Context};

impl PoolKernels<Buffer> for &'static Context {
    fn max_pool(self, x: &Array, windows: &[Windows], outputs: &[usize], with_indices: bool) -> Result<[Array; 2]> {
        let leading = x.layout.rank() - windows.len();
        let order = x.layout.order();
        let dims = describe(windows, [&x.shape()[leading..], outputs], &x.layout.strides[leading..])?;
        let layout = Layout::ordered(&[&x.shape()[..leading], outputs].concat(), &order);
        let values = self.allocate(x.dtype, layout.clone())?;
        let indices_shape = shape_of_indices(&layout.shape, windows.len(), with_indices);
        let indices = self.allocate(DType::I64, Layout::ordered(&indices_shape, &order))?;
        let within = Layout::contiguous(outputs).broadcast(&layout.shape);
        let walk = Walk::along([&layout, &planes(&x.layout, leading), &within], &order)?;
        let lowest = if x.dtype.is_signed() { -1 << (8 * x.dtype.size() - 1) } else { 0i64 };
        let work = channels_in_packs(&walk, &dims, [x]);
        self.launch(
            "max_pool",
            x.dtype,
            work,
            &[x, &values, &with_indices.then_some(&indices), &walk, &dims, &lowest],
        )?;
        Ok([values, indices])
    }

    fn max_pool_backward(self, grad: &Array, indices: &Array, windows: &[Windows], inputs: &[usize]) -> Result<Array> {
        let leading = grad.layout.rank() - inputs.len();
        let order = indices.layout.order();
        let grad = grad.arranged(grad.dtype, &order)?;
        let indices = indices.arranged(DType::I64, &order)?;
        let dims = describe(windows, [inputs, &grad.shape()[leading..]], &grad.layout.strides[leading..])?;
        let out = self.allocate(grad.dtype, Layout::ordered(&[&grad.shape()[..leading], inputs].concat(), &order))?;
        let within = Layout::contiguous(inputs).broadcast(out.shape());
        let walk = Walk::along([&out.layout, &planes(&grad.layout, leading), &within], &order)?;
        let work = channels_in_packs(&walk, &dims, [&grad, &indices]);
        self.launch("max_pool_backward", out.dtype, work, &[&grad, &indices, &out, &walk, &dims])?;
        Ok(out)
    }
}

/// A thread for each result, or for a pack of them where the planes are neighbours in what is `read`.
fn channels_in_packs<const N: usize>(walk: &Walk<3>, dims: &[Pooled; 3], read: [&Array; N]) -> Work {
    if walk.dims[0].1 != [1, 1, 0] {
        return Access::singly(walk.numel()).threads();
    }
    let access = Access::in_packs(walk.numel(), read).along(walk);
    dims.iter().map(|dim| dim.step).fold(access, Access::dividing).threads()
}

/// The C++ `Windows`.
#[derive(Clone, Copy)]
struct Pooled {
    inputs: usize,
    outputs: usize,
    step: usize,
    /// The size, the stride, the padding and the dilation.
    window: [usize; 4],
}

impl Param for Pooled {
    fn write(&self, words: &mut Words) {
        // A dimension of one element costs a specialised kernel nothing.
        [self.inputs, self.outputs].map(Step).write(words);
        self.step.write(words);
        self.window.map(Fixed).write(words);
        let [size, stride, padding, dilation] = self.window;
        words.note_size(size.saturating_mul(dilation).max(stride).max(padding).saturating_mul(2));
    }
}

/// The kernels' three `Windows`, of which the first are trivial if fewer dimensions are pooled.
fn describe(windows: &[Windows], [inputs, outputs]: [&[usize]; 2], steps: &[usize]) -> Result<[Pooled; 3]> {
    let mut dims = [Pooled { inputs: 1, outputs: 1, step: 0, window: [1, 1, 0, 1] }; 3];
    let Some(unused) = dims.len().checked_sub(windows.len()) else {
        return Err(Error::Device("CUDA pools over three dimensions at most".into()));
    };
    for (k, windows) in windows.iter().enumerate() {
        let window = match *windows {
            Windows::Sliding { size, stride, padding, dilation } => [size, stride, padding, dilation],
            Windows::Adaptive => [0; 4],
        };
        dims[unused + k] = Pooled { inputs: inputs[k], outputs: outputs[k], step: steps[k], window };
    }
    Ok(dims)
}

/// A layout whose offsets are those of the starts of planes.
fn planes(layout: &Layout, leading: usize) -> Layout {
    let strides: Sizes = (0..layout.rank()).map(|dim| if dim < leading { layout.strides[dim] } else { 0 }).collect();
    Layout { strides, ..layout.clone() }
}
