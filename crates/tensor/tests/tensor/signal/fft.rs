//! Fourier transforms and their windows.

use tapegrad_tensor::{DType, Result, Tensor};

use crate::assertions::assert_near;

#[test]
fn windows_and_frequencies() -> Result<()> {
    assert_near(&Tensor::hann_window_with(4, |o| o.dtype(DType::F64))?, &[0.0, 0.5, 1.0, 0.5]);
    assert_near(&Tensor::hamming_window_with(3, |o| o.periodic(false).dtype(DType::F64))?, &[0.08, 1.0, 0.08]);
    assert_near(&Tensor::blackman_window_with(4, |o| o.dtype(DType::F64))?, &[0.0, 0.34, 1.0, 0.34]);
    assert_near(&Tensor::bartlett_window(4)?, &[0.0, 0.5, 1.0, 0.5]);
    // i0(1) is 1.26606587775.
    assert_near(&Tensor::kaiser_window_with(2, |o| o.beta(1).dtype(DType::F64))?, &[1.0 / 1.26606587775, 1.0]);
    assert_near(&Tensor::hann_window(1)?, &[1.0]);
    assert_near(&Tensor::fftfreq_with(5, |o| o.d(0.2))?.fftshift()?, &[-2.0, -1.0, 0.0, 1.0, 2.0]);
    assert_near(&Tensor::rfftfreq(4)?, &[0.0, 0.25, 0.5]);
    Ok(())
}

#[cfg(feature = "spectral")]
#[test]
fn transforms_invert() -> Result<()> {
    let x = Tensor::arange(42)?.to(DType::F64)?.square()?.sin()?.reshape([2, 21])?;
    let values = x.to_vec()?;
    assert_near(&x.fftn()?.ifftn()?.real()?, &values);
    assert_near(&x.rfft2()?.irfft2_with(|o| o.s([2, 21]))?, &values);
    assert_near(&x.ihfft2()?.hfft2_with(|o| o.s([2, 21]))?, &values);
    assert_near(&x.ihfft2()?.view_as_real()?, &x.ifft2()?.slice(1, ..11)?.view_as_real()?.to_vec()?);
    let window = Tensor::hann_window_with(8, |o| o.like(&x))?;
    let spectra = x.stft_with(8, |o| o.window(&window))?;
    assert_eq!(spectra.shape(), [2, 5, 11]);
    assert_near(&spectra.istft_with(8, |o| o.window(&window).length(21))?, &values);
    assert!(spectra.istft_with(8, |o| o.window(&window).center(false)).is_err());
    assert!(x.fft_with(|o| o.n(0)).is_err() && x.fftn_with(|o| o.dim([0, 0])).is_err() && spectra.rfft().is_err());
    Ok(())
}
