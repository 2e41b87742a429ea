//! Reductions, statistics, sorting and counting.

use tapegrad_tensor::{DType, ErrorKind, Keep, QuantileMethod, Result, Tensor};

const NAN: f32 = f32::NAN;

#[test]
fn halves_do_not_overflow_on_the_way_to_a_small_result() -> Result<()> {
    let x = Tensor::full_with(8, 20_000, |o| o.dtype(DType::F16))?;
    assert_eq!(x.mean(..)?.item::<f32>()?, 20_000.0);
    assert_eq!(x.narrow(0, 0, 4)?.norm(..)?.item::<f32>()?, 40_000.0);
    assert_eq!(x.ones_like()?.repeat(512)?.cumsum(0)?.max(..)?.item::<f32>()?, 4096.0);
    Ok(())
}

#[test]
fn variance_survives_a_large_mean() -> Result<()> {
    assert_eq!(Tensor::new([1e7f32, 1e7 + 1.0, 1e7 + 1.0, 1e7 + 4.0])?.var(..)?.item::<f32>()?, 3.0);
    assert_eq!(Tensor::full(7, 0.1)?.std(..)?.item::<f32>()?, 0.0);
    assert!(Tensor::ones(1)?.var(..)?.item::<f32>()?.is_nan());
    Ok(())
}

#[test]
fn no_elements_give_the_identity_or_an_error() -> Result<()> {
    let x = Tensor::zeros([0, 2])?;
    assert_eq!(x.logsumexp(0)?.to_vec::<f32>()?, [f32::NEG_INFINITY; 2]);
    assert!(x.all(..)?.item::<bool>()? && !x.any(..)?.item::<bool>()?);
    assert!(x.mean(..)?.item::<f32>()?.is_nan() && x.median(..)?.item::<f32>()?.is_nan());
    assert_eq!(x.max(Keep(1))?.indices.shape(), [0, 1]);
    assert_eq!(x.unique()?.counts.shape(), [0]);
    for result in [x.amax(0), x.argmin(..), x.quantile(0.5, 0)] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Shape);
    }
    Ok(())
}

#[test]
fn nan_spreads_unless_it_is_skipped() -> Result<()> {
    let x = Tensor::new([[NAN, 3.0, 1.0, NAN, 2.0], [NAN, NAN, f32::NEG_INFINITY, NAN, NAN], [NAN; 5]])?;
    assert_eq!(x.median(1)?.indices.to_vec::<i64>()?, [0; 3]);
    assert_eq!(x.nanmedian(1)?.indices.to_vec::<i64>()?, [4, 2, 0]);
    let row = x.select(0, 0)?;
    assert_eq!(row.topk(3, 0)?.indices.to_vec::<i64>()?, [0, 3, 1]);
    assert!(row.quantile(0.25, 0)?.item::<f32>()?.is_nan());
    assert_eq!(row.nanquantile(0.25, 0)?.item::<f32>()?, 1.5);
    assert_eq!(row.nanquantile_with(0.25, 0, |o| o.interpolation(QuantileMethod::Higher))?.item::<f32>()?, 2.0);
    assert_eq!(row.nanmean(0)?.item::<f32>()?, 2.0);
    assert_eq!(row.unique()?.counts.to_vec::<i64>()?, [1; 5]);
    assert_eq!(row.isin(&row)?.to_vec::<bool>()?, [false, true, true, false, true]);
    Ok(())
}

#[test]
fn equal_slices_are_grouped() -> Result<()> {
    let x = Tensor::new([[2, 1], [1, 5], [2, 1], [2, 1], [1, 3]])?;
    let sorted = x.unique_with(|o| o.dim(0))?;
    assert_eq!(sorted.values.to_vec::<i64>()?, [1, 3, 1, 5, 2, 1]);
    assert_eq!(sorted.inverse.to_vec::<i64>()?, [2, 1, 2, 2, 0]);
    assert_eq!(x.unique_consecutive_with(|o| o.dim(0))?.counts.to_vec::<i64>()?, [1, 1, 2, 1]);
    assert_eq!(x.mode(0)?.indices.to_vec::<i64>()?, [3, 3]);
    Ok(())
}

#[test]
fn bins_hold_their_left_edge_and_the_last_its_right() -> Result<()> {
    let x = Tensor::new([-1.0, 0.0, 1.0, 2.0, 2.5, NAN])?;
    assert_eq!(x.histc_with(|o| o.bins(2).max(2))?.to_vec::<f32>()?, [1.0, 2.0]);
    assert_eq!(x.histogram_with(2, |o| o.range([0.0, 2.0]))?.hist.to_vec::<f32>()?, [1.0, 2.0]);
    assert_eq!(Tensor::full(4, 1e9f32)?.histc_with(|o| o.bins(3))?.to_vec::<f32>()?, [0.0, 4.0, 0.0]);
    assert_eq!(x.histogram(2).unwrap_err().kind(), ErrorKind::Argument);
    let points = Tensor::new([[0.0f32, 0.0], [0.0, 4.0], [1.0, 4.0], [0.0, 3.0]])?;
    assert_eq!(points.histogramdd_with([2, 2], |o| o.density(true))?.hist.to_vec::<f32>()?, [0.25, 0.5, 0.0, 0.25]);
    assert_eq!(Tensor::new([2, 0, 2])?.bincount_with(|o| o.minlength(4))?.to_vec::<i64>()?, [1, 0, 2, 0]);
    Ok(())
}

#[test]
fn dtypes_of_results_follow_pytorch() -> Result<()> {
    let (flag, x) = (Tensor::new(true)?, Tensor::new([1.0f32, 2.0, 4.0])?);
    assert_eq!(flag.sum_to_size(())?.dtype(), DType::I64);
    assert_eq!(flag.unsqueeze(0)?.sum_to_size(1)?.dtype(), DType::Bool);
    assert_eq!(x.to(DType::U8)?.any(0)?.dtype(), DType::U8);
    assert_eq!(x.to(DType::BF16)?.cov_with(|o| o.aweights(&x))?.dtype(), DType::F32);
    assert_eq!(x.cov_with(|o| o.fweights(Tensor::new([2, 0, 1]).unwrap()))?.item::<f32>()?, 3.0);
    Ok(())
}
