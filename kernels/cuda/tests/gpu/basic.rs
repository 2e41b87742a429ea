//! Copies, element-wise ops and random numbers.

use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_core::{Constant, DType, Span};
use tapegrad_cpu::elementwise::map;
use tapegrad_cpu::random::fill;

use super::*;
use tapegrad_cuda::{Operand, creation, elementwise};

#[test]
fn every_dtype_casts_to_every_other() {
    for (&from, &to) in DType::ALL.iter().flat_map(|from| DType::ALL.iter().map(move |to| (from, to))) {
        for x in layouts(with_specials(&sample(from, &[3, 8], 1))).into_iter().chain([sample(from, &[5], 2)]) {
            let order: Vec<_> = (0..x.layout.rank()).collect();
            same!(_: x => [Memory::copy(x, to, &order).unwrap()]);
        }
    }
}

#[test]
fn copies_transpose_join_and_assign() {
    for dtype in [DType::U8, DType::F16, DType::F32, DType::F64, DType::Complex128] {
        for x in layouts(sample(dtype, &[2, 40, 68], 1)) {
            for order in [[0, 1, 2], [0, 2, 1], [2, 0, 1], [1, 0, 2]] {
                same!(_: x => [Memory::copy(x, dtype, &order).unwrap()]);
            }
            let y = sample(dtype, &[2, 40, 6], 2);
            same!(k: x, y => [k.concat(&[y, x, y], 2).unwrap()]);
            let spans = [Span::new(0, 2), Span::new(0, 40), Span { start: 3, len: 6, step: 2 }];
            same!(k: x, y => {
                let mut target = x.clone();
                k.assign(&mut target, &spans, y).unwrap();
                [target, x.clone()]
            });
        }
    }
}

#[test]
fn counts_and_constants() {
    for (device, &dtype) in devices().into_iter().flat_map(|device| DType::ALL.iter().map(move |dtype| (device, dtype)))
    {
        assert_close(
            &creation::count(device, dtype, &[2, 500]).unwrap(),
            &tapegrad_cpu::creation::count(dtype, &[2, 500]).unwrap(),
        );
        let value = sample(dtype, &[], 1);
        assert_close(
            &creation::full(device, Constant::of(&value), dtype, &[3, 4]).unwrap(),
            &value.view(value.layout.broadcast(&[3, 4])),
        );
    }
}

/// Operands that meet in all combinations: ordinary values, edges of domains, and large ones.
fn grid(op: Op, dtype: DType) -> Vec<Array> {
    let floats = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.3,
        -0.7,
        0.5,
        2.5,
        -2.25,
        3.0,
        17.0,
        -24.5,
        31.0,
        1e-9,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let operand = |k: usize| {
        let is_last = k + 1 == op.arity();
        let values = match op {
            Op::Polygamma if is_last => Array::from_slice(&[0.0, 1.0, 2.0, 5.0], &[4]),
            _ if dtype.is_complex() => Ok(sample(dtype, &[8], k as u64)),
            _ if dtype.is_inexact() => Array::from_slice(&floats, &[floats.len()]),
            _ if op.divides() && is_last => Array::from_slice(&[1i64, -1, 3, -4], &[4]),
            _ => Array::from_slice(&[0, 1, -1, 2, -7, 12, 64, 1 << 60 | 1, i64::MIN], &[9]),
        };
        let values = values.unwrap().cast(dtype).unwrap();
        values.reshape(&[&[values.numel()], &[1, 1][..k]].concat()).unwrap()
    };
    (0..op.arity()).map(operand).collect()
}

#[test]
fn every_elementwise_op_in_every_dtype() {
    let mut failures = Vec::new();
    for (&op, &dtype) in Op::ALL.iter().flat_map(|op| DType::ALL.iter().map(move |dtype| (op, dtype))) {
        if !op.accepts(dtype) {
            continue;
        }
        let operands = grid(op, dtype);
        let expected = map(op, dtype, &operands.iter().collect::<Vec<_>>()).unwrap();
        for device in devices() {
            let mirrored: Vec<_> = operands.iter().map(|x| mirror(device, x)).collect();
            let found = elementwise::map(device, op, dtype, &mirrored.iter().map(Operand::Array).collect::<Vec<_>>());
            let difference = difference(&found.unwrap(), &expected, Scale::Own).unwrap();
            failures.extend(difference.map(|difference| format!("{op:?} in {dtype}: {difference}")));
        }
    }
    failures.dedup();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn elementwise_operands_are_packed_broadcast_and_constant() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let (mask, row, number) =
            (sample(DType::Bool, &[40, 1], 1), sample(dtype, &[100], 2), sample(DType::F64, &[], 3));
        for x in layouts(sample(dtype, &[40, 100], 4)) {
            for (op, [a, b]) in [(Op::AddMul, [&x, &row]), (Op::Where, [&mask, &x]), (Op::Lerp, [&row, &x])] {
                check([a, b], &[map(op, dtype, &[a, b, &number]).unwrap()], |[a, b]| {
                    let operands = [Operand::Array(a), Operand::Array(b), Operand::Constant(Constant::of(&number))];
                    Ok([elementwise::map(a.context(), op, dtype, &operands)?])
                });
            }
            check([&x, &row], &[map(Op::Lt, dtype, &[&x, &row]).unwrap()], |operands| {
                Ok([elementwise::map(operands[0].context(), Op::Lt, dtype, &operands.map(Operand::Array))?])
            });
        }
    }
}

#[test]
fn random_draws_are_the_cpus() {
    let stream = Stream { key: 0x1234_5678_9abc, counter: u64::from(u32::MAX) - 5 };
    let floats = [
        Distribution::Uniform { low: -1.0, high: 3.0 },
        Distribution::Normal { mean: 1.0, std: 2.0 },
        Distribution::Bernoulli { p: 0.3, value: 1.5 },
        Distribution::Bernoulli { p: 1.0, value: 1.0 },
    ];
    let integers =
        [(-3, 9), (i64::MIN, i64::MAX)].map(|(low, high)| (Distribution::Integers { low, high }, DType::I64));
    for (distribution, dtype) in floats.into_iter().flat_map(|d| FLOATS.map(|dtype| (d, dtype))).chain(integers) {
        for device in devices() {
            let found = tapegrad_cuda::random::fill(device, distribution, stream, dtype, &[7, 501]).unwrap();
            let expected = fill(distribution, stream, dtype, &[7, 501]).unwrap();
            assert_close(&found, &expected);
            if !matches!(distribution, Distribution::Normal { .. }) {
                assert_eq!(found.download().unwrap().bytes(), expected.bytes());
            }
        }
    }
}
