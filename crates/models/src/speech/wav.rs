//! Reading WAV files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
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
        let wav = format_and_samples(BufReader::new(File::open(&path)?)).map_err(|error| unreadable(error.into()))?;
        let mut reader = WavReader::new(&wav[..]).map_err(unreadable)?;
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

/// A WAV file with only the two chunks that matter, and with the true length of its samples. `hound` loses its place
/// after a chunk of an odd length, such as a title, and refuses a file that was written to a pipe.
fn format_and_samples(mut file: impl BufRead) -> io::Result<Vec<u8>> {
    /// A writer that cannot go back to its header claims this many bytes or more.
    const UNKNOWN_LENGTH: u64 = 0x7fff_0000;

    let mut wav = vec![0; b"RIFF....WAVE".len()];
    file.read_exact(&mut wav)?;
    while wav.starts_with(b"RIFF") {
        let [mut name, mut length] = [[0; 4]; 2];
        file.read_exact(&mut name)?;
        file.read_exact(&mut length)?;
        let claimed = u64::from(u32::from_le_bytes(length));
        let mut chunk = file.by_ref().take(claimed);
        if matches!(&name, b"fmt " | b"data") {
            wav.extend(name.into_iter().chain(length));
            let start = wav.len();
            let found = chunk.read_to_end(&mut wav)? as u32;
            if claimed >= UNKNOWN_LENGTH {
                wav[start - length.len()..start].copy_from_slice(&found.to_le_bytes());
            }
        }
        if &name == b"data" {
            break;
        }
        io::copy(&mut chunk, &mut io::sink())?;
        // A zero pads a chunk to an even length, though some writers leave it out.
        if claimed % 2 == 1 && file.fill_buf()?.starts_with(&[0]) {
            file.consume(1);
        }
    }
    Ok(wav)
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
