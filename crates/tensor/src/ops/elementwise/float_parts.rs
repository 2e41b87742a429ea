//! Ops on the mantissa and the exponent of a float.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, result_type};
use crate::ops::in_place::in_place;
use crate::{AsTensor, DType, Result, Tensor};

/// The result of [`Tensor::frexp`]: `x = mantissa * 2^exponent`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frexp {
    /// Of magnitude in `[0.5, 1)`; `x` itself where that is zero, infinite or NaN.
    pub mantissa: Tensor,
    /// In i32.
    pub exponent: Tensor,
}

/// # Mantissas and exponents
impl Tensor {
    /// `self * 2^exponent`. With an integer exponent it is exact, and the power alone may be out of range.
    #[track_caller]
    pub fn ldexp(&self, exponent: impl AsTensor) -> Result<Tensor> {
        let exponent = exponent.to_tensor()?;
        if exponent.dtype().is_inexact() || self.is_complex() {
            let dtype = result_type(&[self.clone(), exponent.clone()]);
            return self.mul(exponent.to(dtype)?.widened()?.exp2()?)?.to(dtype);
        }
        elementwise(Op::Ldexp, [self.clone(), exponent])
    }

    /// Splits floats into the arguments of [`ldexp`](Self::ldexp).
    #[track_caller]
    pub fn frexp(&self) -> Result<Frexp> {
        let exponent = elementwise(Op::Exponent, [self.detach()])?.to(DType::I32)?;
        Ok(Frexp { mantissa: self.ldexp(exponent.neg()?)?, exponent })
    }

    /// The neighbouring float in the direction of `other`.
    #[track_caller]
    pub fn nextafter(&self, other: impl AsTensor) -> Result<Tensor> {
        let other = other.to_tensor()?;
        let dtype = result_type(&[self.clone(), other.clone()]);
        let x = self.to(dtype)?;
        let goal = other.to(dtype)?.detach();
        let integers = match x.floating("nextafter")?.element_size() {
            2 => DType::I16,
            4 => DType::I32,
            _ => DType::I64,
        };
        // Read as an integer, a float's bits count its distance from zero.
        let from = x.eq(0)?.where_cond(x.copysign(&goal)?, &x)?.detach();
        let outward = from.lt(&goal)?.ne(from.signbit()?)?;
        let next = from.view_dtype(integers)?.add(outward.where_cond(1, -1)?.to(integers)?)?.view_dtype(dtype)?;
        let zero_with_gradient = x.isfinite()?.where_cond(x.detach().sub(&x)?, 0)?;
        let moves = x.lt(&goal)?.bitwise_or(x.gt(&goal)?)?;
        moves.where_cond(next.sub(zero_with_gradient)?, x.isnan()?.where_cond(f64::NAN, goal)?)
    }
}

in_place! {
    ldexp_ = ldexp(exponent: impl AsTensor);
    nextafter_ = nextafter(other: impl AsTensor);
}
