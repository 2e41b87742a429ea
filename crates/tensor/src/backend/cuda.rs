//! The CUDA back end: one kernel call per primitive.

use smallvec::SmallVec;
use tapegrad_cpu::elementwise::Op;
use tapegrad_cuda::{self as kernels, Array, Buffer, Context, OnDevice, Operand, copy};

use super::arrays::{Memory, array, array_mut, arrays, modify, outputs, result_fits_first, view_or_copy};
use crate::primitive::bitcast;
use crate::seam::{Conv, ConvPart, Linalg, Outputs, Primitive, Source};
use crate::{DType, Device, Result, Scalar, Tensor, ensure};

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
        Primitive::Reduce { op, dims, dropped, divisor } => {
            let total = kernels::reduce::reduce(*op, x(0), *dims)?.squeeze(*dropped);
            if let Some(divisor) = divisor {
                let divisor = Operand::constant(&Scalar::from(*divisor).to_array()?)?;
                kernels::elementwise::map_into(Op::Div, total.dtype, &[Operand::Array(&total), divisor], &total)?;
            }
            total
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
        Primitive::Matmul { transposed: [a, b] } => {
            kernels::matmul::matmul(&x(0).transpose_if(*a), &x(1).transpose_if(*b), maybe(2))?
        }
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
        Primitive::Softmax { dim, log } => kernels::softmax::softmax(x(0), *dim, *log)?,
        Primitive::SoftmaxBackward { dim, log } => kernels::softmax::softmax_backward(x(0), x(1), *dim, *log)?,
        Primitive::Norm(norm) => return Ok(outputs(kernels::norm::forward(norm, x(0), maybe(1), maybe(2))?)),
        Primitive::NormBackward(norm) => {
            return Ok(outputs(kernels::norm::backward(norm, x(0), x(3), maybe(4), [x(1), x(2)])?));
        }
        Primitive::Attention(attention) => {
            return Ok(outputs(kernels::attention::forward(attention, [0, 1, 2].map(x), maybe(3))?));
        }
        Primitive::AttentionBackward { attention, for_mask: false } => {
            return Ok(outputs(kernels::attention::backward(
                attention,
                x(0),
                [3, 4, 5].map(x),
                maybe(6),
                [x(1), x(2)],
            )?));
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
        Primitive::Linalg(op) => return Ok(outputs(decompose(context, *op, x(0))?)),
        Primitive::Fft { transform, len, scale } => kernels::fft::fft(x(0), *transform, *len, *scale)?,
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

/// The only primitives that may run on the host: those that cuSOLVER lacks, and whatever the kernels decline.
fn decompose(context: &'static Context, op: Linalg, a: &Array) -> tapegrad_cpu::Result<Vec<Array>> {
    use kernels::linalg;
    let parts = match op {
        Linalg::Cholesky => linalg::cholesky(a)?.map(Vec::from),
        Linalg::Lu { pivot, invertible: _ } => linalg::lu(a, pivot)?.map(Vec::from),
        Linalg::Permutation { rows } => Some(vec![linalg::permutation(a, rows)?]),
        Linalg::Geqrf => linalg::geqrf(a)?.map(Vec::from),
        Linalg::Qr { complete } => linalg::qr(a, complete)?.map(Vec::from),
        Linalg::Svd { columns } => linalg::svd(a, columns)?.map(Vec::from),
        Linalg::Eigh { vectors } => linalg::eigh(a, vectors)?.map(Vec::from),
        Linalg::PivotedCholesky { .. } | Linalg::Eig { .. } => None,
    };
    match parts {
        Some(parts) => Ok(parts),
        None => super::linalg::decompose(op, &a.download()?)?.iter().map(|part| context.upload(part)).collect(),
    }
}

fn create(context: &'static Context, source: &Source, shape: &[usize], dtype: DType) -> Result<Array> {
    Ok(match source {
        Source::Count => kernels::creation::count(context, dtype, shape)?,
        Source::Random(distribution, stream) => kernels::random::fill(context, *distribution, *stream, dtype, shape)?,
        Source::Fill(value) => kernels::creation::full(context, &value.to_array_of(dtype)?, shape)?,
    })
}
