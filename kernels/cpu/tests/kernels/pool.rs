use tapegrad_core::DType;
use tapegrad_core::ops::pool::{PoolKernels, Windows};
use tapegrad_cpu::{Array, Cpu};

#[test]
fn every_layout_finds_the_first_maximum_and_routes_gradients_to_it() {
    let windows = [Windows::Sliding { size: 3, stride: 2, padding: 1, dilation: 2 }, Windows::Adaptive];
    for (channels, height, width) in [(3, 9, 11), (19, 9, 11), (17, 90, 101)] {
        let (rows, columns, plane) = ((height - 3) / 2 + 1, width / 2, height * width);
        let values: Vec<f32> = (0..2 * channels * plane).map(|i| (i * i % 23) as f32).collect();
        let (mut positions, mut counts) = (Vec::new(), vec![0.0; values.len()]);
        for (block, values) in values.chunks(plane).enumerate() {
            for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
                let lines = [2 * i, 2 * i + 2, 2 * i + 4].into_iter().filter(|padded| (1..=height).contains(padded));
                let across = j * width / columns..((j + 1) * width).div_ceil(columns);
                let window = lines.flat_map(|padded| across.clone().map(move |k| (padded - 1) * width + k));
                let best = window.reduce(|a, b| if values[b] > values[a] { b } else { a }).unwrap();
                positions.push(best as i64);
                counts[block * plane + best] += values[best];
            }
        }
        for order in [[0, 1, 2, 3], [0, 2, 3, 1], [3, 1, 0, 2]] {
            for dtype in [DType::F32, DType::I16] {
                let x = Array::from_slice(&values, &[2, channels, height, width]).unwrap();
                let [y, indices] =
                    Cpu.max_pool(&x.arranged(dtype, &order).unwrap(), &windows, &[rows, columns], true).unwrap();
                assert_eq!(indices.to_vec::<i64>().unwrap(), positions);
                let [alone, none] =
                    Cpu.max_pool(&x.arranged(dtype, &order).unwrap(), &windows, &[rows, columns], false).unwrap();
                assert!(alone.bytes() == y.bytes() && none.numel() == 0);
                assert_eq!(
                    Cpu.max_pool_backward(&y, &indices, &windows, &[height, width]).unwrap().to_vec::<f32>().unwrap(),
                    counts
                );
            }
        }
    }
}

#[test]
fn lines_of_any_length_and_stride_find_their_maxima() {
    for len in [5, 16, 67, 200, 40_001] {
        let values: Vec<f32> = (0..3 * len).map(|i| (i % 1000 * i % 29) as f32).collect();
        let x = Array::from_slice(&values, &[3, len]).unwrap();
        for (size, stride, padding) in [(1, 1, 0), (3, 1, 1), (2, 2, 0), (3, 2, 1), (4, 4, 0), (2, 7, 1), (5, 3, 2)] {
            let outputs = (len + 2 * padding - size) / stride + 1;
            let mut maxima = Vec::new();
            let mut positions = Vec::new();
            for line in values.chunks(len) {
                for start in (0..outputs).map(|output| output * stride) {
                    let window = start.saturating_sub(padding)..len.min(start + size - padding);
                    let best = window.reduce(|a, b| if line[b] > line[a] { b } else { a }).unwrap();
                    maxima.push(line[best]);
                    positions.push(best as i64);
                }
            }
            let windows = [Windows::Sliding { size, stride, padding, dilation: 1 }];
            let [y, indices] = Cpu.max_pool(&x, &windows, &[outputs], true).unwrap();
            assert_eq!(y.to_vec::<f32>().unwrap(), maxima, "{windows:?} on {len}");
            assert_eq!(indices.to_vec::<i64>().unwrap(), positions, "{windows:?} on {len}");
        }
    }
}

#[test]
fn the_last_nan_wins_and_an_empty_window_has_no_position() {
    let x = Array::from_slice(&[f32::NAN, 1.0, f32::NAN, 2.0], &[4]).unwrap();
    assert_eq!(Cpu.max_pool(&x, &[Windows::Adaptive], &[1], true).unwrap()[1].to_vec::<i64>().unwrap(), [2]);
    let windows = [Windows::Sliding { size: 2, stride: 1, padding: 1, dilation: 5 }];
    let [y, indices] = Cpu.max_pool(&x, &windows, &[1], true).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [f32::NEG_INFINITY]);
    assert_eq!(Cpu.max_pool_backward(&y, &indices, &windows, &[4]).unwrap().to_vec::<f32>().unwrap(), [0.0; 4]);
}

#[test]
fn a_large_window_gives_its_first_maximum_or_its_last_nan() {
    let mut values = [f32::NEG_INFINITY; 3 * 30];
    (values[37], values[41], values[50]) = (1.0, 2.0, 2.0);
    (values[63], values[70], values[80]) = (f32::NAN, f32::NAN, 9.0);
    let x = Array::from_slice(&values, &[3, 5, 6]).unwrap();
    let [_, indices] = Cpu.max_pool(&x, &[Windows::Adaptive; 2], &[1, 1], true).unwrap();
    assert_eq!(indices.to_vec::<i64>().unwrap(), [0, 11, 10]);
}
