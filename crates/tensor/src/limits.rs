//! The numbers that a dtype can hold.

use crate::ops::elementwise::promotion::epsilon;
use crate::scalar::{greatest_float, integer_range};
use crate::{DType, Result, ensure};

/// The result of [`finfo`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatInfo {
    /// The bits that one real number takes.
    pub bits: u32,
    /// The distance from 1 to the next number.
    pub eps: f64,
    /// The greatest finite number.
    pub max: f64,
    /// The least finite number, which is `-max`.
    pub min: f64,
    /// The least positive number that has all its digits.
    #[doc(alias("smallest_normal"))]
    pub tiny: f64,
    /// The least power of ten that is resolved beside 1.
    pub resolution: f64,
}

/// The result of [`iinfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntegerInfo {
    /// The bits that one number takes.
    pub bits: u32,
    /// The greatest number.
    pub max: i64,
    /// The least number.
    pub min: i64,
}

/// The limits of a floating-point dtype, or those of a complex dtype's parts.
///
/// ```
/// # use tapegrad_tensor::*;
/// let scores = Tensor::zeros([2])?.to(DType::F16)?;
/// let masked = scores.masked_fill(Tensor::new([false, true])?, finfo(scores.dtype())?.min)?;
/// assert_eq!(masked.to_vec::<f32>()?, [0.0, -65504.0]);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn finfo(dtype: DType) -> Result<FloatInfo> {
    ensure!(dtype.is_inexact(), DType, "finfo", "{dtype} is no floating-point type; `iinfo` is for integers");
    let real = dtype.to_real();
    let (tiny, resolution) = match real {
        DType::F16 => (half::f16::MIN_POSITIVE.into(), 1e-3),
        DType::BF16 => (half::bf16::MIN_POSITIVE.into(), 1e-2),
        DType::F32 => (f32::MIN_POSITIVE.into(), 1e-6),
        _ => (f64::MIN_POSITIVE, 1e-15),
    };
    let max = greatest_float(real);
    Ok(FloatInfo { bits: 8 * real.size() as u32, eps: epsilon(real), max, min: -max, tiny, resolution })
}

/// The limits of an integer dtype.
///
/// ```
/// # use tapegrad_tensor::*;
/// assert_eq!(iinfo(DType::I8)?.min, -128);
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn iinfo(dtype: DType) -> Result<IntegerInfo> {
    ensure!(dtype.is_integer(), DType, "iinfo", "{dtype} is no integer type; `finfo` is for floating-point ones");
    let values = integer_range(dtype);
    Ok(IntegerInfo { bits: 8 * dtype.size() as u32, max: (values.end - 1) as i64, min: values.start as i64 })
}
