//! The public faces of the element-wise primitives. Operands broadcast, and dtypes promote, as in PyTorch.

use tapegrad_cpu::elementwise::Op;

use super::promotion::{elementwise, elementwise_in_place};
use crate::{AsTensor, Result, Tensor};

/// Declares each op's method and its in-place form.
macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident, $in_place:ident = $op:ident($($operand:ident),*);)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            #[allow(clippy::should_implement_trait, reason = "the operators panic; these return errors")]
            pub fn $name(&self, $($operand: impl AsTensor),*) -> Result<Tensor> {
                elementwise(Op::$op, [self.clone(), $($operand.to_tensor()?),*])
            }

            #[doc = super::in_place::in_place_doc!($name)]
            #[track_caller]
            pub fn $in_place(&mut self, $($operand: impl AsTensor),*) -> Result<()> {
                elementwise_in_place(Op::$op, self, &[$($operand.to_tensor()?),*])
            }
        )*}
    };
}

methods! {
    /// `-x`.
    #[doc(alias("negative"))]
    neg, neg_ = Neg();
    /// The absolute value.
    abs, abs_ = Abs();
    /// -1, 0 or 1. NaN gives 0.
    sign, sign_ = Sign();
    /// The square root.
    sqrt, sqrt_ = Sqrt();
    /// `e` to the power of each element.
    exp, exp_ = Exp();
    /// The natural logarithm.
    log, log_ = Log();
    /// The hyperbolic tangent.
    tanh, tanh_ = Tanh();
    /// `max(x, 0)`. Its derivative at 0 is 0.
    relu, relu_ = Relu();

    /// `self + other`. For booleans it is their logical or.
    #[doc(alias("broadcast_add"))]
    add, add_ = Add(other);
    /// `self - other`.
    #[doc(alias("subtract", "broadcast_sub"))]
    sub, sub_ = Sub(other);
    /// `self * other`. For booleans it is their logical and.
    #[doc(alias("multiply", "broadcast_mul"))]
    mul, mul_ = Mul(other);
    /// `self / other`. Integers are divided as floats.
    #[doc(alias("divide", "true_divide", "broadcast_div"))]
    div, div_ = Div(other);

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
    /// The complex conjugate. A real tensor is its own.
    #[track_caller]
    pub fn conj(&self) -> Result<Tensor> {
        if self.is_complex() { elementwise(Op::Conj, [self.clone()]) } else { Ok(self.clone()) }
    }

    /// `x * x`.
    #[doc(alias("sqr"))]
    #[track_caller]
    pub fn square(&self) -> Result<Tensor> {
        self.mul(self)
    }

    /// `if_true` where this boolean tensor is true, and `if_false` elsewhere: `torch.where(self, ..)`.
    #[doc(alias("where"))]
    #[track_caller]
    pub fn where_cond(&self, if_true: impl AsTensor, if_false: impl AsTensor) -> Result<Tensor> {
        elementwise(Op::Where, [self.clone(), if_true.to_tensor()?, if_false.to_tensor()?])
    }

    /// `value`, converted to this tensor's dtype, where `mask` is true, and this tensor elsewhere.
    #[track_caller]
    pub fn masked_fill(&self, mask: impl AsTensor, value: impl AsTensor) -> Result<Tensor> {
        mask.to_tensor()?.where_cond(value.to_tensor()?.to(self.dtype())?, self)
    }
}

super::in_place::in_place! {
    square_ = square();
    masked_fill_ = masked_fill(mask: impl AsTensor, value: impl AsTensor);
}
