use num_complex::Complex32;
use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{DType, Layout, Span};
use tapegrad_cpu::Array;
use tapegrad_cpu::elementwise::{map, update};

use crate::matmul::integers;

/// Ways in which an operand can lie, relative to a row-major `[rows, cols]`.
fn operands(rows: usize, cols: usize, dtype: DType) -> [Array; 6] {
    let (across, wider) = (integers(&[cols, rows], dtype), integers(&[rows, cols + 3], dtype));
    let [same, row, column, scalar] = [&[rows, cols][..], &[cols], &[rows, 1], &[]].map(|shape| integers(shape, dtype));
    let sliced = wider.view(wider.layout.clone().narrow(1, Span::new(2, cols)));
    [same, row, column, scalar, across.view(across.layout.transpose(0, 1)), sliced]
}

#[test]
fn narrow_loops_give_the_bits_of_the_wide_ones() {
    let parts: Vec<f32> = (0..280_012).map(|i| (i as f32).sin() * 1e5).collect();
    let arithmetic = [Op::Add, Op::Sub, Op::Mul];
    for (dtype, wide, ops) in [
        (DType::I32, DType::I64, &arithmetic[..]),
        (DType::F16, DType::F32, &arithmetic),
        (DType::BF16, DType::F32, &arithmetic),
        (DType::Complex64, DType::Complex128, &[Op::Add, Op::Sub, Op::Conj]),
        (DType::Bool, DType::I64, &[Op::BitXor, Op::BitAnd]),
    ] {
        let scale = if dtype == DType::F16 { 1e-3 } else { 1.0 };
        let numbers = |parts: &[f32]| {
            let parts: Vec<f32> = parts.iter().map(|part| part * scale).collect();
            Array::from_slice::<Complex32>(bytemuck::cast_slice(&parts), &[parts.len() / 2])
                .unwrap()
                .cast(dtype)
                .unwrap()
        };
        let (first, second) = parts.split_at(parts.len() / 2);
        for operands in [[first, second], [first, &second[..2]]].map(|operands| operands.map(numbers)) {
            let widened = operands.each_ref().map(|x| x.cast(wide).unwrap());
            for &op in ops {
                let expected = map(op, wide, &widened.each_ref()[..op.arity()]).unwrap().cast(dtype).unwrap();
                let found = map(op, dtype, &operands.each_ref()[..op.arity()]).unwrap();
                assert!(found.bytes() == expected.bytes(), "{op:?} in {dtype}");
            }
        }
    }
}

#[test]
fn a_product_of_complex64_is_rounded_alike_in_every_layout() {
    let values: Vec<_> = (0..60 * 50).map(|i| Complex32::new((i as f32).sin(), (i as f32).cos() * 3.0)).collect();
    let x = Array::from_slice(&values, &[60, 50]).unwrap();
    let column = Array::from_slice(&values[7..67], &[60, 1]).unwrap();
    for other in [x.clone(), x.arranged(x.dtype, &[1, 0]).unwrap(), column.view(column.layout.broadcast(&[60, 50]))] {
        let expected: Vec<_> = values.iter().zip(other.to_vec::<Complex32>().unwrap()).map(|(a, b)| a * b).collect();
        assert!(map(Op::Mul, x.dtype, &[&x, &other]).unwrap().to_vec::<Complex32>().unwrap() == expected);
    }
}

#[test]
fn arithmetic_by_runs_gives_the_bits_of_the_table() {
    for (rows, cols) in [(700, 49), (90, 64), (3, 20_001)] {
        let layouts = operands(rows, cols, DType::F32);
        for (a, b) in layouts.iter().flat_map(|a| layouts.iter().map(move |b| (a, b))) {
            let shape = tapegrad_core::broadcast([a.shape(), b.shape()]).unwrap();
            let whole = [a, b].map(|x| {
                x.view(x.layout.broadcast(&shape)).arranged(DType::F32, &(0..shape.len()).collect::<Vec<_>>()).unwrap()
            });
            for op in [Op::Add, Op::Sub, Op::Mul, Op::Div] {
                let bits = |x: Array| x.to_vec::<f32>().unwrap().into_iter().map(f32::to_bits).collect::<Vec<_>>();
                let expected = bits(map(op, DType::F32, &whole.each_ref()).unwrap());
                let mut target = whole[0].clone();
                target.make_writable().unwrap();
                update(op, &mut target, &[b]).unwrap();
                for found in [map(op, DType::F32, &[a, b]).unwrap(), target] {
                    assert!(bits(found) == expected, "{op:?} of {:?} and {:?}", a.layout, b.layout);
                }
            }
        }
    }
}

#[test]
fn a_single_value_may_come_first_and_have_more_dimensions() {
    let (one, row) =
        (Array::from_slice(&[10.0f64], &[1, 1]).unwrap(), Array::from_slice(&[1.0f32, 2.0], &[2]).unwrap());
    for (first, shape) in [(one.reshape(&[]).unwrap(), &[2][..]), (one, &[1, 2])] {
        let found = map(Op::Sub, DType::F32, &[&first, &row]).unwrap();
        assert_eq!((found.shape(), found.to_vec::<f32>().unwrap()), (shape, vec![9.0, 8.0]));
    }
}

#[test]
fn operands_may_lie_in_any_way() {
    for (rows, cols) in [(2, 3), (7000, 3), (500, 41), (4, 5000)] {
        for (op, dtype) in [DType::F32, DType::F16, DType::I32]
            .map(|dtype| (Op::Sub, dtype))
            .into_iter()
            .chain([(Op::BitXor, DType::I32)])
        {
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
