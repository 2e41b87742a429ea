//! Rust's operators. Each is the method of the same meaning, and panics with that method's error.

use std::ops;

use tapegrad_cpu::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place};
use crate::{AsTensor, Result, Tensor};

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! binary {
    ($($op:ident: $trait:ident $method:ident, $assign_trait:ident $assign_method:ident;)*) => {$(
        impl<R: AsTensor> ops::$trait<R> for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                or_panic(elementwise(Op::$op, [self, or_panic(other.to_tensor())]))
            }
        }

        impl<R: AsTensor> ops::$trait<R> for &Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: R) -> Tensor {
                ops::$trait::$method(self.clone(), other)
            }
        }

        impl<R: AsTensor> ops::$assign_trait<R> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                or_panic(elementwise_in_place(Op::$op, self, &[or_panic(other.to_tensor())]))
            }
        }

        // With a third type of number on the left, `(2.0 * &x).tanh()` would no longer be inferred.
        binary!(@number $trait $method: f64, Tensor; f64, &Tensor; i64, Tensor; i64, &Tensor);
    )*};
    (@number $trait:ident $method:ident: $($left:ty, $right:ty);*) => {$(
        impl ops::$trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                ops::$trait::$method(or_panic(self.to_tensor()), other)
            }
        }
    )*};
}

binary! {
    Add: Add add, AddAssign add_assign;
    Sub: Sub sub, SubAssign sub_assign;
    Mul: Mul mul, MulAssign mul_assign;
    Div: Div div, DivAssign div_assign;
    Remainder: Rem rem, RemAssign rem_assign;
    BitAnd: BitAnd bitand, BitAndAssign bitand_assign;
    BitOr: BitOr bitor, BitOrAssign bitor_assign;
    BitXor: BitXor bitxor, BitXorAssign bitxor_assign;
    Shl: Shl shl, ShlAssign shl_assign;
    Shr: Shr shr, ShrAssign shr_assign;
}

macro_rules! unary {
    ($($trait:ident $method:ident: |$x:ident| $result:expr;)*) => {$(
        impl ops::$trait for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                let $x = self;
                or_panic($result)
            }
        }

        impl ops::$trait for &Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                ops::$trait::$method(self.clone())
            }
        }
    )*};
}

unary! {
    Neg neg: |x| elementwise(Op::Neg, [x]);
    Not not: |x| x.bitwise_not();
}
