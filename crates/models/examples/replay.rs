//! Runs and times a model for `scripts/compare_pretrained.py`, and prints one name and one number on each line.
//!
//! `replay MODEL RECORDING DEVICE` compares a model with a recording, and with a fourth argument it times it.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/models/recording.rs"]
mod recording;

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

use std::time::Instant;

use recording::Recording;
use tapegrad_autograd::{Autograd, no_grad};
use tapegrad_models::LoadOptions;
use tapegrad_nn::Module;
use tapegrad_optim::{AdamW, Optimizer};
use tapegrad_tensor::{Device, Result, bail};

/// As in the script. The first run is not counted.
const RUNS: usize = 4;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, recording, device, times @ ..] = &arguments[..] else { bail!(Argument, "", "too few arguments") };
    let device: Device = device.parse()?;
    let recording = Recording::load(recording.as_ref(), &device)?;
    let model = recording.model(model.as_ref(), LoadOptions::default().device(&device))?;
    if times.is_empty() {
        recording.differences(&model)?.iter().for_each(|(name, difference)| println!("{name} {difference}"));
        return Ok(());
    }
    println!("inference {}", least_seconds(&device, || no_grad(|| recording.forward(&model)).map(drop))?);
    model.train();
    let mut optimizer = AdamW::new(model.parameters(), 1e-5)?;
    println!("training {}", least_seconds(&device, || optimizer.step(&recording.loss(&model)?.backward()?))?);
    Ok(())
}

fn least_seconds(device: &Device, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut least = f64::INFINITY;
    for count in 0..RUNS {
        let start = Instant::now();
        run().and_then(|()| device.synchronize())?;
        least = if count == 0 { least } else { least.min(start.elapsed().as_secs_f64()) };
    }
    Ok(least)
}
