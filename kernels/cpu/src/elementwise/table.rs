//! The element-wise ops: for each, its name, its dtype rule and its scalar function.
//!
//! A function is given for each kind of number that the op accepts. `int` sees an `i64`, with booleans as 0 and 1.
//! `real` sees a `T` that is `f32` or `f64`, and is vectorised for the instruction set `S`. A function that calls a
//! library, and so cannot be, is given as `double`: it sees any float as an `f64`. Where there are both, `double`
//! computes the elements for which `real` gave NaN.

use std::f64::consts::{LN_2, LN_10};

use num_complex::Complex64;
use num_traits::{One, Zero};

use super::real::{self, gated_slope};
use super::{Rule, complex, integer};
use crate::simd::{dispatch, math};
use crate::{DType, Real, Wide};

/// A wide type, with the table's column for it.
pub(super) trait Scalar: Wide {
    /// Computes `out[i] = op(arguments[0][i], ..)`.
    fn apply(op: Op, arguments: &[&[Self]], out: &mut [Self]);
}

macro_rules! table {
    ($(
        $(#[$doc:meta])*
        $op:ident $name:literal $rule:ident $parameters:tt {
            $(int: $int:expr,)? $(real: $real:expr,)? $(double: $double:expr,)? $(complex: $complex:expr,)?
        }
    )*) => {
        /// An element-wise op.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $(#[doc = concat!("`", $name, stringify!($parameters), "`.")] $(#[$doc])* $op,)*
        }

        impl Op {
            /// Every op.
            pub const ALL: &[Op] = &[$(Op::$op),*];

            /// PyTorch's name for it.
            pub fn name(self) -> &'static str {
                match self { $(Op::$op => $name,)* }
            }

            /// How its dtypes are chosen.
            pub fn rule(self) -> Rule {
                match self { $(Op::$op => Rule::$rule,)* }
            }

            /// How many operands it takes.
            pub fn arity(self) -> usize {
                match self { $(Op::$op => table!(@count $parameters),)* }
            }

            /// Whether it can be computed in `dtype`.
            pub fn accepts(self, dtype: DType) -> bool {
                let [int, real, complex] = match self {
                    $(Op::$op => [
                        table!(@has $($int)?),
                        table!(@has $($real)?) | table!(@has $($double)?),
                        table!(@has $($complex)?),
                    ],)*
                };
                match dtype {
                    DType::Bool => int && self.rule() != Rule::Numeric,
                    _ if dtype.is_integer() => int,
                    _ if dtype.is_complex() => complex,
                    _ => real,
                }
            }
        }

        impl Scalar for i64 {
            fn apply(op: Op, arguments: &[&[Self]], out: &mut [Self]) {
                match op {
                    $($(Op::$op => dispatch!(_S => table!(@loop arguments, out, $parameters, $int)),)?)*
                    _ => unreachable!("{op:?} does not accept integers"),
                }
            }
        }

        impl Scalar for Complex64 {
            #[allow(unreachable_patterns)]
            fn apply(op: Op, arguments: &[&[Self]], out: &mut [Self]) {
                match op {
                    // The other functions of complex numbers are calls, which wider vectors would not speed up.
                    Op::Mul => dispatch!(_S => table!(@loop arguments, out, (a, b), a * b)),
                    $($(Op::$op => table!(@loop arguments, out, $parameters, $complex),)?)*
                    _ => unreachable!("{op:?} does not accept complex numbers"),
                }
            }
        }

        impl<T: Real> Scalar for T {
            fn apply(op: Op, arguments: &[&[T]], out: &mut [T]) {
                match op {
                    $($(Op::$op => dispatch!(S => table!(@loop arguments, out, $parameters, $real)),)?)*
                    _ => out.fill(T::nan()),
                }
                match op {
                    $($(Op::$op if has_nan(out) => table!(@mend arguments, out, $parameters, $double),)?)*
                    _ => {}
                }
            }
        }
    };
    (@count ($($parameter:ident),*)) => { [$(stringify!($parameter)),*].len() };
    (@mend $arguments:ident, $out:ident, ($($parameter:ident),*), $function:expr) => {{
        let [$($parameter),*] = $arguments else { unreachable!("the op has another number of operands") };
        for (i, out) in $out.iter_mut().enumerate().filter(|(_, out)| out.is_nan()) {
            $(let $parameter = $parameter[i].to_double();)*
            *out = T::of($function);
        }
    }};
    (@has) => { false };
    (@has $function:expr) => { true };
    (@loop $arguments:ident, $out:ident, ($($parameter:ident),*), $function:expr) => {{
        let [$($parameter),*] = $arguments else { unreachable!("the op has another number of operands") };
        let out = &mut *$out;
        $(let $parameter = &$parameter[..out.len()];)*
        for (i, out) in out.iter_mut().enumerate() {
            $(let $parameter = $parameter[i];)*
            *out = $function;
        }
    }};
}

table! {
    // Signs and rounding
    Neg "neg" Numeric (x) { int: x.wrapping_neg(), real: -x, complex: -x, }
    Conj "conj" Same (x) { complex: x.conj(), }
    Abs "abs" Numeric (x) { int: x.wrapping_abs(), real: x.abs(), }
    Sign "sign" Same (x) { int: x.signum(), real: flag::<T>(x > T::zero()) - flag(x < T::zero()), }
    CopySign "copysign" Float (a, b) { real: a.copysign(b), }
    Floor "floor" Numeric (x) { int: x, real: x.floor(), }
    Ceil "ceil" Numeric (x) { int: x, real: x.ceil(), }
    Trunc "trunc" Numeric (x) { int: x, real: x.trunc(), }
    /// Halves go to the even neighbour.
    Round "round" Numeric (x) { int: x, real: math::round(x), }

    // Arithmetic
    Add "add" Same (a, b) { int: a.wrapping_add(b), real: a + b, complex: a + b, }
    Sub "sub" Numeric (a, b) { int: a.wrapping_sub(b), real: a - b, complex: a - b, }
    Mul "mul" Same (a, b) { int: a.wrapping_mul(b), real: a * b, complex: a * b, }
    Div "div" Float (a, b) { real: a / b, complex: complex::div(a, b), }
    FloorDivide "floor_divide" Numeric (a, b) {
        int: integer::floor_divide(a, b),
        real: real::floor_divide(a, b, math::fmod(a, b)),
        double: real::floor_divide(a, b, a % b),
    }
    TruncDivide "div" Numeric (a, b) { int: a.wrapping_div(b), real: (a / b).trunc(), }
    Remainder "remainder" Numeric (a, b) {
        int: toward(b, a.wrapping_rem(b)), real: toward(b, math::fmod(a, b)), double: toward(b, a % b),
    }
    Fmod "fmod" Numeric (a, b) { int: a.wrapping_rem(b), real: math::fmod(a, b), double: a % b, }
    AddMul "addcmul" Same (a, b, c) { int: a.wrapping_add(b.wrapping_mul(c)), real: a + b * c, complex: a + b * c, }
    Lerp "lerp" Same (a, b, w) { real: lerp(a, b, w, w.abs() < T::of(0.5)), complex: lerp(a, b, w, w.norm() < 0.5), }
    SquaredError "mse_loss" Same (a, b) { real: (a - b) * (a - b), }
    Maximum "maximum" Same (a, b) { int: a.max(b), real: real::maximum(a, b), }
    Minimum "minimum" Same (a, b) { int: a.min(b), real: real::minimum(a, b), }
    /// `Maximum` with a constant, which takes the whole gradient at a tie.
    ClampMin "clamp" Same (x, bound) { int: x.max(bound), real: real::maximum(x, bound), }
    /// `Minimum` with a constant, which takes the whole gradient at a tie.
    ClampMax "clamp" Same (x, bound) { int: x.min(bound), real: real::minimum(x, bound), }
    /// `ClampMin` and then `ClampMax`, for bounds that are not NaN.
    Clamp "clamp" Same (x, low, high) {  real: math::clamp(x, low, high), }

    // Powers and logarithms
    Pow "pow" Numeric (a, b) { int: integer::pow(a, b), real: math::pow::<S, T>(a, b), complex: complex::pow(a, b), }
    Sqrt "sqrt" Float (x) { real: x.sqrt(), complex: complex::sqrt(x), }
    Rsqrt "rsqrt" Float (x) { real: x.sqrt().recip(), complex: complex::div(Complex64::ONE, complex::sqrt(x)), }
    Hypot "hypot" Same (a, b) { real: real::hypot(a, b), }
    Exp "exp" Float (x) { real: math::exp::<S, T>(x), complex: complex::exp(x), }
    Exp2 "exp2" Float (x) { real: math::exp2::<S, T>(x), complex: complex::exp(x * LN_2), }
    Expm1 "expm1" Float (x) { real: math::expm1::<S, T>(x), complex: complex::expm1(x), }
    Log "log" Float (x) { real: math::log::<S, T>(x), complex: complex::log(x), }
    Log2 "log2" Float (x) { real: math::log2::<S, T>(x), complex: complex::log(x) / LN_2, }
    Log10 "log10" Float (x) { real: math::log10::<S, T>(x), double: x.log10(), complex: complex::log(x) / LN_10, }
    Log1p "log1p" Float (x) { real: math::log1p::<S, T>(x), complex: complex::log1p(x), }
    Xlogy "xlogy" Float (x, y) { real: real::weighted(x, y, math::log::<S, T>(y)), }
    Xlog1py "xlog1py" Float (x, y) { real: real::weighted(x, y, math::log1p::<S, T>(y)), }
    /// `x` times two to the power of the whole number `n`, rounded once.
    Ldexp "ldexp" Float (x, n) { double: libm::ldexp(x, n as i32), }
    /// The power of two that leaves a mantissa in `[0.5, 1)`; zero for zero, infinities and NaN.
    Exponent "frexp" Same (x) { double: libm::frexp(x).1.into(), }

    // Trigonometric and hyperbolic functions
    Sin "sin" Float (x) { real: math::sin_cos::<S, T>(x).0, double: x.sin(), complex: complex::sin(x), }
    Cos "cos" Float (x) { real: math::sin_cos::<S, T>(x).1, double: x.cos(), complex: complex::cos(x), }
    Tan "tan" Float (x) { real: math::tan::<S, T>(x), double: x.tan(), complex: complex::tan(x), }
    Asin "asin" Float (x) { real: math::asin::<S, T>(x), complex: complex::asin(x), }
    Acos "acos" Float (x) { real: math::acos::<S, T>(x), complex: complex::acos(x), }
    Atan "atan" Float (x) { real: math::atan2::<S, T>(x, T::one()), double: x.atan(), complex: complex::atan(x), }
    Atan2 "atan2" Float (y, x) { real: math::atan2::<S, T>(y, x), double: y.atan2(x), }
    Sinh "sinh" Float (x) { real: math::sinh::<S, T>(x), double: x.sinh(), complex: complex::sinh(x), }
    Cosh "cosh" Float (x) { real: math::cosh::<S, T>(x), double: x.cosh(), complex: complex::cosh(x), }
    Tanh "tanh" Float (x) { real: math::tanh::<S, T>(x), complex: complex::tanh(x), }
    Asinh "asinh" Float (x) { real: math::asinh::<S, T>(x), double: libm::asinh(x), complex: complex::asinh(x), }
    Acosh "acosh" Float (x) {
        real: math::acosh::<S, T>(x),
        double: if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        complex: complex::acosh(x),
    }
    Atanh "atanh" Float (x) { real: math::atanh::<S, T>(x), complex: complex::atanh(x), }

    // Special functions
    Erf "erf" Float (x) { real: math::erf::<S, T>(x), }
    Erfc "erfc" Float (x) { real: math::erfc::<S, T>(x), }
    Erfcx "erfcx" Float (x) { double: xsf::erfcx(x), }
    Erfinv "erfinv" Float (x) { real: math::erfinv::<S, T>(x), double: xsf::erfinv(x), }
    Ndtri "ndtri" Float (x) { double: xsf::ndtri(x), }
    LogNdtr "log_ndtr" Float (x) { double: xsf::log_ndtr(x), }
    Logit "logit" Float (x) { real: math::log::<S, T>(x / (T::one() - x)), }
    Entr "entr" Float (x) { real: real::entropy::<S, T>(x), }
    Lgamma "lgamma" Float (x) { real: math::lgamma::<S, T>(x), double: libm::lgamma(x), }
    /// Order zero is the digamma function.
    Polygamma "polygamma" Float (x, order) { double: real::polygamma(order as u32, x), }
    Igamma "igamma" Same (a, x) { double: xsf::gammainc(a, x), }
    Igammac "igammac" Same (a, x) { double: xsf::gammaincc(a, x), }
    I0 "i0" Float (x) { double: xsf::bessel_i0(x), }
    I0e "i0e" Float (x) { double: xsf::bessel_i0e(x), }
    I1 "i1" Float (x) { double: xsf::bessel_i1(x), }
    I1e "i1e" Float (x) { double: xsf::bessel_i1e(x), }

    // Activations
    Relu "relu" Numeric (x) { int: x.max(0), real: if x < T::zero() { T::zero() } else { x }, }
    LeakyRelu "leaky_relu" Same (x, slope) { real: if x > T::zero() { x } else { x * slope }, }
    Elu "elu" Same (x, alpha) { real: real::elu::<S, T>(x, alpha), }
    Sigmoid "sigmoid" Float (x) { real: math::sigmoid::<S, T>(x), complex: complex::sigmoid(x), }
    Silu "silu" Same (x) { real: x / (T::one() + math::exp::<S, T>(-x)), }
    Softplus "softplus" Same (x) { real: x.max(T::zero()) + math::log1p::<S, T>(math::exp::<S, T>(-x.abs())), }
    Gelu "gelu" Same (x) { real: math::gelu::<S, T>(x), }
    GeluTanh "gelu" Same (x) { real: x * real::gelu_gate::<S, T>(x).0, }

    // Derivatives in one pass, from the gradient `g` and the op's input `x` or output `y`.
    SquaredErrorBackward "mse_loss_backward" Same (g, a, b) { real: (g + g) * (a - b), }
    ReluBackward "relu_backward" Same (g, y) { real: if y <= T::zero() { T::zero() } else { g }, }
    LeakyReluBackward "leaky_relu_backward" Same (g, x, slope) { real: if x > T::zero() { g } else { g * slope }, }
    EluBackward "elu_backward" Same (g, x, alpha) { real: g * real::elu_slope::<S, T>(x, alpha), }
    TanhBackward "tanh_backward" Same (g, y) { real: g * (T::one() - y * y), complex: g * (1.0 - y * y), }
    SigmoidBackward "sigmoid_backward" Same (g, y) { real: g * y * (T::one() - y), complex: g * y * (1.0 - y), }
    SiluBackward "silu_backward" Same (g, x) { real: g * real::silu_slope::<S, T>(x), }
    GeluBackward "gelu_backward" Same (g, x) { real: g * gated_slope(x, math::normal_cdf_pdf::<S, T>(x)), }
    GeluTanhBackward "gelu_backward" Same (g, x) { real: g * gated_slope(x, real::gelu_gate::<S, T>(x)), }

    // Integers and bits
    BitAnd "bitwise_and" Same (a, b) { int: a & b, }
    BitOr "bitwise_or" Same (a, b) { int: a | b, }
    BitXor "bitwise_xor" Same (a, b) { int: a ^ b, }
    Shl "bitwise_left_shift" Numeric (x, n) { int: if (0..64).contains(&n) { x << n } else { 0 }, }
    Shr "bitwise_right_shift" Numeric (x, n) { int: x >> if (0..64).contains(&n) { n } else { 63 }, }
    Gcd "gcd" Numeric (a, b) { int: integer::gcd(a, b), }
    Lcm "lcm" Numeric (a, b) { int: integer::lcm(a, b), }

    // Comparison and choice
    Eq "eq" Test (a, b) { int: flag(a == b), real: flag(a == b), complex: flag(a == b), }
    Ne "ne" Test (a, b) { int: flag(a != b), real: flag(a != b), complex: flag(a != b), }
    Lt "lt" Test (a, b) { int: flag(a < b), real: flag(a < b), }
    Le "le" Test (a, b) { int: flag(a <= b), real: flag(a <= b), }
    Gt "gt" Test (a, b) { int: flag(a > b), real: flag(a > b), }
    Ge "ge" Test (a, b) { int: flag(a >= b), real: flag(a >= b), }
    SignBit "signbit" Test (x) { int: flag(x < 0), real: flag(x.is_sign_negative()), }
    Where "where" Select (c, a, b) { int: pick(c, a, b), real: pick(c, a, b), complex: pick(c, a, b), }
}

impl Op {
    /// Whether a zero in the last operand is an error for integers.
    pub fn divides(self) -> bool {
        matches!(self, Op::FloorDivide | Op::TruncDivide | Op::Remainder | Op::Fmod)
    }
}

fn has_nan<T: Real>(values: &[T]) -> bool {
    dispatch!(_S => values.iter().fold(false, |found, value| found | value.is_nan()))
}

#[inline(always)]
fn flag<T: Zero + One>(condition: bool) -> T {
    if condition { T::one() } else { T::zero() }
}

#[inline(always)]
fn pick<T: Zero>(condition: T, a: T, b: T) -> T {
    if condition.is_zero() { b } else { a }
}

/// Gives a remainder the sign of its divisor.
#[inline(always)]
fn toward<T: Wide + PartialOrd>(divisor: T, rest: T) -> T {
    if !rest.is_zero() & ((rest < T::zero()) != (divisor < T::zero())) { rest + divisor } else { rest }
}

/// Measures from the nearer end, so that both ends are exact.
#[inline(always)]
fn lerp<T: Wide>(start: T, end: T, weight: T, near_start: bool) -> T {
    let (origin, weight) = if near_start { (start, weight) } else { (end, weight - T::one()) };
    origin + weight * (end - start)
}
