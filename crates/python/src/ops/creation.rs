//! New tensors.

use super::prelude::*;

bindings! {
    [Top] {
        zeros(size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) => Tensor::zeros_with(size, given!(dtype, device));
        ones(size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) => Tensor::ones_with(size, given!(dtype, device));
        zeros_like(input: Tensor) => input.zeros_like();
        ones_like(input: Tensor) => input.ones_like();
    }
}
