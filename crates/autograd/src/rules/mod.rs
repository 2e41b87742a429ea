//! One backward rule per primitive. Rules are written in ops, so recording them gives higher derivatives.
//!
//! For complex tensors a rule follows PyTorch: it multiplies the gradient by the conjugate of the derivative.

mod attention;
mod conv;
mod convert;
mod custom;
pub(crate) mod elementwise;
mod fft;
mod gather;
mod join;
mod linalg;
mod lstm;
mod matmul;
mod norm;
mod pool;
mod quantized;
mod reduce;
mod resample;
mod scan;
mod softmax;
mod sparse;
mod triangular;
mod view;

use tapegrad_tensor::seam::Primitive;

use crate::tape::Rule;

pub(crate) fn rule<'a>(primitive: &Primitive, rule: Rule<'a>) -> Rule<'a> {
    match primitive {
        // Creation and conversion
        Primitive::Create { .. } => rule.constant(),
        Primitive::Cast(dtype) => convert::cast(rule, *dtype),
        Primitive::Bitcast(dtype) => convert::bitcast(rule, *dtype),
        Primitive::Copy => rule.input(0, [], |g, []| Ok(g)),
        Primitive::Transfer(_) => convert::transfer(rule),

        // Element-wise ops
        Primitive::Elementwise { op, dtype } => elementwise::rule(rule, *op, *dtype),

        // Shapes
        Primitive::View(view) => view::rule(rule, view),
        Primitive::Concat { dim } => join::concat(rule, *dim),
        Primitive::Assign(spans) => view::assign(rule, spans),

        // Reductions and scans
        Primitive::Reduce { op, dims, dropped, divisor } => reduce::rule(rule, *op, *dims, *dropped, *divisor),
        Primitive::Scan { op, dim } => scan::rule(rule, *op, *dim),
        Primitive::Recurrence { dim, reverse } => scan::recurrence(rule, *dim, *reverse),

        // Sorting, searching and indexing
        Primitive::ArgExtreme { .. } | Primitive::Argsort { .. } => rule.constant(),
        Primitive::SearchSorted { .. } | Primitive::Nonzero => rule.constant(),
        Primitive::Gather { dim, sparse: false } => gather::gather(rule, *dim),
        Primitive::Gather { sparse: true, .. } => sparse::look_up(rule),
        Primitive::Scatter { dim, op } => gather::scatter(rule, *dim, *op),

        // Products and convolution
        Primitive::Matmul { transposed } => matmul::rule(rule, *transposed),
        Primitive::Conv(conv) => conv::rule(rule, conv),
        Primitive::TriangularSolve(triangle) => triangular::rule(rule, *triangle),

        // Resampling and pooling
        Primitive::Resample(axes) => resample::rule(rule, axes),
        Primitive::MaxPool { windows, .. } => pool::max(rule, windows),
        Primitive::MaxPoolBackward { windows, .. } => pool::max_backward(rule, windows.len()),
        Primitive::UnfoldBackward { dim, step, .. } => view::unfold_backward(rule, *dim, *step),

        // Fused ops
        Primitive::Softmax { dim, log } => softmax::rule(rule, *dim, *log),
        Primitive::Norm(options) => norm::rule(rule, *options),
        Primitive::Attention(options) => attention::rule(rule, *options),
        Primitive::Lstm => lstm::rule(rule),
        Primitive::SoftmaxBackward { .. }
        | Primitive::NormBackward(_)
        | Primitive::AttentionBackward { .. }
        | Primitive::LstmBackward { .. } => rule.composite(),

        // Linear algebra and FFT
        Primitive::Linalg(op) => linalg::rule(rule, *op),
        Primitive::Fft { transform, len, scale } => fft::rule(rule, *transform, *len, *scale),
        Primitive::SparseProduct { .. } => sparse::product(rule),
        Primitive::SampledProduct => sparse::sampled_product(rule),

        // Quantized tensors
        Primitive::Dequantize(_) => rule.constant(),
        Primitive::QuantizedMatmul { format, transposed } => quantized::matmul(rule, *format, *transposed),

        // Ops defined elsewhere
        Primitive::Adam(_) => unreachable!("an optimizer takes its tensors off the tape"),
        Primitive::Custom(op) => custom::rule(rule, op),
    }
}
