use tapegrad_core::{DType, Span};
use tapegrad_cpu::{Array, copy};

fn counting(shape: &[usize]) -> Array {
    Array::from_slice(&(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>(), shape).unwrap()
}

#[test]
fn every_permutation_is_copied_and_cast_in_row_major_order() {
    let x = counting(&[37, 50, 41]);
    for dims in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let view = x.view(x.layout.permute(&dims).narrow(1, Span { start: 1, len: 17, step: 2 }));
        let (shape, strides) = (&view.layout.shape, &view.layout.strides);
        let offset = |i| i / shape[2] / 17 * strides[0] + i / shape[2] % 17 * strides[1] + i % shape[2] * strides[2];
        let expected: Vec<i32> = (0..view.numel()).map(|i| (view.layout.offset + offset(i)) as i32).collect();
        assert_eq!(view.to_vec::<i32>().unwrap(), expected);
        assert_eq!(view.cast(DType::F64).unwrap().to_vec::<i32>().unwrap(), expected);
    }
}

#[test]
fn large_matrices_are_transposed_whatever_the_size_of_their_elements() {
    for [rows, cols] in [[70, 530], [530, 70], [4000, 5]] {
        let expected: Vec<i32> = (0..rows * cols).map(|i| (i % rows * cols + i / rows) as i32).collect();
        for dtype in [DType::U16, DType::F32, DType::I64, DType::Complex64, DType::Complex128] {
            let x = counting(&[rows, cols]).cast(dtype).unwrap();
            let transposed = x.view(x.layout.transpose(0, 1)).contiguous().unwrap();
            assert!(transposed.to_vec::<i32>().unwrap() == expected, "{rows} by {cols} of {dtype}");
        }
    }
}

#[test]
fn long_strided_and_repeated_runs_are_converted() {
    let values: Vec<i64> = (0..6000).map(|i| i % 101).collect();
    let all = Array::from_slice(&values, &[2, 3000]).unwrap();
    for dtype in [DType::U8, DType::F16, DType::I32, DType::F64, DType::Complex64, DType::Complex128] {
        let x = all.cast(dtype).unwrap();
        let strided = x.view(x.layout.clone().narrow(1, Span { start: 1, len: 400, step: 7 }));
        let repeated = x.view(x.layout.clone().narrow(1, Span::new(5, 1)).broadcast(&[2, 400]));
        for (view, start, step) in [(strided, 1, 7), (repeated, 5, 0)] {
            let expected: Vec<i64> = (0..800).map(|i| values[i / 400 * 3000 + start + i % 400 * step]).collect();
            assert_eq!(view.cast(DType::F32).unwrap().to_vec::<i64>().unwrap(), expected, "{dtype}");
        }
    }
}

#[test]
fn assignment_copies_a_shared_buffer_first() {
    let original = counting(&[2, 3]);
    let mut target = original.clone();
    copy::assign(&mut target, &[Span::new(0, 2), Span::new(2, 1)], &counting(&[2, 1])).unwrap();
    assert_eq!(target.to_vec::<i32>().unwrap(), [0, 1, 0, 3, 4, 1]);
    assert_eq!(original.to_vec::<i32>().unwrap(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn narrow_parts_interleave() {
    let rows = 9000;
    let (a, b) = (crate::matmul::integers(&[rows, 3], DType::I16), crate::matmul::integers(&[2, rows], DType::I16));
    let (b, none) = (b.view(b.layout.transpose(0, 1)), Array::zeros(DType::I16, &[rows, 0]).unwrap());
    let [left, right] = [&a, &b].map(|part| part.to_vec::<i16>().unwrap());
    let expected: Vec<i16> = left.chunks(3).zip(right.chunks(2)).flat_map(|(a, b)| [a, b].concat()).collect();
    assert!(copy::concat(&[&a, &none, &b], 1).unwrap().to_vec::<i16>().unwrap() == expected);
}

#[test]
fn a_few_lines_are_woven_and_dealt_out() {
    for lines in 2..=5 {
        let [planes, pixels] = [[3, lines, 9001], [3, 9001, lines]].map(|shape| counting(&shape));
        for x in [&planes, &pixels] {
            let view = x.view(x.layout.transpose(1, 2).narrow(0, Span::new(1, 2)));
            // Elements of eight bytes take the general path.
            let expected = x.cast(DType::I64).unwrap().view(view.layout.clone()).to_vec::<i32>().unwrap();
            assert!(view.contiguous().unwrap().to_vec::<i32>().unwrap() == expected, "{:?}", x.shape());
        }
        let all = counting(&[lines, 20_011]);
        let line = |k| all.view(all.layout.clone().narrow(0, Span::new(k, 1)).transpose(0, 1));
        let parts = Vec::from_iter((0..lines).map(line));
        let stacked = copy::concat(&Vec::from_iter(&parts), 1).unwrap().to_vec::<i64>().unwrap();
        assert!(stacked.into_iter().eq((0..lines * 20_011).map(|i| (i % lines * 20_011 + i / lines) as i64)));
    }
    // Two dimensions count the lines, as in `pixel_shuffle`.
    let x = counting(&[30, 20, 37, 2, 2]);
    let layout = x.layout.permute(&[0, 3, 1, 4, 2]);
    let [found, expected] = [x.clone(), x.cast(DType::I64).unwrap()].map(|x| x.view(layout.clone()).contiguous());
    assert!(found.unwrap().to_vec::<i32>().unwrap() == expected.unwrap().to_vec::<i32>().unwrap());
}

#[test]
fn runs_of_every_length_are_copied() {
    for (len, dtype) in (1..140).chain([1023, 1025]).flat_map(|len| [(len, DType::U8), (len, DType::F32)]) {
        let values = Vec::from_iter((0..3 * 90 * (len + 3)).map(|i| (i % 251) as i64));
        let x = Array::from_slice(&values, &[3, 90, len + 3]).unwrap().cast(dtype).unwrap();
        let view = x.view(x.layout.clone().narrow(2, Span::new(1, len)).narrow(1, Span::new(0, 89)));
        let rows = values.chunks(len + 3).enumerate().filter(|(row, _)| row % 90 < 89);
        let expected = Vec::from_iter(rows.flat_map(|(_, row)| row[1..=len].iter().copied()));
        for copy in [view.contiguous(), view.cast(DType::F16)] {
            assert!(copy.unwrap().to_vec::<i64>().unwrap() == expected, "{len} of {dtype}");
        }
    }
}
