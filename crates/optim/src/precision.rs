//! Optimizers compute with real numbers of at least 32 bits, whatever their parameters hold.

use tapegrad_tensor::{DType, Result, Tensor};

/// The dtype of the state and the arithmetic for a real parameter. In f16, the square of a gradient below 2e-4 is 0,
/// and so is the usual `eps`. In bf16, a running average that keeps 0.999 of itself never changes.
pub(crate) fn working_dtype(dtype: DType) -> DType {
    dtype.promote(DType::F32)
}

/// A complex tensor as pairs of real numbers.
#[track_caller]
pub(crate) fn real(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_complex() { tensor.view_as_real() } else { Ok(tensor.clone()) }
}

/// A tensor as optimizers compute with it: [`real`], untracked, and of the [`working_dtype`].
#[track_caller]
pub(crate) fn to_working(tensor: &Tensor) -> Result<Tensor> {
    let tensor = real(&tensor.detach())?;
    tensor.to(working_dtype(tensor.dtype()))
}

/// The way back from [`to_working`], for a tensor that was of `dtype`.
#[track_caller]
pub(crate) fn from_working(working: &Tensor, dtype: DType) -> Result<Tensor> {
    if dtype.is_complex() { working.view_as_complex()?.to(dtype) } else { working.to(dtype) }
}
