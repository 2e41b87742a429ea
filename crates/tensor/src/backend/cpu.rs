//! The CPU back end: one kernel call per primitive.

use std::sync::LazyLock;

use tapegrad_cpu::{self as kernels, Array, Buffer, copy, elementwise};

use super::arrays::{Memory, array, array_mut, arrays, modify, outputs, result_fits_first, view_or_copy};
use crate::primitive::bitcast;
use crate::seam::{Outputs, Primitive, Source};
use crate::{DType, Result, Scalar, Tensor};

pub(super) fn run(primitive: &Primitive, inputs: &mut [Tensor]) -> Result<Outputs> {
    static SETTINGS: LazyLock<kernels::Result<()>> =
        LazyLock::new(|| kernels::threads::configured().and(kernels::simd::Level::configured()).map(drop));
    SETTINGS.as_ref().map_err(Clone::clone)?;

    let x = |index: usize| array::<Buffer>(&inputs[index]);
    let maybe = |index: usize| inputs.get(index).map(array);
    let output = match primitive {
        // Creation and conversion
        Primitive::Create { source, shape, dtype, device: _ } => create(source, shape, *dtype)?,
        Primitive::Cast(dtype) => x(0).cast(*dtype)?,
        Primitive::Bitcast(dtype) => {
            let layout = |layout: &_| bitcast(layout, x(0).dtype.size(), dtype.size());
            Array { dtype: *dtype, ..view_or_copy(x(0), layout)? }
        }
        Primitive::Copy => Buffer::row_major_copy(x(0))?,
        Primitive::Transfer(device) => return Ok([super::place(x(0).clone(), device)?].into_iter().collect()),

        // Element-wise ops
        Primitive::Elementwise { op, dtype } => map(*op, *dtype, inputs)?,

        // Shapes
        Primitive::View(view) => view_or_copy(x(0), |layout| view.of(layout))?,
        Primitive::Concat { dim } => copy::concat(&arrays(inputs), *dim)?,
        Primitive::Assign(spans) => modify(inputs, |target, others| copy::assign(target, spans, others[0]))?,

        // Reductions and scans
        Primitive::Reduce { op, dims, dropped, divisor } => {
            let mut total = kernels::reduce::reduce(*op, x(0), *dims)?;
            if let Some(divisor) = divisor {
                let divisor = Scalar::from(*divisor).to_array_of(total.dtype)?;
                elementwise::update(elementwise::Op::Div, &mut total, &[&divisor])?;
            }
            total.squeeze(*dropped)
        }
        Primitive::Scan { op, dim } => kernels::scan::scan(*op, x(0), *dim)?,
        Primitive::Recurrence { dim, reverse } => kernels::scan::recurrence(x(0), x(1), *dim, *reverse)?,

        // Sorting, searching and indexing
        Primitive::ArgExtreme { dim, largest } => kernels::sort::arg_extreme(x(0), *dim, *largest)?,
        Primitive::Argsort { dim, descending, ranks } => {
            kernels::sort::argsort(x(0), *dim, *descending, ranks.clone())?
        }
        Primitive::SearchSorted { right } => kernels::sort::searchsorted(x(0), x(1), *right)?,
        Primitive::Nonzero => kernels::sort::nonzero(x(0))?,
        Primitive::Gather { dim, .. } => kernels::gather::gather(x(0), *dim, x(1))?,
        Primitive::Scatter { dim, op } => {
            modify(inputs, |target, others| kernels::gather::scatter(target, *dim, others[0], others[1], *op))?
        }

        // Products and convolution
        Primitive::Matmul { transposed } => kernels::matmul::matmul_transposed([x(0), x(1)], *transposed, maybe(2))?,
        Primitive::Conv(conv) => conv.run_on_cpu(&arrays(inputs))?,
        Primitive::TriangularSolve(triangle) => kernels::triangular::triangular_solve(x(0), x(1), *triangle)?,

        // Resampling and pooling
        Primitive::Resample(axes) => kernels::resample::resample(x(0), axes)?,
        Primitive::MaxPool { windows, outputs: sizes } => {
            return Ok(outputs(<[Array; 2]>::from(kernels::pool::max_pool(x(0), windows, sizes)?)));
        }
        Primitive::MaxPoolBackward { inputs, .. } => kernels::pool::max_pool_backward(x(0), x(1), inputs)?,
        Primitive::UnfoldBackward { dim, len, step } => kernels::unfold::unfold_backward(x(0), *dim, *len, *step)?,

        // Fused ops
        Primitive::Softmax { dim, log } => kernels::softmax::softmax(x(0), *dim, *log)?,
        Primitive::SoftmaxBackward { dim, log } => kernels::softmax::softmax_backward(x(0), x(1), *dim, *log)?,
        Primitive::Norm(norm) => return Ok(outputs(norm.forward(x(0), maybe(1), maybe(2))?)),
        Primitive::NormBackward(norm) => return Ok(outputs(norm.backward(x(0), x(3), maybe(4), [x(1), x(2)])?)),
        Primitive::Attention(attention) => return Ok(outputs(attention.forward([0, 1, 2].map(x), maybe(3))?)),
        Primitive::AttentionBackward { attention, for_mask: false } => {
            return Ok(outputs(attention.backward(x(0), [3, 4, 5].map(x), maybe(6), [x(1), x(2)])?));
        }
        Primitive::Lstm => {
            let (gates, rest) = inputs.split_at_mut(1);
            let (gates, rest) = (array_mut(&mut gates[0]), arrays(rest));
            let [hidden, cells] = kernels::lstm::lstm(gates, rest[0], rest[1], rest[2])?;
            return Ok(outputs([hidden, cells, gates.clone()]));
        }
        Primitive::LstmBackward { given: given @ [_, _, false] } => {
            let [dh, dc, _] = crate::ops::lstm::spread(*given, &inputs[4..]).map(|grad| grad.map(array));
            return Ok(outputs(kernels::lstm::lstm_backward([dh, dc], x(0), x(1), x(2), x(3))?));
        }
        Primitive::AttentionBackward { for_mask: true, .. } | Primitive::LstmBackward { given: [_, _, true] } => {
            return primitive.composite(inputs).expect("a fused primitive has a composite form");
        }

        // Linear algebra and FFT
        Primitive::Linalg(op) => return Ok(outputs(super::linalg::decompose(*op, x(0))?)),
        Primitive::Fft { transform, len, scale } => super::linalg::fft(x(0), *transform, *len, *scale)?,
        Primitive::SparseProduct { height } => kernels::sparse::product(x(0), x(1), x(2), x(3), *height)?,
        Primitive::SampledProduct => kernels::sparse::sampled_product(x(0), x(1), x(2), x(3))?,

        // Quantized tensors
        Primitive::Dequantize(format) => kernels::quantized::dequantize(x(0), *format)?,
        Primitive::QuantizedMatmul { format, transposed } => {
            kernels::quantized::matmul(x(0), x(1), *format, *transposed)?
        }

        // Ops defined elsewhere
        Primitive::Custom(op) => return super::run_custom(op.as_ref(), inputs),
    };
    Ok(Outputs::from_buf([output.into()]))
}

#[inline]
fn map(op: elementwise::Op, dtype: DType, inputs: &mut [Tensor]) -> Result<Array> {
    if result_fits_first(op, dtype, inputs) && array_mut::<Buffer>(&mut inputs[0]).is_writable() {
        return modify(inputs, |target, others| elementwise::update(op, target, others));
    }
    Ok(elementwise::map(op, dtype, &arrays(inputs))?)
}

fn create(source: &Source, shape: &[usize], dtype: DType) -> Result<Array> {
    Ok(match source {
        Source::Count => kernels::creation::count(dtype, shape)?,
        Source::Random(distribution, stream) => kernels::random::fill(*distribution, *stream, dtype, shape)?,
        Source::Fill(Scalar::Int(0)) => Array::zeros(dtype, shape)?,
        Source::Fill(value) if shape.is_empty() => value.to_array_of(dtype)?,
        Source::Fill(value) => {
            let value = value.to_array_of(dtype)?;
            Buffer::row_major_copy(&value.view(value.layout.broadcast(shape)))?
        }
    })
}
