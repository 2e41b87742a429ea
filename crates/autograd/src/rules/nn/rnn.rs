//! The rule of the recurrence of an LSTM or a GRU.

use tapegrad_tensor::seam::core::ops::rnn::Cell;
use tapegrad_tensor::seam::{Inputs, Primitive, RnnOp, apply_many};

use crate::tape::Kept::{In, Out};
use crate::tape::Rule;

// The inputs.
const GATES: usize = 0;
const H0: usize = 1;
const C0: usize = 2;
const WEIGHT: usize = 3;

// The outputs.
const HIDDEN: usize = 0;
const CELLS: usize = 1;
const ACTIVATED: usize = 2;

pub(crate) fn rule(rule: Rule<'_>, op: RnnOp) -> Rule<'_> {
    match op {
        RnnOp::Forward(cell) => forward(rule, cell),
        RnnOp::Backward { .. } => rule.composite(),
    }
}

fn forward(rule: Rule<'_>, cell: Cell) -> Rule<'_> {
    rule.jointly(&[Out(ACTIVATED), Out(CELLS), In(C0), In(WEIGHT), Out(HIDDEN), In(H0)], move |step, kept| {
        let [activated, cells, c0, weight, hidden, h0] = kept else { unreachable!("six tensors were kept") };
        let grads = [HIDDEN, CELLS, ACTIVATED].map(|output| step.grad(output));
        let primitive = Primitive::Rnn(RnnOp::Backward { cell, given: grads.each_ref().map(Option::is_some) });
        let inputs: Inputs =
            [activated, cells, c0, weight].into_iter().cloned().chain(grads.into_iter().flatten()).collect();
        let [for_gates, for_c0] = apply_many("rnn_backward", primitive, inputs)?;
        let for_recurrent_gates = for_gates.narrow(2, 0, weight.size(0)?)?;
        let for_first_gates = for_recurrent_gates.select(0, 0)?;
        if step.wants(H0) {
            step.give(H0, for_first_gates.matmul(weight)?);
        }
        if step.wants(WEIGHT) {
            // The weight turns the hidden state of each step into gates of the next.
            let for_later_gates = for_recurrent_gates.slice(0, 1..)?.flatten(0, 1)?;
            let earlier_hidden = hidden.slice(0, ..-1)?.flatten(0, 1)?;
            let from_later_steps = for_later_gates.t()?.matmul(earlier_hidden)?;
            step.give(WEIGHT, from_later_steps.add(for_first_gates.t()?.matmul(h0)?)?);
        }
        step.give(GATES, for_gates);
        step.give(C0, for_c0);
        Ok(())
    })
}
