use tapegrad_core::DType;
use tapegrad_core::ops::unfold::UnfoldKernels;
use tapegrad_cpu::{Array, Cpu};

#[test]
fn overlapping_and_gapped_windows_give_the_same_bits_in_every_layout() {
    for (len, size, step, inner) in [(9000, 3, 1, 1), (9000, 32, 8, 1), (700, 2, 5, 13), (700, 9, 2, 13), (5, 5, 9, 2)]
    {
        let windows = (len - size) / step + 1;
        let values: Vec<f32> = (0..3 * windows * inner * size).map(|i| (i as f32).sin()).collect();
        let mut expected = vec![0.0; 3 * len * inner];
        for (i, value) in values.iter().enumerate() {
            let (k, lane, window) = (i % size, i / size % inner, i / size / inner);
            expected[(window / windows * len + window % windows * step + k) * inner + lane] += value;
        }
        for order in [[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 3, 1], [1, 0, 3, 2], [3, 2, 1, 0]] {
            let grad = Array::from_slice(&values, &[3, windows, inner, size]).unwrap();
            let sums = Cpu.unfold_backward(&grad.arranged(DType::F32, &order).unwrap(), 1, len, step).unwrap();
            assert_eq!(sums.to_vec::<f32>().unwrap(), expected, "{size} {step} {order:?}");
        }
    }
}
