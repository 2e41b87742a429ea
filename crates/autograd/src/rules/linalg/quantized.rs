//! The rule of the product with a quantized matrix, which is a constant.

use tapegrad_tensor::QFormat;
use tapegrad_tensor::seam::{Primitive, apply};

use crate::tape::{Kept::In, Rule};

pub(crate) fn matmul(rule: Rule<'_>, format: QFormat, transposed: bool) -> Rule<'_> {
    rule.input(0, [In(1)], move |g, [blocks]| {
        apply("matmul_t", Primitive::QuantizedMatmul { format, transposed: !transposed }, [g, blocks.clone()])
    })
}
