//! Softmax, cross-entropy, the norms, attention, recurrent layers and Adam.

use tapegrad_core::ops::adam::{AdamKernels, Coefficients, Update};
use tapegrad_core::ops::attention::{Attention, AttentionKernels, Dropout};
use tapegrad_core::ops::cross_entropy::CrossEntropyKernels;
use tapegrad_core::ops::norm::{Norm, NormKernels, Over};
use tapegrad_core::ops::rnn::{Cell, RnnKernels};
use tapegrad_core::ops::softmax::SoftmaxKernels;
use tapegrad_cpu::Cpu;

use super::*;

#[test]
fn softmax() {
    for dtype in FLOATS {
        let plain = [[3, 5], [4, 70], [2, 1100]].map(|shape| sample(dtype, &shape, 1));
        for x in plain.into_iter().chain([with_specials(&sample(dtype, &[9, 3], 2))]).flat_map(layouts) {
            for (dim, log) in [(0, false), (1, false), (1, true)] {
                same!(k: x => [k.softmax(x, dim, log).unwrap()]);
                let (y, grad) = (Cpu.softmax(&x, dim, log).unwrap(), sample(dtype, x.shape(), 3));
                same!(k: grad, y => [k.softmax_backward(grad, y, dim, log).unwrap()]);
            }
        }
    }
}

#[test]
fn cross_entropy() {
    for (dtype, [rows, classes]) in
        FLOATS.into_iter().flat_map(|dtype| [[3, 5], [4, 70], [2, 1100]].map(|x| (dtype, x)))
    {
        layouts(sample(dtype, &[rows, classes], 1)).iter().for_each(check_cross_entropy);
    }
}

pub(crate) fn check_cross_entropy(x: &Array) {
    let targets = positions(x.shape()[1], &x.shape()[..1], 2);
    let outputs = Cpu.cross_entropy(x, &targets).unwrap();
    check([x, &targets], &outputs, |[x, targets]| x.context().cross_entropy(x, targets));
    let [grad, statistics] = &outputs;
    let expected = [Cpu.cross_entropy_backward(grad, statistics, x, &targets).unwrap()];
    check([grad, statistics, x, &targets], &expected, |[grad, statistics, x, targets]| {
        Ok([x.context().cross_entropy_backward(grad, statistics, x, targets)?])
    });
}

#[test]
fn norms() {
    let cases = [
        (Over::Batch, true, [3, 4, 5]),
        (Over::Batch, true, [7, 2, 3001]),
        (Over::Groups(2), true, [2, 6, 7]),
        (Over::Groups(1), true, [5, 40, 1]),
        (Over::Groups(1), false, [2, 6, 3000]),
    ];
    for (dtype, (over, centred, shape)) in FLOATS.into_iter().flat_map(|dtype| cases.map(|case| (dtype, case))) {
        for (x, affine) in layouts(sample(dtype, &shape, 4)).iter().zip([true, false]) {
            check_norm(Norm { over, centred, eps: 1e-5 }, x, affine);
        }
    }
}

pub(crate) fn check_norm(norm: Norm, x: &Array, affine: bool) {
    let grad = sample(x.dtype, x.shape(), 1);
    let [weight, bias] = [2, 3].map(|seed| sample(x.dtype, &x.shape()[1..2], seed));
    let outputs = Cpu.norm(&norm, x, affine.then_some(&weight), affine.then_some(&bias)).unwrap();
    check([x, &weight, &bias], &outputs, |[x, weight, bias]| {
        x.context().norm(&norm, x, affine.then_some(weight), affine.then_some(bias))
    });
    let [_, mean, variance] = &outputs;
    let grads = Cpu.norm_backward(&norm, &grad, x, affine.then_some(&weight), [mean, variance]).unwrap();
    check([&grad, x, &weight, mean, variance], &grads, |[grad, x, weight, mean, variance]| {
        x.context().norm_backward(&norm, grad, x, affine.then_some(weight), [mean, variance])
    });
}

#[test]
fn attention() {
    let cases = [([5, 7, 3, 4], false, true), ([70, 135, 9, 66], false, false), ([135, 70, 66, 5], true, false)];
    for (dtype, (sizes, causal, masked)) in FLOATS.into_iter().flat_map(|dtype| cases.map(|case| (dtype, case))) {
        let [queries, keys, depth, width] = sizes;
        let [q, k, v] = [(queries, depth, 1), (keys, depth, 2), (keys, width, 3)]
            .map(|(rows, columns, seed)| sample(dtype, &[2, rows, columns], seed));
        // The first query sees no key.
        let mut mask = sample(dtype, &[2, queries, keys], 5).to_vec::<f64>().unwrap();
        mask[..keys + 2].fill(f64::NEG_INFINITY);
        let mask = Array::from_slice(&mask, &[2, queries, keys]).unwrap().cast(dtype).unwrap();
        let options = Attention { scale: 0.2, causal, dropout: (causal || masked).then_some(DROPOUT) };
        check_attention(options, [&q, &scattered(&k), &v], masked.then_some(&mask));
    }
}

pub(crate) const DROPOUT: Dropout =
    Dropout { distribution: Distribution::Bernoulli { p: 0.8, value: 1.25 }, stream: Stream { key: 7, counter: 3 } };

/// Checks both passes, also with the backward pass of one device after the forward pass of the CPU.
pub(crate) fn check_attention(options: Attention, [q, k, v]: [&Array; 3], mask: Option<&Array>) {
    let [out, stats] = Cpu.attention(&options, [q, k, v], mask).unwrap();
    let grad = sample(q.dtype, out.shape(), 4);
    let [dq, dk, dv] = Cpu.attention_backward(&options, &grad, [q, k, v], mask, [&out, &stats]).unwrap();
    let inputs = [q, k, v, mask.unwrap_or(q), &grad, &stats];
    check(inputs, &[out, dq.clone(), dk, dv, dq], |[q, k, v, given_mask, grad, of_cpu]| {
        let mask = mask.and(Some(given_mask));
        let [out, stats] = q.context().attention(&options, [q, k, v], mask)?;
        let backward = |stats| q.context().attention_backward(&options, grad, [q, k, v], mask, [&out, stats]);
        let ([dq, dk, dv], [after_cpu, ..]) = (backward(&stats)?, backward(of_cpu)?);
        Ok([out, dq, dk, dv, after_cpu])
    });
}

#[test]
fn rnn() {
    for (dtype, cell) in FLOATS.into_iter().flat_map(|dtype| [(dtype, Cell::Lstm), (dtype, Cell::Gru)]) {
        let gates = sample(dtype, &[3, 2, 20], 1);
        let weight = scattered(&sample(dtype, &[5 * cell.recurrent_gates(), 5], 2));
        let (h0, c0, grad) = (sample(dtype, &[2, 5], 3), sample(dtype, &[2, 5], 4), sample(dtype, &[3, 2, 5], 5));
        same!(k: gates, h0, c0, weight => {
            let mut activated = gates.clone();
            let [hidden, cells] = k.rnn(cell, &mut activated, h0, c0, weight).unwrap();
            [hidden, cells, activated, gates.clone()]
        });
        let mut gates = gates;
        let [_, cells] = Cpu.rnn(cell, &mut gates, &h0, &c0, &weight).unwrap();
        for wanted in [[true, false], [true, true], [false, true]] {
            same!(k: grad, gates, cells, c0, weight => {
                k.rnn_backward(cell, wanted.map(|is| is.then_some(grad)), gates, cells, c0, weight).unwrap()
            });
        }
    }
}

#[test]
fn adam() {
    let coefficients = Coefficients {
        grad_scale: -1.0,
        coupled_decay: 0.1,
        shrink: 0.99,
        betas: [0.9, 0.99],
        step_size: 0.1,
        root_scale: 1.5,
        eps: 1e-8,
    };
    for dtype in FLOATS {
        let (small, large, empty) =
            (scattered(&sample(dtype, &[3, 4], 1)), sample(dtype, &[5000], 2), sample(dtype, &[0], 3));
        let ones = Array::from_slice(&[1.0f32], &[]).unwrap().cast(dtype).unwrap();
        same!(k: small, large, empty, ones => {
            let state = |x: &tapegrad_core::Array<_>, len| {
                [vec![x.clone(); 2], vec![ones.view(ones.layout.broadcast(x.shape())); len]].concat()
            };
            let mut states = [state(small, 2), state(empty, 1), state(large, 1)];
            let pairs = states.iter_mut().zip([small, empty, large]);
            let updates = pairs.map(|(state, grad)| Update { state: state.iter_mut().collect(), grad, coefficients });
            k.adam(&mut updates.collect::<Vec<_>>(), None).unwrap();
            states.concat()
        });
    }
}
