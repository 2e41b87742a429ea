//! The derivatives of the element-wise ops, one line each.

use tapegrad_tensor::seam::elementwise;
use tapegrad_tensor::seam::kernels::Sizes;
use tapegrad_tensor::seam::kernels::elementwise::Op;
use tapegrad_tensor::{DType, Result, Tensor};

use crate::tape::{Kept, Rule};

/// Multiplies `g` by the derivative with respect to one operand. That serves backward and forward mode alike.
pub(crate) struct Partial {
    pub(crate) kept: &'static [Kept],
    pub(crate) times: fn(Tensor, &[Tensor]) -> Result<Tensor>,
}

/// A [`Partial`] that keeps what its closure names: the operands `a` (or `x`), `b` and `c`, and the output `y`.
macro_rules! d {
    (|$g:ident $(, $name:ident)*| $product:expr) => {
        Some(Partial {
            kept: &[$(d!(@kept $name)),*],
            times: |$g, kept| {
                let [$($name),*] = kept else { unreachable!("as many as were kept") };
                $product
            },
        })
    };
    (@kept x) => { Kept::In(0) };
    (@kept a) => { Kept::In(0) };
    (@kept b) => { Kept::In(1) };
    (@kept c) => { Kept::In(2) };
    (@kept y) => { Kept::Out(0) };
}

const ZERO: Option<Partial> = d!(|g| g.zeros_like());
const ONE: Option<Partial> = d!(|g| Ok(g));

/// The partial derivative for each operand: `None` for one that has none, and no list if the result is discrete.
pub(crate) fn partials(op: Op) -> &'static [Option<Partial>] {
    use Op::*;
    match op {
        Neg => &[d!(|g| elementwise(Neg, [g]))],
        Conj => &[d!(|g| g.conj())],
        Abs => &[d!(|g, x| g.mul(x.sign()?))],
        Sign => &[ZERO],
        Sqrt => &[d!(|g, y| g.div(y.mul(2)?))],
        Exp => &[d!(|g, y| g.mul(y))],
        Log => &[d!(|g, x| g.div(x))],
        Tanh => &[d!(|g, y| elementwise(TanhBackward, [g, y.clone()]))],
        Relu => &[d!(|g, y| elementwise(ReluBackward, [g, y.clone()]))],

        Add => &[ONE, ONE],
        Sub => &[ONE, d!(|g| g.neg())],
        Mul => &[d!(|g, b| g.mul(b)), d!(|g, a| g.mul(a))],
        Div => &[d!(|g, b| g.div(b)), d!(|g, b, y| g.mul(y.div(b)?)?.neg())],

        Eq | Ne | Lt | Le | Gt | Ge => &[],

        Where => &[None, d!(|g, a| a.where_cond(g, 0)), d!(|g, a| a.where_cond(0, g))],

        ReluBackward => &[d!(|g, b| elementwise(ReluBackward, [g, b.clone()])), ZERO],
        TanhBackward => {
            &[d!(|g, b| elementwise(TanhBackward, [g, b.clone()])), d!(|g, a, b| g.mul(a)?.mul(b)?.mul(-2))]
        }
    }
}

pub(super) fn rule(mut rule: Rule<'_>, op: Op, dtype: DType) -> Rule<'_> {
    if partials(op).is_empty() {
        return rule.constant();
    }
    for (index, partial) in partials(op).iter().enumerate() {
        if let Some(Partial { kept, times }) = partial.as_ref().filter(|_| rule.tracks(index)) {
            let shape = Sizes::from_slice(rule.inputs[index].shape());
            rule = rule.input_keeping(index, kept, move |g, kept| {
                let grad = if dtype.is_complex() { times(g.conj()?, kept)?.conj()? } else { times(g, kept)? };
                if *grad.shape() == *shape { Ok(grad) } else { grad.sum_to_size(&shape) }
            });
        }
    }
    rule
}
