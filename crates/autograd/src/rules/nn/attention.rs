//! The rule of attention.

use tapegrad_tensor::seam::core::ops::attention::Attention;
use tapegrad_tensor::seam::{AttentionOp, Call, Inputs, Primitive};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

// The inputs.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const MASK: usize = 3;

// The outputs.
const Y: usize = 0;
const STATISTICS: usize = 1;

pub(crate) fn rule(rule: Rule<'_>, op: AttentionOp) -> Rule<'_> {
    match op {
        AttentionOp::Forward(attention) => forward(rule, attention),
        AttentionOp::Backward { .. } => rule.composite(),
    }
}

fn forward(rule: Rule<'_>, attention: Attention) -> Rule<'_> {
    let with_mask = [Out(Y), Out(STATISTICS), In(QUERY), In(KEY), In(VALUE), In(MASK)];
    let [without_mask @ .., _] = &with_mask;
    let kept: &[_] = if rule.inputs.len() > MASK { &with_mask } else { without_mask };
    rule.jointly(kept, move |step, kept| {
        let Some(g) = step.grad(0) else { return Ok(()) };
        let mut inputs: Inputs = [g].into_iter().chain(kept.iter().cloned()).collect();
        let primitive = Primitive::Attention(AttentionOp::Backward { attention, for_mask: step.wants(MASK) });
        let grads = Call::new("attention_backward", &primitive).run(&mut inputs)?;
        grads.into_iter().enumerate().for_each(|(index, grad)| step.give(index, grad));
        Ok(())
    })
}
