//! One step of some units of one sample, for each kind of [`Cell`].

use tapegrad_core::ops::rnn::Cell;

use crate::Real;
use crate::simd::{Simd, math};

/// Adds the `recurrent` products to the gates, activates them, and writes the new states.
#[inline(always)]
pub(super) fn forward<S: Simd, T: Real>(
    cell: Cell,
    recurrent: [&[T]; 4],
    mut gates: [&mut [T]; 4],
    c_previous: &[T],
    h: &mut [T],
    c: &mut [T],
) {
    for (index, (gate, term)) in gates.iter_mut().zip(recurrent).enumerate().take(cell.recurrent_gates()) {
        for (gate, &term) in gate.iter_mut().zip(term) {
            *gate = match (cell, index) {
                (Cell::Lstm, 2) => math::tanh::<S, T>(*gate + term),
                (Cell::Gru, 2) => *gate + term,
                _ => math::sigmoid::<S, T>(*gate + term),
            };
        }
    }
    let len = h.len();
    let c_previous = &c_previous[..len];
    let c = &mut c[..len];
    let [first, second, third, fourth] = gates;
    let gates = [&mut first[..len], &mut second[..len], &mut third[..len], &mut fourth[..len]];
    match cell {
        Cell::Lstm => {
            let [input, forget, candidate, output] = gates;
            for unit in 0..len {
                c[unit] = S::mul_add(forget[unit], c_previous[unit], input[unit] * candidate[unit]);
                h[unit] = output[unit] * math::tanh::<S, T>(c[unit]);
            }
        }
        Cell::Gru => {
            let [reset, update, from_state, new] = gates;
            for unit in 0..len {
                new[unit] = math::tanh::<S, T>(S::mul_add(reset[unit], from_state[unit], new[unit]));
                h[unit] = S::mul_add(update[unit], c_previous[unit] - new[unit], new[unit]);
            }
            c.copy_from_slice(h);
        }
    }
}

/// Writes the gradients of the gates before activation, and replaces `dc` with the previous step's.
#[inline(always)]
pub(super) fn backward<S: Simd, T: Real>(
    cell: Cell,
    gates: [&[T]; 4],
    [c_previous, c, dh]: [&[T]; 3],
    [first, second, third, fourth]: [&mut [T]; 4],
    dc: &mut [T],
) {
    let len = dc.len();
    let one = T::one();
    let grads = [&mut first[..len], &mut second[..len], &mut third[..len], &mut fourth[..len]];
    let gates = [&gates[0][..len], &gates[1][..len], &gates[2][..len], &gates[3][..len]];
    let [c_previous, c, dh] = [&c_previous[..len], &c[..len], &dh[..len]];
    // A gradient that has all but vanished over many steps is flushed, before it turns subnormal and slow.
    let vanished = T::min_positive_value() / T::epsilon();
    let flush = |value: T| if value.abs() < vanished { T::zero() } else { value };
    let gates_of = |unit: usize| [gates[0][unit], gates[1][unit], gates[2][unit], gates[3][unit]];
    match cell {
        Cell::Lstm => {
            let [for_input, for_forget, for_candidate, for_output] = grads;
            for unit in 0..len {
                let [input, forget, candidate, output] = gates_of(unit);
                let tanh_c = math::tanh::<S, T>(c[unit]);
                let dh = flush(dh[unit]);
                let total = flush(S::mul_add(dh * output, one - tanh_c * tanh_c, dc[unit]));
                for_input[unit] = total * candidate * input * (one - input);
                for_forget[unit] = total * c_previous[unit] * forget * (one - forget);
                for_candidate[unit] = total * input * (one - candidate * candidate);
                for_output[unit] = dh * tanh_c * output * (one - output);
                dc[unit] = total * forget;
            }
        }
        Cell::Gru => {
            let [for_reset, for_update, for_from_state, for_new] = grads;
            for unit in 0..len {
                let [reset, update, from_state, new] = gates_of(unit);
                let total = flush(dh[unit] + dc[unit]);
                let inner = total * (one - update) * (one - new * new);
                for_reset[unit] = inner * from_state * reset * (one - reset);
                for_update[unit] = total * (c_previous[unit] - new) * update * (one - update);
                for_from_state[unit] = inner * reset;
                for_new[unit] = inner;
                dc[unit] = total * update;
            }
        }
    }
}
