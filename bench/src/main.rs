//! Times training steps, and prints each one's name and median milliseconds.
//!
//! A step is forward, loss, backward, one AdamW update and reading the loss back. Data is made once, beforehand.

mod steps;

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, value_parser};
use tapegrad::prelude::*;
use tapegrad_cpu::{simd, threads};

use steps::{STEPS, Workload};

/// Times training steps, and prints each one's name and median milliseconds.
#[derive(Parser)]
struct Arguments {
    /// The steps to time. The default is all.
    #[arg(value_parser = PossibleValuesParser::new(STEPS.map(|(name, _)| name)))]
    names: Vec<String>,
    /// Where to run them, such as `cuda:0`.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The dtype of products: bf16 and f16 run the forward pass and the loss under autocast.
    #[arg(long, default_value = "f32", value_parser = PossibleValuesParser::new(["f32", "bf16", "f16"]).map(dtype))]
    dtype: DType,
    /// How long to time each for.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// The fewest steps to time.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// Print the GFLOP/s of nothing but f32 multiply-adds on all threads instead.
    #[arg(long)]
    peak: bool,
}

fn dtype(name: String) -> DType {
    *DType::ALL.iter().find(|dtype| dtype.to_string() == name).expect("the name is one of the possible values")
}

fn main() -> ExitCode {
    run(&Arguments::parse()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(arguments @ Arguments { names, device, .. }: &Arguments) -> Result<()> {
    if arguments.peak {
        println!("{:.1}", peak_flops() / 1e9);
        return Ok(());
    }
    for (name, build) in STEPS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|asked| asked == name)) {
        manual_seed(0);
        let workload = nn::build_with(|o| o.device(device), || build(device))?;
        println!("{name} {:.4}", 1e3 * median_seconds(&workload, arguments)?);
    }
    Ok(())
}

/// The best of several short runs.
fn peak_flops() -> f64 {
    let run = |_| {
        let (start, operations) = (Instant::now(), AtomicUsize::new(0));
        threads::for_each(threads::count(), |_| _ = operations.fetch_add(simd::saturate(5_000_000), Ordering::Relaxed));
        operations.into_inner() as f64 / start.elapsed().as_secs_f64()
    };
    (0..30).map(run).fold(0.0, f64::max)
}

fn median_seconds(workload: &Workload, &Arguments { dtype, seconds, steps, .. }: &Arguments) -> Result<f64> {
    let mut optimizer = optim::AdamW::new(workload.net.parameters(), 1e-3)?;
    let mut step = || -> Result<f64> {
        let start = Instant::now();
        // The backward pass and the optimizer are not affected by the scope.
        autocast(dtype, || workload.step(&mut optimizer))?;
        Ok(start.elapsed().as_secs_f64())
    };
    for _ in 0..3 {
        step()?;
    }
    let (mut times, mut total) = (Vec::new(), 0.0);
    while times.len() < steps as usize || total < seconds {
        let time = step()?;
        times.push(time);
        total += time;
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]))
}
