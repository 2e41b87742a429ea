//! Max pooling over the last dimensions, and its backward pass.

use tapegrad_core::ops::pool::Windows;
use tapegrad_core::{DType, Error, Layout, Result, Sizes};

use crate::launch::{Walk, Work};
use crate::{Array, OnDevice};

/// The largest value of each window over the last `windows.len()` dimensions, which get the sizes `outputs`, and
/// its row-major position within those dimensions. An empty window gives the lowest value and position -1.
pub fn max_pool(x: &Array, windows: &[Windows], outputs: &[usize]) -> Result<(Array, Array)> {
    let context = x.context();
    let leading = x.layout.rank() - windows.len();
    let order = x.layout.order();
    let dims = describe(windows, [&x.shape()[leading..], outputs], &x.layout.strides[leading..])?;
    let layout = Layout::ordered(&[&x.shape()[..leading], outputs].concat(), &order);
    let values = context.allocate(x.dtype, layout.clone())?;
    let indices = context.allocate(DType::I64, layout.clone())?;
    let within = Layout::contiguous(outputs).broadcast(&layout.shape);
    let walk = Walk::along([&layout, &planes(&x.layout, leading), &within], &order)?;
    let lowest = if x.dtype.is_signed() { -1 << (8 * x.dtype.size() - 1) } else { 0i64 };
    context.launch(
        "max_pool",
        x.dtype,
        Work::threads(values.numel()),
        &[x, &values, &indices, &walk, &dims, &lowest],
    )?;
    Ok((values, indices))
}

/// Adds each element of `grad` at the position that [`max_pool`] gave for it with these `windows`, in zeros whose
/// last dimensions have the sizes `inputs`.
pub fn max_pool_backward(grad: &Array, indices: &Array, windows: &[Windows], inputs: &[usize]) -> Result<Array> {
    let context = grad.context();
    let leading = grad.layout.rank() - inputs.len();
    let order = indices.layout.order();
    let grad = grad.arranged(grad.dtype, &order)?;
    let indices = indices.arranged(DType::I64, &order)?;
    let dims = describe(windows, [inputs, &grad.shape()[leading..]], &grad.layout.strides[leading..])?;
    let out = context.allocate(grad.dtype, Layout::ordered(&[&grad.shape()[..leading], inputs].concat(), &order))?;
    let within = Layout::contiguous(inputs).broadcast(out.shape());
    let walk = Walk::along([&out.layout, &planes(&grad.layout, leading), &within], &order)?;
    context.launch(
        "max_pool_backward",
        out.dtype,
        Work::threads(out.numel()),
        &[&grad, &indices, &out, &walk, &dims],
    )?;
    Ok(out)
}

/// The kernels' three `Windows`, of which the first are trivial if fewer dimensions are pooled.
fn describe(windows: &[Windows], [inputs, outputs]: [&[usize]; 2], steps: &[usize]) -> Result<[[usize; 7]; 3]> {
    let mut dims = [[1, 1, 0, 1, 1, 0, 1]; 3];
    let Some(unused) = dims.len().checked_sub(windows.len()) else {
        return Err(Error::Device("CUDA pools over three dimensions at most".into()));
    };
    for (k, windows) in windows.iter().enumerate() {
        let [size, stride, padding, dilation] = match *windows {
            Windows::Sliding { size, stride, padding, dilation } => [size, stride, padding, dilation],
            Windows::Adaptive => [0; 4],
        };
        dims[unused + k] = [inputs[k], outputs[k], steps[k], size, stride, padding, dilation];
    }
    Ok(dims)
}

/// A layout whose offsets are those of the starts of planes.
fn planes(layout: &Layout, leading: usize) -> Layout {
    let strides: Sizes = (0..layout.rank()).map(|dim| if dim < leading { layout.strides[dim] } else { 0 }).collect();
    Layout { strides, ..layout.clone() }
}
