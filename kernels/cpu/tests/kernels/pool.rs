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
                    Cpu.max_pool(&x.arranged(dtype, &order).unwrap(), &windows, &[rows, columns]).unwrap();
                assert_eq!(indices.to_vec::<i64>().unwrap(), positions);
                assert_eq!(
                    Cpu.max_pool_backward(&y, &indices, &windows, &[height, width]).unwrap().to_vec::<f32>().unwrap(),
                    counts
                );
            }
        }
    }
}

#[test]
fn the_last_nan_wins_and_an_empty_window_has_no_position() {
    let x = Array::from_slice(&[f32::NAN, 1.0, f32::NAN, 2.0], &[4]).unwrap();
    assert_eq!(Cpu.max_pool(&x, &[Windows::Adaptive], &[1]).unwrap()[1].to_vec::<i64>().unwrap(), [2]);
    let windows = [Windows::Sliding { size: 2, stride: 1, padding: 1, dilation: 5 }];
    let [y, indices] = Cpu.max_pool(&x, &windows, &[1]).unwrap();
    assert_eq!(y.to_vec::<f32>().unwrap(), [f32::NEG_INFINITY]);
    assert_eq!(Cpu.max_pool_backward(&y, &indices, &windows, &[4]).unwrap().to_vec::<f32>().unwrap(), [0.0; 4]);
}
