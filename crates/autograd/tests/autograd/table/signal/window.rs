use tapegrad_tensor::{DType, Tensor};

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    vec![
        op("hann_window", |[]| {
            let symmetric = Tensor::hann_window_with(5, |o| o.periodic(false).dtype(DType::F64))?;
            Ok([Tensor::hann_window(6)?, Tensor::hann_window(1)?, symmetric])
        })
        .torch("lambda: [hann_window(6), hann_window(1), hann_window(5, False, dtype=float64)]")
        .on(())
        .values_only(),
        op("hamming_window", |[]| {
            let symmetric =
                Tensor::hamming_window_with(5, |o| o.periodic(false).alpha(0.6).beta(0.4).dtype(DType::F64))?;
            Ok([Tensor::hamming_window(6)?, Tensor::hamming_window(1)?, symmetric])
        })
        .torch("lambda: [hamming_window(6), hamming_window(1), hamming_window(5, False, 0.6, 0.4, dtype=float64)]")
        .on(())
        .values_only(),
        op("blackman_window", |[]| {
            let symmetric = Tensor::blackman_window_with(5, |o| o.periodic(false).dtype(DType::F64))?;
            Ok([Tensor::blackman_window(6)?, Tensor::blackman_window(1)?, symmetric])
        })
        .torch("lambda: [blackman_window(6), blackman_window(1), blackman_window(5, False, dtype=float64)]")
        .on(())
        .values_only(),
        op("bartlett_window", |[]| {
            let symmetric = Tensor::bartlett_window_with(5, |o| o.periodic(false).dtype(DType::F64))?;
            Ok([Tensor::bartlett_window(6)?, Tensor::bartlett_window(1)?, symmetric])
        })
        .torch("lambda: [bartlett_window(6), bartlett_window(1), bartlett_window(5, False, dtype=float64)]")
        .on(())
        .values_only(),
        op("kaiser_window", |[]| {
            let symmetric = Tensor::kaiser_window_with(5, |o| o.periodic(false).beta(3).dtype(DType::F64))?;
            Ok([Tensor::kaiser_window(6)?, Tensor::kaiser_window(1)?, symmetric])
        })
        .torch("lambda: [kaiser_window(6), kaiser_window(1), kaiser_window(5, False, 3, dtype=float64)]")
        .on(())
        .values_only(),
        op("fftfreq", |[]| Ok([Tensor::fftfreq(5)?, Tensor::fftfreq_with(4, |o| o.d(0.5))?, Tensor::rfftfreq(5)?]))
            .torch("lambda: [fftfreq(5), fftfreq(4, 0.5), rfftfreq(5)]")
            .on(())
            .values_only(),
    ]
}
