//! The rule of the LSTM's recurrence.

use tapegrad_tensor::seam::{Inputs, Primitive, apply_many};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

pub(crate) fn rule(rule: Rule<'_>) -> Rule<'_> {
    rule.jointly(&[Out(2), Out(1), In(2), In(3), Out(0), In(1)], |step, kept| {
        let (weight, hidden, h0) = (&kept[3], &kept[4], &kept[5]);
        let grads = [0, 1, 2].map(|output| step.grad(output));
        let primitive = Primitive::LstmBackward { given: grads.each_ref().map(Option::is_some) };
        let inputs: Inputs = kept[..4].iter().cloned().chain(grads.into_iter().flatten()).collect();
        let [gates, c0] = apply_many("lstm_backward", primitive, inputs)?;
        let first = gates.select(0, 0)?;
        if step.wants(1) {
            step.give(1, first.matmul(weight)?);
        }
        if step.wants(3) {
            let (later, before) = (gates.slice(0, 1..)?.flatten(0, 1)?, hidden.slice(0, ..-1)?.flatten(0, 1)?);
            step.give(3, later.t()?.matmul(before)?.add(first.t()?.matmul(h0)?)?);
        }
        step.give(0, gates);
        step.give(2, c0);
        Ok(())
    })
}
