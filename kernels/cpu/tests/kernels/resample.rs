use tapegrad_core::DType;
use tapegrad_core::ops::pool::Windows;
use tapegrad_core::ops::resample::{Axis, Border, Curve, Divisor, Filter, ResampleKernels};
use tapegrad_cpu::{Array, Cpu};

fn wave(shape: &[usize]) -> Array {
    let values: Vec<f64> = (0..shape.iter().product()).map(|i: usize| (i as f64 * 0.37).sin()).collect();
    Array::from_slice(&values, shape).unwrap()
}

/// One dimension at a time, straight from the untransposed table.
fn reference(x: &Array, axes: &[Axis]) -> Vec<f64> {
    let (mut values, mut shape) = (x.to_vec::<f64>().unwrap(), x.shape().to_vec());
    for axis in axes {
        let taps = Axis { transposed: false, ..*axis }.taps(DType::F64).unwrap();
        let (from, to, inner) = (shape[axis.dim], axis.result_size(), shape[axis.dim + 1..].iter().product::<usize>());
        let mut next = vec![0.0; values.len() / from * to];
        for (line, next) in values.chunks(from * inner).zip(next.chunks_mut(to * inner)) {
            for (row, term) in (0..axis.outputs).flat_map(|row| taps.row(row).map(move |term| (row, term))) {
                let (i, j) = if axis.transposed { (taps.sources[term], row) } else { (row, taps.sources[term]) };
                (0..inner).for_each(|k| next[i * inner + k] += taps.weights[term] * line[j * inner + k]);
            }
        }
        (values, shape[axis.dim]) = (next, to);
    }
    values
}

#[test]
fn every_layout_agrees_with_the_tables_in_both_directions() {
    let cubic = Axis::new(2, 19, 40, Filter::Cubic { step: 19.0 / 40.0, align_corners: false });
    let smooth = Axis::new(3, 23, 9, Filter::Antialiased { step: 23.0 / 9.0, curve: Curve::Lanczos });
    let nearest = Axis::new(2, 19, 7, Filter::Nearest { step: 19.0 / 7.0, centered: false });
    let pad = Axis::new(3, 23, 30, Filter::Pad { before: 4, border: Border::Reflect });
    let reverse = Axis::new(0, 2, 2, Filter::Reverse);
    for axes in [&[cubic, smooth][..], &[smooth], &[nearest, pad], &[reverse, cubic, pad], &[reverse]] {
        for order in [[0, 1, 2, 3], [0, 2, 3, 1], [3, 1, 0, 2]] {
            let (mut x, mut axes) = (wave(&[2, 27, 19, 23]).arranged(DType::F64, &order).unwrap(), axes.to_vec());
            for _direction in 0..2 {
                let (y, expected) = (Cpu.resample(&x, &axes).unwrap(), reference(&x, &axes));
                assert!(y.layout.is_ordered(&order));
                for dtype in [DType::F64, DType::F32, DType::Complex64] {
                    let found = Cpu.resample(&x.cast(dtype).unwrap(), &axes).unwrap().to_vec::<f64>().unwrap();
                    assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{axes:?} {order:?}");
                }
                (x, axes) = (y, axes.into_iter().map(Axis::transpose).collect());
            }
        }
    }
}

#[test]
fn a_long_line_is_split_between_tasks() {
    let windows = Windows::Sliding { size: 3, stride: 1, padding: 1, dilation: 1 };
    let axes = [Axis::new(1, 30_000, 30_000, Filter::Average { windows, divisor: Divisor::Inputs })];
    let x = wave(&[3, 30_000]);
    let found = Cpu.resample(&x, &axes).unwrap().to_vec::<f64>().unwrap();
    assert!(found.iter().zip(reference(&x, &axes)).all(|(a, b)| (a - b).abs() < 1e-12));
}
