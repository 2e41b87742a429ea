//! Logical ops, tests of single values, and comparisons of whole tensors.

use super::promotion::{inexact, result_type};
use crate::ops::in_place::in_place;
use crate::{AsTensor, DType, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::isclose_with`] and [`Tensor::allclose_with`].
    CloseOptions {
        /// The tolerance relative to the magnitude of the second tensor.
        rtol: f64 = 1e-5,
        /// The absolute tolerance.
        atol: f64 = 1e-8,
        /// Whether two NaNs are close.
        equal_nan: bool = false,
    }

    /// The options of [`Tensor::bitwise_right_shift_with`].
    ShiftOptions {
        /// Whether copies of the sign bit are shifted in. Otherwise zeros are.
        is_arithmetic: bool = true,
    }
}

/// # Logic and closeness
impl Tensor {
    /// `!x`, of integers or booleans.
    #[doc(alias("bitwise_invert"))]
    #[track_caller]
    pub fn bitwise_not(&self) -> Result<Tensor> {
        ensure!(!self.dtype().is_inexact(), DType, "bitwise_not", "it is not defined for {}", self.dtype());
        if self.is_integer() { self.bitwise_xor(-1) } else { self.bitwise_xor(true) }
    }

    /// [`bitwise_right_shift`](Self::bitwise_right_shift), which may be a logical shift.
    #[track_caller]
    pub fn bitwise_right_shift_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(ShiftOptions) -> ShiftOptions,
    ) -> Result<Tensor> {
        let places = other.to_tensor()?;
        let shifted = self.bitwise_right_shift(&places)?;
        if options(Default::default()).is_arithmetic || !shifted.dtype().is_signed() {
            return Ok(shifted);
        }
        let bits = 8 * shifted.element_size();
        let kept_bits = places.to(shifted.dtype())?.clamp(0, bits)?.rsub(bits)?;
        shifted.bitwise_and(shifted.new_full((), -1)?.bitwise_left_shift(kept_bits)?.bitwise_not()?)
    }

    /// A boolean tensor that is true where the value is zero or false.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([true, false])?.logical_not()?.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logical_not(&self) -> Result<Tensor> {
        if self.dtype() == DType::Bool { self.bitwise_not() } else { self.eq(false) }
    }

    /// A boolean tensor that is true where both values are true. Any number but zero counts as true.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2, 3])?;
    /// assert_eq!(x.gt(1)?.logical_and(x.lt(3)?)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logical_and(&self, other: impl AsTensor) -> Result<Tensor> {
        self.to(DType::Bool)?.bitwise_and(other.to_tensor()?.to(DType::Bool)?)
    }

    /// A boolean tensor that is true where either value is true. Any number but zero counts as true.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2, 3])?;
    /// assert_eq!(x.lt(2)?.logical_or(x.gt(2)?)?.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn logical_or(&self, other: impl AsTensor) -> Result<Tensor> {
        self.to(DType::Bool)?.bitwise_or(other.to_tensor()?.to(DType::Bool)?)
    }

    /// A boolean tensor that is true where exactly one of the values is true. Any number but zero counts as true.
    #[track_caller]
    pub fn logical_xor(&self, other: impl AsTensor) -> Result<Tensor> {
        self.to(DType::Bool)?.bitwise_xor(other.to_tensor()?.to(DType::Bool)?)
    }

    /// A boolean tensor that is true where the value, or a part of a complex one, is NaN.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.0, f32::NAN])?.isnan()?.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn isnan(&self) -> Result<Tensor> {
        self.ne(self)
    }

    /// A boolean tensor that is true where the value, or a part of a complex one, is infinite.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.0, f32::NEG_INFINITY])?.isinf()?.to_vec::<bool>()?, [false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn isinf(&self) -> Result<Tensor> {
        if self.is_complex() {
            return self.real()?.isinf()?.bitwise_or(self.imag()?.isinf()?);
        }
        self.detach().copysign(1)?.isposinf()
    }

    /// A boolean tensor that is true where the value is plus infinity.
    #[track_caller]
    pub fn isposinf(&self) -> Result<Tensor> {
        self.ge(f64::INFINITY)
    }

    /// A boolean tensor that is true where the value is minus infinity.
    #[track_caller]
    pub fn isneginf(&self) -> Result<Tensor> {
        self.le(f64::NEG_INFINITY)
    }

    /// A boolean tensor that is true where the value is neither infinite nor NaN.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0, f32::INFINITY, f32::NAN])?.isfinite()?;
    /// assert_eq!(y.to_vec::<bool>()?, [true, false, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn isfinite(&self) -> Result<Tensor> {
        self.detach().mul(false)?.eq(false)
    }

    /// A boolean tensor that is true where the value has no imaginary part.
    #[track_caller]
    pub fn isreal(&self) -> Result<Tensor> {
        if self.is_complex() { self.imag()?.eq(0) } else { self.to(DType::Bool)?.bitwise_or(true) }
    }

    /// A boolean tensor that is true where `|self - other| <= 1e-8 + 1e-5 * |other|`. An infinity is close only to
    /// itself.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.000001f32, 1.1])?.isclose(1.0)?.to_vec::<bool>()?, [true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn isclose(&self, other: impl AsTensor) -> Result<Tensor> {
        self.isclose_with(other, |o| o)
    }

    /// [`isclose`](Self::isclose) with other tolerances.
    #[track_caller]
    pub fn isclose_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(CloseOptions) -> CloseOptions,
    ) -> Result<Tensor> {
        self.close_to(other.to_tensor()?, options(Default::default()))
    }

    #[track_caller]
    fn close_to(&self, other: Tensor, CloseOptions { rtol, atol, equal_nan }: CloseOptions) -> Result<Tensor> {
        ensure!(rtol >= 0.0 && atol >= 0.0, Argument, "isclose", "a tolerance is negative: rtol {rtol}, atol {atol}");
        let mut same = self.eq(&other)?;
        if equal_nan {
            same.bitwise_or_(self.isnan()?.bitwise_and(other.isnan()?)?)?;
        }
        if rtol == 0.0 && atol == 0.0 {
            return Ok(same);
        }
        let other = other.detach().to(inexact(result_type(&[self.clone(), other.clone()])))?;
        let error = self.detach().sub(&other)?.abs()?;
        let allowed = other.mul(rtol)?.abs()?.add(atol)?;
        same.bitwise_or(error.le(allowed)?.bitwise_and(error.isfinite()?)?)
    }

    /// Whether every pair of elements [is close](Self::isclose).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([2.0f32, 3.0])?;
    /// assert!(x.sqrt()?.square()?.allclose(&x)?);
    /// assert!(!x.allclose_with(2.5, |o| o.atol(0.4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn allclose(&self, other: impl AsTensor) -> Result<bool> {
        self.allclose_with(other, |o| o)
    }

    /// [`allclose`](Self::allclose) with other tolerances.
    #[track_caller]
    pub fn allclose_with(
        &self,
        other: impl AsTensor,
        options: impl FnOnce(CloseOptions) -> CloseOptions,
    ) -> Result<bool> {
        self.isclose_with(other, options)?.all(..)?.item()
    }

    /// Whether the shapes are the same and all elements equal. NaN equals nothing. For each element's answer, see
    /// [`eq`](Self::eq).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, 2])?;
    /// assert!(x.equal(Tensor::new([1, 2])?)?);
    /// assert!(!x.equal(x.unsqueeze(0)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("equal_all"))]
    #[track_caller]
    pub fn equal(&self, other: impl AsTensor) -> Result<bool> {
        let other = other.to_tensor()?;
        Ok(self.is_same_size(&other) && self.eq(other)?.all(..)?.item()?)
    }
}

in_place! {
    bitwise_not_ = bitwise_not();
    logical_not_ = logical_not();
    logical_and_ = logical_and(other: impl AsTensor);
    logical_or_ = logical_or(other: impl AsTensor);
    logical_xor_ = logical_xor(other: impl AsTensor);
}
