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

        // Reductions and products
        Primitive::Reduce { op, dims, dropped, divisor } => {
            reduce::aggregate::rule(rule, *op, *dims, *dropped, *divisor)
        }
        Primitive::Matmul { transposed } => linalg::matmul::rule(rule, *transposed),

        // Families
        Primitive::Scan(op) => reduce::scan::rule(rule, *op),
        Primitive::Search(op) => reduce::search::rule(rule, *op),
        Primitive::Sort(op) => reduce::sort::rule(rule, op),
        Primitive::Index(op) => index::rule(rule, *op),
        Primitive::Conv(conv) => nn::conv::rule(rule, conv),
        Primitive::Resample(op) => nn::resample::rule(rule, &op.0),
        Primitive::Pool(op) => nn::pool::rule(rule, op),
        Primitive::UnfoldBackward(op) => shape::view::unfold_backward(rule, op.dim, op.step),
        Primitive::Triangular(op) => linalg::triangular::rule(rule, *op),
        Primitive::Linalg(op) => linalg::rule(rule, *op),
        Primitive::Fft(op) => signal::rule(rule, *op),
        Primitive::Sparse(op) => linalg::sparse::rule(rule, *op),
        Primitive::Quantized(op) => linalg::quantized::rule(rule, *op),
        Primitive::Adam(_) => unreachable!("an optimizer takes its tensors off the tape"),

        // Families of fused primitives
        Primitive::Softmax(op) => nn::softmax::rule(rule, *op),
        Primitive::CrossEntropy(op) => nn::cross_entropy::rule(rule, *op),
        Primitive::Norm(op) => nn::norm::rule(rule, *op),
        Primitive::Attention(op) => nn::attention::rule(rule, *op),
        Primitive::Rnn(op) => nn::rnn::rule(rule, *op),
        Primitive::Distance(op) => linalg::distance::rule(rule, *op),

        // Ops defined elsewhere
        Primitive::Custom(op) => custom::rule(rule, op),
    }
}
