//! Times training steps, and prints each one's name and median milliseconds.
//!
//! A step is forward, loss, backward, one AdamW update and reading the loss back. Data is made once, beforehand.

mod steps;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tapegrad::prelude::*;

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

fn run(Arguments { names, device, dtype, seconds }: &Arguments) -> Result<()> {
    for (name, build) in STEPS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|asked| asked == name)) {
        manual_seed(0);
        let workload = nn::build_with(|o| o.device(device), || build(device))?;
        println!("{name} {:.4}", 1e3 * median_seconds(&workload, *dtype, *seconds)?);
    }
    Ok(())
}

fn median_seconds(workload: &Workload, dtype: DType, budget: f64) -> Result<f64> {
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
    while times.len() < 5 || total < budget {
        let time = step()?;
        times.push(time);
        total += time;
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(times.len() - 1) / 2].midpoint(times[times.len() / 2]))
}
