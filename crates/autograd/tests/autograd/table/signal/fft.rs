use tapegrad_tensor::FftNorm;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    let mut rows = vec![
        op("fftshift", |[x]| Ok([x.fftshift()?, x.ifftshift_with(|o| o.dim(0))?]))
            .torch("lambda x: [fftshift(x), ifftshift(x, 0)]")
            .on([3, 2]),
    ];
    rows.extend(cfg!(feature = "spectral").then(transforms).into_iter().flatten().map(Row::no_halves));
    rows
}

fn transforms() -> Vec<Row> {
    vec![
        op("fft", |[x]| Ok([x.fft()?, x.ifft_with(|o| o.n(4).dim(0).norm(FftNorm::Ortho))?]))
            .on([2, 3])
            .complex()
            .torch("lambda x: [fft(x), ifft(x, 4, 0, 'ortho')]")
            .on([2, 3])
            .complex(),
        op("rfft", |[x]| Ok([x.rfftn()?, x.ihfft()?]))
            .torch("lambda x: [rfftn(x), ihfft(x)]")
            .on([2, 3])
            .on([4])
            .on([1]),
        op("irfft", |[x]| Ok([x.irfft2()?, x.hfft_with(|o| o.n(3))?]))
            .torch("lambda x: [irfft2(x), hfft(x, 3)]")
            .on([2, 3])
            .complex(),
        op("stft", |[x, window]| x.stft_with(4, |o| o.hop_length(2).window(window).win_length(3)))
            .torch("lambda x, window: stft(x, 4, 2, 3, window, return_complex=True)")
            .on(([5], [3])),
        op("istft", |[x, window]| x.view_as_complex()?.istft_with(4, |o| o.window(window)))
            .torch("lambda x, window: istft(view_as_complex(x), 4, window=window)")
            .on(([3, 2, 2], [4]))
            .within(0.5, 2.0),
        op("fft of several dims", |[x]| Ok([x.fft2()?, x.ifft2()?, x.fftn()?, x.ifftn()?]))
            .torch("lambda x: [fft2(x), ifft2(x), fftn(x), ifftn(x)]")
            .on([2, 2, 3])
            .complex()
            .values_only(),
        op("fft of real signals", |[x]| Ok([x.rfft()?, x.rfft2()?, x.ihfft2()?, x.ihfftn()?]))
            .torch("lambda x: [rfft(x), rfft2(x), ihfft2(x), ihfftn(x)]")
            .on([2, 3, 3])
            .values_only(),
        op("fft to real signals", |[x]| Ok([x.irfft()?, x.irfftn()?, x.hfft2()?, x.hfftn()?]))
            .torch("lambda x: [irfft(x), irfftn(x), hfft2(x), hfftn(x)]")
            .on([2, 3, 3])
            .complex()
            .values_only(),
    ]
}
