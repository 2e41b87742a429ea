//! Reading WAV files.

use std::path::Path;

use hound::{SampleFormat, WavReader};
use tapegrad_io::about_file;
use tapegrad_tensor::{Error, ErrorKind};

use crate::prelude::*;

/// How many times as many samples a file may become. Real recordings have 8,000 a second or more.
const MOST_UPSAMPLING: u32 = 16;

/// The samples `[T]` of a WAV file, from -1 to 1, at `sample_rate` per second. Its channels are averaged. It may hold
/// integers of 8 to 32 bits, or f32.
#[track_caller]
pub fn load_wav(path: impl AsRef<Path>, sample_rate: u32) -> Result<Tensor> {
    about_file("load_wav", path.as_ref(), || {
        let mut reader = WavReader::open(&path).map_err(unreadable)?;
        let spec = reader.spec();
        let rate = spec.sample_rate;
        let is_sane = sample_rate > 0 && rate.saturating_mul(MOST_UPSAMPLING) >= sample_rate;
        ensure!(is_sane, Format, "", "its {rate} samples a second cannot become {sample_rate}");
        // Collecting a `Result` sets no memory aside for the length that the header claims.
        let samples: hound::Result<Vec<f32>> = match spec.sample_format {
            SampleFormat::Float => reader.samples().collect(),
            SampleFormat::Int => {
                let unit = 0.5f32.powi(i32::from(spec.bits_per_sample) - 1);
                reader.samples::<i32>().map(|sample| Ok(sample? as f32 * unit)).collect()
            }
        };
        let samples = samples.map_err(unreadable)?;
        ensure!(!samples.is_empty(), Format, "", "its header counts no samples, as when a recording is broken off");
        let channels = usize::from(spec.channels);
        resampled(Tensor::from_slice(&samples, [samples.len() / channels, channels])?.mean(1)?, rate, sample_rate)
    })
}

fn unreadable(error: hound::Error) -> Error {
    match error {
        hound::Error::IoError(error) if error.raw_os_error().is_some() => error.into(),
        _ => Error::new(
            ErrorKind::Format,
            "",
            format!("it is damaged, or not a WAV file of integers or floats: {error}"),
        ),
    }
}

/// The same sound at another rate. Its spectrum is cut off or filled up with zeros, so nothing is aliased.
fn resampled(samples: Tensor, from: u32, to: u32) -> Result<Tensor> {
    let count = (samples.numel() as u64 * u64::from(to)).div_ceil(from.into()) as usize;
    if from == to || count == 0 {
        return Ok(samples);
    }
    // A second of silence keeps the end from wrapping around, and whole seconds make the ratio of the lengths exact.
    let seconds = samples.numel().div_ceil(from as usize) + 1;
    let spectrum = samples.rfft_with(|o| o.n(seconds * from as usize))?;
    spectrum.irfft_with(|o| o.n(seconds * to as usize))?.slice(0, ..count)?.mul(f64::from(to) / f64::from(from))
}
