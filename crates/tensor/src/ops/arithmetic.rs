//! Element-wise arithmetic that is more than one primitive: options, powers, limits and the parts of a float.

use std::f64::consts::PI;

use half::{bf16, f16};
use tapegrad_cpu::elementwise::Op;

use super::in_place::{in_place, in_place_doc};
use super::join::tensor_list;
use super::promotion::{elementwise, elementwise_in_place, inexact, result_type};
use crate::seam::OptionalTensor;
use crate::{AsTensor, DType, Result, Scalar, Tensor, bail, ensure, options};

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

    /// The options of [`Tensor::clamp_with`]. At least one must be given.
    ClampOptions {
        /// The lower bound.
        min: OptionalTensor,
        /// The upper bound.
        max: OptionalTensor,
    }

    /// The options of [`Tensor::nan_to_num_with`].
    NanToNumOptions {
        /// What replaces NaN.
        nan: f64 = 0.0,
        /// What replaces infinity. Without it, the dtype's greatest finite value.
        posinf: Option<f64>,
        /// What replaces minus infinity. Without it, the dtype's least finite value.
        neginf: Option<f64>,
    }
}

/// The result of [`Tensor::frexp`]: `x = mantissa * 2^exponent`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frexp {
    /// Of magnitude in `[0.5, 1)`; `x` itself where that is zero, infinite or NaN.
    pub mantissa: Tensor,
    /// In i32.
    pub exponent: Tensor,
}

impl Tensor {
    /// `self + alpha * other`.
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

    /// [`div`](Self::div), optionally rounded.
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
        let value = coefficient(options(Default::default()).value, dtype)?;
        self.addcmul(a.to(dtype)?.widened()?.mul(value)?, b)?.to(dtype)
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
        sum.to(result_type(&tensors))
    }

    /// `x * scale`. It is Paddle's name, and is for the options of [`scale_with`](Self::scale_with).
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

    /// `1 / x`.
    #[doc(alias("recip"))]
    #[track_caller]
    pub fn reciprocal(&self) -> Result<Tensor> {
        1.to_tensor()?.div(self.autocast_for("reciprocal")?)
    }

    /// `x * x`.
    #[doc(alias("sqr"))]
    #[track_caller]
    pub fn square(&self) -> Result<Tensor> {
        let x = self.autocast_for("pow")?;
        if x.dtype() == DType::Bool { x.to(DType::I64) } else { x.mul(&x) }
    }

    /// `self` to the power `exponent`. Integers stay integers, so for them a negative number as exponent is an error.
    #[doc(alias("powf"))]
    #[track_caller]
    pub fn pow(&self, exponent: impl AsTensor) -> Result<Tensor> {
        self.autocast_for("pow")?.power(exponent.to_tensor()?)
    }

    #[track_caller]
    fn power(&self, exponent: Tensor) -> Result<Tensor> {
        if exponent.is_number() && !exponent.is_complex() && !self.is_number() {
            let (dtype, power) = (result_type(&[self.clone(), exponent.clone()]), exponent.item::<f64>()?);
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

    /// Degrees as radians.
    #[track_caller]
    pub fn deg2rad(&self) -> Result<Tensor> {
        self.mul(PI / 180.0)
    }

    /// Radians as degrees.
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
        let (x, unit) = (self.floating("round")?.widened()?, 10f64.powf(decimals.unsigned_abs() as f64));
        if decimals > 0 { x.mul(unit)?.round()?.div(unit)? } else { x.div(unit)?.round()?.mul(unit)? }.to(self.dtype())
    }

    /// Limits values to `min..=max`; all become `max` if that is the lower. NaN stays NaN.
    ///
    /// A value equal to a bound that is a number gets no gradient. It shares it with a bound that is a tensor.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([-2.0f32, 0.5, 3.0])?;
    /// assert_eq!(x.clamp(0, 1)?.to_vec::<f32>()?, [0.0, 0.5, 1.0]);
    /// assert_eq!(x.pow(2)?.clamp_max(5)?.to_vec::<f32>()?, [4.0, 0.25, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("clip"))]
    #[track_caller]
    pub fn clamp(&self, min: impl AsTensor, max: impl AsTensor) -> Result<Tensor> {
        self.clamped(min.to_tensor()?, max.to_tensor()?)
    }

    #[track_caller]
    fn clamped(&self, min: Tensor, max: Tensor) -> Result<Tensor> {
        if min.is_number() && max.is_number() {
            return elementwise(Op::ClampMax, [self.clamp_min(min)?, max]);
        }
        let x = self.to(result_type(&[self.clone(), min.clone(), max.clone()]))?;
        // Where the bounds meet there is no tie to share: the gradient goes whole to the value that was chosen.
        let chosen = x.lt(&min)?.where_cond(&min, x.gt(&max)?.where_cond(&max, &x)?)?;
        min.eq(&max)?.where_cond(chosen, x.maximum(&min)?.minimum(&max)?)
    }

    /// [`clamp`](Self::clamp) with either bound left out.
    #[track_caller]
    pub fn clamp_with(&self, options: impl FnOnce(ClampOptions) -> ClampOptions) -> Result<Tensor> {
        let options = options(Default::default());
        match (options.min.get()?, options.max.get()?) {
            (Some(min), Some(max)) => self.clamped(min, max),
            (Some(min), None) => self.clamp_min(min),
            (None, Some(max)) => self.clamp_max(max),
            (None, None) => bail!(Argument, "clamp", "neither min nor max is given"),
        }
    }

    /// [`clamp`](Self::clamp) from below.
    #[track_caller]
    pub fn clamp_min(&self, min: impl AsTensor) -> Result<Tensor> {
        let min = min.to_tensor()?;
        elementwise(if min.is_number() { Op::ClampMin } else { Op::Maximum }, [self.clone(), min])
    }

    /// [`clamp`](Self::clamp) from above.
    #[track_caller]
    pub fn clamp_max(&self, max: impl AsTensor) -> Result<Tensor> {
        let max = max.to_tensor()?;
        elementwise(if max.is_number() { Op::ClampMax } else { Op::Minimum }, [self.clone(), max])
    }

    /// [`maximum`](Self::maximum), but a NaN yields to the other value.
    #[track_caller]
    pub fn fmax(&self, other: impl AsTensor) -> Result<Tensor> {
        self.ignoring_nan(Op::Maximum, other.to_tensor()?)
    }

    /// [`minimum`](Self::minimum), but a NaN yields to the other value.
    #[track_caller]
    pub fn fmin(&self, other: impl AsTensor) -> Result<Tensor> {
        self.ignoring_nan(Op::Minimum, other.to_tensor()?)
    }

    #[track_caller]
    fn ignoring_nan(&self, op: Op, other: Tensor) -> Result<Tensor> {
        let chosen = elementwise(op, [self.clone(), other.clone()])?;
        other.isnan()?.where_cond(self, self.isnan()?.where_cond(&other, chosen)?)
    }

    /// The step function: 0 below zero, 1 above it, and `values` at zero.
    #[track_caller]
    pub fn heaviside(&self, values: impl AsTensor) -> Result<Tensor> {
        self.eq(0)?.where_cond(values, self.gt(0)?.to(self.dtype())?)
    }

    /// Replaces NaN with zero, and the infinities with the dtype's extreme finite values.
    #[track_caller]
    pub fn nan_to_num(&self) -> Result<Tensor> {
        self.nan_to_num_with(|o| o)
    }

    /// [`nan_to_num`](Self::nan_to_num) with other replacements. The parts of a complex number are treated apart.
    #[track_caller]
    pub fn nan_to_num_with(&self, options: impl FnOnce(NanToNumOptions) -> NanToNumOptions) -> Result<Tensor> {
        self.made_finite(options(Default::default()))
    }

    #[track_caller]
    fn made_finite(&self, options: NanToNumOptions) -> Result<Tensor> {
        let greatest = match self.dtype() {
            DType::F16 => f16::MAX.into(),
            DType::BF16 => bf16::MAX.into(),
            DType::F32 => f32::MAX.into(),
            DType::F64 => f64::MAX,
            _ if self.is_complex() => return self.view_as_real()?.made_finite(options)?.view_as_complex(),
            _ => return Ok(self.clone()),
        };
        self.masked_fill(self.isnan()?, options.nan)?
            .masked_fill(self.isposinf()?, options.posinf.unwrap_or(greatest))?
            .masked_fill(self.isneginf()?, options.neginf.unwrap_or(-greatest))
    }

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
        let (x, goal) = (self.to(dtype)?, other.to(dtype)?.detach());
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
    clamp_ = clamp(min: impl AsTensor, max: impl AsTensor);
    clamp_with_ = clamp_with(options: impl FnOnce(ClampOptions) -> ClampOptions);
    clamp_min_ = clamp_min(min: impl AsTensor);
    clamp_max_ = clamp_max(max: impl AsTensor);
    heaviside_ = heaviside(values: impl AsTensor);
    nan_to_num_ = nan_to_num();
    nan_to_num_with_ = nan_to_num_with(options: impl FnOnce(NanToNumOptions) -> NanToNumOptions);
    ldexp_ = ldexp(exponent: impl AsTensor);
    nextafter_ = nextafter(other: impl AsTensor);
}
