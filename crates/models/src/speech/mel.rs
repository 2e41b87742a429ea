//! Whisper's front end, from samples to log-mel spectrograms.

use tapegrad_tensor::Keep;

use super::Whisper;
use crate::prelude::*;

/// The samples of one frame, 25 ms.
pub(super) const WINDOW: usize = 400;
/// The samples from one frame to the next, 10 ms.
pub(super) const HOP: usize = 160;

/// From samples `[.., T]` to `[.., mels, T / HOP]`.
pub(super) fn log_mel(samples: &Tensor, mels: usize) -> Result<Tensor> {
    /// What is quieter than the loudest part by so many powers of ten counts as silence.
    const RANGE: f64 = 8.0;

    let window = Tensor::hann_window(WINDOW)?.to(samples)?;
    let spectrum = samples.stft_with(WINDOW, |o| o.hop_length(HOP).window(window))?.slice(-1, ..-1)?;
    let power = spectrum.view_as_real()?.square()?.sum(-1)?;
    let levels = filters(mels)?.to(samples)?.matmul(power)?.clamp_min(1e-10)?.log10()?;
    levels.maximum(levels.amax(Keep([-2, -1]))?.sub(RANGE)?)?.add(4)?.div(4)
}

/// Triangles `[mels, frequencies]` of equal area, whose corners are evenly spaced on Slaney's mel scale.
fn filters(mels: usize) -> Result<Tensor> {
    // The scale is linear up to 1,000 Hz, which is mel 15, and then rises by 27 for each factor of 6.4.
    let log_step = 6.4f64.ln() / 27.0;
    let hertz = |mel: f64| if mel < 15.0 { mel * 1000.0 / 15.0 } else { 1000.0 * (log_step * (mel - 15.0)).exp() };
    let highest = f64::from(Whisper::SAMPLE_RATE) / 2.0;
    let last_mel = 15.0 + (highest / 1000.0).ln() / log_step;
    let corners: Vec<f64> = (0..mels + 2).map(|corner| hertz(last_mel * corner as f64 / (mels + 1) as f64)).collect();

    let [low, peak, high] = Tensor::new(corners)?.unfold(0, 3, 1)?.unsqueeze(1)?.unbind_array(2)?;
    let frequencies = Tensor::linspace_with(0, highest, WINDOW / 2 + 1, |o| o.dtype(DType::F64))?;
    let rising = frequencies.sub(&low)?.div(peak.sub(&low)?)?;
    let falling = high.sub(&frequencies)?.div(high.sub(peak)?)?;
    rising.minimum(falling)?.relu()?.mul(2)?.div(high.sub(low)?)
}

/// Parts of at most `longest` samples. Each ends at the quietest moment of its last quarter, so that no word is cut.
pub(super) fn cut_at_pauses(samples: &Tensor, longest: usize) -> Result<Vec<Tensor>> {
    /// A fifth of a second is longer than the silence inside a word.
    const PAUSE: usize = 20 * HOP;

    let mut parts = Vec::new();
    let mut rest = samples.clone();
    while rest.numel() > longest {
        let first = longest - longest / 4;
        let span = PAUSE.min(longest - first);
        let loudness = rest.slice(0, first..longest)?.to(DType::F32)?.square()?.unfold(0, span, HOP)?.sum(1)?;
        let end = first + loudness.argmin(0)?.item::<i64>()? as usize * HOP + span / 2;
        parts.push(rest.slice(0, ..end)?);
        rest = rest.slice(0, end..)?;
    }
    parts.extend((!rest.is_empty()).then_some(rest));
    Ok(parts)
}
