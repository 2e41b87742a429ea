//! The recurrence and its backward pass, written in simpler ops.

use tapegrad_core::ops::rnn::{Cell, given_gradients};

use crate::primitive::{Outputs, RnnOp, list};
use crate::{Result, Tensor};

/// The composite forms of [`RnnOp`].
pub(crate) fn composite(op: &RnnOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(match (op, inputs) {
        (&RnnOp::Forward(cell), [gates, h0, c0, weight]) => {
            list(forward(cell, gates, [h0.clone(), c0.clone()], weight, None)?)
        }
        (&RnnOp::Backward { cell, given }, [gates, cells, c0, weight, grads @ ..]) => {
            list(backward(cell, [gates, cells, c0, weight], given_gradients(given, grads))?)
        }
        _ => unreachable!("{op:?} has other inputs"),
    })
}

/// Unlike the kernel, it can also project the hidden state.
#[track_caller]
pub(super) fn forward(
    cell: Cell,
    gates: &Tensor,
    [mut h, mut c]: [Tensor; 2],
    weight: &Tensor,
    projection: Option<&Tensor>,
) -> Result<[Tensor; 3]> {
    let mut hs = Vec::new();
    let mut cs = Vec::new();
    let mut all_activated = Vec::new();
    for from_input in gates.unbind(0)? {
        let from_state = h.linear(weight)?;
        let activated = match cell {
            Cell::Lstm => {
                let [i, f, g, o] = split(&from_input.add(from_state)?)?;
                let [i, f, g, o] = [i.sigmoid()?, f.sigmoid()?, g.tanh()?, o.sigmoid()?];
                c = f.mul(c)?.add(i.mul(&g)?)?;
                h = o.mul(c.tanh()?)?;
                [i, f, g, o]
            }
            Cell::Gru => {
                let [reset, update, held, new] = split(&from_input)?;
                let [reset_h, update_h, held_h] = split(&from_state)?;
                let reset = reset.add(reset_h)?.sigmoid()?;
                let update = update.add(update_h)?.sigmoid()?;
                let held = held.add(held_h)?;
                let new = new.addcmul(&reset, &held)?.tanh()?;
                c = new.addcmul(&update, c.sub(&new)?)?;
                h = c.clone();
                [reset, update, held, new]
            }
        };
        if let Some(projection) = projection {
            h = h.linear(projection)?;
        }
        hs.push(h.clone());
        cs.push(c.clone());
        all_activated.push(Tensor::cat(activated, 1)?);
    }
    Ok([Tensor::stack(hs, 0)?, Tensor::stack(cs, 0)?, Tensor::stack(all_activated, 0)?])
}

/// `grads` are the gradients of the forward pass's three results.
fn backward(cell: Cell, [gates, cells, c0, weight]: [&Tensor; 4], grads: [Option<&Tensor>; 3]) -> Result<[Tensor; 2]> {
    let mut dh = c0.zeros_like()?;
    let mut dc = c0.zeros_like()?;
    let mut all_grad_gates = Vec::new();
    for step in (0..gates.shape()[0]).rev() {
        let [h_grad, c_grad, activated_grad] = grads.map(|grad| grad.map(|grad| grad.select(0, step)).transpose());
        let activated_grads: Option<[Tensor; 4]> = activated_grad?.as_ref().map(split).transpose()?;
        // The gradient of an activated gate, given the part of it that comes through the states.
        let of_gate = |gate: usize, part: Tensor| plus(part, activated_grads.as_ref().map(|grads| grads[gate].clone()));
        let activated = split(&gates.select(0, step)?)?;
        let previous_c = if step == 0 { c0.clone() } else { cells.select(0, step - 1)? };
        dh = plus(dh, h_grad?)?;
        dc = plus(dc, c_grad?)?;
        let grad_gates = match cell {
            Cell::Lstm => {
                let [i, f, g, o] = activated;
                let tanh_c = cells.select(0, step)?.tanh()?;
                let total = dc.add(through_tanh(dh.mul(&o)?, &tanh_c)?)?;
                dc = total.mul(&f)?;
                [
                    through_sigmoid(of_gate(0, total.mul(&g)?)?, &i)?,
                    through_sigmoid(of_gate(1, total.mul(previous_c)?)?, &f)?,
                    through_tanh(of_gate(2, total.mul(&i)?)?, &g)?,
                    through_sigmoid(of_gate(3, dh.mul(tanh_c)?)?, &o)?,
                ]
            }
            Cell::Gru => {
                let [reset, update, held, new] = activated;
                let total = dc.add(&dh)?;
                dc = total.mul(&update)?;
                let for_new = through_tanh(of_gate(3, total.sub(&dc)?)?, &new)?;
                [
                    through_sigmoid(of_gate(0, for_new.mul(held)?)?, &reset)?,
                    through_sigmoid(of_gate(1, total.mul(previous_c.sub(new)?)?)?, &update)?,
                    of_gate(2, for_new.mul(reset)?)?,
                    for_new,
                ]
            }
        };
        let grad_gates = Tensor::cat(grad_gates, 1)?;
        dh = grad_gates.narrow(1, 0, weight.shape()[0])?.matmul(weight)?;
        all_grad_gates.push(grad_gates);
    }
    Ok([Tensor::stack(all_grad_gates.iter().rev(), 0)?, dc])
}

/// The gates of `[N, GATES × H]`.
#[track_caller]
fn split<const GATES: usize>(gates: &Tensor) -> Result<[Tensor; GATES]> {
    gates.unflatten(1, (GATES, gates.shape()[1] / GATES))?.unbind_array(1)
}

fn plus(total: Tensor, term: Option<Tensor>) -> Result<Tensor> {
    term.map_or(Ok(total.clone()), |term| total.add(term))
}

/// The gradient of the argument of a sigmoid, from its result `y` and the gradient of that.
fn through_sigmoid(grad: Tensor, y: &Tensor) -> Result<Tensor> {
    grad.mul(y.sub(y.square()?)?)
}

fn through_tanh(grad: Tensor, y: &Tensor) -> Result<Tensor> {
    grad.mul(y.square()?.neg()?.add(1)?)
}
