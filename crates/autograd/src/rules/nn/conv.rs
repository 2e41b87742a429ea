//! The rule of convolution: each operand's gradient is the convolution's part that the operand was.

use std::sync::Arc;

use tapegrad_tensor::seam::{Axes, Conv, Primitive, apply, order};

use crate::tape::Kept::In;
use crate::tape::Rule;

// The inputs.
const BIAS: usize = 2;

pub(crate) fn rule<'a>(rule: Rule<'a>, conv: &Conv) -> Rule<'a> {
    let all_but_channels = Axes::of((0..conv.shape.len()).filter(|&dim| dim != 1));
    let mut rule = rule.input(BIAS, [], move |g, []| g.sum(all_but_channels));
    for (index, result) in conv.result.operands().into_iter().enumerate() {
        let shape = rule.inputs[index].shape().into();
        let order = order(&rule.inputs[index]);
        let adjoint = Primitive::Conv(Arc::new(Conv { result, shape, order, geometry: conv.geometry.clone() }));
        let gradient_first = result.operands()[0] == conv.result;
        rule = rule.input(index, [In(1 - index)], move |g, [other]| {
            apply("conv", adjoint.clone(), if gradient_first { [g, other.clone()] } else { [other.clone(), g] })
        });
    }
    rule
}
