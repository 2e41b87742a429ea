//! The CUDA back end: one kernel call per primitive.

use smallvec::SmallVec;
use tapegrad_cpu::elementwise::Op;
use tapegrad_cuda::{self as kernels, Array, Buffer, Context, OnDevice, Operand, copy};

use super::arrays::{Memory, array, array_mut, arrays, modify, outputs, result_fits_first, view_or_copy};
use crate::primitive::bitcast;
use crate::seam::{Conv, ConvPart, Outputs, Primitive, Source};
use crate::{DType, Device, Result, Tensor, ensure};

pub(super) fn run(context: &'static Context, primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    gather_inputs(context.into(), primitive, inputs)?;

    let x = |index: usize| array::<Buffer>(&inputs[index]);
    let maybe = |index: usize| inputs.get(index).map(array::<Buffer>);
    let output = match primitive {
        // Creation and conversion
        Primitive::Create { source, shape, dtype, device: _ } => create(context, source, shape, *dtype)?,
        Primitive::Cast(dtype) => x(0).cast(*dtype)?,
        Primitive::Bitcast(dtype) => {
            let layout = |layout: &_| bitcast(layout, x(0).dtype.size(), dtype.size());
            Array { dtype: *dtype, ..view_or_copy(x(0), layout)? }
        }
        Primitive::Copy => Buffer::row_major_copy(x(0))?,
        Primitive::Transfer(device) => return Ok([super::place(x(0).download()?, device)?].into_iter().collect()),

        // Element-wise ops
        Primitive::Elementwise { op, dtype } => map(context, *op, *dtype, inputs)?,

        // Shapes
        Primitive::View(view) => view_or_copy(x(0), |layout| view.of(layout))?,
        Primitive::Concat { dim } => copy::concat(&arrays(inputs), *dim)?,
        Primitive::Assign(spans) => modify(inputs, |target, others| copy::assign(target, spans, others[0]))?,

        // Reductions and scans
        Primitive::Reduce { op, dims } => kernels::reduce::reduce(*op, x(0), *dims)?,

        // Sorting, searching and indexing

        // Products and convolution
        Primitive::Matmul { transposed: false } => kernels::matmul::matmul(x(0), x(1), maybe(2))?,
        Primitive::Matmul { transposed: true } => kernels::matmul::linear(x(0), x(1), maybe(2))?,
        Primitive::Conv(conv) => convolve(conv, x(0), x(1), maybe(2))?,
        Primitive::TriangularSolve(triangle) => kernels::triangular::triangular_solve(x(0), x(1), *triangle)?,

        // Resampling and pooling
        Primitive::Resample(axes) => kernels::resample::resample(x(0), axes)?,
        Primitive::MaxPool { windows, outputs: sizes } => {
            return Ok(outputs(<[Array; 2]>::from(kernels::pool::max_pool(x(0), windows, sizes)?)));
        }
        Primitive::MaxPoolBackward { windows, inputs } => {
            kernels::pool::max_pool_backward(x(0), x(1), windows, inputs)?
        }
        Primitive::UnfoldBackward { dim, len, step } => kernels::unfold::unfold_backward(x(0), *dim, *len, *step)?,

        // Fused ops

        // Linear algebra and FFT

        // Quantized tensors
        Primitive::Dequantize(format) => kernels::quantized::dequantize(x(0), *format)?,
        Primitive::QuantizedMatmul { format, transposed } => {
            kernels::quantized::matmul(x(0), x(1), *format, *transposed)?
        }

        // Ops defined elsewhere
        Primitive::Custom(op) => return op.forward(inputs),
    };
    Ok(outputs([output]))
}

/// Only a single value may come from the host. An element-wise kernel takes it with its launch.
fn gather_inputs(device: Device, primitive: &Primitive, inputs: &mut [Tensor]) -> Result<()> {
    let is_single = |x: &Tensor| x.device().is_cpu() && x.stride().iter().all(|&stride| stride == 0);
    for x in &*inputs {
        let (other, shape) = (x.device(), x.shape());
        let hint = "move one with `to`";
        ensure!(
            other == device || is_single(x),
            Device,
            "",
            "an operand is on {device}, but another, of shape {shape:?}, is on {other}: {hint}"
        );
    }
    let is_constant = |x: &Tensor| x.dim() == 0 && matches!(primitive, Primitive::Elementwise { .. });
    for x in inputs.iter_mut().filter(|x| is_single(x) && !is_constant(x)) {
        *x = super::place(array(x).clone(), &device)?;
    }
    Ok(())
}

fn map(context: &'static Context, op: Op, dtype: DType, inputs: &mut [Tensor]) -> Result<Array> {
    let in_place = inputs[0].device().is_cuda()
        && result_fits_first(op, dtype, inputs)
        && array_mut::<Buffer>(&mut inputs[0]).is_writable();
    let operands = inputs.iter().map(|x| match Buffer::within(&x.value.storage) {
        Some(array) => Ok(Operand::Array(array)),
        None => Operand::constant(array(x)),
    });
    let operands = operands.collect::<tapegrad_cpu::Result<SmallVec<[_; 3]>>>()?;
    if in_place {
        kernels::elementwise::map_into(op, dtype, &operands, array(&inputs[0]))?;
        return Ok(array(&inputs[0]).clone());
    }
    Ok(kernels::elementwise::map(context, op, dtype, &operands)?)
}

fn convolve(conv: &Conv, a: &Array, b: &Array, bias: Option<&Array>) -> tapegrad_cpu::Result<Array> {
    let Conv { result, shape, order, geometry } = conv;
    match result {
        ConvPart::Input => kernels::conv::conv_transpose(a, b, bias, geometry, shape),
        ConvPart::Weight => kernels::conv::conv_weight(a, b, geometry, shape, order),
        ConvPart::Output => kernels::conv::conv(a, b, bias, geometry, shape),
    }
}

fn create(context: &'static Context, source: &Source, shape: &[usize], dtype: DType) -> Result<Array> {
    Ok(match source {
        Source::Count => kernels::creation::count(context, dtype, shape)?,
        Source::Random(distribution, stream) => kernels::random::fill(context, *distribution, *stream, dtype, shape)?,
        Source::Fill(value) => kernels::creation::full(context, &value.to_array()?.cast(dtype)?, shape)?,
    })
}
