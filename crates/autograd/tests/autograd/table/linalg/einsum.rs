use tapegrad_tensor::Tensor;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("einsum", |[a, b, c]| Tensor::einsum("...ij,jjk,kl->...i", [a, b, c]))
            .torch("lambda a, b, c: einsum('...ij,jjk,kl->...i', a, b, c)")
            .on(([2, 1, 2], [2, 2, 3], [3, 2]))
            .on(([2, 1], [2, 2, 0], [0, 1]))
            .complex(),
        op("einsum of one", |[x]| Ok([Tensor::einsum("ii", [x])?, Tensor::einsum("ba", [x])?]))
            .torch("lambda x: [einsum('ii', x), einsum('ba', x)]")
            .on([2, 2]),
        op("tensordot", |[a, b]| Ok([a.tensordot(b)?, a.tensordot_with(b, |o| o.left_dims(0).right_dims(-1))?]))
            .torch("lambda a, b: [tensordot(a, b), tensordot(a, b, ([0], [-1]))]")
            .on(([2, 3], [2, 3, 2])),
        op("bilinear", |[a, b, weight, bias]| a.bilinear_with(b, weight, |o| o.bias(bias))).on((
            [2, 2],
            [2, 3],
            [2, 2, 3],
            [2],
        )),
    ]
}
