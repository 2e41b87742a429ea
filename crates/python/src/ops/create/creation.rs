//! New tensors.

use crate::ops::prelude::*;

/// [`given!`] for a function whose dtype and device default to those of a model tensor.
macro_rules! like {
    ($model:ident, $dtype:ident, $device:ident $(, $other:ident)*) => {
        given!(dtype = $dtype.or(Some($model.dtype())), device = $device.or(Some($model.device())) $(, $other)*)
    };
}

pub(crate) use like;

bindings! {
    [Top] {
        zeros(size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::zeros_with(size, given!(dtype, device));
        ones(size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::ones_with(size, given!(dtype, device));
        empty(size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::empty_with(size, given!(dtype, device));
        full(size: Vec<i64>, fill_value: Scalar, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::full_with(size, fill_value, given!(dtype, device));

        zeros_like(input: Tensor, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::zeros_with(input.shape(), like!(input, dtype, device));
        ones_like(input: Tensor, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::ones_with(input.shape(), like!(input, dtype, device));
        empty_like(input: Tensor, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::empty_with(input.shape(), like!(input, dtype, device));
        full_like(input: Tensor, fill_value: Scalar, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::full_with(input.shape(), fill_value, like!(input, dtype, device));
        fill(input: Tensor, value: Operand) => input.masked_fill(true, value);

        arange(start: Scalar, end: Scalar, step: Option<Scalar>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::arange_with(end, given!(start = Some(start), step, dtype, device));
        arange(end: Scalar, step: Option<Scalar>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::arange_with(end, given!(step, dtype, device));
        range(start: Scalar, end: Scalar, step: Option<Scalar>, dtype: DType = DType::F32, device: Option<Device>) =>
            Tensor::arange_with(end, given!(start = Some(start), step, inclusive = Some(true), dtype = Some(dtype), device));
        linspace(start: Operand, end: Operand, steps: i64, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::linspace_with(start, end, steps, given!(dtype, device));
        logspace(
            start: Operand, end: Operand, steps: i64, base: Option<f64>, dtype: Option<DType>, device: Option<Device>,
        ) => Tensor::logspace_with(start, end, steps, given!(base, dtype, device));
        eye(n: i64, m: Option<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::eye_with(n, given!(m, dtype, device));
    }
    [Method] {
        new_zeros(input: Tensor, size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::zeros_with(size, like!(input, dtype, device));
        new_ones(input: Tensor, size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::ones_with(size, like!(input, dtype, device));
        new_empty(input: Tensor, size: Rest<i64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::empty_with(size, like!(input, dtype, device));
        new_full(input: Tensor, size: Vec<i64>, fill_value: Scalar, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::full_with(size, fill_value, like!(input, dtype, device));
    }
}
