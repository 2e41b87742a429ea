//! Fourier transforms, and their windows.

use super::prelude::*;

bindings! {
    [Fft] {
        fft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.fft_with(given!(n, dim, norm));
        ifft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.ifft_with(given!(n, dim, norm));
        rfft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.rfft_with(given!(n, dim, norm));
        irfft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.irfft_with(given!(n, dim, norm));
        hfft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.hfft_with(given!(n, dim, norm));
        ihfft(input: Tensor, n: Option<i64>, dim: Option<i64>, norm: Norm) => input.ihfft_with(given!(n, dim, norm));

        fft2(input: Tensor, s: List, dim: List, norm: Norm) => input.fft2_with(given!(s, dim, norm));
        ifft2(input: Tensor, s: List, dim: List, norm: Norm) => input.ifft2_with(given!(s, dim, norm));
        rfft2(input: Tensor, s: List, dim: List, norm: Norm) => input.rfft2_with(given!(s, dim, norm));
        irfft2(input: Tensor, s: List, dim: List, norm: Norm) => input.irfft2_with(given!(s, dim, norm));
        hfft2(input: Tensor, s: List, dim: List, norm: Norm) => input.hfft2_with(given!(s, dim, norm));
        ihfft2(input: Tensor, s: List, dim: List, norm: Norm) => input.ihfft2_with(given!(s, dim, norm));

        fftn(input: Tensor, s: List, dim: List, norm: Norm) => input.fftn_with(given!(s, dim, norm));
        ifftn(input: Tensor, s: List, dim: List, norm: Norm) => input.ifftn_with(given!(s, dim, norm));
        rfftn(input: Tensor, s: List, dim: List, norm: Norm) => input.rfftn_with(given!(s, dim, norm));
        irfftn(input: Tensor, s: List, dim: List, norm: Norm) => input.irfftn_with(given!(s, dim, norm));
        hfftn(input: Tensor, s: List, dim: List, norm: Norm) => input.hfftn_with(given!(s, dim, norm));
        ihfftn(input: Tensor, s: List, dim: List, norm: Norm) => input.ihfftn_with(given!(s, dim, norm));

        fftshift(input: Tensor, dim: List) => input.fftshift_with(given!(dim));
        ifftshift(input: Tensor, dim: List) => input.ifftshift_with(given!(dim));
        fftfreq(n: i64, d: Option<f64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::fftfreq_with(n, given!(d, dtype, device));
        rfftfreq(n: i64, d: Option<f64>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::rfftfreq_with(n, given!(d, dtype, device));
    }
    [Top, Method] {
        stft(
            input: Tensor, n_fft: i64, hop_length: Option<i64>, win_length: Option<i64>, window: Option<Tensor>,
            center: Option<bool>, pad_mode: Option<PadMode>, normalized: Option<bool>, onesided: Option<bool>,
            return_complex: Option<bool>, align_to_window: Option<bool>,
        ) => {
            let spectra = input.stft_with(
                n_fft,
                given!(hop_length, win_length, window, center, pad_mode, normalized, onesided, align_to_window),
            )?;
            if return_complex == Some(false) { spectra.view_as_real() } else { Ok(spectra) }
        };
        istft(
            input: Tensor, n_fft: i64, hop_length: Option<i64>, win_length: Option<i64>, window: Option<Tensor>,
            center: Option<bool>, normalized: Option<bool>, onesided: Option<bool>, length: Option<i64>,
            return_complex: Option<bool>,
        ) => input.istft_with(
            n_fft,
            given!(hop_length, win_length, window, center, normalized, onesided, length, return_complex),
        );
    }
    [Top] {
        hann_window(window_length: i64, periodic: Option<bool>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::hann_window_with(window_length, given!(periodic, dtype, device));
        blackman_window(window_length: i64, periodic: Option<bool>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::blackman_window_with(window_length, given!(periodic, dtype, device));
        bartlett_window(window_length: i64, periodic: Option<bool>, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::bartlett_window_with(window_length, given!(periodic, dtype, device));
        hamming_window(
            window_length: i64, periodic: Option<bool>, alpha: Option<f64>, beta: Option<f64>,
            dtype: Option<DType>, device: Option<Device>,
        ) => Tensor::hamming_window_with(window_length, given!(periodic, alpha, beta, dtype, device));
        kaiser_window(
            window_length: i64, periodic: Option<bool>, beta: Option<f64>,
            dtype: Option<DType>, device: Option<Device>,
        ) => Tensor::kaiser_window_with(window_length, given!(periodic, beta, dtype, device));
    }
}

type Norm = Option<FftNorm>;
type List = Option<Ints>;

choices!(FftNorm { "backward" => Backward, "ortho" => Ortho, "forward" => Forward });
