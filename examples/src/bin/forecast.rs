//! Forecasts a time series with a transformer over patches of its past.

use std::f64::consts::TAU;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Parser;
use tapegrad::prelude::*;
use tapegrad::{Error, ErrorKind};
use tapegrad_examples::{CsvFlags, Plot, Setup, naming_flags, progress, save_plots};

const PAST: usize = 96;
const HORIZON: usize = 24;
const PATCH: usize = 16;
const STRIDE: usize = 8;
const WIDTH: usize = 32;
const BATCH_SIZE: usize = 32;

/// Learns to forecast the next 24 values of a series from the last 96.
#[derive(Parser)]
struct Arguments {
    /// A CSV file with a row for each time. Its last fifth is held out [default: a generated hourly series]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// The column to forecast [default: the last]
    #[arg(long, value_name = "NAME", requires = "data")]
    column: Option<String>,
    #[command(flatten)]
    csv: CsvFlags,
    /// Training steps
    #[arg(long, default_value = "600")]
    steps: NonZeroUsize,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Module)]
struct Forecaster {
    embed: nn::Linear,
    positions: Param,
    encoder: nn::TransformerEncoder,
    head: nn::Linear,
}

impl Forecaster {
    fn new() -> Result<Self> {
        let patches = (PAST - PATCH) / STRIDE + 1;
        let layer = nn::TransformerEncoderLayer::new_with(WIDTH, 4, |o| {
            o.dim_feedforward(2 * WIDTH).batch_first(true).norm_first(true)
        })?;
        Ok(Self {
            embed: nn::Linear::new(PATCH, WIDTH)?,
            positions: nn::new_param([patches, WIDTH], |positions| positions.normal_(0.0, 0.02))?,
            encoder: nn::TransformerEncoder::new(&layer, 2)?,
            head: nn::Linear::new(patches * WIDTH, HORIZON)?,
        })
    }
}

/// From `[N, PAST]` to `[N, HORIZON]`.
impl Forward for Forecaster {
    fn forward(&self, past: &Tensor) -> Result<Tensor> {
        // Each window is standardised by itself, so that a series may drift to levels never seen in training.
        let mean = past.mean(Keep(1))?;
        let scale = past.std(Keep(1))?.add(1e-5)?;
        let patches = past.sub(&mean)?.div(&scale)?.unfold(1, PATCH, STRIDE)?;
        let features = patches.apply(&self.embed)?.add(&self.positions)?.apply(&self.encoder)?;
        features.flatten(1, 2)?.apply(&self.head)?.mul(scale)?.add(mean)
    }
}

fn main() -> Result<()> {
    let Arguments { data, column, csv, steps, setup } = Arguments::parse();
    let out = setup.start("forecast")?;
    let steps = steps.get();
    let device = &setup.device;
    let series = match data {
        Some(path) => read_series(&path, column.as_deref(), &csv).map_err(naming_flags::<CsvFlags>)?,
        None => hourly_load()?,
    };
    let series = series.to(device)?;
    // Each row is a view of one past and its future. The held-out futures all lie after the training ones.
    let split = series.numel() * 4 / 5;
    let training = series.slice(0, ..split)?.unfold(0, PAST + HORIZON, 1)?;
    let held_out = series.slice(0, split - PAST..)?.unfold(0, PAST + HORIZON, HORIZON)?;

    let model = Forecaster::new()?.to(device)?;
    let mut optimizer = optim::AdamW::new(model.parameters(), 3e-3)?;
    let schedule = optim::Schedule::one_cycle(3e-3, steps)?;
    let mut losses = Vec::new();
    for step in progress("training", steps).wrap_iter(0..steps) {
        let batch = training.index_select(0, Tensor::randint(0, training.size(0)?, BATCH_SIZE)?.to(device)?)?;
        let loss = model.forward(&batch.slice(1, ..PAST)?)?.l1_loss(batch.slice(1, PAST..)?)?;
        optimizer.follow(&schedule, step)?;
        optimizer.step(&loss.backward()?)?;
        losses.push((step as f64, loss.item()?));
    }

    model.eval();
    let past = held_out.slice(1, ..PAST)?;
    let future = held_out.slice(1, PAST..)?;
    let forecast = no_grad(|| model.forward(&past))?;
    let points =
        |rows: &Tensor| -> Result<_> { Ok((split..).map(|row| row as f64).zip(rows.slice(0, ..7)?.to_vec()?)) };
    let chart = Plot::new("Forecasts", "row").line("actual", points(&future)?).line("forecast", points(&forecast)?);
    save_plots(out.join("forecast.svg"), &[Plot::new("Mean absolute error", "step").line("training", losses), chart])?;
    println!("wrote {}", out.join("forecast.svg").display());
    let repeated = past.slice(1, -1..)?.expand_as(&future)?;
    println!("mean absolute error of repeating the last value {:.4}", repeated.l1_loss(&future)?.item::<f64>()?);
    println!("held-out mean absolute error {:.4}", forecast.l1_loss(&future)?.item::<f64>()?);
    Ok(())
}

fn read_series(path: &Path, column: Option<&str>, flags: &CsvFlags) -> Result<Tensor> {
    let unusable = |cause: &str| Error::new(ErrorKind::Format, "", format!("{}: {cause}", path.display()));
    let table = flags.load_series(path)?;
    let series = match column {
        Some(name) => table.numbers([table.column(name)?])?,
        None => table.numbers([table.width() - 1]).map_err(|error| {
            Error::new(error.kind(), "", format!("{}. Without `--column`, the last column is read", error.message()))
        })?,
    };
    let least = (PAST + HORIZON) * 5 / 4;
    if table.len() < least {
        return Err(unusable(&format!("it has {} rows, but at least {least} are needed", table.len())));
    }
    if ends_with_total(&series.to_vec()?) {
        return Err(unusable("its last row is the sum of all the others; remove that total"));
    }
    series.ravel()
}

/// Whether the last value is a spreadsheet's total: the sum of the others, and far beyond any of them.
fn ends_with_total(series: &[f64]) -> bool {
    let Some((last, values)) = series.split_last() else { return false };
    // A total is often rounded to fewer digits than the values have.
    let is_sum = (values.iter().sum::<f64>() - last).abs() <= 1e-3 * last.abs();
    is_sum && values.iter().all(|value| 2.0 * value.abs() < last.abs())
}

/// Half a year of hours, with a daily and a weekly cycle, a trend, and noise whose mean absolute value is 0.08.
fn hourly_load() -> Result<Tensor> {
    let hours = Tensor::arange(4368.0)?;
    let wave = |period: f64, height: f64| hours.mul(TAU / period)?.sin()?.mul(height);
    let cycles = wave(24.0, 1.0)?.add(wave(8.0, 0.3)?)?.add(wave(168.0, 0.5)?)?;
    cycles.add(hours.mul(1e-3)?)?.add(hours.randn_like()?.mul(0.1)?)
}
