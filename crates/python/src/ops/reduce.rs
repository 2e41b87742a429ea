//! Reductions.

use super::prelude::*;

bindings! {
    [Top, Method] {
        sum(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
            input.sum_with(dims(dim, keepdim), given!(dtype));
    }
    [Method] {
        sum_to_size(input: Tensor, size: Rest<i64>) => input.sum_to_size(size);
    }
}
