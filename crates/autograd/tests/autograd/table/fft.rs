use tapegrad_tensor::FftNorm;

use crate::harness::{Row, op};

pub(super) fn rows() -> Vec<Row> {
    let mut rows = vec![op("fftshift", |[x]| Ok([x.fftshift()?, x.ifftshift_with(|o| o.dim(0))?])).on([3, 2])];
    rows.extend(cfg!(feature = "spectral").then(transforms).into_iter().flatten().map(Row::no_halves));
    rows
}

fn transforms() -> Vec<Row> {
    vec![
        op("fft", |[x]| Ok([x.fft()?, x.ifft_with(|o| o.n(4).dim(0).norm(FftNorm::Ortho))?])).on([2, 3]).complex(),
        op("rfft", |[x]| Ok([x.rfftn()?, x.ihfft()?])).on([2, 3]).on([4]).on([1]),
        op("irfft", |[x]| Ok([x.irfft2()?, x.hfft_with(|o| o.n(3))?])).on([2, 3]).complex(),
        op("stft", |[x, window]| x.stft_with(4, |o| o.hop_length(2).window(window).win_length(3))).on(([5], [3])),
        op("istft", |[x, window]| x.view_as_complex()?.istft_with(4, |o| o.window(window)))
            .on(([3, 2, 2], [4]))
            .within(0.5, 2.0),
    ]
}
