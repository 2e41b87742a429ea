//! Each fused kernel's forward against its definition, and its backward against differences of the forward.

use tapegrad_core::DType;
use tapegrad_core::ops::adam::{AdamKernels, Coefficients, Update};
use tapegrad_core::ops::attention::{Attention, AttentionKernels};
use tapegrad_core::ops::cross_entropy::CrossEntropyKernels;
use tapegrad_core::ops::norm::{Norm, NormKernels, Over};
use tapegrad_core::ops::rnn::{Cell, RnnKernels};
use tapegrad_core::ops::softmax::SoftmaxKernels;
use tapegrad_cpu::{Array, Cpu};

fn array(shape: &[usize], value: impl FnMut(usize) -> f64) -> Array {
    Array::from_slice(&(0..shape.iter().product()).map(value).collect::<Vec<f64>>(), shape).unwrap()
}

/// Values in `-1..1` that `f32` holds exactly.
fn noise(shape: &[usize], seed: usize) -> Array {
    array(shape, |i| ((i + 7 * seed + 1).pow(2) * (2 * seed + 7919) % 2039) as f64 / 1024.0 - 1.0)
}

fn values(x: &Array) -> Vec<f64> {
    x.to_vec().unwrap()
}

#[track_caller]
fn assert_close(actual: &Array, expected: &[f64]) {
    let tolerance = if actual.dtype == DType::F64 { 1e-9 } else { 2e-4 };
    assert_eq!(actual.numel(), expected.len());
    for (index, (actual, expected)) in values(actual).iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance * (1.0 + expected.abs()), "{index}: {actual} is not {expected}");
    }
}

fn dot(a: &Array, b: &Array) -> f64 {
    values(a).iter().zip(values(b)).map(|(a, b)| a * b).sum()
}

/// Checks each of `grads` along one direction, against a central difference of `loss`.
#[track_caller]
fn assert_gradients<const N: usize>(inputs: [&Array; N], grads: [&Array; N], loss: impl Fn([&Array; N]) -> f64) {
    for which in 0..N {
        let direction = noise(inputs[which].shape(), 20 + which);
        let (start, along) = (values(inputs[which]), values(&direction));
        let [before, after] = [-1e-5, 1e-5].map(|step| {
            let moved = array(direction.shape(), |i| start[i] + step * along[i]);
            loss(std::array::from_fn(|index| if index == which { &moved } else { inputs[index] }))
        });
        let (actual, expected) = (dot(grads[which], &direction), (after - before) / 2e-5);
        assert!((actual - expected).abs() < 1e-6 * (1.0 + expected.abs()), "input {which}: {actual} is not {expected}");
    }
}

#[test]
fn softmax_along_every_dimension() {
    for (shape, dim) in [([3, 5, 10], 2), ([2, 1, 9000], 2), ([2, 30, 150], 1), ([300, 3, 4], 0), ([70, 50, 3], 1)] {
        for log in [false, true] {
            let (x, grad, inner) = (noise(&shape, 0), noise(&shape, 1), shape[dim + 1..].iter().product::<usize>());
            let (inputs, line) = (values(&x), |i: usize| i / inner / shape[dim] * inner + i % inner);
            let mut sums = vec![0.0; x.numel()];
            inputs.iter().enumerate().for_each(|(i, x)| sums[line(i)] += x.exp());
            let shares = inputs.iter().enumerate().map(|(i, x)| x.exp() / sums[line(i)]);
            let expected: Vec<f64> = shares.map(|share| if log { share.ln() } else { share }).collect();
            assert_close(&Cpu.softmax(&x.arranged(DType::F32, &[1, 2, 0]).unwrap(), dim, log).unwrap(), &expected);
            let y = Cpu.softmax(&x, dim, log).unwrap();
            assert_close(&y, &expected);
            let dx = Cpu.softmax_backward(&grad, &y, dim, log).unwrap();
            assert_gradients([&x], [&dx], |[x]| dot(&Cpu.softmax(x, dim, log).unwrap(), &grad));
        }
    }
}

#[test]
fn a_row_has_the_same_probabilities_alone_as_beside_infinite_ones() {
    for len in [1, 3, 16, 21, 100, 256, 257] {
        let rows = 300;
        let clean = values(&noise(&[rows, len], 0));
        let x =
            array(&[rows, len], |i| if i / len % 2 == 0 { clean[i] } else { f64::INFINITY }).cast(DType::F32).unwrap();
        let targets = array(&[rows], |row| (row % len) as f64).cast(DType::I64).unwrap();
        let [probabilities, logarithms] = [false, true].map(|log| values(&Cpu.softmax(&x, 1, log).unwrap()));
        let [losses, statistics] = Cpu.cross_entropy(&x, &targets).unwrap();
        let twos = array(&[rows], |_| 2.0).cast(DType::F32).unwrap();
        let grads = values(&Cpu.cross_entropy_backward(&twos, &statistics, &x, &targets).unwrap());
        for (row, loss) in values(&losses).into_iter().enumerate().step_by(2) {
            let own = row * len..(row + 1) * len;
            let alone = array(&[len], |i| clean[own.start + i]).cast(DType::F32).unwrap();
            assert_eq!(values(&Cpu.softmax(&alone, 0, false).unwrap()), probabilities[own.clone()]);
            assert_eq!(values(&Cpu.softmax(&alone, 0, true).unwrap()), logarithms[own.clone()]);
            assert_eq!(loss, -logarithms[own.start + row % len]);
            let sum: f64 = clean[own.clone()].iter().map(|x| x.exp()).sum();
            for (class, i) in own.enumerate() {
                let expected = clean[i].exp() / sum;
                assert!((probabilities[i] - expected).abs() < 1e-6);
                assert!((grads[i] - 2.0 * (expected - f64::from(class == row % len))).abs() < 1e-6);
            }
        }
    }
}

fn plain_norm(norm: &Norm, x: &Array, weight: &[f64], bias: &[f64]) -> Vec<f64> {
    let (channels, positions, x) = (x.shape()[1], x.shape()[2], values(x));
    let group = |i: usize| match norm.over {
        Over::Batch => i / positions % channels,
        Over::Groups(groups) => i / (positions * channels / groups),
    };
    let groups = group(x.len() - 1) + 1;
    let (mut means, mut variances, count) = (vec![0.0; groups], vec![0.0; groups], (x.len() / groups) as f64);
    (0..x.len()).filter(|_| norm.centred).for_each(|i| means[group(i)] += x[i] / count);
    (0..x.len()).for_each(|i| variances[group(i)] += (x[i] - means[group(i)]).powi(2) / count);
    let standard = |i: usize| (x[i] - means[group(i)]) / (variances[group(i)] + norm.eps).sqrt();
    (0..x.len()).map(|i| standard(i) * weight[i / positions % channels] + bias[i / positions % channels]).collect()
}

#[test]
fn norms_in_both_layouts() {
    let shapes = [[3, 6, 5], [2, 6, 4200], [90, 202, 1], [5, 530, 7], [2, 18, 40]];
    let kinds = [(Over::Batch, true), (Over::Groups(2), true), (Over::Groups(1), false)];
    for (shape, (over, centred)) in shapes.into_iter().flat_map(|shape| kinds.map(|kind| (shape, kind))) {
        let norm = Norm { over, centred, eps: 1e-3 };
        let (x, grad, weight, bias) =
            (noise(&shape, 0), noise(&shape, 1), noise(&shape[1..2], 2), noise(&shape[1..2], 3));
        let expected = plain_norm(&norm, &x, &values(&weight), &values(&bias));
        for order in [[0, 1, 2], [0, 2, 1]] {
            let x = x.arranged(DType::F64, &order).unwrap();
            let [y, mean, variance] = Cpu.norm(&norm, &x, Some(&weight), Some(&bias)).unwrap();
            assert_close(&y, &expected);
            // Small planes of many channels are turned around.
            assert!(y.layout.is_ordered(if shape == [5, 530, 7] { &[0, 2, 1] } else { &order }));
            let grads = Cpu.norm_backward(&norm, &grad, &x, Some(&weight), [&mean, &variance]).unwrap();
            assert_gradients([&x, &weight, &bias], grads.each_ref(), |[x, weight, bias]| {
                dot(&Cpu.norm(&norm, x, Some(weight), Some(bias)).unwrap()[0], &grad)
            });
        }
    }
}

#[test]
fn norms_keep_their_digits_far_from_zero() {
    for (shape, over) in [([4, 3, 100], Over::Batch), ([4, 100, 1], Over::Batch), ([4, 100, 1], Over::Groups(1))] {
        let (norm, near) = (Norm { over, centred: true, eps: 1e-5 }, values(&noise(&shape, 0)));
        let variance = |x: Array| Cpu.norm(&norm, &x, None, None).unwrap()[2].clone();
        let far = array(&shape, |i| near[i] + 8192.0).cast(DType::F32).unwrap();
        assert_close(&variance(far), &values(&variance(noise(&shape, 0))));
    }
}

fn plain_attention(attention: &Attention, inputs: [&Array; 3], mask: &[f64]) -> Vec<f64> {
    let ([heads, queries, depth], [_, keys, width]) =
        ([0, 1, 2].map(|d| inputs[0].shape()[d]), [0, 1, 2].map(|d| inputs[2].shape()[d]));
    let ([q, k, v], mut out) = (inputs.map(values), Vec::new());
    for row in 0..heads * queries {
        let first = row / queries * keys;
        let score = |key: usize| (0..depth).map(|e| q[row * depth + e] * k[(first + key) * depth + e]).sum::<f64>();
        let seen = if attention.causal { keys.min(row % queries + 1) } else { keys };
        let weights: Vec<f64> =
            (0..seen).map(|key| (score(key) * attention.scale + mask[row * keys + key]).exp()).collect();
        let sum = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        out.extend(
            (0..width).map(|f| (0..seen).map(|key| weights[key] / sum * v[(first + key) * width + f]).sum::<f64>()),
        );
    }
    out
}

#[test]
fn attention_over_several_tiles() {
    for (queries, keys, [depth, width], causal, masked) in [
        (3, 5, [5, 3], false, true),
        (70, 140, [5, 3], false, true),
        (270, 135, [5, 3], true, false),
        (40, 50, [5, 3], true, true),
        (1, 140, [5, 3], false, true),
        (3, 530, [5, 3], false, true),
        (2, 300, [36, 41], false, false),
        (4, 1, [5, 3], false, false),
        (7, 140, [5, 3], false, true),
        // The features fill several panels, and the last of them only in part.
        (100, 150, [36, 41], true, false),
        (300, 290, [8, 12], true, true),
    ] {
        let attention = Attention { scale: 0.7, causal, dropout: None };
        let q = noise(&[2, queries, depth], 0).arranged(DType::F64, &[1, 0, 2]).unwrap();
        let (k, v, grad) = (noise(&[2, keys, depth], 1), noise(&[2, keys, width], 2), noise(&[2, queries, width], 3));
        // The second query sees nothing, and the third nothing in the first tile.
        let hidden = |i: usize| i / keys == 1 || i / keys == 2 && i % keys < keys - 2;
        let bias = array(&[2, queries, keys], |i| {
            if !masked {
                0.0
            } else if hidden(i) {
                f64::NEG_INFINITY
            } else {
                (i % 3) as f64
            }
        });
        let (mask, expected) = (masked.then_some(&bias), plain_attention(&attention, [&q, &k, &v], &values(&bias)));
        let singles = [&q, &k, &v].map(|x| x.arranged(DType::F32, &[2, 0, 1]).unwrap());
        assert_close(&Cpu.attention(&attention, singles.each_ref(), mask).unwrap()[0], &expected);
        let outputs = Cpu.attention(&attention, [&q, &k, &v], mask).unwrap();
        assert_close(&outputs[0], &expected);
        let grads = Cpu.attention_backward(&attention, &grad, [&q, &k, &v], mask, outputs.each_ref()).unwrap();
        assert_gradients([&q, &k, &v], grads.each_ref(), |inputs| {
            dot(&Cpu.attention(&attention, inputs, mask).unwrap()[0], &grad)
        });
        if masked {
            let all =
                Cpu.attention_backward_with_mask(&attention, &grad, [&q, &k, &v], &bias, outputs.each_ref()).unwrap();
            assert_close(&all[0], &values(&grads[0]));
            assert_gradients([&bias], [&all[3]], |[bias]| {
                dot(&Cpu.attention(&attention, [&q, &k, &v], Some(bias)).unwrap()[0], &grad)
            });
        }
    }
}

#[test]
fn recurrence_over_several_blocks() {
    let sizes = [[1, 1, 1], [3, 18, 35], [2, 2, 83]];
    for (cell, [steps, batch, hidden]) in sizes.into_iter().flat_map(|sizes| [(Cell::Lstm, sizes), (Cell::Gru, sizes)])
    {
        let gates = noise(&[steps, batch, 4 * hidden], 0);
        let weight = noise(&[cell.recurrent_gates() * hidden, hidden], 1);
        let (h0, c0) = (noise(&[batch, hidden], 2), noise(&[batch, hidden], 3));
        let (x, w, mut h, mut c) = (values(&gates), values(&weight), values(&h0), values(&c0));
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        for (row, unit) in (0..steps * batch * hidden).map(|i| (i / hidden, i % hidden)) {
            let [first, second, third, fourth] = [0, 1, 2, 3].map(|gate| {
                let weights = w.chunks(hidden).nth(gate * hidden + unit).unwrap_or_default();
                let recurrent = weights.iter().zip(&h[row * hidden..]).map(|(weight, h)| weight * h);
                x[(4 * row + gate) * hidden + unit] + recurrent.sum::<f64>()
            });
            let kept = c[row * hidden + unit] * sigmoid(second);
            if cell == Cell::Lstm {
                c.push(kept + third.tanh() * sigmoid(first));
                h.push(c[c.len() - 1].tanh() * sigmoid(fourth));
            } else {
                c.push(kept + (fourth + sigmoid(first) * third).tanh() * sigmoid(-second));
                h.push(c[c.len() - 1]);
            }
        }
        assert_close(
            &Cpu.rnn(cell, &mut gates.cast(DType::F32).unwrap(), &h0, &c0, &weight).unwrap()[0],
            &h[batch * hidden..],
        );
        let mut activated = gates.clone();
        let [hs, cs] = Cpu.rnn(cell, &mut activated, &h0, &c0, &weight).unwrap();
        assert_close(&hs, &h[batch * hidden..]);
        assert_close(&cs, &c[batch * hidden..]);
        let (dh, dc) = (noise(hs.shape(), 4), noise(hs.shape(), 5));
        let grads = Cpu.rnn_backward(cell, [Some(&dh), Some(&dc)], &activated, &cs, &c0, &weight).unwrap();
        assert_gradients([&gates, &c0], grads.each_ref(), |[gates, c0]| {
            let [hs, cs] = Cpu.rnn(cell, &mut gates.clone(), &h0, c0, &weight).unwrap();
            dot(&hs, &dh) + dot(&cs, &dc)
        });
    }
}

const COEFFICIENTS: Coefficients = Coefficients {
    grad_scale: -1.0,
    coupled_decay: 0.1,
    shrink: 0.9,
    betas: [0.8, 0.7],
    step_size: 0.3,
    root_scale: 1.5,
    eps: 0.01,
};

#[test]
fn adam_takes_gradients_in_another_layout() {
    let shape = [150, 130];
    let grad = noise(&shape, 1).arranged(DType::F64, &[1, 0]).unwrap();
    let mut state = [noise(&shape, 0), noise(&shape, 2), array(&shape, |i| (i % 5) as f64), array(&shape, |_| 2.0)];
    let ([p, m, v, _], g) = (state.each_ref().map(values), values(&grad));
    Cpu.adam(&mut [Update { state: state.iter_mut().collect(), grad: &grad, coefficients: COEFFICIENTS }], None)
        .unwrap();
    let expected = array(&shape, |i| {
        let g = 0.1 * p[i] - g[i];
        0.9 * p[i] - 0.3 * (0.8 * m[i] + 0.2 * g) / ((0.7 * v[i] + 0.3 * g * g).max(2.0).sqrt() * 1.5 + 0.01)
    });
    assert_close(&state[0], &values(&expected));
}

#[test]
fn adam_leaves_no_subnormal_moments() {
    let filled = |value: f32| Array::from_slice(&[value], &[1]).unwrap();
    let (mut state, grad) = ([0.0, f32::MIN_POSITIVE, f32::MIN_POSITIVE].map(filled), filled(0.0));
    Cpu.adam(&mut [Update { state: state.iter_mut().collect(), grad: &grad, coefficients: COEFFICIENTS }], None)
        .unwrap();
    assert_eq!(state.each_ref().map(values), [[0.0]; 3]);
}
