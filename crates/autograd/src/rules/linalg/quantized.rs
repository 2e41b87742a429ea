//! The rule of the product with a quantized matrix, which is a constant.

use tapegrad_tensor::seam::core::ops::quantized::Product;
use tapegrad_tensor::seam::{Primitive, QuantizedOp, apply};

use crate::tape::{Kept::In, Rule};

pub(crate) fn rule(rule: Rule<'_>, op: QuantizedOp) -> Rule<'_> {
    match op {
        QuantizedOp::Dequantize(_) => rule.constant(),
        QuantizedOp::Matmul(product) => matmul(rule, product),
    }
}

fn matmul(rule: Rule<'_>, product: Product) -> Rule<'_> {
    let adjoint = Product { transposed: !product.transposed, may_round: false, ..product };
    rule.input(0, [In(1)], move |g, [blocks]| {
        apply("matmul_t", Primitive::Quantized(QuantizedOp::Matmul(adjoint)), [g, blocks.clone()])
    })
}
