//! The public faces of the element-wise primitives. Operands broadcast, and dtypes promote, as in PyTorch.

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place};
use crate::lost_write::writing;
use crate::{AsTensor, Result, Tensor};

/// Declares each op's method and its in-place form, on tensors and on trees.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident, $in_place:ident = $op:ident($($operand:ident),*);)*) => {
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

// Signs and rounding
methods! {
    /// `-x`.
    #[doc(alias("negative"))]
    neg, neg_ = Neg();
    /// -1, 0 or 1. NaN gives 0. For complex numbers, see [`sgn`](Self::sgn).
    sign, sign_ = Sign();
    /// The magnitude of `self` with the sign bit of `other`.
    copysign, copysign_ = CopySign(other);
    /// Rounds down.
    floor, floor_ = Floor();
    /// Rounds up.
    ceil, ceil_ = Ceil();
    /// Rounds toward zero.
    #[doc(alias("fix"))]
    trunc, trunc_ = Trunc();
    /// Rounds to the nearest whole number, and a half to the even one.
    round, round_ = Round();
}

// Arithmetic
methods! {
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
    /// `self - other`.
    #[doc(alias("subtract", "broadcast_sub"))]
    sub, sub_ = Sub(other);
    /// `self * other`. For booleans it is their logical and.
    #[doc(alias("multiply", "broadcast_mul"))]
    mul, mul_ = Mul(other);
    /// `self / other`. Integers are divided as floats.
    #[doc(alias("divide", "true_divide", "true_divide_scalar", "broadcast_div"))]
    div, div_ = Div(other);
    /// `self / other` rounded down, as Python's `//`. An integer divided by zero is an error.
    floor_divide, floor_divide_ = FloorDivide(other);
    /// What [`floor_divide`](Self::floor_divide) leaves, with the sign of `other`. It is what the operator `%` gives
    /// for tensors, as in Python.
    #[doc(alias("mod", "floor_mod"))]
    remainder, remainder_ = Remainder(other);
    /// The remainder with the sign of `self`, as `%` gives for Rust's numbers.
    fmod, fmod_ = Fmod(other);
    /// `self + weight * (end - self)`, exact at weights 0 and 1.
    lerp, lerp_ = Lerp(end, weight);
    /// The larger of each pair; NaN if either is. At a tie, each operand gets half of the gradient.
    maximum, maximum_ = Maximum(other);
    /// The smaller of each pair; NaN if either is. At a tie, each operand gets half of the gradient.
    minimum, minimum_ = Minimum(other);
}

// Powers and logarithms
methods! {
    /// The square root.
    sqrt, sqrt_ = Sqrt();
    /// `1 / sqrt(x)`.
    rsqrt, rsqrt_ = Rsqrt();
    /// `sqrt(self² + other²)`, without overflow in the squares.
    hypot, hypot_ = Hypot(other);
    /// `e` to the power of each element.
    exp, exp_ = Exp();
    /// 2 to the power of each element.
    exp2, exp2_ = Exp2();
    /// `exp(x) - 1`, accurate near zero.
    expm1, expm1_ = Expm1();
    /// The natural logarithm.
    log, log_ = Log();
    /// The logarithm to base 2.
    log2, log2_ = Log2();
    /// The logarithm to base 10.
    log10, log10_ = Log10();
    /// `log(1 + x)`, accurate near zero.
    log1p, log1p_ = Log1p();
    /// `self * log(other)`, but zero where `self` is zero and `other` is not NaN.
    #[doc(alias("xlogy_scalar_other", "xlogy_outscalar_other", "xlogy_outscalar_self", "xlogy_outtensor"))]
    xlogy, xlogy_ = Xlogy(other);
    /// `self * log1p(other)`, but zero where `self` is zero and `other` is not NaN.
    xlog1py, xlog1py_ = Xlog1py(other);
}

// Trigonometric and hyperbolic functions
methods! {
    /// The sine of radians.
    sin, sin_ = Sin();
    /// The cosine of radians.
    cos, cos_ = Cos();
    /// The tangent of radians.
    tan, tan_ = Tan();
    /// The inverse sine.
    asin, asin_ = Asin();
    /// The inverse cosine.
    acos, acos_ = Acos();
    /// The inverse tangent.
    atan, atan_ = Atan();
    /// The angle of the point `(other, self)`, from -π to π. Its gradient at the origin is zero.
    atan2, atan2_ = Atan2(other);
    /// The hyperbolic sine.
    sinh, sinh_ = Sinh();
    /// The hyperbolic cosine.
    cosh, cosh_ = Cosh();
    /// The hyperbolic tangent.
    tanh, tanh_ = Tanh();
    /// The inverse hyperbolic sine.
    asinh, asinh_ = Asinh();
    /// The inverse hyperbolic cosine.
    acosh, acosh_ = Acosh();
    /// The inverse hyperbolic tangent.
    atanh, atanh_ = Atanh();
}

// Special functions
methods! {
    /// The error function.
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
    /// The regularised lower incomplete gamma function `P(self, other)`. As in PyTorch, only `other` has a gradient;
    /// asking for that of `self` is an error.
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

// Activations
methods! {
    /// `max(x, 0)`. Its derivative at 0 is 0.
    relu, relu_ = Relu();
    /// `1 / (1 + exp(-x))`.
    #[doc(alias("expit"))]
    sigmoid, sigmoid_ = Sigmoid();
    /// `x * sigmoid(x)`.
    #[doc(alias("swish"))]
    silu, silu_ = Silu();
}

// Integers and bits
methods! {
    /// `self & other`, of integers or booleans.
    bitwise_and, bitwise_and_ = BitAnd(other);
    /// `self | other`, of integers or booleans.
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

// Comparisons
methods! {
    /// Where `self == other`.
    eq, eq_ = Eq(other);
    /// Where `self != other`.
    #[doc(alias("not_equal"))]
    ne, ne_ = Ne(other);
    /// Where `self < other`.
    #[doc(alias("less", "less_than"))]
    lt, lt_ = Lt(other);
    /// Where `self <= other`.
    #[doc(alias("less_equal"))]
    le, le_ = Le(other);
    /// Where `self > other`.
    #[doc(alias("greater", "greater_than"))]
    gt, gt_ = Gt(other);
    /// Where `self >= other`.
    #[doc(alias("greater_equal"))]
    ge, ge_ = Ge(other);
}

impl Tensor {
    /// Where the sign bit is set. It is for `-0.0`.
    #[track_caller]
    pub fn signbit(&self) -> Result<Tensor> {
        elementwise(Op::SignBit, [self.clone()])
    }

    /// `if_true` where this boolean tensor is true, and `if_false` elsewhere: `torch.where(self, ..)`.
    #[doc(alias("where", "where_self", "where_scalar", "where_scalarself", "where_scalarother"))]
    #[track_caller]
    pub fn where_cond(&self, if_true: impl AsTensor, if_false: impl AsTensor) -> Result<Tensor> {
        elementwise(Op::Where, [self.clone(), if_true.to_tensor()?, if_false.to_tensor()?])
    }

    /// Keeps this tensor's values where `condition` is true, and takes those of `other` elsewhere. A view's parent
    /// never changes.
    #[track_caller]
    pub fn where_(&mut self, condition: impl AsTensor, other: impl AsTensor) -> Result<()> {
        writing!("where_", self, self.store("where_", condition.to_tensor()?.where_cond(&*self, other)?))
    }

    /// `value`, converted to this tensor's dtype, where `mask` is true, and this tensor elsewhere. A number that
    /// overflows the dtype, as -1e9 does f16, is an error.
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
