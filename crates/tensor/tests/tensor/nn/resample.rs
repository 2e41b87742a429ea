//! Upsampling, interpolation and grid sampling. Expected values are PyTorch's.

use tapegrad_tensor::InterpolateMode::*;
use tapegrad_tensor::{DType, ErrorKind, Result, SampleMode, SamplePadding, Tensor};

#[track_caller]
fn assert_near(actual: Tensor, expected: &[f64]) {
    let actual = actual.to_vec::<f64>().unwrap();
    let near = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(near, "{actual:?} is not {expected:?}");
}

#[test]
fn every_mode_shrinks_as_in_pytorch() -> Result<()> {
    let x = Tensor::new([[[[1.0, 4.0, 2.0, 8.0, 5.0]]]])?;
    for (mode, antialias, expected) in [
        (Nearest, false, [1.0, 2.0]),
        (NearestExact, false, [4.0, 8.0]),
        (Bilinear, false, [3.25, 7.25]),
        (Bicubic, false, [3.53125, 7.953125]),
        (Area, false, [7.0 / 3.0, 5.0]),
        (InterArea, false, [2.4, 5.6]),
        (Bilinear, true, [2.7727273, 5.5]),
        (Bicubic, true, [2.5652266, 5.624601]),
        (Lanczos, true, [2.5261722, 5.6695313]),
    ] {
        assert_near(x.interpolate(|o| o.size([1, 2]).mode(mode).antialias(antialias))?, &expected);
    }
    Ok(())
}

#[test]
fn a_scale_places_the_outputs_unless_it_is_recomputed() -> Result<()> {
    let x = Tensor::new([[[0.0, 1.0, 2.0, 3.0]]])?;
    let resize = |recompute| x.interpolate(|o| o.scale_factor(0.625).mode(Linear).recompute_scale_factor(recompute));
    assert_near(resize(false)?, &[0.3, 1.9]);
    assert_near(resize(true)?, &[0.5, 2.5]);
    assert_near(x.upsample_linear1d_with(2, true, |o| o.scales(0.625))?, &[0.0, 3.0]);
    Ok(())
}

#[test]
fn positions_in_f32_are_rounded_before_the_half_is_subtracted() -> Result<()> {
    let alternating = Tensor::arange(2750.0)?.remainder(2)?.reshape([1, 1, -1])?;
    let found = alternating.upsample_linear1d(3677, false)?.to_vec::<f32>()?;
    for (at, value) in found.into_iter().enumerate().take(3676).skip(1) {
        let position = 2750.0 / 3677.0 * (at as f32 + 0.5) - 0.5;
        assert!((value - (1.0 - (position % 2.0 - 1.0).abs())).abs() < 1e-6, "output {at}");
    }
    Ok(())
}

#[test]
fn byte_images_are_rounded_and_clamped() -> Result<()> {
    let x = Tensor::new([[[[0u8, 255, 3], [90, 7, 250]]]])?;
    let (linear, cubic) = (x.upsample_bilinear2d([3, 4], false)?, x.upsample_bicubic2d([3, 4], false)?);
    assert_eq!(linear.to_vec::<u8>()?, [0, 159, 161, 3, 45, 99, 130, 127, 90, 38, 98, 250]);
    assert_eq!(cubic.to_vec::<u8>()?, [0, 207, 201, 0, 48, 101, 139, 128, 104, 0, 76, 255]);
    Ok(())
}

#[test]
fn nearest_copies_any_dtype_and_linear_spreads_infinity() -> Result<()> {
    assert_eq!(Tensor::new([[[i64::MAX, 1]]])?.upsample_nearest1d(3)?.to_vec::<i64>()?, [i64::MAX, i64::MAX, 1]);
    assert_eq!(Tensor::new([[[true, false]]])?.upsample_nearest1d(1)?.dtype(), DType::Bool);
    let y = Tensor::new([[[0.0, f32::INFINITY, 0.0]]])?.upsample_linear1d(5, true)?;
    assert_eq!(format!("{:?}", y.to_vec::<f32>()?), "[NaN, inf, inf, inf, 0.0]");
    Ok(())
}

#[test]
fn sizes_and_options_without_meaning_are_errors() -> Result<()> {
    let x = Tensor::ones([1, 1, 2, 2])?;
    for (result, kind) in [
        (x.upsample_nearest1d(3), ErrorKind::Shape),
        (x.upsample_nearest2d([0, 3]), ErrorKind::Argument),
        (x.upsample_nearest2d(1i64 << 40), ErrorKind::Shape),
        (x.upsample_nearest2d(1i64 << 29), ErrorKind::OutOfMemory),
        (x.upsample_bicubic2d_backward(3, [1, 1, 4, 4], true), ErrorKind::Shape),
        (x.to(DType::I64)?.upsample_bilinear2d(3, true), ErrorKind::DType),
        (x.interpolate(|o| o.scale_factor(f64::NAN)), ErrorKind::Argument),
        (x.interpolate(|o| o.size(3).scale_factor(2)), ErrorKind::Argument),
        (x.interpolate(|o| o.size(3).align_corners(true)), ErrorKind::Argument),
    ] {
        assert_eq!(result.unwrap_err().kind(), kind);
    }
    Ok(())
}

#[test]
fn grid_sample_reads_outside_the_image_by_its_padding_mode() -> Result<()> {
    let x = Tensor::new([[[[1.0, 4.0, 2.0, 8.0, 5.0]]]])?;
    let grid = Tensor::new([[[[-1.5, 0.0], [0.1, 0.0], [2.3, 0.0]]]])?;
    for (mode, padding, expected) in [
        (SampleMode::Bilinear, SamplePadding::Zeros, [0.0, 3.5, 0.0]),
        (SampleMode::Nearest, SamplePadding::Border, [1.0, 2.0, 5.0]),
        (SampleMode::Bicubic, SamplePadding::Reflection, [3.53125, 3.25390625, 3.65234375]),
    ] {
        assert_near(x.grid_sample_with(&grid, |o| o.mode(mode).padding_mode(padding))?, &expected);
    }
    Ok(())
}

#[test]
fn an_image_of_one_pixel_is_enlarged_to_its_repeats() -> Result<()> {
    let x = Tensor::arange(40.0)?.reshape([2, 20, 1, 1])?;
    for mode in [Nearest, Bilinear] {
        assert!(x.interpolate(|o| o.size([3, 5]).mode(mode))?.allclose(x.expand([2, 20, 3, 5])?)?);
    }
    Ok(())
}
