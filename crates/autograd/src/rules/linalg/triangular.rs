//! The rules of triangles and triangular systems.

use tapegrad_tensor::seam::core::Sizes;
use tapegrad_tensor::seam::core::ops::triangular::Triangle;
use tapegrad_tensor::seam::{Primitive, TriangularOp, apply};

use super::matmul::Factor;
use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

// The inputs of a system.
const A: usize = 0;
const B: usize = 1;

pub(crate) fn rule(rule: Rule<'_>, op: TriangularOp) -> Rule<'_> {
    match op {
        TriangularOp::Keep { .. } => rule.input(0, [], move |g, []| apply("backward", Primitive::Triangular(op), [g])),
        TriangularOp::Solve(triangle) => solve(rule, triangle),
    }
}

/// From `a x = b`: the gradient of `b` solves the adjoint system, and that of `a` is minus it times the adjoint of `x`.
fn solve(rule: Rule<'_>, Triangle { upper, unit }: Triangle) -> Rule<'_> {
    let matrix = Factor::of(&rule.inputs[A], false);
    let b_shape = Sizes::from_slice(rule.inputs[B].shape());
    rule.jointly(&[In(A), Out(0)], move |step, kept| {
        let [a, x] = kept else { unreachable!("two tensors were kept") };
        let Some(g) = step.grad(0) else { return Ok(()) };
        let g = a.adjoint()?.solve_triangular_with(g, !upper, |o| o.unitriangular(unit))?;
        if step.wants(A) {
            let full = matrix.product([g.neg()?, x.conj()?], [false, true])?;
            let skipped = i64::from(unit);
            let read =
                if upper { full.triu_with(|o| o.diagonal(skipped)) } else { full.tril_with(|o| o.diagonal(-skipped)) };
            step.give(A, read?);
        }
        if step.wants(B) {
            step.give(B, g.sum_to_size(&b_shape)?);
        }
        Ok(())
    })
}
