//! The shape rules of the fused primitives.

use tapegrad_core::DType;
use tapegrad_core::ops::norm::{Norm, Over};
use tapegrad_core::ops::rnn::Cell;

use super::{Signature, Signatures, along, exactly, require, with_optional};
use crate::Tensor;
use crate::primitive::{AdamStep, given_gradients};

/// The dtype that a fused kernel computes in and keeps its statistics in, if it takes `x` at all.
fn accumulator(x: &Tensor) -> Option<DType> {
    (x.is_floating_point() && !x.is_empty()).then(|| x.dtype().promote(DType::F32))
}

pub(super) fn softmax(dim: usize, x: &Tensor) -> Option<Signature> {
    accumulator(x).and(along(x, dim))
}

pub(super) fn cross_entropy([logits, targets]: &[Tensor; 2]) -> Option<[Signature; 2]> {
    let dtype = accumulator(logits)?;
    let &[rows, _] = logits.shape() else { return None };
    require(Signature::new(&[rows], DType::I64).describes(targets))?;
    Some([Signature::new(&[rows], dtype), Signature::new(&[rows, 2], dtype)])
}

pub(super) fn cross_entropy_backward(inputs: &[Tensor]) -> Option<Signature> {
    let (saved, forward_inputs) = inputs.split_first_chunk()?;
    all_describe(&cross_entropy(exactly(forward_inputs)?)?, saved).then(|| Signature::of(&forward_inputs[0]))
}

pub(super) fn norm(norm: &Norm, inputs: &[Tensor]) -> Option<[Signature; 3]> {
    let (x, affine) = inputs.split_first()?;
    let dtype = accumulator(x)?;
    let &[samples, channels, _] = x.shape() else { return None };
    require(affine.len() <= 2 && affine.iter().all(|vector| Signature::new(&[channels], dtype).describes(vector)))?;
    let count = match norm.over {
        Over::Batch => channels,
        Over::Groups(groups) => (channels.checked_rem(groups)? == 0).then(|| samples * groups)?,
    };
    let statistic = Signature::new(&[count], dtype);
    Some([Signature::of(x), statistic.clone(), statistic])
}

pub(super) fn norm_backward(options: &Norm, inputs: &[Tensor]) -> Option<[Signature; 3]> {
    let (saved, forward_inputs) = inputs.split_first_chunk::<3>()?;
    let outputs = norm(options, forward_inputs)?;
    require(forward_inputs.len() <= 2 && all_describe(&outputs, saved))?;
    let [x, statistic, _] = outputs;
    let per_channel = Signature::new(&[x.shape[1]], statistic.dtype);
    Some([x, per_channel.clone(), per_channel])
}

pub(super) fn attention(inputs: &[Tensor]) -> Option<[Signature; 2]> {
    let ([q, k, v], mask) = with_optional(inputs)?;
    let dtype = accumulator(q).and(accumulator(v))?;
    let &[queries, depth] = q.shape().last_chunk()?;
    let &[keys, width] = v.shape().last_chunk()?;
    let per_head = |rows, columns| Signature::of(q).with_last(2, &[rows, columns]);
    require(per_head(keys, depth)?.describes(k) && per_head(keys, width)?.describes(v))?;
    let scores = per_head(queries, keys)?.with_dtype(dtype);
    require(mask.is_none_or(|mask| scores.describes(mask)))?;
    Some([per_head(queries, width)?, per_head(queries, 2)?.with_dtype(dtype)])
}

pub(super) fn attention_backward(for_mask: bool, inputs: &[Tensor]) -> Option<Signatures> {
    let (saved, forward_inputs) = inputs.split_first_chunk::<3>()?;
    let [output, statistics] = attention(forward_inputs)?;
    require(all_describe(&[output.clone(), output, statistics], saved))?;
    Some(forward_inputs.get(..3 + usize::from(for_mask))?.iter().map(Signature::of).collect())
}

/// The signature of all steps' hidden states, which is also that of their cell states.
fn rnn_states(cell: Cell, gates: &Tensor, c0: &Tensor, weight: &Tensor) -> Option<Signature> {
    accumulator(gates)?;
    let &[steps, batch, width] = gates.shape() else { return None };
    let hidden = width / 4;
    let of_shape = |shape: &[usize]| Signature::new(shape, gates.dtype());
    require(width == 4 * hidden && of_shape(&[batch, hidden]).describes(c0))?;
    require(of_shape(&[cell.recurrent_gates() * hidden, hidden]).describes(weight))?;
    Some(of_shape(&[steps, batch, hidden]))
}

pub(super) fn rnn(cell: Cell, [gates, h0, c0, weight]: &[Tensor; 4]) -> Option<[Signature; 3]> {
    let states = rnn_states(cell, gates, c0, weight)?;
    Signature::of(c0).describes(h0).then(|| [states.clone(), states, Signature::of(gates)])
}

pub(super) fn rnn_backward(cell: Cell, given: [bool; 3], inputs: &[Tensor]) -> Option<[Signature; 2]> {
    let ([gates, cells, c0, weight], grads) = inputs.split_first_chunk()?;
    let states = rnn_states(cell, gates, c0, weight)?;
    require(states.describes(cells) && grads.len() == given.iter().filter(|&&given| given).count())?;
    for (grad, result) in given_gradients(given, grads).into_iter().zip([&states, &states, &Signature::of(gates)]) {
        require(grad.is_none_or(|grad| result.describes(grad)))?;
    }
    Some([Signature::of(gates), Signature::of(c0)])
}

pub(super) fn adam(steps: &[AdamStep], inputs: &[Tensor]) -> Option<Signatures> {
    let (grads, mut rest) = inputs.split_at_checked(steps.len())?;
    for (step, grad) in steps.iter().zip(grads) {
        let (param, moments) = rest.split_off(..step.state_len)?.split_first()?;
        require(grad.is_floating_point() && param.dtype() == grad.dtype() && param.is_same_size(grad))?;
        let dtype = grad.dtype().promote(DType::F32);
        let fit = moments.iter().all(|moment| moment.dtype() == dtype && moment.is_same_size(grad));
        require(fit && (2..=3).contains(&moments.len()))?;
    }
    let is_condition = |x: &Tensor| x.dtype() == DType::Bool && x.dim() == 0;
    (rest.len() <= 1 && rest.iter().all(is_condition)).then(Signatures::new)
}

fn all_describe<const N: usize>(signatures: &[Signature; N], tensors: &[Tensor; N]) -> bool {
    signatures.iter().zip(tensors).all(|(signature, tensor)| signature.describes(tensor))
}
