use half::{bf16, f16};
use tapegrad_core::ops::elementwise::Op;
use tapegrad_core::{DType, Element};
use tapegrad_cpu::elementwise::map;
use tapegrad_cpu::{Array, Real};

/// Bit patterns from the whole range, an even grid where the functions bend, and the edges.
fn samples<T: Real>() -> Vec<T> {
    let pattern = |i: u64| {
        let bits = i.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        T::of(if T::DTYPE == DType::F32 { f32::from_bits((bits >> 32) as u32).into() } else { f64::from_bits(bits) })
    };
    let grid = (-2000..2000).flat_map(|i| [f64::from(i) / 17.0, f64::from(i) / 311.0]);
    let edges = [0.0, -0.0, 1.0, -1.0, 88.7, -103.0, 709.7, -744.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    (0..8000).map(pattern).chain(grid.chain(edges).map(T::of)).chain([T::max_value()]).collect()
}

fn is_close<T: Real>(y: T, expected: T, ulps: f64) -> bool {
    let unit = expected.abs().max(T::min_positive_value()) * T::epsilon();
    let close = y == expected || (expected.is_finite() && (y - expected).abs() <= unit * T::of(ulps));
    if expected.is_nan() { y.is_nan() } else { close && y.signum() == expected.signum() }
}

fn check<T: Real>(op: Op, reference: fn(f64) -> f64, ulps: f64) {
    let inputs = samples::<T>();
    let outputs = map(op, T::DTYPE, &[&Array::from_slice(&inputs, &[inputs.len()]).unwrap()]).unwrap();
    for (x, y) in inputs.into_iter().zip(outputs.to_vec::<T>().unwrap()) {
        let expected = T::of(reference(x.to_double()));
        assert!(is_close(y, expected, ulps), "{op:?}({x:?}) is {y:?}, not {expected:?}");
    }
}

#[test]
fn vectorised_functions_are_within_three_units_in_the_last_place() {
    let both = |op, reference| {
        check::<f32>(op, reference, 3.0);
        check::<f64>(op, reference, 3.0);
    };
    both(Op::Exp, f64::exp);
    both(Op::Exp2, f64::exp2);
    both(Op::Log2, f64::log2);
    both(Op::Expm1, f64::exp_m1);
    both(Op::Log, f64::ln);
    both(Op::Log1p, f64::ln_1p);
    both(Op::Tanh, f64::tanh);
    both(Op::Erf, libm::erf);
    both(Op::Sin, f64::sin);
    both(Op::Cos, f64::cos);
    both(Op::Tan, f64::tan);
    both(Op::Asin, f64::asin);
    both(Op::Acos, f64::acos);
    both(Op::Atan, f64::atan);
    both(Op::Sinh, f64::sinh);
    both(Op::Cosh, f64::cosh);
    both(Op::Asinh, libm::asinh);
    both(Op::Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) });
    both(Op::Atanh, libm::atanh);
    both(Op::Log10, f64::log10);
    both(Op::Erfinv, xsf::erfinv);
    both(Op::Lgamma, libm::lgamma);
}

#[test]
fn erfc_keeps_its_digits_in_the_tail() {
    check::<f32>(Op::Erfc, libm::erfc, 5.0);
    check::<f64>(Op::Erfc, libm::erfc, 5.0);
}

/// Checks `op` on every pair of some of the samples.
fn check_pairs<T: Real>(op: Op, reference: fn(T, T) -> T, ulps: f64) {
    let all = samples::<T>();
    let values: Vec<T> = all.iter().step_by(97).chain(&all[all.len() - 12..]).copied().collect();
    let [a, b] = [&[values.len(), 1][..], &[values.len()]].map(|shape| Array::from_slice(&values, shape).unwrap());
    for (index, y) in map(op, T::DTYPE, &[&a, &b]).unwrap().to_vec::<T>().unwrap().into_iter().enumerate() {
        let (a, b) = (values[index / values.len()], values[index % values.len()]);
        assert!(is_close(y, reference(a, b), ulps), "{op:?}({a:?}, {b:?}) is {y:?}, not {:?}", reference(a, b));
    }
}

#[test]
fn remainders_are_exact_and_angles_nearly() {
    check_pairs::<f32>(Op::Fmod, |a, b| a % b, 0.0);
    check_pairs::<f64>(Op::Fmod, |a, b| a % b, 0.0);
    check_pairs::<f32>(Op::Atan2, f32::atan2, 3.0);
    check_pairs::<f64>(Op::Atan2, f64::atan2, 3.0);
}

#[test]
fn powers_of_ten_have_whole_logarithms() {
    let powers = Array::from_slice(&(0..=10).map(|n| 10f32.powi(n)).collect::<Vec<_>>(), &[11]).unwrap();
    let logarithms = map(Op::Log10, DType::F32, &[&powers]).unwrap().to_vec::<f32>().unwrap();
    assert_eq!(logarithms, (0..=10u8).map(f32::from).collect::<Vec<_>>());
}

#[test]
fn gelu_is_accurate_and_keeps_its_sign_in_the_tail() {
    let inputs: Vec<f32> = (-1500..1500).map(|i| i as f32 / 100.0).collect();
    let outputs = map(Op::Gelu, DType::F32, &[&Array::from_slice(&inputs, &[inputs.len()]).unwrap()]).unwrap();
    for (x, y) in inputs.into_iter().map(f64::from).zip(outputs.to_vec::<f64>().unwrap()) {
        let expected = 0.5 * x * libm::erfc(-x / 2f64.sqrt());
        assert!(
            (y - expected).abs() <= 3e-7 * x.abs().min(expected.abs().max(1.0)) && x * y >= 0.0,
            "gelu({x}) is {y}, not {expected}"
        );
    }
}

#[test]
fn the_slope_of_gelu_is_accurate_and_keeps_its_sign_in_the_tail() {
    let slopes = |inputs: &[f32]| {
        let [ones, inputs] = [&vec![1.0; inputs.len()], inputs].map(|x| Array::from_slice(x, &[x.len()]).unwrap());
        map(Op::GeluBackward, DType::F32, &[&ones, &inputs]).unwrap().to_vec::<f64>().unwrap()
    };
    let inputs: Vec<f32> = (-15_000..15_000).map(|i| i as f32 / 1000.0).chain([-1e30, 1e30]).collect();
    for (x, y) in inputs.iter().map(|&x| f64::from(x)).zip(slopes(&inputs)) {
        let expected = 0.5 * libm::erfc(-x / 2f64.sqrt()) + x * (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
        assert!((y - expected).abs() <= 3e-7 && (x > -1.0 || y <= 0.0), "the slope at {x} is {y}, not {expected}");
    }
    assert!(slopes(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]).iter().all(|slope| slope.is_nan()));
}

#[test]
fn pow_has_the_edges_of_the_c_library() {
    let positive = [0.0, 1e-40, 0.3, 0.5, 1.0, 1.0001, 2.0, 3.0, 77.7, 16_777_215.0, 1e30, f32::INFINITY, f32::NAN];
    let values: Vec<f32> = positive.iter().flat_map(|&x| [x, -x]).collect();
    let [bases, exponents] =
        [&[values.len(), 1][..], &[values.len()]].map(|shape| Array::from_slice(&values, shape).unwrap());
    let powers = map(Op::Pow, DType::F32, &[&bases, &exponents]).unwrap().to_vec::<f32>().unwrap();
    for (index, y) in powers.into_iter().enumerate() {
        let (a, b) = (values[index / values.len()], values[index % values.len()]);
        let expected = f64::from(a).powf(b.into()) as f32;
        let right = if expected.is_nan() { y.is_nan() } else { y.to_bits().abs_diff(expected.to_bits()) <= 1 };
        assert!(right, "{a} to the power {b} is {y}, not {expected}");
    }
}

#[test]
fn every_half_converts_as_in_the_half_crate() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for bits in 0..=u16::MAX {
        let exact = f16::from_bits(bits).to_f32();
        assert!(same(f16::from_bits(bits).widen(), exact), "{bits:#x}");
        let f16_tie = exact.midpoint(f16::from_bits(bits.wrapping_add(1)).to_f32());
        for tie in [exact, f16_tie, 65520.0, f32::from_bits(u32::from(bits) << 16 | 0x8000)] {
            for x in [tie.next_down(), tie, tie.next_up()] {
                assert!(same(f16::narrow(x).to_f32(), f16::from_f32(x).to_f32()), "{x}");
                assert!(same(bf16::narrow(x).to_f32(), bf16::from_f32(x).to_f32()), "{x}");
            }
        }
    }
}

#[test]
fn slices_of_f16_convert_as_single_values_do() {
    let singles = samples::<f32>();
    let halves = Array::from_slice(&singles, &[singles.len()]).unwrap().cast(DType::F16).unwrap();
    for (x, back) in singles.into_iter().zip(halves.to_vec::<f32>().unwrap()) {
        assert!(is_close(back, f16::from_f32(x).to_f32(), 0.0), "{x}");
    }
}
