//! The rule of the product with a quantized matrix, which is a constant.

use tapegrad_tensor::seam::core::ops::quantized::Product;
use tapegrad_tensor::seam::{Primitive, apply};

use crate::tape::{Kept::In, Rule};

pub(crate) fn matmul(rule: Rule<'_>, product: Product) -> Rule<'_> {
    let adjoint = Product { transposed: !product.transposed, may_round: false, ..product };
    rule.input(0, [In(1)], move |g, [blocks]| {
        apply("matmul_t", Primitive::QuantizedMatmul(adjoint), [g, blocks.clone()])
    })
}
