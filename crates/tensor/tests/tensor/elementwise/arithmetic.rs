use std::f64::consts::{FRAC_PI_2, PI};

use tapegrad_tensor::{Complex, DType, ErrorKind, Result, RoundingMode, Tensor};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// Equal to twelve digits, with NaN equal to itself.
#[track_caller]
fn close<const N: usize>(actual: Result<Tensor>, expected: [f64; N]) {
    let actual = actual.unwrap();
    let parts = if actual.is_complex() { actual.view_as_real().unwrap() } else { actual };
    let (actual, expected) = (parts.reshape(-1).unwrap().to(DType::F64).unwrap(), Tensor::new(expected).unwrap());
    let agree = actual.allclose_with(&expected, |o| o.rtol(1e-12).atol(0).equal_nan(true)).unwrap();
    assert!(agree && actual.is_same_size(&expected), "{:?} is not {expected}", actual.to_vec::<f64>());
}

#[test]
fn division_rounds_as_asked_and_never_panics() -> Result<()> {
    let (a, b) = (Tensor::new([7, -7, 7, i64::MIN])?, Tensor::new([2i64, 2, -2, -1])?);
    assert_eq!(a.floor_divide(&b)?.to_vec::<i64>()?, [3, -4, -4, i64::MIN]);
    assert_eq!(a.div_with(&b, |o| o.rounding_mode(RoundingMode::Trunc))?.to_vec::<i64>()?, [3, -3, -3, i64::MIN]);
    assert_eq!((&a % &b).to_vec::<i64>()?, [1, 1, -1, 0]);
    assert_eq!(a.fmod(&b)?.to_vec::<i64>()?, [1, -1, 1, 0]);
    for result in
        [a.floor_divide(0), a.remainder(0), a.fmod(0), a.div_with(0, |o| o.rounding_mode(RoundingMode::Trunc))]
    {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Numerical);
    }
    close(Tensor::new([1.0, 1.0, -1.0, INF])?.floor_divide(Tensor::new([0.1, 0.0, INF, 2.0])?), [9.0, INF, -1.0, NAN]);
    Ok(())
}

#[test]
fn integers_wrap_at_their_own_width() -> Result<()> {
    let x = Tensor::new([1u8, 200])?;
    assert_eq!((!&x).to_vec::<u8>()?, [254, 55]);
    assert_eq!((!x.gt(1)?).to_vec::<bool>()?, [true, false]);
    assert_eq!((&x << 1).to_vec::<u8>()?, [2, 144]);
    assert_eq!(x.pow(5)?.to_vec::<u8>()?, [1, 0]);
    assert_eq!((Tensor::new([-8, 8])? >> 99).to_vec::<i32>()?, [-1, 0]);
    assert_eq!(Tensor::new([-1, 1, 2])?.pow(Tensor::new([-3])?)?.to_vec::<i32>()?, [-1, 1, 0]);
    assert_eq!(Tensor::new([0, -4])?.lcm(Tensor::new([0, 6])?)?.to_vec::<i32>()?, [0, 12]);
    assert_eq!(x.pow(-1).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(x.add_with(1, |o| o.alpha(0.5)).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn nan_and_infinities_are_treated_as_in_pytorch() -> Result<()> {
    let x = Tensor::new([NAN, INF, -INF, 0.5])?;
    close(x.maximum(0), [NAN, INF, 0.0, 0.5]);
    close(x.fmin(0), [0.0, 0.0, -INF, 0.0]);
    close(x.clamp(0, 1), [NAN, 1.0, 0.0, 0.5]);
    close(x.nan_to_num_with(|o| o.neginf(-2)), [0.0, f64::MAX, -2.0, 0.5]);
    close(x.logaddexp(&x), [NAN, INF, -INF, 0.5 + 2f64.ln()]);
    close(x.zeros_like()?.xlogy(&x), [NAN, 0.0, 0.0, 0.0]);
    close(x.softplus(), [NAN, INF, 0.0, 0.5f64.exp().ln_1p()]);
    close(x.isfinite(), [0.0, 0.0, 0.0, 1.0]);
    close(x.isinf(), [0.0, 1.0, 1.0, 0.0]);
    close(x.isclose(INF), [0.0, 1.0, 0.0, 0.0]);
    close(x.angle(), [NAN, 0.0, PI, 0.0]);
    close(Tensor::new([0.5, 1.5, 2.5, -0.5])?.round(), [0.0, 2.0, 2.0, 0.0]);
    Ok(())
}

#[test]
fn floats_are_taken_apart_exactly() -> Result<()> {
    let x = Tensor::new([0.0, 5e-324, -6.0, f64::MAX, INF])?;
    let parts = x.frexp()?;
    assert_eq!(parts.exponent.to_vec::<i32>()?, [0, -1073, 3, 1024, 0]);
    assert!(parts.mantissa.ldexp(&parts.exponent)?.equal(&x)?);
    assert_eq!(x.nextafter(-INF)?.to_vec::<f64>()?, [0.0, 5e-324, -6.0, f64::MAX, INF].map(f64::next_down));
    close(Tensor::new([1.0, 0.0])?.to(DType::F16)?.nextafter(2), [1.0 + 2f64.powi(-10), 2f64.powi(-24)]);
    Ok(())
}

#[test]
fn complex_functions_keep_their_branch_cuts_and_small_values() -> Result<()> {
    let z = |re: f64, im: f64| Tensor::new([Complex::new(re, im)]);
    close(z(-4.0, -0.0)?.sqrt(), [0.0, -2.0]);
    close(z(2.0, -0.0)?.asin(), [FRAC_PI_2, -2f64.acosh()]);
    close(z(-2.0, 0.0)?.acosh(), [2f64.acosh(), PI]);
    close(z(1000.0, 1.0)?.tanh(), [1.0, 0.0]);
    close(z(1e300, 1e300)?.div(z(1e300, -1e300)?), [0.0, 1.0]);
    for function in [Tensor::log1p, Tensor::expm1, Tensor::asinh, Tensor::atan, Tensor::tan] {
        close(function(&z(1e-20, -3e-20)?), [1e-20, -3e-20]);
    }
    Ok(())
}

#[test]
fn polygamma_is_right_far_below_zero() -> Result<()> {
    // ψ₁(x) + ψ₁(1 - x) = π² / sin²(πx).
    let x = Tensor::new([-2.5, -1e15 + 0.5, -0.25])?;
    close(x.polygamma(1)?.add(x.rsub(1)?.polygamma(1)?), [PI * PI, PI * PI, 2.0 * PI * PI]);
    Ok(())
}

#[test]
fn ranges_have_exact_ends_and_refuse_impossible_sizes() -> Result<()> {
    let huge = Tensor::arange_with(i64::MAX, |o| o.start(i64::MIN).step(i64::MAX))?;
    assert_eq!(huge.to_vec::<i64>()?, [i64::MIN, -1, i64::MAX - 1]);
    assert_eq!(Tensor::arange(2.5)?.dtype(), DType::F32);
    let values = Tensor::linspace_with(0.1, 0.7, 50, |o| o.dtype(DType::F64))?.to_vec::<f64>()?;
    assert_eq!([values[0], values[49]], [0.1, 0.7]);
    close(Tensor::linspace(3, 9, 1), [3.0]);
    close(Tensor::logspace(0, 2, 3), [1.0, 10.0, 100.0]);
    close(Tensor::eye_with(2, |o| o.m(3)), [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    assert_eq!(Tensor::eye_with(0, |o| o.m(1i64 << 50))?.shape(), [0, 1 << 50]);
    for result in [Tensor::arange(-1), Tensor::arange(NAN), Tensor::arange(1e300), Tensor::eye(1i64 << 32)] {
        assert!(result.is_err());
    }
    Ok(())
}

#[test]
fn closures_see_elements_in_row_major_order() -> Result<()> {
    let mut x = Tensor::arange(4)?.reshape([2, 2])?.t()?;
    let mut total = 0;
    x.zip_map_([Tensor::new([10, 100])?], |a: i64, [b]| {
        total += a * b;
        total
    })?;
    assert_eq!(x.to_vec::<i64>()?, [0, 200, 210, 510]);
    Ok(())
}

#[test]
fn an_integer_argument_wraps_to_the_dtype_as_in_pytorch() -> Result<()> {
    let x = Tensor::new([0u8, 44, 255])?;
    assert_eq!(x.eq(-1)?.to_vec::<bool>()?, [false, false, true]);
    assert_eq!(x.lt(300)?.to_vec::<bool>()?, [true, false, false]);
    assert_eq!(x.floor_divide(-1)?.to_vec::<u8>()?, [0, 0, 1]);
    assert_eq!(x.remainder(300)?.to_vec::<u8>()?, [0, 0, 35]);
    assert_eq!(x.clamp(-1, 300)?.to_vec::<u8>()?, [0, 44, 255]);
    assert!(x.clamp_max(-1).is_err() && x.clamp(300, 400).is_err());
    Ok(())
}
