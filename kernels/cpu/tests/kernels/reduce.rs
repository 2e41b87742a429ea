use tapegrad_core::ops::reduce::Op;
use tapegrad_core::{DType, Layout};
use tapegrad_cpu::Array;
use tapegrad_cpu::reduce::reduce;

/// Small whole numbers with many ties, exact in every dtype.
pub(crate) fn scrambled(shape: &[usize]) -> Array {
    let values: Vec<i64> = (0..shape.iter().product::<usize>() as i64).map(|i| i * i % 1009 % 101 - 50).collect();
    Array::from_slice(&values, shape).unwrap()
}

#[test]
fn every_set_of_dims_matches_a_plain_loop() {
    for shape in [[3, 70, 530], [9000, 2, 5], [1, 4, 1], [4, 5, 6], [2, 100, 3]] {
        for order in [[0, 1, 2], [2, 0, 1]] {
            let x = scrambled(&shape).arranged(DType::F32, &order).unwrap();
            let values = x.to_vec::<f32>().unwrap();
            for dims in 0..8 {
                let (sum, max) = (reduce(Op::Sum, &x, dims).unwrap(), reduce(Op::Max, &x, dims).unwrap());
                let strides = Layout::contiguous(sum.shape()).broadcast(&shape).strides;
                let (mut sums, mut maxima) = (vec![0.0; sum.numel()], vec![f32::MIN; sum.numel()]);
                for (i, &value) in values.iter().enumerate() {
                    let (row, column) = (i / shape[2], i % shape[2]);
                    let at = row / shape[1] * strides[0] + row % shape[1] * strides[1] + column * strides[2];
                    (sums[at], maxima[at]) = (sums[at] + value, maxima[at].max(value));
                }
                assert_eq!((sum.to_vec().unwrap(), max.to_vec().unwrap()), (sums, maxima), "{shape:?} {dims}");
            }
        }
    }
}

#[test]
fn long_sums_keep_their_precision() {
    let tenth = Array::from_slice(&[0.1f32], &[]).unwrap();
    for shape in [[1 << 20, 1], [1 << 20, 3]] {
        let total = reduce(Op::Sum, &tenth.view(tenth.layout.broadcast(&shape)), 1).unwrap().data::<f32>()[0];
        assert!((total / 104_857.6 - 1.0).abs() < 2e-6, "{total}");
    }
}

#[test]
fn nan_wins_and_nothing_gives_the_identity() {
    for place in [0, 17, 99] {
        let mut x = scrambled(&[100]).cast(DType::F32).unwrap();
        x.data_mut()[place] = f32::NAN;
        assert!([Op::Max, Op::Min].iter().all(|&op| reduce(op, &x, 1).unwrap().data::<f32>()[0].is_nan()));
    }
    assert_eq!(reduce(Op::Prod, &scrambled(&[0, 2]), 1).unwrap().to_vec::<i64>().unwrap(), [1, 1]);
}
