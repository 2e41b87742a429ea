//! Element-wise arithmetic that is more than one primitive: forms with options, and powers.

use std::f64::consts::PI;

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place, inexact, result_type};
use crate::autocast::Policy;
use crate::ops::in_place::{in_place, in_place_doc};
use crate::ops::shape::join::tensor_list;
use crate::{AsTensor, DType, Result, Scalar, Tensor, ensure, options};

/// How [`Tensor::div_with`] rounds a quotient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RoundingMode {
    /// Toward zero, as Rust's integers do.
    Trunc,
    /// Down, as Python's `//` does.
    Floor,
}

options! {
    /// The options of [`Tensor::add_with`] and [`Tensor::sub_with`].
    AddOptions {
        /// The factor of the second operand. For integers it must be one.
        alpha: Scalar = 1,
    }

    /// The options of [`Tensor::div_with`].
    DivOptions {
        /// Rounds the quotient. Integers then stay integers.
        rounding_mode: Option<RoundingMode>,
    }

    /// The options of [`Tensor::addcmul_with`] and [`Tensor::addcdiv_with`].
    AddcOptions {
        /// The factor of the product or quotient.
        value: Scalar = 1,
    }

    /// The options of [`Tensor::scale_with`].
    ScaleOptions {
        /// What is added.
        bias: Scalar = 0,
        /// Whether it is `x * scale + bias` and not `(x + bias) * scale`.
        bias_after_scale: bool = true,
    }

    /// The options of [`Tensor::round_with`].
    RoundOptions {
        /// How many decimal places to keep. If negative, it rounds to tens, hundreds and so on.
        decimals: i64 = 0,
    }
}

/// # Powers and compound arithmetic
impl Tensor {
    /// `self + alpha * other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1, 2])?.add_with(Tensor::new([3, 4])?, |o| o.alpha(10))?;
    /// assert_eq!(y.to_vec::<i32>()?, [31, 42]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn add_with(&self, other: impl AsTensor, options: impl FnOnce(AddOptions) -> AddOptions) -> Result<Tensor> {
        self.add_scaled("add", other.to_tensor()?, options(Default::default()).alpha, false)
    }

    /// `self - alpha * other`.
    #[track_caller]
    pub fn sub_with(&self, other: impl AsTensor, options: impl FnOnce(AddOptions) -> AddOptions) -> Result<Tensor> {
        self.add_scaled("sub", other.to_tensor()?, options(Default::default()).alpha, true)
    }

    #[track_caller]
    fn add_scaled(&self, op: &'static str, other: Tensor, alpha: Scalar, negate: bool) -> Result<Tensor> {
        if alpha == Scalar::Int(1) {
            return if negate { self.sub(other) } else { self.add(other) };
        }
        let dtype = result_type(&[self.clone(), other.clone()]);
        ensure!(!negate || dtype != DType::Bool, DType, op, "it is not defined for {dtype}");
        let fits = alpha.default_dtype().can_cast(dtype.promote(DType::U8));
        ensure!(fits, Argument, op, "alpha is {alpha:?}, a higher kind of number than the {dtype} operands");
        let alpha = coefficient(alpha, dtype)?;
        elementwise(Op::AddMul, [self.clone(), other, if negate { alpha.neg()? } else { alpha }])
    }

    /// `other - self`, for when `other` is a number.
    #[track_caller]
    pub fn rsub(&self, other: impl AsTensor) -> Result<Tensor> {
        other.to_tensor()?.sub(self)
    }

    /// [`div`](Self::div) that can round the quotient, as PyTorch's `rounding_mode` does.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([7, -7])?.div_with(2, |o| o.rounding_mode(RoundingMode::Trunc))?;
    /// assert_eq!(y.to_vec::<i32>()?, [3, -3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn div_with(&self, other: impl AsTensor, options: impl FnOnce(DivOptions) -> DivOptions) -> Result<Tensor> {
        let op = match options(Default::default()).rounding_mode {
            None => Op::Div,
            Some(RoundingMode::Trunc) => Op::TruncDivide,
            Some(RoundingMode::Floor) => Op::FloorDivide,
        };
        elementwise(op, [self.clone(), other.to_tensor()?])
    }

    /// `self + a * b`, in one pass.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 2.0])?.addcmul(Tensor::new([3.0f32, 4.0])?, 10)?;
    /// assert_eq!(y.to_vec::<f32>()?, [31.0, 42.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn addcmul(&self, a: impl AsTensor, b: impl AsTensor) -> Result<Tensor> {
        elementwise(Op::AddMul, [self.clone(), a.to_tensor()?, b.to_tensor()?])
    }

    #[doc = in_place_doc!(addcmul)]
    #[track_caller]
    pub fn addcmul_(&mut self, a: impl AsTensor, b: impl AsTensor) -> Result<()> {
        elementwise_in_place(Op::AddMul, self, &[a.to_tensor()?, b.to_tensor()?])
    }

    /// `self + value * a * b`.
    #[track_caller]
    pub fn addcmul_with(
        &self,
        a: impl AsTensor,
        b: impl AsTensor,
        options: impl FnOnce(AddcOptions) -> AddcOptions,
    ) -> Result<Tensor> {
        let operands = [self.clone(), a.to_tensor()?, b.to_tensor()?];
        let dtype = result_type(&operands);
        let [_, a, b] = operands;
        let value = options(Default::default()).value;
        if value == Scalar::Int(1) {
            return self.addcmul(a, b);
        }
        self.addcmul(a.to(dtype)?.widened()?.mul(coefficient(value, dtype)?)?, b)?.to(dtype)
    }

    /// `self + a / b`.
    #[track_caller]
    pub fn addcdiv(&self, a: impl AsTensor, b: impl AsTensor) -> Result<Tensor> {
        self.addcdiv_with(a, b, |o| o)
    }

    /// `self + value * a / b`.
    #[track_caller]
    pub fn addcdiv_with(
        &self,
        a: impl AsTensor,
        b: impl AsTensor,
        options: impl FnOnce(AddcOptions) -> AddcOptions,
    ) -> Result<Tensor> {
        let operands = [self.clone(), a.to_tensor()?, b.to_tensor()?];
        let dtype = inexact(result_type(&operands));
        let [_, a, b] = operands;
        self.addcmul(a.to(dtype)?.widened()?.div(b)?, options(Default::default()).value)?.to(dtype)
    }

    /// The element-wise sum of one or more tensors.
    #[track_caller]
    pub fn add_n(tensors: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        let tensors = tensor_list("add_n", tensors)?;
        let mut sum = tensors[0].widened()?;
        for tensor in &tensors[1..] {
            sum = elementwise(Op::Add, [sum, tensor.clone()])?;
        }
        sum.to(result_type(&tensors))?.unshared_with(&tensors[0])
    }

    /// `x * scale`, under Paddle's name. It exists for the options of [`scale_with`](Self::scale_with).
    #[track_caller]
    pub fn scale(&self, scale: impl AsTensor) -> Result<Tensor> {
        self.mul(scale)
    }

    /// `x * scale + bias`, or `(x + bias) * scale`.
    #[track_caller]
    pub fn scale_with(
        &self,
        scale: impl AsTensor,
        options: impl FnOnce(ScaleOptions) -> ScaleOptions,
    ) -> Result<Tensor> {
        let ScaleOptions { bias, bias_after_scale } = options(Default::default());
        if bias_after_scale { bias.to_tensor()?.addcmul(self, scale) } else { self.add(bias)?.mul(scale) }
    }

    /// The same tensor: Python's unary plus. Booleans are refused.
    #[track_caller]
    pub fn positive(&self) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, DType, "positive", "it is not defined for bool");
        Ok(self.clone())
    }

    /// The reciprocal of each element: `1 / x`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([2.0f32, 4.0])?.reciprocal()?.to_vec::<f32>()?, [0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("recip"))]
    #[track_caller]
    pub fn reciprocal(&self) -> Result<Tensor> {
        1.to_tensor()?.div(self.autocast_for(Policy::FULL_ON_CUDA)?)
    }

    /// The square of each element: `x * x`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-2, 3])?.square()?.to_vec::<i32>()?, [4, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("sqr"))]
    #[track_caller]
    pub fn square(&self) -> Result<Tensor> {
        let x = self.autocast_for(Policy::FULL_ON_CUDA)?;
        if x.dtype() == DType::Bool { x.to(DType::I64) } else { x.mul(&x) }
    }

    /// Raises each element to the power `exponent`. Integers stay integers, so they refuse an exponent that is a
    /// negative number.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([2, 3])?.pow(3)?.to_vec::<i32>()?, [8, 27]);
    /// assert_eq!(Tensor::new([2, 3])?.pow(Tensor::new([4, 2])?)?.to_vec::<i32>()?, [16, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("powf"))]
    #[track_caller]
    pub fn pow(&self, exponent: impl AsTensor) -> Result<Tensor> {
        self.autocast_for(Policy::FULL_ON_CUDA)?.power(exponent.to_tensor()?)
    }

    #[track_caller]
    fn power(&self, exponent: Tensor) -> Result<Tensor> {
        if exponent.is_number() && !exponent.is_complex() && !self.is_number() {
            let dtype = result_type(&[self.clone(), exponent.clone()]);
            let power = exponent.item::<f64>()?;
            ensure!(
                dtype.is_inexact() || power >= 0.0,
                Argument,
                "pow",
                "{dtype} has no negative power, such as {power}"
            );
            // The common powers have vectorised kernels.
            match power {
                2.0 => return self.to(dtype)?.square(),
                3.0 => return self.to(dtype)?.square()?.mul(self),
                0.5 => return self.sqrt(),
                -0.5 => return self.rsqrt(),
                -1.0 => return self.reciprocal(),
                _ => {}
            }
        }
        elementwise(Op::Pow, [self.clone(), exponent])
    }

    /// [`pow`](Self::pow) in double precision, whatever the operands' dtypes.
    #[track_caller]
    pub fn float_power(&self, exponent: impl AsTensor) -> Result<Tensor> {
        let exponent = exponent.to_tensor()?;
        let dtype = self.dtype().promote(exponent.dtype()).promote(DType::F64);
        self.to(dtype)?.pow(exponent.to(dtype)?)
    }

    /// Converts angles from degrees to radians.
    #[track_caller]
    pub fn deg2rad(&self) -> Result<Tensor> {
        self.mul(PI / 180.0)
    }

    /// Converts angles from radians to degrees.
    #[track_caller]
    pub fn rad2deg(&self) -> Result<Tensor> {
        self.mul(180.0 / PI)
    }

    /// The part after the point, with the sign of `x`.
    #[track_caller]
    pub fn frac(&self) -> Result<Tensor> {
        self.sub(self.trunc()?)
    }

    /// [`round`](Self::round) to a number of decimal places.
    #[track_caller]
    pub fn round_with(&self, options: impl FnOnce(RoundOptions) -> RoundOptions) -> Result<Tensor> {
        let decimals = options(Default::default()).decimals;
        if decimals == 0 {
            return self.round();
        }
        let x = self.floating("round")?.widened()?;
        let unit = 10f64.powf(decimals.unsigned_abs() as f64);
        if decimals > 0 { x.mul(unit)?.round()?.div(unit)? } else { x.div(unit)?.round()?.mul(unit)? }.to(self.dtype())
    }

    /// The step function: 0 below zero, 1 above it, and `values` at zero.
    #[track_caller]
    pub fn heaviside(&self, values: impl AsTensor) -> Result<Tensor> {
        self.eq(0)?.where_cond(values, self.gt(0)?.to(self.dtype())?)
    }
}

/// A factor that does not change the `dtype` of the result.
#[track_caller]
fn coefficient(value: Scalar, dtype: DType) -> Result<Tensor> {
    if dtype.is_inexact() { value.to_tensor() } else { Ok(value.to_tensor()?.to(dtype)?.into_number()) }
}

in_place! {
    add_with_ = add_with(other: impl AsTensor, options: impl FnOnce(AddOptions) -> AddOptions);
    sub_with_ = sub_with(other: impl AsTensor, options: impl FnOnce(AddOptions) -> AddOptions);
    div_with_ = div_with(other: impl AsTensor, options: impl FnOnce(DivOptions) -> DivOptions);
    addcmul_with_ = addcmul_with(a: impl AsTensor, b: impl AsTensor, options: impl FnOnce(AddcOptions) -> AddcOptions);
    addcdiv_ = addcdiv(a: impl AsTensor, b: impl AsTensor);
    addcdiv_with_ = addcdiv_with(a: impl AsTensor, b: impl AsTensor, options: impl FnOnce(AddcOptions) -> AddcOptions);
    scale_ = scale(scale: impl AsTensor);
    scale_with_ = scale_with(scale: impl AsTensor, options: impl FnOnce(ScaleOptions) -> ScaleOptions);
    reciprocal_ = reciprocal();
    square_ = square();
    pow_ = pow(exponent: impl AsTensor);
    float_power_ = float_power(exponent: impl AsTensor);
    deg2rad_ = deg2rad();
    rad2deg_ = rad2deg();
    frac_ = frac();
    round_with_ = round_with(options: impl FnOnce(RoundOptions) -> RoundOptions);
    heaviside_ = heaviside(values: impl AsTensor);
}
