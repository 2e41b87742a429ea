//! The public faces of the element-wise primitives. Operands broadcast, and dtypes promote, as in PyTorch.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place};
use crate::lost_write::writing;
use crate::ops::in_place::view_note;
use crate::{AsTensor, DType, Result, Tensor};

/// Declares each op's method and its in-place form, on tensors and on trees.
macro_rules! methods {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $in_place:ident = $op:ident($($operand:ident),*);)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            #[allow(clippy::should_implement_trait, reason = "the operators panic; these return errors")]
            pub fn $name(&self, $($operand: impl AsTensor),*) -> Result<Tensor> {
                elementwise(Op::$op, [self.clone(), $($operand.to_tensor()?),*])
            }

            #[doc = crate::ops::in_place::in_place_doc!($name)]
            #[track_caller]
            pub fn $in_place(&mut self, $($operand: impl AsTensor),*) -> Result<()> {
                elementwise_in_place(Op::$op, self, &[$($operand.to_tensor()?),*])
            }
        )*}

        crate::tree::lift! { $($name ($($operand),*), $in_place;)* }
    };
}

methods! {
    //! # Signs and rounding

    /// Negates each element: `-x`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, -2])?.neg()?.to_vec::<i32>()?, [-1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("negative"))]
    neg, neg_ = Neg();
    /// The sign of each element: -1, 0 or 1. NaN gives 0. For complex numbers, see [`sgn`](Self::sgn).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-3, 0, 5])?.sign()?.to_vec::<i32>()?, [-1, 0, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    sign, sign_ = Sign();
    /// The magnitude of `self` with the sign bit of `other`.
    copysign, copysign_ = CopySign(other);
    /// Rounds down.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-1.5f32, 1.5])?.floor()?.to_vec::<f32>()?, [-2.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    floor, floor_ = Floor();
    /// Rounds up.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-1.5f32, 1.5])?.ceil()?.to_vec::<f32>()?, [-1.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ceil, ceil_ = Ceil();
    /// Rounds toward zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-1.5f32, 1.5])?.trunc()?.to_vec::<f32>()?, [-1.0, 1.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("fix"))]
    trunc, trunc_ = Trunc();
    /// Rounds to the nearest whole number. A value halfway between two goes to the even one.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0.5f32, 1.5, 2.6])?.round()?.to_vec::<f32>()?, [0.0, 2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    round, round_ = Round();
}

methods! {
    //! # Arithmetic

    /// `self + other`. For booleans it is their logical or.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mut x = Tensor::new([[1, 2], [3, 4]])?.add(Tensor::new([0.5f32, -0.5])?)?;
    /// x.mul_(2)?;
    /// assert_eq!(x.to_vec::<f32>()?, [3.0, 3.0, 7.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("broadcast_add", "increment"))]
    add, add_ = Add(other);
    /// Subtracts `other` from each element.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([5, 7])?.sub(Tensor::new([1, 2])?)?.to_vec::<i32>()?, [4, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("subtract", "broadcast_sub"))]
    sub, sub_ = Sub(other);
    /// Multiplies element by element. For booleans it is their logical and.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1], [2]])?.mul(Tensor::new([10, 100])?)?;
    /// assert_eq!(y.to_vec::<i32>()?, [10, 100, 20, 200]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("multiply", "broadcast_mul"))]
    mul, mul_ = Mul(other);
    /// Divides element by element. Integers are divided as floats.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 3])?.div(2)?.to_vec::<f32>()?, [0.5, 1.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("divide", "true_divide", "true_divide_scalar", "broadcast_div"))]
    div, div_ = Div(other);
    /// `self / other` rounded down, as Python's `//`. An integer divided by zero is an error.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, -7])?.floor_divide(2)?.to_vec::<i32>()?, [3, -4]);
    /// # Ok::<(), Error>(())
    /// ```
    floor_divide, floor_divide_ = FloorDivide(other);
    /// What [`floor_divide`](Self::floor_divide) leaves, with the sign of `other`. It is what the operator `%` gives
    /// for tensors, as in Python.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, -7])?.remainder(3)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("mod", "floor_mod"))]
    remainder, remainder_ = Remainder(other);
    /// The remainder with the sign of `self`, as `%` gives for Rust's numbers.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([7, -7])?.fmod(3)?.to_vec::<i32>()?, [1, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    fmod, fmod_ = Fmod(other);
    /// Interpolates linearly: `self + weight * (end - self)`. It is exact at the weights 0 and 1.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0.0f32, 4.0])?.lerp(8.0, 0.25)?.to_vec::<f32>()?, [2.0, 5.0]);
    /// # Ok::<(), Error>(())
    /// ```
    lerp, lerp_ = Lerp(end, weight);
    /// The larger of each pair; NaN if either is. At a tie, each operand gets half of the gradient.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 5])?.maximum(Tensor::new([3, 2])?)?.to_vec::<i32>()?, [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    maximum, maximum_ = Maximum(other);
    /// The smaller of each pair; NaN if either is. At a tie, each operand gets half of the gradient.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 5])?.minimum(Tensor::new([3, 2])?)?.to_vec::<i32>()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    minimum, minimum_ = Minimum(other);
}

methods! {
    //! # Roots, exponentials and logarithms

    /// The square root.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([4.0f32, 9.0])?.sqrt()?.to_vec::<f32>()?, [2.0, 3.0]);
    /// # Ok::<(), Error>(())
    /// ```
    sqrt, sqrt_ = Sqrt();
    /// The reciprocal of the square root: `1 / sqrt(x)`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([4.0f32, 16.0])?.rsqrt()?;
    /// assert!(y.allclose_with(Tensor::new([0.5, 0.25])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    rsqrt, rsqrt_ = Rsqrt();
    /// `sqrt(self² + other²)`, without overflow in the squares.
    hypot, hypot_ = Hypot(other);
    /// `e` to the power of each element.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.exp()?;
    /// assert!(y.allclose_with(Tensor::new([1.0, 2.7183])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    exp, exp_ = Exp();
    /// 2 to the power of each element.
    exp2, exp2_ = Exp2();
    /// `exp(x) - 1`, accurate near zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.expm1()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 1.7183])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    expm1, expm1_ = Expm1();
    /// The natural logarithm.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 10.0])?.log()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 2.3026])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    log, log_ = Log();
    /// The logarithm to base 2.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 8.0])?.log2()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 3.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    log2, log2_ = Log2();
    /// The logarithm to base 10.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0f32, 100.0])?.log10()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 2.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    log10, log10_ = Log10();
    /// `log(1 + x)`, accurate near zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.log1p()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 0.6931])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    log1p, log1p_ = Log1p();
    /// `self * log(other)`, but zero where `self` is zero and `other` is not NaN.
    #[doc(alias("xlogy_scalar_other", "xlogy_outscalar_other", "xlogy_outscalar_self", "xlogy_outtensor"))]
    xlogy, xlogy_ = Xlogy(other);
    /// `self * log1p(other)`, but zero where `self` is zero and `other` is not NaN.
    xlog1py, xlog1py_ = Xlog1py(other);
}

methods! {
    //! # Trigonometric and hyperbolic functions

    /// The sine of each element, which is an angle in radians.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0, 90.0])?.deg2rad()?.sin()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 1.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    sin, sin_ = Sin();
    /// The cosine of each element, which is an angle in radians.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0, 180.0])?.deg2rad()?.cos()?;
    /// assert!(y.allclose_with(Tensor::new([1.0, -1.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    cos, cos_ = Cos();
    /// The tangent of each element, which is an angle in radians.
    tan, tan_ = Tan();
    /// The inverse sine.
    asin, asin_ = Asin();
    /// The inverse cosine.
    acos, acos_ = Acos();
    /// The inverse tangent.
    atan, atan_ = Atan();
    /// The angle of the point `(other, self)`, from -π to π. Its gradient at the origin is zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([1.0, 1.0])?;
    /// let y = y.atan2(Tensor::new([1.0, -1.0])?)?.rad2deg()?;
    /// assert!(y.allclose_with(Tensor::new([45.0, 135.0])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    atan2, atan2_ = Atan2(other);
    /// The hyperbolic sine.
    sinh, sinh_ = Sinh();
    /// The hyperbolic cosine.
    cosh, cosh_ = Cosh();
    /// The hyperbolic tangent.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.tanh()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 0.7616])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    tanh, tanh_ = Tanh();
    /// The inverse hyperbolic sine.
    asinh, asinh_ = Asinh();
    /// The inverse hyperbolic cosine.
    acosh, acosh_ = Acosh();
    /// The inverse hyperbolic tangent.
    atanh, atanh_ = Atanh();
}

methods! {
    //! # Special functions

    /// The error function.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 1.0])?.erf()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 0.8427])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    erf, erf_ = Erf();
    /// `1 - erf(x)`, accurate for large `x`.
    erfc, erfc_ = Erfc();
    /// `exp(x²) * erfc(x)`, which does not underflow.
    erfcx, erfcx_ = Erfcx();
    /// The inverse of [`erf`](Self::erf).
    erfinv, erfinv_ = Erfinv();
    /// The quantile of the standard normal distribution: the inverse of [`ndtr`](Self::ndtr).
    ndtri, ndtri_ = Ndtri();
    /// The logarithm of [`ndtr`](Self::ndtr), accurate in both tails.
    log_ndtr, log_ndtr_ = LogNdtr();
    /// `log(x / (1 - x))`: the inverse of [`sigmoid`](Self::sigmoid).
    logit, logit_ = Logit();
    /// `-x * log(x)`: zero at zero, and minus infinity below it.
    entr, entr_ = Entr();
    /// The logarithm of the gamma function's magnitude.
    #[doc(alias("gammaln"))]
    lgamma, lgamma_ = Lgamma();
    /// The regularised lower incomplete gamma function `P(self, other)`. Unlike in PyTorch, `self` has a gradient too.
    /// Its second derivative is found by differences, and has about ten digits.
    #[doc(alias("gammainc"))]
    igamma, igamma_ = Igamma(other);
    /// `1 - igamma(self, other)`, accurate where that is small.
    #[doc(alias("gammaincc"))]
    igammac, igammac_ = Igammac(other);
    /// The modified Bessel function of the first kind, of order 0.
    i0, i0_ = I0();
    /// `exp(-|x|) * i0(x)`, which does not overflow.
    i0e, i0e_ = I0e();
    /// The modified Bessel function of the first kind, of order 1.
    i1, i1_ = I1();
    /// `exp(-|x|) * i1(x)`, which does not overflow.
    i1e, i1e_ = I1e();
}

methods! {
    //! # Basic activations

    /// The rectified linear unit: `max(x, 0)`. Its derivative at 0 is 0.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([-1.0f32, 2.0])?.relu()?.to_vec::<f32>()?, [0.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    relu, relu_ = Relu();
    /// The logistic function: `1 / (1 + exp(-x))`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 2.0])?.sigmoid()?;
    /// assert!(y.allclose_with(Tensor::new([0.5, 0.8808])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("expit"))]
    sigmoid, sigmoid_ = Sigmoid();
    /// The sigmoid linear unit, also called swish: `x * sigmoid(x)`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([0.0f32, 2.0])?.silu()?;
    /// assert!(y.allclose_with(Tensor::new([0.0, 1.7616])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("swish"))]
    silu, silu_ = Silu();
}

methods! {
    //! # Integers and bits

    /// `self & other`, of integers or booleans.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0b110, 0b011])?.bitwise_and(0b010)?.to_vec::<i32>()?, [0b010, 0b010]);
    /// # Ok::<(), Error>(())
    /// ```
    bitwise_and, bitwise_and_ = BitAnd(other);
    /// `self | other`, of integers or booleans.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0b100, 0b011])?.bitwise_or(0b010)?.to_vec::<i32>()?, [0b110, 0b011]);
    /// # Ok::<(), Error>(())
    /// ```
    bitwise_or, bitwise_or_ = BitOr(other);
    /// `self ^ other`, of integers or booleans.
    bitwise_xor, bitwise_xor_ = BitXor(other);
    /// `self << other`. A negative shift, or one past the width, gives zero.
    bitwise_left_shift, bitwise_left_shift_ = Shl(other);
    /// `self >> other`, keeping the sign. A negative shift, or one past the width, leaves only the sign.
    bitwise_right_shift, bitwise_right_shift_ = Shr(other);
    /// The greatest common divisor. That of 0 and 0 is 0.
    gcd, gcd_ = Gcd(other);
    /// The least common multiple.
    lcm, lcm_ = Lcm(other);
}

methods! {
    //! # Comparisons

    /// A boolean tensor that is true where `self == other`. To compare whole tensors, see [`equal`](Self::equal).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.eq(2)?.to_vec::<bool>()?, [false, true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("equal_"))]
    eq, eq_ = Eq(other);
    /// A boolean tensor that is true where `self != other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.ne(2)?.to_vec::<bool>()?, [true, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("not_equal"))]
    ne, ne_ = Ne(other);
    /// A boolean tensor that is true where `self < other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.lt(2)?.to_vec::<bool>()?, [true, false, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("less", "less_than"))]
    lt, lt_ = Lt(other);
    /// A boolean tensor that is true where `self <= other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.le(2)?.to_vec::<bool>()?, [true, true, false]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("less_equal"))]
    le, le_ = Le(other);
    /// A boolean tensor that is true where `self > other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.gt(2)?.to_vec::<bool>()?, [false, false, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("greater", "greater_than"))]
    gt, gt_ = Gt(other);
    /// A boolean tensor that is true where `self >= other`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1, 2, 3])?.ge(2)?.to_vec::<bool>()?, [false, true, true]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("greater_equal"))]
    ge, ge_ = Ge(other);
}

/// # Choosing by a condition
impl Tensor {
    /// A boolean tensor that is true where the sign bit is set, as it is for negative numbers and for `-0.0`.
    #[track_caller]
    pub fn signbit(&self) -> Result<Tensor> {
        elementwise(Op::SignBit, [self.clone()])
    }

    /// Takes `if_true` where this boolean tensor is true, and `if_false` elsewhere. It is `torch.where`.
    /// A mask of u8 or u32 is true where it is not zero.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1, -2, 3])?;
    /// assert_eq!(x.gt(0)?.where_cond(&x, 0)?.to_vec::<i32>()?, [1, 0, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("where", "where_self", "where_scalar", "where_scalarself", "where_scalarother"))]
    #[track_caller]
    pub fn where_cond(&self, if_true: impl AsTensor, if_false: impl AsTensor) -> Result<Tensor> {
        let condition = if matches!(self.dtype(), DType::U8 | DType::U32) { self.ne(0)? } else { self.clone() };
        elementwise(Op::Where, [condition, if_true.to_tensor()?, if_false.to_tensor()?])
    }

    /// Keeps this tensor's values where `condition` is true, and takes those of `other` elsewhere.
    ///
    #[doc = view_note!()]
    #[track_caller]
    pub fn where_(&mut self, condition: impl AsTensor, other: impl AsTensor) -> Result<()> {
        writing!("where_", self, self.store("where_", condition.to_tensor()?.where_cond(&*self, other)?))
    }

    /// Replaces the elements where `mask` is true with `value`, which is converted to this tensor's dtype. A number
    /// that overflows the dtype, as -1e9 does in f16, is an error.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let mask = Tensor::new([false, true, false])?;
    /// assert_eq!(Tensor::new([1, 2, 3])?.masked_fill(mask, -1)?.to_vec::<i32>()?, [1, -1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn masked_fill(&self, mask: impl AsTensor, value: impl AsTensor) -> Result<Tensor> {
        let value = value.to_tensor()?;
        value.require_fits("masked_fill", self.dtype())?;
        mask.to_tensor()?.where_cond(value.to(self.dtype())?, self)
    }
}

crate::ops::in_place::in_place! {
    masked_fill_ = masked_fill(mask: impl AsTensor, value: impl AsTensor);
}
