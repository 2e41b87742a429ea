//! Python's operators.

use crate::ops::prelude::*;

macro_rules! operators {
    (
        unary: $($unary:ident = $of_one:ident),*;
        comparisons: $($comparison:ident = $compare:ident),*;
        $($forward:ident $reflected:ident $assigning:ident = $method:ident $in_place:ident;)*
    ) => {
        bindings! {
            [Method] {
                $($unary(input: Tensor) => input.$of_one();)*
                $($comparison(input: Tensor, other: Operand) => input.$compare(other);)*
                $(
                    $forward(input: Tensor, other: Operand) => input.$method(other);
                    $reflected(input: Operand, other: Operand) => other.$method(input);
                    $assigning(input: Mut, other: Operand) => input.update(|x| x.$in_place(other));
                )*
            }
        }
    };
}

operators! {
    unary: __neg__ = neg, __pos__ = positive, __abs__ = abs, __invert__ = bitwise_not;
    comparisons: __eq__ = eq, __ne__ = ne, __lt__ = lt, __le__ = le, __gt__ = gt, __ge__ = ge;
    __add__ __radd__ __iadd__ = add add_;
    __sub__ __rsub__ __isub__ = sub sub_;
    __mul__ __rmul__ __imul__ = mul mul_;
    __truediv__ __rtruediv__ __itruediv__ = div div_;
    __floordiv__ __rfloordiv__ __ifloordiv__ = floor_divide floor_divide_;
    __mod__ __rmod__ __imod__ = remainder remainder_;
    __pow__ __rpow__ __ipow__ = pow pow_;
    __and__ __rand__ __iand__ = bitwise_and bitwise_and_;
    __or__ __ror__ __ior__ = bitwise_or bitwise_or_;
    __xor__ __rxor__ __ixor__ = bitwise_xor bitwise_xor_;
    __lshift__ __rlshift__ __ilshift__ = bitwise_left_shift bitwise_left_shift_;
    __rshift__ __rrshift__ __irshift__ = bitwise_right_shift bitwise_right_shift_;
}
