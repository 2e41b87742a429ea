//! The rule of the triangular solve.

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::core::ops::triangular::Triangle;

use super::matmul::Factor;
use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

/// From `a x = b`: the gradient of `b` solves the adjoint system, and that of `a` is minus it times the adjoint of `x`.
pub(crate) fn rule(rule: Rule<'_>, Triangle { upper, unit }: Triangle) -> Rule<'_> {
    let (matrix, sides) = (Factor::of(&rule.inputs[0], false), Sizes::from_slice(rule.inputs[1].shape()));
    rule.jointly(&[In(0), Out(0)], move |step, kept| {
        let (Some(g), [a, x]) = (step.grad(0), kept) else { return Ok(()) };
        let g = a.adjoint()?.solve_triangular_with(g, !upper, |o| o.unitriangular(unit))?;
        if step.wants(0) {
            let (full, skipped) = (matrix.product([g.neg()?, x.conj()?], [false, true])?, i64::from(unit));
            let read =
                if upper { full.triu_with(|o| o.diagonal(skipped)) } else { full.tril_with(|o| o.diagonal(-skipped)) };
            step.give(0, read?);
        }
        if step.wants(1) {
            step.give(1, g.sum_to_size(&sides)?);
        }
        Ok(())
    })
}
