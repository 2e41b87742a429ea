use tapegrad_cpu::elementwise::{Op, map, update};
use tapegrad_cpu::{Array, DType, Layout, Span};

use crate::matmul::integers;

/// Ways in which an operand can lie, relative to a row-major `[rows, cols]`.
fn operands(rows: usize, cols: usize, dtype: DType) -> [Array; 6] {
    let (across, wider) = (integers(&[cols, rows], dtype), integers(&[rows, cols + 3], dtype));
    let [same, row, column, scalar] = [&[rows, cols][..], &[cols], &[rows, 1], &[]].map(|shape| integers(shape, dtype));
    let sliced = wider.view(wider.layout.clone().narrow(1, Span::new(2, cols)));
    [same, row, column, scalar, across.view(across.layout.transpose(0, 1)), sliced]
}

#[test]
fn operands_may_lie_in_any_way() {
    for (rows, cols) in [(2, 3), (7000, 3), (500, 41), (4, 5000)] {
        for (op, dtype) in [(Op::Sub, DType::F32), (Op::Sub, DType::F16), (Op::BitXor, DType::I32)] {
            let a = integers(&[rows, cols], dtype);
            for b in operands(rows, cols, dtype) {
                let steps = b.layout.broadcast(a.shape()).strides;
                let stored = b.buffer.as_slice::<u8>().len() / dtype.size() - b.layout.offset;
                let whole = Layout { offset: b.layout.offset, ..Layout::contiguous(&[stored]) };
                let right = b.view(whole).to_vec::<i64>().unwrap();
                let apply = |(i, x): (usize, i64)| match right[i / cols * steps[0] + i % cols * steps[1]] {
                    y if op == Op::Sub => x - y,
                    y => x ^ y,
                };
                let expected: Vec<i64> = a.to_vec().unwrap().into_iter().enumerate().map(apply).collect();
                let mut target = a.clone();
                target.make_writable().unwrap();
                update(op, &mut target, &[&b]).unwrap();
                for found in [map(op, dtype, &[&a, &b]).unwrap(), target] {
                    assert!(found.to_vec::<i64>().unwrap() == expected, "{dtype} {:?}", b.layout);
                }
            }
        }
    }
}
