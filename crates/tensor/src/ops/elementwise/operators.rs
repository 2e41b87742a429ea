//! Rust's operators. Each is the method of the same meaning, and panics with that method's error.

use std::ops;

use tapegrad_core::ops::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place};
use crate::{AsTensor, AsTree, Result, Tensor, Tree};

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

        binary!(@tree $op $trait $method: [R: AsTree] Tree, R; [R: AsTree] &Tree, R);
        binary!(@tree $op $trait $method: [] f64, Tree; [] f64, &Tree; [] i64, Tree; [] i64, &Tree);

        impl<R: AsTree> ops::$assign_trait<R> for Tree {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                let writes = self.begin_writes();
                or_panic(self.store(Op::$op.name(), writes, ops::$trait::$method(&*self, other)))
            }
        }

        // With a third type of number on the left, `(2.0 * &x).tanh()` would no longer be inferred.
        binary!(@number $trait $method: f64, Tensor; f64, &Tensor; i64, Tensor; i64, &Tensor);
    )*};
    (@tree $op:ident $trait:ident $method:ident: $([$($generics:tt)*] $left:ty, $right:ty);*) => {$(
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Tree;

            #[track_caller]
            fn $method(self, other: $right) -> Tree {
                let left = or_panic(self.to_tree());
                let right = or_panic(other.to_tree());
                let op = |pair: &[Tensor]| elementwise(Op::$op, [pair[0].clone(), pair[1].clone()]);
                or_panic(left.lift(Op::$op.name(), vec![right], &op))
            }
        }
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
    (@borrowed $trait:ident $method:ident: $($type:ty),*) => {$(
        impl ops::$trait for &$type {
            type Output = $type;

            #[track_caller]
            fn $method(self) -> $type {
                ops::$trait::$method(self.clone())
            }
        }
    )*};
    ($($trait:ident $method:ident: |$x:ident| $result:expr;)*) => {$(
        impl ops::$trait for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self) -> Tensor {
                let $x = self;
                or_panic($result)
            }
        }

        impl ops::$trait for Tree {
            type Output = Tree;

            #[track_caller]
            fn $method(self) -> Tree {
                let op = |$x: Tensor| $result;
                or_panic(self.lift(stringify!($method), Vec::new(), &|leaves| op(leaves[0].clone())))
            }
        }

        unary!(@borrowed $trait $method: Tensor, Tree);
    )*};
}

unary! {
    Neg neg: |x| elementwise(Op::Neg, [x]);
    Not not: |x| x.bitwise_not();
}
