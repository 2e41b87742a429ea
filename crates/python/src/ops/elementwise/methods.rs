//! Element-wise ops that take nothing but their operands.

use crate::ops::prelude::*;

/// A table in which each name is bound to the Rust method of that name, with one operand or two.
macro_rules! plain {
    ($($homes:tt { unary: $($unary:ident)*; binary: $($binary:ident)*; })*) => {
        bindings! {$(
            $homes {
                $($unary(input: Tensor) => input.$unary();)*
                $($binary(input: Operand, other: Operand) => input.$binary(other);)*
            }
        )*}
    };
}

plain! {
    [Top, Method, InPlace] {
        unary: neg abs sign sgn floor ceil trunc frac reciprocal square sqrt rsqrt exp log log2 log10 deg2rad rad2deg
            sin cos tan asin acos atan sinh cosh asinh acosh atanh lgamma bitwise_not logical_not;
        binary: mul floor_divide remainder fmod copysign hypot atan2 nextafter ldexp igamma igammac gcd lcm
            eq ne lt le gt ge logical_and logical_or logical_xor
            bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift;
    }
    [Top, Method, InPlace, Special] {
        unary: exp2 expm1 log1p erf erfc erfinv digamma i0 sinc;
        binary: xlogy;
    }
    [Top, Method, InPlace, Functional] {
        unary: tanh sigmoid;
        binary: ;
    }
    [Top, Method] {
        unary: positive conj angle signbit isnan isinf isposinf isneginf isfinite isreal;
        binary: maximum minimum fmax fmin logaddexp logaddexp2 equal;
    }
    [Top, Property] {
        unary: real imag;
        binary: ;
    }
    [Special] {
        unary: erfcx entr ndtr ndtri log_ndtr i0e i1 i1e;
        binary: xlog1py;
    }
    [Functional] {
        unary: logsigmoid softsign tanhshrink;
        binary: ;
    }
}
