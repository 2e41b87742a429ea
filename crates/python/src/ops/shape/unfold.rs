//! Sliding windows.

use crate::ops::prelude::*;

bindings! {
    [Method] {
        unfold(input: Tensor, dimension: i64, size: i64, step: i64) => input.unfold(dimension, size, step);
    }
    [Top] {
        unfold_backward(grad_in: Tensor, input_sizes: Vec<i64>, dim: i64, size: i64, step: i64) =>
            grad_in.unfold_backward(input_sizes, dim, size, step);
    }
    [Top, Method, Reshaping] {
        as_strided(input: Tensor, size: Ints, stride: Ints, storage_offset: Option<i64>) =>
            input.as_strided_with(size, stride, given!(storage_offset));
    }
    [Functional] {
        unfold(input: Tensor, kernel_size: Ints, dilation: Option<Ints>, padding: Option<Ints>, stride: Option<Ints>) =>
            input.im2col_with(kernel_size, given!(dilation, padding, stride));
        fold(
            input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Option<Ints>, padding: Option<Ints>,
            stride: Option<Ints>,
        ) => input.col2im_with(output_size, kernel_size, given!(dilation, padding, stride));
    }
}
