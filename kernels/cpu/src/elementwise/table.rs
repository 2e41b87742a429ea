//! The element-wise ops: for each, its name, its dtype rule and its scalar function.
//!
//! A function is given for each kind of number that the op accepts. `int` sees an `i64`, and booleans as 0 and
//! 1. `real` sees a `T` that is `f32` or `f64`, and is vectorised for the instruction set `S` if it has no calls.

use num_complex::Complex64;
use num_traits::{One, Zero};

use super::Rule;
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
            $(int: $int:expr,)? $(real: $real:expr,)? $(complex: $complex:expr,)?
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
                    $(Op::$op => [table!(@has $($int)?), table!(@has $($real)?), table!(@has $($complex)?)],)*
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
                    $($(Op::$op => table!(@loop arguments, out, $parameters, $int),)?)*
                    _ => unreachable!("{op:?} does not accept integers"),
                }
            }
        }

        impl Scalar for Complex64 {
            fn apply(op: Op, arguments: &[&[Self]], out: &mut [Self]) {
                match op {
                    $($(Op::$op => table!(@loop arguments, out, $parameters, $complex),)?)*
                    _ => unreachable!("{op:?} does not accept complex numbers"),
                }
            }
        }

        impl<T: Real> Scalar for T {
            fn apply(op: Op, arguments: &[&[T]], out: &mut [T]) {
                match op {
                    $($(Op::$op => dispatch!(S => table!(@loop arguments, out, $parameters, $real)),)?)*
                    _ => unreachable!("{op:?} does not accept floats"),
                }
            }
        }
    };
    (@count ($($parameter:ident),*)) => { [$(stringify!($parameter)),*].len() };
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
    Neg "neg" Numeric (x) { int: x.wrapping_neg(), real: -x, complex: -x, }
    Conj "conj" Same (x) { complex: x.conj(), }
    Abs "abs" Numeric (x) { int: x.wrapping_abs(), real: x.abs(), }
    Sign "sign" Same (x) { int: x.signum(), real: flag::<T>(x > T::zero()) - flag(x < T::zero()), }
    Sqrt "sqrt" Float (x) { real: x.sqrt(), complex: x.sqrt(), }
    Exp "exp" Float (x) { real: math::exp::<S, T>(x), complex: x.exp(), }
    Log "log" Float (x) { real: math::log::<S, T>(x), complex: x.ln(), }
    Tanh "tanh" Float (x) { real: math::tanh::<S, T>(x), complex: x.tanh(), }
    Relu "relu" Numeric (x) { int: x.max(0), real: if x < T::zero() { T::zero() } else { x }, }

    Add "add" Same (a, b) { int: a.wrapping_add(b), real: a + b, complex: a + b, }
    Sub "sub" Numeric (a, b) { int: a.wrapping_sub(b), real: a - b, complex: a - b, }
    Mul "mul" Same (a, b) { int: a.wrapping_mul(b), real: a * b, complex: a * b, }
    Div "div" Float (a, b) { real: a / b, complex: a.fdiv(b), }

    Eq "eq" Test (a, b) { int: flag(a == b), real: flag(a == b), complex: flag(a == b), }
    Ne "ne" Test (a, b) { int: flag(a != b), real: flag(a != b), complex: flag(a != b), }
    Lt "lt" Test (a, b) { int: flag(a < b), real: flag(a < b), }
    Le "le" Test (a, b) { int: flag(a <= b), real: flag(a <= b), }
    Gt "gt" Test (a, b) { int: flag(a > b), real: flag(a > b), }
    Ge "ge" Test (a, b) { int: flag(a >= b), real: flag(a >= b), }

    Where "where" Select (c, a, b) { int: pick(c, a, b), real: pick(c, a, b), complex: pick(c, a, b), }

    // Derivatives in one pass, from the gradient `g` and the op's output `y`.
    ReluBackward "relu_backward" Same (g, y) { real: if y <= T::zero() { T::zero() } else { g }, }
    TanhBackward "tanh_backward" Same (g, y) { real: g * (T::one() - y * y), complex: g * (1.0 - y * y), }
}

impl Op {
    /// Whether a zero in the last operand is an error for integers.
    pub fn divides(self) -> bool {
        matches!(self.name(), "floor_divide" | "remainder" | "fmod")
    }
}

#[inline(always)]
fn flag<T: Zero + One>(condition: bool) -> T {
    if condition { T::one() } else { T::zero() }
}

#[inline(always)]
fn pick<T: Zero>(condition: T, a: T, b: T) -> T {
    if condition.is_zero() { b } else { a }
}
