//! The kernels that cut their work by the number of threads give the same bits on any number of them.

use parking_lot::Mutex;
use tapegrad_core::ops::attention::{Attention, AttentionKernels};
use tapegrad_core::ops::conv::{ConvKernels, Geometry};
use tapegrad_core::ops::quantized::{Product, QFormat, QuantizedKernels};
use tapegrad_core::ops::rnn::{Cell, RnnKernels};
use tapegrad_core::{DType, Layout, Sizes};
use tapegrad_cpu::conv::weight_order;
use tapegrad_cpu::matmul::matmul_transposed;
use tapegrad_cpu::quantized::quantize;
use tapegrad_cpu::threads::{count, set_count};
use tapegrad_cpu::{Array, Cpu};

/// Values with all the digits of an `f32`, so that another order of their sum would show.
fn noise(shape: &[usize]) -> Array {
    let values: Vec<f32> = (0..shape.iter().product()).map(|i: usize| ((i * i % 10_007) as f32).sin()).collect();
    Array::from_slice(&values, shape).unwrap()
}

fn assert_same_bits(what: &str, run: impl Fn() -> Vec<Array>) {
    /// The number of threads is the whole process's, so these tests take turns.
    static TURN: Mutex<()> = Mutex::new(());

    let _turn = TURN.lock();
    let before = count();
    let on = |threads: usize| {
        set_count(threads);
        run().iter().map(|result| result.to_vec::<f32>().unwrap()).collect::<Vec<_>>()
    };
    let alone = on(1);
    for threads in [2, 3, 40] {
        assert!(on(threads) == alone, "{what} differs on {threads} threads");
    }
    set_count(before);
}

#[test]
fn products() {
    for [m, k, n] in [[130, 400, 270], [50, 800, 97], [300, 64, 130]] {
        let [a, a_t, b] = [[m, k], [k, m], [k, n]].map(|shape| noise(&shape));
        let run = || [(&a, false), (&a_t, true)].map(|(a, t)| matmul_transposed([a, &b], [t, false], None).unwrap());
        assert_same_bits(&format!("{m} by {k} by {n}"), || run().into());
    }
}

#[test]
fn products_of_a_few_rows_of_halves() {
    for [m, k, n] in [[1, 300, 1100], [3, 700, 450], [9, 600, 330]] {
        let [a, b, b_t] = [[m, k], [k, n], [n, k]].map(|shape| noise(&shape).cast(DType::F16).unwrap());
        let run = || [(&b, false), (&b_t, true)].map(|(b, t)| matmul_transposed([&a, b], [false, t], None).unwrap());
        assert_same_bits(&format!("{m} by {k} by {n}"), || run().into());
    }
}

#[test]
fn products_of_rounded_activations() {
    let (x, blocks) = (noise(&[301, 96]), quantize(&noise(&[70, 96]), QFormat::Q5_1).unwrap());
    let product = Product { format: QFormat::Q5_1, transposed: true, may_round: true };
    assert_same_bits("a quantized product", || vec![Cpu.quantized_matmul(&x, &blocks, product).unwrap()]);
}

#[test]
fn convolutions() {
    let cases = [(2, 144, 80, 8, 1), (5, 32, 80, 16, 1), (2, 70, 130, 13, 2), (3, 40, 3, 50, 1), (70, 64, 90, 2, 1)];
    for (batch, inputs, outputs, side, stride) in cases {
        let all = |value| Sizes::from_elem(value, 2);
        let geometry = Geometry { stride: all(stride), padding: all(1), dilation: all(1), groups: 1 };
        let image = |channels, side| {
            let shape = [batch, channels, side, side];
            noise(&shape).arranged(DType::F32, &Layout::channels_last(&shape).order()).unwrap()
        };
        let x = image(inputs, side);
        let y = image(outputs, usize::div_ceil(side, stride));
        let weight = noise(&[outputs, inputs, 3, 3]).arranged(DType::F32, &weight_order(4)).unwrap();
        assert_same_bits(&format!("{inputs} to {outputs} channels"), || {
            vec![
                Cpu.conv(&x, &weight, None, &geometry, y.shape()).unwrap(),
                Cpu.conv_transpose(&y, &weight, None, &geometry, x.shape()).unwrap(),
                Cpu.conv_weight(&x, &y, &geometry, weight.shape(), &weight_order(4)).unwrap(),
            ]
        });
    }
}

#[test]
fn attention() {
    let x = noise(&[2, 301, 20]);
    for causal in [false, true] {
        let options = Attention { scale: 0.3, causal, dropout: None };
        assert_same_bits("attention", || {
            let outputs = Cpu.attention(&options, [&x; 3], None).unwrap();
            let grads = Cpu.attention_backward(&options, &x, [&x; 3], None, outputs.each_ref()).unwrap();
            outputs.into_iter().chain(grads).collect()
        });
    }
}

#[test]
fn recurrence() {
    let [gates, state, weight] = [&[3, 30, 4 * 72][..], &[30, 72], &[4 * 72, 72]].map(noise);
    assert_same_bits("an LSTM", || {
        let mut gates = gates.clone();
        let [hs, cs] = Cpu.rnn(Cell::Lstm, &mut gates, &state, &state, &weight).unwrap();
        let grads = Cpu.rnn_backward(Cell::Lstm, [Some(&hs), None], &gates, &cs, &state, &weight).unwrap();
        [hs, cs].into_iter().chain(grads).collect()
    });
}
