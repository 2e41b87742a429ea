//! Fourier transforms and their windows. A last dimension of 2 holds the real and the imaginary part.

use std::f64::consts::TAU;

use tapegrad_tensor::ops::FftOptions;
use tapegrad_tensor::{DType, Result, Tensor};

use super::{operators, widened};
use crate::format::refuse;
use crate::import::call::{Call, axis, checked};

operators! {
    "DFT" ("axis inverse onesided") => |call| transform(call);
    "STFT" ("onesided") fixed [2] => |call| short_time(call);
    "HannWindow" ("output_datatype periodic") => |call| window(call, &[0.5, -0.5]);
    "BlackmanWindow" ("output_datatype periodic") => |call| window(call, &[0.42, -0.5, 0.08]);
    "HammingWindow" ("alpha beta output_datatype periodic") => |call| {
        let [alpha, beta] = if call.version() < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
        window(call, &[call.float("alpha", alpha)?, -call.float("beta", beta)?])
    };
    "MelWeightMatrix" ("output_datatype") => |call| mel_weights(call);
}

/// The signal without its last dimension, as real or complex values.
fn signal(x: &Tensor) -> Result<Tensor> {
    match x.size(-1)? {
        1 => widened(x)?.squeeze(-1),
        2 => widened(x)?.view_as_complex(),
        _ => refuse!("the last size of the signal {:?} must be 1 or 2", x.shape()),
    }
}

fn in_parts(x: &Tensor, dtype: DType) -> Result<Tensor> {
    if x.is_complex() { x.view_as_real()? } else { x.unsqueeze(-1)? }.to(dtype)
}

fn transform(call: &Call<'_>) -> Result<Tensor> {
    let input = call.input(0)?;
    let dim = if call.version() < 20 { call.int("axis", 1)? } else { call.value(2)?.unwrap_or(-2) };
    let dim = axis(dim, input.dim())?;
    let len = call.value::<i64>(1)?;
    let options = |o: FftOptions| o.n(len).dim(dim);
    let x = signal(&input)?;
    let y = match (call.flag("inverse", false)?, call.flag("onesided", false)?) {
        (false, false) => x.fft_with(options),
        (false, true) => x.rfft_with(options),
        (true, false) => x.ifft_with(options),
        (true, true) => x.irfft_with(options),
    };
    in_parts(&y?, input.dtype())
}

fn short_time(call: &Call<'_>) -> Result<Tensor> {
    let input = call.input(0)?;
    // Some exporters leave out the last dimension of a real signal.
    let x = if input.dim() == 2 { widened(&input)? } else { signal(&input)? };
    let window = call.optional(2)?;
    let len = call.value::<i64>(3)?.unwrap_or(window.as_ref().unwrap_or(&x).size(-1)? as i64);
    let frames = x.unfold(1, len, call.number::<i64>(1)?)?;
    let frames = window.map_or(Ok(frames.clone()), |window| frames.mul(window))?;
    in_parts(&if call.flag("onesided", true)? { frames.rfft()? } else { frames.fft()? }, input.dtype())
}

/// A sum of the cosines of rising multiples of an angle, with these coefficients.
fn window(call: &Call<'_>, coefficients: &[f64]) -> Result<Tensor> {
    let len = checked("size", call.number(0)?, 0)?;
    let period = if call.flag("periodic", true)? { len } else { len - 1 };
    let angles = Tensor::arange_with(len, |o| o.dtype(DType::F64))?.mul(TAU / period as f64)?;
    let term = |(multiple, &coefficient): (usize, &f64)| angles.mul(multiple)?.cos()?.mul(coefficient);
    let terms = coefficients.iter().enumerate().map(term).collect::<Result<Vec<_>>>()?;
    Tensor::add_n(terms)?.to(call.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// Triangles whose corners are whole bins, at equal steps of the mel scale.
fn mel_weights(call: &Call<'_>) -> Result<Tensor> {
    let bands = checked("num_mel_bins", call.number(0)?, 1)?;
    let len = checked("dft_length", call.number(1)?, 1)?;
    let rate = call.number::<i64>(2)?;
    let mel = |hertz: f64| 2595.0 * (1.0 + hertz / 700.0).log10();
    let [low, high] = [mel(call.number(3)?), mel(call.number(4)?)];
    let count = |end: i64| Tensor::arange_with(end, |o| o.dtype(DType::F64));
    let mels = count(bands + 2)?.mul((high - low) / (bands + 2) as f64)?.add(low)?;
    let hertz = mels.mul(10f64.ln() / 2595.0)?.expm1()?.mul(700)?;
    let corners = hertz.mul(len + 1)?.floor_divide(rate)?;
    let [start, peak, end] = [corners.narrow(0, 0, bands)?, corners.narrow(0, 1, bands)?, corners.narrow(0, 2, bands)?];
    let bins = count(len / 2 + 1)?.unsqueeze(1)?;
    let rising = bins.sub(&start)?.div(peak.sub(&start)?)?;
    let falling = end.sub(&bins)?.div(end.sub(&peak)?)?;
    let weights = bins.lt(&peak)?.where_cond(rising, falling)?.masked_fill(bins.eq(&peak)?, 1)?.clamp_min(0)?;
    weights.to(call.dtype("output_datatype")?.unwrap_or(DType::F32))
}
