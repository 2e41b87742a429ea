//! The scalar function of each element-wise op.
//!
//! A function is given for each kind of number that the op accepts. `int` sees an `i64`, with booleans as 0 and 1.
//! `real` sees a `T` that is `f32` or `f64`, and is vectorised for the instruction set `S`. A function that calls a
//! library, and so cannot be, is given as `double`: it sees any float as an `f64`. Where there are both, `double`
//! computes the elements for which `real` gave NaN.

use std::f64::consts::{LN_2, LN_10};

use num_complex::Complex64;
use num_traits::{One, Zero};
use tapegrad_core::ops::elementwise::Op;

use super::real::{self, gated_slope};
use super::{complex, gamma, integer};
use crate::simd::{dispatch, math};
use crate::{DType, Real, Wide};

/// A wide type, with the table's column for it.
pub(crate) trait Scalar: Wide {
    /// Computes `out[i] = op(arguments[0][i], ..)`.
    fn apply(op: Op, arguments: &[&[Self]], out: &mut [Self]);
}

macro_rules! table {
    ($(
        $op:ident $parameters:tt {
            $(int: $int:expr,)? $(real: $real:expr,)? $(double: $double:expr,)? $(complex: $complex:expr,)?
        }
    )*) => {
        // The build fails unless every op has a function for just the kinds of number that it is declared to take.
        const _: () = {
            let mut index = 0;
            while index < Op::ALL.len() {
                let op = Op::ALL[index];
                let [int, real, complex] = match op {
                    $(Op::$op => [
                        table!(@has $($int)?),
                        table!(@has $($real)?) | table!(@has $($double)?),
                        table!(@has $($complex)?),
                    ],)*
                };
                assert!(int == op.accepts(DType::I64) && real == op.accepts(DType::F64));
                assert!(complex == op.accepts(DType::Complex128));
                index += 1;
            }
        };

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
        // With `enumerate` the compiler keeps a bounds check, and then runs the last few vectors' elements one by one.
        #[allow(clippy::needless_range_loop)]
        for i in 0..out.len() {
            $(let $parameter = $parameter[i];)*
            out[i] = $function;
        }
    }};
}

table! {
    // Signs and rounding
    Neg (x) { int: x.wrapping_neg(), real: -x, complex: -x, }
    Conj (x) { complex: x.conj(), }
    Abs (x) { int: x.wrapping_abs(), real: x.abs(), }
    Sign (x) { int: x.signum(), real: sign(x), }
    CopySign (a, b) { real: a.copysign(b), }
    Floor (x) { int: x, real: x.floor(), }
    Ceil (x) { int: x, real: x.ceil(), }
    Trunc (x) { int: x, real: x.trunc(), }
    Round (x) { int: x, real: math::round(x), }

    // Arithmetic
    Add (a, b) { int: a.wrapping_add(b), real: a + b, complex: a + b, }
    Sub (a, b) { int: a.wrapping_sub(b), real: a - b, complex: a - b, }
    Mul (a, b) { int: a.wrapping_mul(b), real: a * b, complex: a * b, }
    Div (a, b) { real: a / b, complex: complex::div(a, b), }
    FloorDivide (a, b) {
        int: integer::floor_divide(a, b),
        real: real::floor_divide(a, b, math::fmod(a, b)),
        double: real::floor_divide(a, b, a % b),
    }
    TruncDivide (a, b) { int: a.wrapping_div(b), real: (a / b).trunc(), }
    Remainder (a, b) {
        int: toward(b, a.wrapping_rem(b)), real: toward(b, math::fmod(a, b)), double: toward(b, a % b),
    }
    Fmod (a, b) { int: a.wrapping_rem(b), real: math::fmod(a, b), double: a % b, }
    AddMul (a, b, c) { int: a.wrapping_add(b.wrapping_mul(c)), real: a + b * c, complex: a + b * c, }
    Lerp (a, b, w) { real: lerp(a, b, w, w.abs() < T::of(0.5)), complex: lerp(a, b, w, w.norm() < 0.5), }
    SquaredError (a, b) { real: (a - b) * (a - b), }
    Huber (a, b, delta) { real: real::huber(a - b, delta), }
    HuberSlope (a, b, delta) { real: math::clamp(a - b, -delta, delta), }
    Maximum (a, b) { int: a.max(b), real: real::maximum(a, b), }
    Minimum (a, b) { int: a.min(b), real: real::minimum(a, b), }
    ClampMin (x, bound) { int: x.max(bound), real: real::maximum(x, bound), }
    ClampMax (x, bound) { int: x.min(bound), real: real::minimum(x, bound), }
    Clamp (x, low, high) { real: math::clamp(x, low, high), }
    NanToNum (x, nan, bound) { real: real::nan_to_num(x, nan, bound), }

    // Powers and logarithms
    Pow (a, b) { int: integer::pow(a, b), real: math::pow::<S, T>(a, b), complex: complex::pow(a, b), }
    Sqrt (x) { real: x.sqrt(), complex: complex::sqrt(x), }
    Rsqrt (x) { real: x.sqrt().recip(), complex: complex::div(Complex64::ONE, complex::sqrt(x)), }
    Hypot (a, b) { real: real::hypot(a, b), }
    Exp (x) { real: math::exp::<S, T>(x), complex: complex::exp(x), }
    Exp2 (x) { real: math::exp2::<S, T>(x), complex: complex::exp(x * LN_2), }
    Expm1 (x) { real: math::expm1::<S, T>(x), complex: complex::expm1(x), }
    Log (x) { real: math::log::<S, T>(x), complex: complex::log(x), }
    Log2 (x) { real: math::log2::<S, T>(x), complex: complex::log(x) / LN_2, }
    Log10 (x) { real: math::log10::<S, T>(x), double: x.log10(), complex: complex::log(x) / LN_10, }
    Log1p (x) { real: math::log1p::<S, T>(x), complex: complex::log1p(x), }
    LogAddExp (a, b) { real: real::maximum(a, b) + real::softplus_excess::<S, T>(real::gap(a, b)), }
    Xlogy (x, y) { real: real::weighted(x, y, math::log::<S, T>(y)), }
    Xlog1py (x, y) { real: real::weighted(x, y, math::log1p::<S, T>(y)), }
    Ldexp (x, n) { double: libm::ldexp(x, n as i32), }
    Exponent (x) { double: libm::frexp(x).1.into(), }

    // Trigonometric and hyperbolic functions
    Sin (x) { real: math::sin_cos::<S, T>(x).0, double: x.sin(), complex: complex::sin(x), }
    Cos (x) { real: math::sin_cos::<S, T>(x).1, double: x.cos(), complex: complex::cos(x), }
    Tan (x) { real: math::tan::<S, T>(x), double: x.tan(), complex: complex::tan(x), }
    Asin (x) { real: math::asin::<S, T>(x), complex: complex::asin(x), }
    Acos (x) { real: math::acos::<S, T>(x), complex: complex::acos(x), }
    Atan (x) { real: math::atan2::<S, T>(x, T::one()), double: x.atan(), complex: complex::atan(x), }
    Atan2 (y, x) { real: math::atan2::<S, T>(y, x), double: y.atan2(x), }
    Sinh (x) { real: math::sinh::<S, T>(x), double: x.sinh(), complex: complex::sinh(x), }
    Cosh (x) { real: math::cosh::<S, T>(x), double: x.cosh(), complex: complex::cosh(x), }
    Tanh (x) { real: math::tanh::<S, T>(x), complex: complex::tanh(x), }
    Asinh (x) { real: math::asinh::<S, T>(x), double: libm::asinh(x), complex: complex::asinh(x), }
    Acosh (x) {
        real: math::acosh::<S, T>(x),
        double: if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        complex: complex::acosh(x),
    }
    Atanh (x) { real: math::atanh::<S, T>(x), complex: complex::atanh(x), }

    // Special functions
    Erf (x) { real: math::erf::<S, T>(x), }
    Erfc (x) { real: math::erfc::<S, T>(x), }
    Erfcx (x) { double: xsf::erfcx(x), }
    Erfinv (x) { real: math::erfinv::<S, T>(x), double: xsf::erfinv(x), }
    Ndtri (x) { double: xsf::ndtri(x), }
    LogNdtr (x) { double: xsf::log_ndtr(x), }
    Logit (x) { real: math::log::<S, T>(x / (T::one() - x)), }
    Entr (x) { real: real::entropy::<S, T>(x), }
    Lgamma (x) { real: math::lgamma::<S, T>(x), double: libm::lgamma(x), }
    Polygamma (x, order) { double: real::polygamma(order as u32, x), }
    Igamma (a, x) { double: xsf::gammainc(a, x), }
    Igammac (a, x) { double: xsf::gammaincc(a, x), }
    GammaLogSlope (a, log_x) { double: gamma::log_slope(a, log_x), }
    I0 (x) { double: xsf::bessel_i0(x), }
    I0e (x) { double: xsf::bessel_i0e(x), }
    I1 (x) { double: xsf::bessel_i1(x), }
    I1e (x) { double: xsf::bessel_i1e(x), }

    // Activations
    Relu (x) { int: x.max(0), real: if x < T::zero() { T::zero() } else { x }, }
    LeakyRelu (x, slope) { real: if x > T::zero() { x } else { x * slope }, }
    Elu (x, alpha) { real: real::elu::<S, T>(x, alpha), }
    Sigmoid (x) { real: math::sigmoid::<S, T>(x), complex: complex::sigmoid(x), }
    Silu (x) { real: x / (T::one() + math::exp::<S, T>(-x)), }
    Softplus (x) { real: x.max(T::zero()) + real::softplus_excess::<S, T>(x), }
    LogSigmoid (x) { real: x.min(T::zero()) - real::softplus_excess::<S, T>(x), }
    Gelu (x) { real: math::gelu::<S, T>(x), }
    GeluTanh (x) { real: x * real::gelu_gate::<S, T>(x).0, }
    Relu6 (x) { real: math::clamp(x, T::zero(), T::of(6.0)), }
    Hardsigmoid (x) { real: real::hardsigmoid(x), }
    Hardswish (x) { real: real::hardsigmoid(x) * x, }
    Mish (x) { real: x * real::mish_gate::<S, T>(x).0, }

    // Derivatives in one pass, from the gradient `g` and the op's input `x` or output `y`.
    SquaredErrorBackward (g, a, b) { real: (g + g) * (a - b), }
    ClampMinBackward (g, y, bound) { real: if y > bound { g } else { T::zero() }, }
    ClampMaxBackward (g, y, bound) { real: if y < bound { g } else { T::zero() }, }
    LogAddExpBackward (g, a, b) { real: g * math::sigmoid::<S, T>(real::gap(a, b)), }
    ReluBackward (g, y) { real: if y <= T::zero() { T::zero() } else { g }, }
    LeakyReluBackward (g, x, slope) { real: if x > T::zero() { g } else { g * slope }, }
    EluBackward (g, x, alpha) { real: g * real::elu_slope::<S, T>(x, alpha), }
    TanhBackward (g, y) { real: g * (T::one() - y * y), complex: g * (1.0 - y * y), }
    SigmoidBackward (g, y) { real: g * y * (T::one() - y), complex: g * y * (1.0 - y), }
    SiluBackward (g, x) { real: g * real::silu_slope::<S, T>(x), }
    GeluBackward (g, x) { real: g * math::gelu_slope::<S, T>(x), }
    GeluTanhBackward (g, x) { real: g * gated_slope(x, real::gelu_gate::<S, T>(x)), }
    Relu6Backward (g, y) { real: if (y > T::zero()) & (y < T::of(6.0)) { g } else { T::zero() }, }
    HardsigmoidBackward (g, x) { real: if x.abs() < T::of(3.0) { g / T::of(6.0) } else { T::zero() }, }
    HardswishBackward (g, x) { real: real::hardswish_backward(g, x), }
    MishBackward (g, x) { real: g * gated_slope(x, real::mish_gate::<S, T>(x)), }

    // Integers and bits
    BitAnd (a, b) { int: a & b, }
    BitOr (a, b) { int: a | b, }
    BitXor (a, b) { int: a ^ b, }
    Shl (x, n) { int: if (0..64).contains(&n) { x << n } else { 0 }, }
    Shr (x, n) { int: x >> if (0..64).contains(&n) { n } else { 63 }, }
    Gcd (a, b) { int: integer::gcd(a, b), }
    Lcm (a, b) { int: integer::lcm(a, b), }

    // Comparison and choice
    Eq (a, b) { int: flag(a == b), real: flag(a == b), complex: flag(a == b), }
    Ne (a, b) { int: flag(a != b), real: flag(a != b), complex: flag(a != b), }
    Lt (a, b) { int: flag(a < b), real: flag(a < b), }
    Le (a, b) { int: flag(a <= b), real: flag(a <= b), }
    Gt (a, b) { int: flag(a > b), real: flag(a > b), }
    Ge (a, b) { int: flag(a >= b), real: flag(a >= b), }
    SignBit (x) { int: flag(x < 0), real: flag(x.is_sign_negative()), }
    Where (c, a, b) { int: pick(c, a, b), real: pick(c, a, b), complex: pick(c, a, b), }
}

fn has_nan<T: Real>(values: &[T]) -> bool {
    dispatch!(_S => values.iter().fold(false, |found, value| found | value.is_nan()))
}

#[inline(always)]
fn flag<T: Zero + One>(condition: bool) -> T {
    if condition { T::one() } else { T::zero() }
}

/// It is zero for NaN too.
#[inline(always)]
pub(crate) fn sign<T: Real>(x: T) -> T {
    flag::<T>(x > T::zero()) - flag(x < T::zero())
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
