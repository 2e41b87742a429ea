//! The rule of attention.

use tapegrad_tensor::seam::core::ops::attention::Attention;
use tapegrad_tensor::seam::{Call, Inputs, Primitive};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>, attention: Attention) -> Rule<'_> {
    let kept = &[Out(0), Out(1), In(0), In(1), In(2), In(3)][..2 + rule.inputs.len()];
    rule.jointly(kept, move |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let mut inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        let primitive = Primitive::AttentionBackward { attention, for_mask: step.wants(3) };
        let grads = Call::new("attention_backward", &primitive).run(&mut inputs)?;
        grads.into_iter().enumerate().for_each(|(index, grad)| step.give(index, grad));
        Ok(())
    })
}
