//! One backward rule per primitive. Rules are written in ops, so recording them gives higher derivatives.
//!
//! For complex tensors a rule follows PyTorch: it multiplies the gradient by the conjugate of the derivative.

mod custom;
pub(crate) mod elementwise;
mod index;
mod linalg;
mod nn;
mod reduce;
mod shape;
mod signal;

use tapegrad_tensor::seam::Primitive;

use crate::tape::Rule;

pub(crate) fn rule<'a>(primitive: &Primitive, rule: Rule<'a>) -> Rule<'a> {
    match primitive {
        // Creation and conversion
        Primitive::Create { .. } => rule.constant(),
        Primitive::Cast(dtype) => shape::convert::cast(rule, *dtype),
        Primitive::Bitcast(dtype) => shape::convert::bitcast(rule, *dtype),
        Primitive::Copy => rule.input(0, [], |g, []| Ok(g)),
        Primitive::Transfer(_) => shape::convert::transfer(rule),

        // Element-wise ops
        Primitive::Elementwise { op, dtype } => elementwise::rule(rule, *op, *dtype),

        // Shapes
        Primitive::View(view) => shape::view::rule(rule, view),
        Primitive::Concat { dim } => shape::join::concat(rule, *dim),
        Primitive::Assign(spans) => shape::view::assign(rule, spans),

        // Reductions and scans
        Primitive::Reduce { op, dims, dropped, divisor } => {
            reduce::aggregate::rule(rule, *op, *dims, *dropped, *divisor)
        }
        Primitive::Scan { op, dim } => reduce::scan::rule(rule, *op, *dim),
        Primitive::Recurrence { dim, reverse } => reduce::scan::recurrence(rule, *dim, *reverse),

        // Sorting, searching and indexing
        Primitive::ArgExtreme { .. } | Primitive::Argsort { .. } => rule.constant(),
        Primitive::SearchSorted { .. } | Primitive::Nonzero => rule.constant(),
        Primitive::Gather { dim, sparse: false } => index::gather(rule, *dim),
        Primitive::Gather { sparse: true, .. } => linalg::sparse::look_up(rule),
        Primitive::Scatter { dim, op } => index::scatter(rule, *dim, *op),

        // Products and convolution
        Primitive::Matmul { transposed } => linalg::matmul::rule(rule, *transposed),
        Primitive::Conv(conv) => nn::conv::rule(rule, conv),
        Primitive::TriangularSolve(triangle) => linalg::triangular::rule(rule, *triangle),

        // Resampling and pooling
        Primitive::Resample(axes) => nn::resample::rule(rule, axes),
        Primitive::MaxPool { windows, .. } => nn::pool::max(rule, windows),
        Primitive::MaxPoolBackward { windows, .. } => nn::pool::max_backward(rule, windows.len()),
        Primitive::UnfoldBackward { dim, step, .. } => shape::view::unfold_backward(rule, *dim, *step),

        // Fused ops
        Primitive::Softmax { dim, log } => nn::softmax::rule(rule, *dim, *log),
        Primitive::CrossEntropy => nn::softmax::cross_entropy(rule),
        Primitive::Norm(options) => nn::norm::rule(rule, *options),
        Primitive::Attention(options) => nn::attention::rule(rule, *options),
        Primitive::Rnn(cell) => nn::rnn::rule(rule, *cell),
        Primitive::SoftmaxBackward { .. }
        | Primitive::CrossEntropyBackward
        | Primitive::NormBackward(_)
        | Primitive::AttentionBackward { .. }
        | Primitive::RnnBackward { .. } => rule.composite(),

        // Linear algebra and FFT
        Primitive::Linalg(op) => linalg::rule(rule, *op),
        Primitive::Fft { transform, len, scale } => signal::rule(rule, *transform, *len, *scale),
        Primitive::SparseProduct { .. } => linalg::sparse::product(rule),
        Primitive::SampledProduct => linalg::sparse::sampled_product(rule),

        // Quantized tensors
        Primitive::Dequantize(_) => rule.constant(),
        Primitive::QuantizedMatmul(product) => linalg::quantized::matmul(rule, *product),

        // Ops defined elsewhere
        Primitive::Adam(_) => unreachable!("an optimizer takes its tensors off the tape"),
        Primitive::Custom(op) => custom::rule(rule, op),
    }
}
