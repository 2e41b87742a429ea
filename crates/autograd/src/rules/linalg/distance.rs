//! The rules of the distances between all pairs of rows.

use tapegrad_tensor::seam::{DistanceOp, Primitive, apply};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

// The inputs.
const A: usize = 0;
const B: usize = 1;

pub(crate) fn rule(rule: Rule<'_>, op: DistanceOp) -> Rule<'_> {
    let DistanceOp::Forward(metric) = op else { return rule.composite() };
    let backward = move |inputs| apply("cdist_backward", Primitive::Distance(DistanceOp::Backward(metric)), inputs);
    let kept = [Out(0), In(A), In(B)];
    let rule = rule.input(A, kept, move |g, [y, a, b]| backward([g, y.clone(), a.clone(), b.clone()]));
    rule.input(B, kept, move |g, [y, a, b]| {
        backward([g.matrix_transpose()?, y.matrix_transpose()?, b.clone(), a.clone()])
    })
}
