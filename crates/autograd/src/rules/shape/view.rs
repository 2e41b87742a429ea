//! The rules of views, and of writing into a slice.

use tapegrad_tensor::seam::core::{Sizes, inverse_order};
use tapegrad_tensor::seam::{Primitive, Spans, UnfoldBackward, View, apply, order};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::{Gradient, Places, Rule};

pub(crate) fn rule<'a>(rule: Rule<'a>, view: &View) -> Rule<'a> {
    let shape = Sizes::from_slice(rule.inputs[0].shape());
    match view.clone() {
        View::Reshape(_) => rule.input(0, [], move |g, []| g.reshape(&shape)),
        View::Expand(_) => rule.input(0, [], move |g, []| g.sum_to_size(&shape)),
        View::Permute(dims) => {
            let inverse = inverse_order(&dims);
            rule.input(0, [], move |g, []| g.permute(&inverse))
        }
        View::Slice(spans) => {
            let order = order(&rule.inputs[0]);
            rule.input(0, [], move |values, []| {
                let places = Places::Slice { spans: spans.clone(), order: order.clone() };
                Ok(Gradient::partial(shape.clone(), places, values))
            })
        }
        View::Unfold { dim, step, .. } => {
            let len = shape[dim];
            rule.input(0, [], move |g, []| {
                apply("unfold_backward", Primitive::UnfoldBackward(UnfoldBackward { dim, len, step }), [g])
            })
        }
        View::Diagonal => rule.input(0, [], |g, []| g.diag_embed()),
    }
}

pub(crate) fn unfold_backward(rule: Rule<'_>, dim: usize, step: usize) -> Rule<'_> {
    let size = *rule.inputs[0].shape().last().expect("the last dimension runs along the windows");
    rule.input(0, [], move |g, []| apply("unfold", Primitive::View(View::Unfold { dim, size, step }), [g]))
}

/// Both gradients cost only the slice, if nothing else holds `g`.
pub(crate) fn assign<'a>(rule: Rule<'a>, spans: &Spans) -> Rule<'a> {
    let spans = spans.clone();
    rule.jointly(&[], move |step, _| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let written = slice(&g, &spans)?.copy()?;
        if step.wants(0) {
            let zeros = written.zeros_like()?;
            step.give(0, apply("set", Primitive::Assign(spans.clone()), [g, zeros])?);
        }
        step.give(1, written);
        Ok(())
    })
}

pub(crate) fn slice(tensor: &Tensor, spans: &Spans) -> Result<Tensor> {
    apply("at", Primitive::View(View::Slice(spans.clone())), [tensor.clone()])
}
