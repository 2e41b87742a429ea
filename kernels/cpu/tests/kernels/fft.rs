use std::f64::consts::TAU;

use num_complex::Complex64;
use tapegrad_core::DType;
use tapegrad_core::ops::fft::{FftKernels, Transform};
use tapegrad_cpu::{Array, Cpu};

use crate::matmul::integers;

fn assert_close(found: &Array, expected: &[Complex64]) {
    let found = found.to_vec::<Complex64>().unwrap();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).norm() < 1e-9));
}

#[test]
fn any_length_follows_the_definition() {
    for (rows, len) in [(3, 1), (3, 2), (1500, 6), (2, 97), (2, 128)] {
        let x = integers(&[len, rows], DType::F64);
        let x = x.view(x.layout.transpose(0, 1));
        let signals = x.to_vec::<Complex64>().unwrap();
        let spectra = |count: usize| -> Vec<Complex64> {
            let term = |row, k, t| signals[row * len + t] * Complex64::cis(-TAU * (k * t % len) as f64 / len as f64);
            (0..rows * count).map(|i| (0..len).map(|t| term(i / count, i % count, t)).sum::<Complex64>()).collect()
        };
        let whole = Cpu.fft(&x.cast(DType::Complex128).unwrap(), Transform::Forward, len, 1.0).unwrap();
        assert_close(&whole, &spectra(len));
        assert_close(&Cpu.fft(&whole, Transform::Inverse, len, 1.0 / len as f64).unwrap(), &signals);
        let half = Cpu.fft(&x, Transform::RealForward, len, 1.0).unwrap();
        assert_close(&half, &spectra(len / 2 + 1));
        assert_close(&Cpu.fft(&half, Transform::RealInverse, len, 1.0 / len as f64).unwrap(), &signals);
    }
}

#[test]
fn single_precision_is_within_its_rounding_of_double() {
    for len in [1, 6, 97, 1000, 4099] {
        let x = integers(&[9, len], DType::F64);
        let spectrum = |dtype| Cpu.fft(&x.cast(dtype).unwrap(), Transform::RealForward, len, 0.5).unwrap();
        let [single, double] = [DType::F32, DType::F64].map(|dtype| spectrum(dtype).to_vec::<Complex64>().unwrap());
        let bound = 2e-6 * double.iter().map(|value| value.norm()).fold(0.0, f64::max);
        assert!(single.iter().zip(&double).all(|(a, b)| (a - b).norm() <= bound), "{len}");
    }
}
