//! WAV files.

use std::f64::consts::TAU;

use hound::{SampleFormat, WavSpec, WavWriter};
use tapegrad_models::load_wav;
use tapegrad_tensor::{Result, Tensor};

use crate::{assert_close, assert_fails};

#[test]
fn any_rate_and_any_channels_give_the_same_tone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("tone.wav");
    let tone = |hertz: f64, sample: u32, rate: u32| 0.4 * (TAU * hertz * f64::from(sample) / f64::from(rate)).sin();
    let expected = Tensor::new(Vec::from_iter((0..4000).map(|sample| tone(440.0, sample, 16_000) as f32)))?;
    for (rate, channels, bits) in [(16_000, 1, 16), (8000, 1, 24), (44_100, 2, 16), (48_000, 2, 32)] {
        let spec = WavSpec { channels, sample_rate: rate, bits_per_sample: bits, sample_format: SampleFormat::Int };
        let mut writer = WavWriter::create(&path, spec).unwrap();
        for sample in 0..rate / 4 {
            // A tone above half the new rate must vanish, and not fold back.
            let value = tone(440.0, sample, rate) + if rate > 24_000 { tone(11_000.0, sample, rate) } else { 0.0 };
            (0..channels).for_each(|_| writer.write_sample((value * 2f64.powi(i32::from(bits) - 1)) as i32).unwrap());
        }
        writer.finalize().unwrap();
        assert_close(&load_wav(&path, 16_000)?.slice(0, 100..3900)?, &expected.slice(0, 100..3900)?, 5e-3);
    }
    let mut unfinished = std::fs::read(&path)?;
    let length = unfinished.windows(4).position(|name| name == b"data").unwrap() + 4;
    unfinished[length..length + 4].fill(0);
    std::fs::write(&path, unfinished)?;
    assert_fails(load_wav(&path, 16_000), "no samples");
    std::fs::write(&path, b"ID3 and so no WAV file")?;
    assert_fails(load_wav(&path, 16_000), "tone.wav");
    Ok(())
}

#[test]
fn a_title_and_an_unknown_length_change_nothing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("ramp.wav");
    let spec = WavSpec { channels: 1, sample_rate: 8000, bits_per_sample: 16, sample_format: SampleFormat::Int };
    let mut writer = WavWriter::create(&path, spec).unwrap();
    (0..100i16).for_each(|sample| writer.write_sample(sample).unwrap());
    writer.finalize().unwrap();
    let clean = std::fs::read(&path)?;
    let expected = load_wav(&path, 8000)?.to_vec::<f32>()?;
    let (header, data) = clean.split_at(clean.windows(4).position(|name| name == b"data").unwrap());

    let titled = |padding: &[u8]| [header, b"LIST\x05\0\0\0INFO!", padding, data].concat();
    let piped = |length: u32| [header, b"data", &length.to_le_bytes(), &data[8..]].concat();
    for file in [titled(&[0]), titled(&[]), piped(u32::MAX), piped(0x7fff_f000)] {
        std::fs::write(&path, file)?;
        assert_eq!(load_wav(&path, 8000)?.to_vec::<f32>()?, expected);
    }
    std::fs::write(&path, &clean[..clean.len() - 20])?;
    assert_fails(load_wav(&path, 8000), "damaged");
    Ok(())
}
