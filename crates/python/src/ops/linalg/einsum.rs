//! Contractions.

use crate::ops::prelude::*;

/// A pair of lists of dimensions.
struct DimPair;

arguments! {
    DimPair => [Vec<i64>; 2], "Sequence[_int | Sequence[_int]]", |value| Vec::<Ints>::extract(value)?.try_into().ok();
}

bindings! {
    [Top] {
        einsum(equation: String, operands: Rest<Tensor>) => Tensor::einsum(&equation, operands);
        tensordot(a: Tensor, b: Tensor, dims: Option<i64>) => a.tensordot_with(b, given!(dims));
        tensordot(a: Tensor, b: Tensor, dims: DimPair) =>
            a.tensordot_with(b, |o| o.left_dims(&dims[0]).right_dims(&dims[1]));
    }
    [Functional] {
        bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Option<Tensor>) =>
            input1.bilinear_with(input2, weight, given!(bias));
    }
}
