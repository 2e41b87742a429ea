use tapegrad_core::DType;
use tapegrad_core::ops::quantized::{Product, QFormat, QuantizedKernels};
use tapegrad_cpu::quantized::quantize;
use tapegrad_cpu::simd::Level;
use tapegrad_cpu::{Array, Cpu};

/// Roughly normal values, whose size changes from one group to the next.
fn noise(shape: [usize; 2]) -> Array {
    let uniform = |i: usize| {
        ((i as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40)
            as f32
            / 16_777_216.0
            - 0.5
    };
    let value = |i: usize| (0..4).map(|k| uniform(4 * i + k)).sum::<f32>() * (1 + i / 32 % 3) as f32;
    Array::from_slice(&(0..shape[0] * shape[1]).map(value).collect::<Vec<_>>(), &shape).unwrap()
}

fn round_trip(x: &Array, format: QFormat) -> Vec<f32> {
    Cpu.dequantize(&quantize(x, format).unwrap(), format).unwrap().to_vec().unwrap()
}

#[test]
fn the_error_of_each_format_suits_its_bits() {
    let limits = [0.09, 0.08, 0.045, 0.04, 0.006, 0.006, 0.3, 0.16, 0.075, 0.04, 0.02, 0.009, 3e-4, 0.0];
    let x = noise([33, 512]);
    let values = x.to_vec::<f32>().unwrap();
    for (&format, limit) in QFormat::ALL.iter().zip(limits) {
        let error: f32 = round_trip(&x, format).iter().zip(&values).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (error / values.iter().map(|value| value * value).sum::<f32>()).sqrt();
        assert!(error <= limit, "{format}: {error}");
    }
}

#[test]
fn constant_blocks_survive() {
    for &format in QFormat::ALL {
        for value in [0.0f32, 1.5, -3.0] {
            let back = round_trip(&Array::from_slice(&[value; 256], &[256]).unwrap(), format);
            assert!(back.iter().all(|back| (back - value).abs() <= 2e-3 * value.abs()), "{format}: {}", back[0]);
        }
    }
}

#[test]
fn values_that_a_block_cannot_hold_are_refused() {
    for format in [QFormat::Q4_0, QFormat::Q5_1, QFormat::Q2K, QFormat::Q6K] {
        for (bad, text) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "-inf"), (1e30, "1e30")] {
            let mut values = [1.0; 256];
            values[70] = bad;
            let error = quantize(&Array::from_slice(&values, &[256]).unwrap(), format).err().unwrap();
            assert!(error.to_string().contains(text), "{error}");
        }
    }
}

#[test]
fn products_match_the_dequantized_matrix() {
    for &format in QFormat::ALL {
        let (rows, cols) = (if format == QFormat::Q4_0 { 270 } else { 9 }, 256 + 9 * format.block_len());
        let blocks = quantize(&noise([rows, cols]), format).unwrap();
        let w = Cpu.dequantize(&blocks, format).unwrap().to_vec::<f32>().unwrap();
        let tall = if format == QFormat::Q8_0 { 260 } else { 6 };
        for (height, transposed) in [(1, true), (3, true), (tall, true), (tall, false), (0, true)] {
            let (depth, width, steps) = if transposed { (cols, rows, [1, cols]) } else { (rows, cols, [cols, 1]) };
            let x = noise([height, depth]);
            let found = Cpu.quantized_matmul(&x, &blocks, Product { format, transposed, may_round: false }).unwrap();
            assert_eq!(found.shape(), [height, width]);
            for (i, found) in found.to_vec::<f32>().unwrap().into_iter().enumerate() {
                let term = |k: usize| x.data::<f32>()[i / width * depth + k] * w[k * steps[0] + i % width * steps[1]];
                let expected = (0..depth).map(term).map(f64::from).sum::<f64>() as f32;
                assert!((found - expected).abs() < 1e-3, "{format}, {height} rows: {found} is not {expected}");
            }
        }
    }
}

#[test]
fn one_row_keeps_the_precision_of_activations_of_any_size() {
    let pattern = noise([1, 256]).to_vec::<f32>().unwrap();
    for &format in QFormat::ALL {
        let blocks = quantize(&noise([3, 256]), format).unwrap();
        let w = Cpu.dequantize(&blocks, format).unwrap().to_vec::<f32>().unwrap();
        for (size, odd_one) in [(1.0, 0.0), (1.0, 4.0), (1e-30, 0.0), (1e30, 0.0), (0.0, 0.0), (1.0, f32::NAN)] {
            let mut x: Vec<f32> = pattern.iter().map(|value| value * size).collect();
            x[40] = odd_one;
            let product = Product { format, transposed: true, may_round: false };
            let found = Cpu.quantized_matmul(&Array::from_slice(&x, &[1, 256]).unwrap(), &blocks, product).unwrap();
            for (found, row) in found.to_vec::<f32>().unwrap().into_iter().zip(w.chunks(256)) {
                let terms = || x.iter().zip(row).map(|(&x, &w)| f64::from(x) * f64::from(w));
                let error = (f64::from(found) - terms().sum::<f64>()).abs();
                let bound = 1e-6 * terms().map(f64::abs).sum::<f64>();
                assert!(if odd_one.is_nan() { found.is_nan() } else { error <= bound }, "{format}, {size}: {error}");
            }
        }
    }
}

/// Which formats are rounded depends on the processor, so a product must be that of either the rounded activations or
/// the given ones.
#[test]
fn activations_are_rounded_to_the_nearest_of_255_steps_or_not_at_all() {
    for [height, width] in [[2, 11], [5, 11], [199, 37]] {
        check_rounding(height, width);
    }
}

fn check_rounding(height: usize, width: usize) {
    let mut given = noise([height, 512]).to_vec::<f32>().unwrap();
    given[32..64].fill(0.0);
    given[70] = -50.0;
    let round = |run: &[f32]| {
        let unit = run.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs())) / 127.0;
        run.iter().map(|value| (value / unit).round_ties_even() * unit).collect::<Vec<_>>()
    };
    let rounded: Vec<f32> = given.chunks(32).flat_map(round).collect();
    for &format in QFormat::ALL {
        let blocks = quantize(&noise([width, 512]), format).unwrap();
        let multiply = |x: &[f32], dtype, may_round| {
            let x = Array::from_slice(x, &[height, 512]).unwrap().cast(dtype).unwrap();
            Cpu.quantized_matmul(&x, &blocks, Product { format, transposed: true, may_round })
                .unwrap()
                .to_vec::<f32>()
                .unwrap()
        };
        let found = multiply(&given, DType::F32, true);
        let is_rounded = found.iter().zip(multiply(&rounded, DType::F64, false)).all(|(a, b)| (a - b).abs() < 3e-4);
        assert!(is_rounded != (found == multiply(&given, DType::F32, false)), "{format}");
        let has_kernel = Level::current() == Level::Avx2 || (Level::current() == Level::Avx512 && height <= 4);
        let surely_rounds = has_kernel && format == QFormat::Q4_0;
        assert!(is_rounded || !surely_rounds);
    }
}

#[test]
fn many_rows_that_cannot_be_rounded_are_multiplied_as_they_are() {
    let blocks = quantize(&noise([5, 64]), QFormat::Q4_0).unwrap();
    for odd_one in [f32::NAN, f32::INFINITY] {
        let mut x = noise([9, 64]);
        x.data_mut::<f32>()[8 * 64 + 3] = odd_one;
        let [rounded, exact] = [true, false].map(|may_round| {
            Cpu.quantized_matmul(&x, &blocks, Product { format: QFormat::Q4_0, transposed: true, may_round }).unwrap()
        });
        assert!(rounded.bytes() == exact.bytes() && !exact.data::<f32>()[8 * 5].is_finite());
    }
}
