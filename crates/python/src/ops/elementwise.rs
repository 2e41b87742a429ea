//! Element-wise ops.

use super::prelude::*;

bindings! {
    [Top, Method, InPlace] {
        neg(input: Tensor) => input.neg();
        abs(input: Tensor) => input.abs();
        exp(input: Tensor) => input.exp();
        mul(input: Operand, other: Operand) => input.mul(other);
    }
    [Method] {
        __neg__(input: Tensor) => input.neg();
        __add__(input: Tensor, other: Operand) => input.add(other);
        __radd__(input: Tensor, other: Operand) => other.add(input);
        __iadd__(input: Mut, other: Operand) => input.update(|x| x.add_(other));
        __sub__(input: Tensor, other: Operand) => input.sub(other);
        __mul__(input: Tensor, other: Operand) => input.mul(other);
        __rmul__(input: Tensor, other: Operand) => other.mul(input);
    }
}
