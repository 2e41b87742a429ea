use std::f64::consts::TAU;

use tapegrad_core::DType;
use tapegrad_core::ops::random::{Distribution, Stream};
use tapegrad_cpu::random::fill;

const STREAM: Stream = Stream { key: 0x0123_4567_89ab_cdef, counter: u32::MAX as u64 - 100 };
/// Several tasks, the last ending inside a block.
const COUNT: usize = 33_001;

fn draws(distribution: Distribution, dtype: DType) -> Vec<f64> {
    fill(distribution, STREAM, dtype, &[COUNT]).unwrap().to_vec().unwrap()
}

fn word(index: usize) -> u32 {
    STREAM.skip(index as u64 / 4).block()[index % 4]
}

fn unit(index: usize) -> f64 {
    f64::from(word(index) >> 8) / f64::from(1 << 24)
}

#[test]
fn philox_gives_its_published_answer() {
    assert_eq!(Stream { key: 0, counter: 0 }.block(), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
}

#[test]
fn each_element_is_a_function_of_its_own_words() {
    let uniform = draws(Distribution::Uniform { low: 0.0, high: 1.0 }, DType::F32);
    let normal = draws(Distribution::Normal { mean: 1.0, std: 2.0 }, DType::F32);
    let mask = draws(Distribution::Bernoulli { p: 0.25, value: 4.0 }, DType::BF16);
    let bytes = draws(Distribution::Integers { low: -128, high: 127 }, DType::I8);
    for i in 0..COUNT {
        assert_eq!(uniform[i], unit(i));
        let (radius, angle) = ((-2.0 * (1.0 - unit(i & !1)).ln()).sqrt(), TAU * unit(i | 1));
        let expected = 1.0 + 2.0 * radius * if i % 2 == 0 { angle.cos() } else { angle.sin() };
        assert!((normal[i] - expected).abs() < 4e-6, "{i}: {} is not {expected}", normal[i]);
        assert_eq!(mask[i], if word(i) < 1 << 30 { 4.0 } else { 0.0 });
        assert_eq!(bytes[i], f64::from(word(2 * i + 1) >> 24) - 128.0);
    }
}

#[test]
fn rounding_never_reaches_the_upper_bound() {
    for dtype in [DType::F16, DType::BF16] {
        for (low, high) in [(0.0, 1.0), (-1.0, 0.0), (-3.0, -2.0), (100.0, 101.3)] {
            assert!(draws(Distribution::Uniform { low, high }, dtype).iter().all(|x| (low..high).contains(x)));
        }
    }
}
