use tapegrad_tensor::{Result, Tensor};

use crate::assertions::assert_fails;

#[test]
fn same_padding_puts_an_odd_zero_at_the_end() -> Result<()> {
    let (x, weight) = (Tensor::new([[1.0f32, 2.0, 3.0]])?, Tensor::new([[[1.0f32, 10.0]]])?);
    assert_eq!(x.conv1d_with(weight, |o| o.padding("same"))?.to_vec::<f32>()?, [21.0, 32.0, 3.0]);
    Ok(())
}

#[test]
fn a_transposed_convolution_spreads_its_input() -> Result<()> {
    let (x, weight) = (Tensor::new([[1.0f32, 2.0]])?, Tensor::new([[[1.0f32, 10.0]]])?);
    let y = x.conv_transpose1d_with(weight, |o| o.stride(3).output_padding(1))?;
    assert_eq!(y.to_vec::<f32>()?, [1.0, 10.0, 0.0, 2.0, 20.0, 0.0]);
    Ok(())
}

#[test]
fn integers_are_exact() -> Result<()> {
    let (x, weight) = (Tensor::new([[(1i64 << 60) + 1, -5]])?, Tensor::new([[[-3i64, 7]]])?);
    assert_eq!(x.conv1d(weight)?.item::<i64>()?, -3 * ((1 << 60) + 1) - 35);
    Ok(())
}

#[test]
fn errors_name_the_cause() -> Result<()> {
    let (x, weight) = (Tensor::ones([1, 4, 5, 5])?, Tensor::ones([6, 4, 3, 3])?);
    assert_fails(x.conv2d_with(&weight, |o| o.groups(2)), "takes 8 channels, not 4");
    assert_fails(x.conv2d_with(&weight, |o| o.dilation(3)), "the window, [7, 7], is larger");
    assert_fails(x.conv2d_with(&weight, |o| o.stride(0)), "stride must be at least 1");
    assert_fails(x.conv2d_with(&weight, |o| o.stride(2).padding("same")), "needs stride 1");
    assert_fails(x.conv2d_with(&weight, |o| o.padding(i64::MAX)), "too large");
    assert_fails(x.conv2d_with(&weight, |o| o.padding(i32::MAX)), "overflows");
    assert_fails(x.conv2d_with(&weight, |o| o.padding(1 << 27)), "memory");
    assert_fails(x.conv1d(&weight), "needs 3 dimensions");
    assert_fails(x.conv_transpose2d_with(weight.transpose(0, 1)?, |o| o.output_padding(1)), "output_padding");
    assert_fails(x.conv_transpose2d_with(weight.transpose(0, 1)?, |o| o.padding(4)), "size [-1, -1]");
    Ok(())
}
