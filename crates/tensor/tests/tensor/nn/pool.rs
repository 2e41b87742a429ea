//! Pooling, unfolding and padding.

use tapegrad_tensor::{ErrorKind, PadMode, Result, Tensor};

#[test]
fn ceil_mode_adds_no_window_that_starts_in_the_padding() -> Result<()> {
    let x = Tensor::arange(9.0)?.reshape([1, 3, 3])?;
    let pooled = x.max_pool2d_with_indices(2, |o| o.padding(1).ceil_mode(true))?;
    assert_eq!(pooled.indices.to_vec::<i64>()?, [0, 2, 6, 8]);
    assert_eq!(x.avg_pool2d_with(2, |o| o.ceil_mode(true))?.to_vec::<f32>()?, [2.0, 3.5, 6.5, 8.0]);
    assert_eq!(x.max_pool2d(4).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.max_pool2d_with(i64::MAX, |o| o.dilation(i64::MAX)).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn integer_averages_are_exact_and_truncated() -> Result<()> {
    let x = Tensor::new([[[(1i64 << 60) + 1, (1 << 60) + 1, -7, 0]]])?;
    assert_eq!(x.avg_pool2d([1, 2])?.to_vec::<i64>()?, [(1 << 60) + 1, -3]);
    Ok(())
}

#[test]
fn a_long_moving_average_agrees_with_a_short_one() -> Result<()> {
    let x = Tensor::arange(1500.0)?.unsqueeze(0)?;
    let average = |x: &Tensor| x.avg_pool1d_with(801, |o| o.stride(1).padding(400).count_include_pad(false));
    let (long, short) = (average(&x)?, average(&x.narrow(1, 0, 1000)?)?);
    assert!(long.narrow(1, 0, 600)?.allclose(short.narrow(1, 0, 600)?)?);
    assert_eq!(long.select(1, -1)?.item::<f32>()?, 1299.0);
    Ok(())
}

#[test]
fn the_mean_of_a_long_window_does_not_drift() -> Result<()> {
    let x = Tensor::ones([1, 2, 200_000])?;
    assert_eq!(x.avg_pool1d(100_000)?.to_vec::<f32>()?, [1.0; 4]);
    assert_eq!(x.adaptive_avg_pool1d(2)?.to_vec::<f32>()?, [1.0; 4]);
    Ok(())
}

#[test]
fn unfold_is_a_view_and_its_backward_leaves_gaps_zero() -> Result<()> {
    let x = Tensor::new([1, 2, 3, 4, 5, 6, 7])?;
    let windows = x.unfold(0, 2, 3)?;
    assert!(windows.shares_storage(&x));
    assert_eq!(windows.unfold_backward(7, 0, 2, 3)?.to_vec::<i32>()?, [1, 2, 0, 4, 5, 0, 0]);
    assert_eq!(x.unfold(0, 2, i64::MAX)?.unfold_backward(3, 0, 2, i64::MAX)?.to_vec::<i32>()?, [1, 2, 0]);
    assert_eq!(x.unfold(0, 8, 1).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.unfold(0, 2, 0).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(windows.unfold_backward(9, 0, 2, 3).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn patches_are_columns_and_must_fit_the_image() -> Result<()> {
    let image = Tensor::new([[[1, 2, 3], [4, 5, 6], [7, 8, 9]]])?;
    assert_eq!(image.im2col([3, 2])?.to_vec::<i32>()?, [1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9]);
    assert_eq!(image.im2col([3, 2])?.col2im(3, [3, 2])?.to_vec::<i32>()?, [1, 4, 3, 4, 10, 6, 7, 16, 9]);
    assert_eq!(image.im2col_with(2, |o| o.dilation(5)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::ones([4, 4])?.col2im_with(3, 2, |o| o.dilation(5)).unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn padding_follows_its_mode_and_keeps_the_memory_order() -> Result<()> {
    let x = Tensor::new([[1, 2, 3]])?;
    let padded = |mode| x.pad_with([2, 1], |o| o.mode(mode))?.to_vec::<i32>();
    assert_eq!(padded(PadMode::Reflect)?, [3, 2, 1, 2, 3, 2]);
    assert_eq!(padded(PadMode::Replicate)?, [1, 1, 1, 2, 3, 3]);
    assert_eq!(padded(PadMode::Circular)?, [2, 3, 1, 2, 3, 1]);
    assert_eq!(x.pad_with([3, 0], |o| o.mode(PadMode::Reflect)).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(x.pad([-4, 2]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(Tensor::ones([2, 4, 4, 3])?.movedim(-1, 1)?.pad([1, 1])?.stride()[1], 1);
    Ok(())
}
