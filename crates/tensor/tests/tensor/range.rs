//! Values at the ends of a dtype's range: they are kept on the way to a result that fits, and refused where none does.

use half::f16;
use num_complex::Complex;
use tapegrad_tensor::{DType, ErrorKind, Result, Scalar, Tensor, s};

fn ones(dtype: DType) -> Result<Tensor> {
    Tensor::ones_with(2, |o| o.dtype(dtype))
}

#[track_caller]
fn assert_close(found: Result<Tensor>, expected: &[f64]) {
    let found = found.unwrap().to_vec::<f64>().unwrap();
    let is_close = |(found, expected): (&f64, &f64)| found == expected || (found / expected - 1.0).abs() < 1e-5;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?} for {expected:?}");
}

#[test]
fn a_zero_dim_operand_is_not_rounded_to_half_precision() -> Result<()> {
    let halves = Tensor::full_with(70_000, 0.5, |o| o.dtype(DType::F16))?;
    let mean = halves.sum(..)?.div(halves.gt(0)?.sum(..)?)?;
    assert_eq!(mean.dtype(), DType::F16);
    assert_eq!(mean.item::<f32>()?, 0.5);

    let quarters = ones(DType::F16)?.div(4)?;
    for large in [Tensor::new(131_072f32)?, Tensor::new(131_072f64)?, Tensor::new(131_072i64)?] {
        assert_close(quarters.mul(&large), &[32_768.0; 2]);
        assert_close(large.mul(&quarters), &[32_768.0; 2]);
        assert_close(large.div(quarters.mul(16)?), &[32_768.0; 2]);
        assert_close(quarters.zeros_like()?.addcmul(&large, &quarters), &[32_768.0; 2]);
        let mut target = quarters.clone();
        target.mul_(&large)?;
        assert_eq!(target.to_vec::<f16>()?, [f16::from_f32(32_768.0); 2]);
    }
    // 257 is 256 in bf16.
    assert_close(ones(DType::BF16)?.mul(256)?.sub(Tensor::new(257)?), &[-1.0; 2]);
    Ok(())
}

#[test]
fn halves_equal_the_value_that_they_were_made_from() -> Result<()> {
    let tenths = ones(DType::F16)?.mul(0.1)?;
    assert_eq!(tenths.eq(0.1)?.to_vec::<bool>()?, [true; 2]);
    assert_eq!(tenths.eq(Tensor::new(0.1f32)?)?.to_vec::<bool>()?, [true; 2]);
    Ok(())
}

/// Values that PyTorch refuses to fill a dtype with.
const OVERFLOWING: [(DType, Scalar); 12] = [
    (DType::F16, Scalar::Float(-1e9)),
    (DType::F16, Scalar::Int(70_000)),
    (DType::BF16, Scalar::Float(f32::MIN as f64)),
    (DType::F32, Scalar::Float(1e39)),
    (DType::F32, Scalar::Complex(Complex::I)),
    (DType::Complex64, Scalar::Float(1e39)),
    (DType::U8, Scalar::Int(256)),
    (DType::U8, Scalar::Int(-256)),
    (DType::U8, Scalar::Float(-1.0)),
    (DType::I16, Scalar::Int(50_256)),
    (DType::I32, Scalar::Float(f64::INFINITY)),
    (DType::I64, Scalar::Float(f64::NAN)),
];

#[test]
fn a_fill_value_that_overflows_is_refused() -> Result<()> {
    let mask = Tensor::new([true, false])?;
    let first = Tensor::new([0i64])?;
    for (dtype, value) in OVERFLOWING {
        let x = ones(dtype)?;
        let outcomes = [
            ("full", x.full_like(value)),
            ("masked_fill", x.masked_fill(&mask, value)),
            ("pad", x.pad_with([1, 1], |o| o.value(value))),
            ("index_fill", x.index_fill(0, &first, value)),
            ("scatter", x.scatter(0, &first, value)),
            ("index_put", x.index_put(s![&first], value)),
            ("set", x.clone().set(s![..], value).map(|()| x.clone())),
            ("fill_", x.clone().fill_(value).map(|()| x.clone())),
        ];
        for (op, outcome) in outcomes {
            let error = outcome.expect_err(&format!("{op} of {dtype} with {value:?}"));
            assert!(error.op() == op && error.message().contains("overflow"), "{error}");
        }
    }
    assert!(ones(DType::F16)?.masked_fill(&mask, Tensor::new(-1e9f32)?).is_err());
    assert!(mask.where_cond(256, ones(DType::U8)?).is_err());
    assert!(Tensor::linspace_with(0, 300, 3, |o| o.dtype(DType::U8)).is_err());
    assert!(Tensor::new_with([1, 300], |o| o.dtype(DType::U8)).is_err());
    Ok(())
}

#[test]
fn a_fill_value_may_be_rounded_or_infinite() -> Result<()> {
    assert_close(ones(DType::U8)?.full_like(-1), &[255.0; 2]);
    assert_close(ones(DType::U8)?.full_like(255.5), &[255.0; 2]);
    assert_close(ones(DType::I8)?.full_like(-128), &[-128.0; 2]);
    assert_close(ones(DType::Bool)?.full_like(7), &[1.0; 2]);
    assert_close(ones(DType::F16)?.full_like(65_504), &[65_504.0; 2]);
    assert_close(ones(DType::F16)?.masked_fill(true, f64::NEG_INFINITY), &[f64::NEG_INFINITY; 2]);
    Ok(())
}

#[test]
fn values_are_read_only_as_a_type_that_holds_them() -> Result<()> {
    let error = Tensor::new([1, 300])?.to_vec::<u8>().unwrap_err();
    assert_eq!(error.message(), "the i32 value 300 does not fit in u8");
    assert_eq!(error.location().file(), file!());
    assert!(Tensor::new(-1i8)?.item::<u32>().is_err());
    assert!(Tensor::new(200u8)?.item::<i8>().is_err());
    assert!(Tensor::new(1i64 << 31)?.item::<i32>().is_err());
    assert!(Tensor::new(70_000)?.item::<f16>().is_err());
    assert!(Tensor::new(1e300)?.item::<f32>().is_err());
    assert!(Tensor::new(Complex::new(0.0, 1e300))?.item::<Complex<f32>>().is_err());

    assert_eq!(Tensor::new([0i64, 255])?.to_vec::<u8>()?, [0, 255]);
    assert_eq!(Tensor::new([0.1, f64::INFINITY])?.to_vec::<f32>()?, [0.1, f32::INFINITY]);
    assert_eq!(Tensor::new([300, 1])?.narrow(0, 1, 1)?.to_vec::<u8>()?, [1]);
    assert_eq!(Tensor::zeros(())?.expand([1i64 << 55])?.to_scalars().unwrap_err().kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
fn deviations_and_norms_hold_over_the_whole_range() -> Result<()> {
    let sizes = [(DType::F32, [1e-36, 1e-23, 2e19, 5e37]), (DType::F64, [1e-305, 1e-170, 1e160, 3e307])];
    for (dtype, size) in sizes.into_iter().flat_map(|(dtype, sizes)| sizes.map(|size| (dtype, size))) {
        // Each row has a scale of its own.
        let x = Tensor::new([[3.0 * size, -4.0 * size], [3.0, -4.0], [0.0, 0.0]])?.to(dtype)?;
        let times = |factor: f64| [factor * size, factor, 0.0];
        assert_close(x.std_with(1, |o| o.correction(0)), &times(3.5));
        assert_close(x.std_mean(1).map(|both| both.std), &times(24.5f64.sqrt()));
        assert_close(x.norm(1), &times(5.0));
        assert_close(x.norm_with(1, |o| o.p(3)), &times(91f64.cbrt()));
        assert_close(x.norm_with(1, |o| o.p(-2)), &times(2.4));
        assert_close(x.view_as_complex()?.unsqueeze(1)?.norm(1), &times(5.0));
        assert_close(x.narrow(0, 0, 2)?.corrcoef(), &[1.0; 4]);
    }
    assert_close(Tensor::new([3f32, 400.0])?.norm_with(.., |o| o.p(100)), &[400.0]);
    assert_close(Tensor::new([1.0, f32::INFINITY])?.norm(..), &[f64::INFINITY]);
    assert!(Tensor::new([1.0, f32::NAN])?.norm(..)?.item::<f32>()?.is_nan());
    Ok(())
}

#[test]
fn a_variance_overflows_only_if_its_value_does() -> Result<()> {
    assert_close(Tensor::new([1e19f32, -1e19])?.repeat(500)?.var_with(.., |o| o.correction(0)), &[1e38]);
    assert_close(Tensor::new([1e308, -1e308, 0.0])?.var(..), &[f64::INFINITY]);
    assert_close(Tensor::new([3e38f32, -3e38, 0.0])?.var_mean(..).map(|both| both.var), &[f64::INFINITY]);
    Ok(())
}

#[test]
fn gelu_has_the_same_ends_in_every_dtype() -> Result<()> {
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        let ends = Tensor::new([f64::NEG_INFINITY, -6e4, f64::INFINITY])?.to(dtype)?.gelu()?.to_vec::<f64>()?;
        assert!(ends[0].is_nan() && ends[1..] == [0.0, f64::INFINITY], "{ends:?} in {dtype}");
    }
    Ok(())
}

#[test]
fn threshold_compares_halves_with_the_unrounded_bound() -> Result<()> {
    assert_eq!(Tensor::new([1.0, 0.5])?.to(DType::BF16)?.threshold(0.999, 0)?.to_vec::<f32>()?, [1.0, 0.0]);
    Ok(())
}

#[test]
fn a_binomial_count_of_rare_outcomes_has_its_mean() -> Result<()> {
    tapegrad_tensor::manual_seed(0);
    let counts = Tensor::full_with(10_000, 2e16, |o| o.dtype(DType::F64))?;
    let mean: f64 = counts.binomial(Tensor::new(1.6e-16f64)?)?.mean(..)?.item()?;
    // That is five standard errors.
    assert!((mean - 3.2).abs() < 0.09, "{mean}");
    Ok(())
}
