//! Times training steps, and prints each one's name and median milliseconds.
//!
//! A step is forward, loss, backward, one AdamW update and reading the loss back. Data is made once, beforehand.

mod steps;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use clap::builder::PossibleValuesParser;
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
    /// How long to time each for.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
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

fn run(Arguments { names, device, seconds }: &Arguments) -> Result<()> {
    for (name, build) in STEPS.iter().filter(|(name, _)| names.is_empty() || names.iter().any(|asked| asked == name)) {
        manual_seed(0);
        let workload = nn::build_with(|o| o.device(device), || build(device))?;
        println!("{name} {:.4}", 1e3 * median_seconds(&workload, *seconds)?);
    }
    Ok(())
}

fn median_seconds(workload: &Workload, budget: f64) -> Result<f64> {
    let mut optimizer = optim::AdamW::new(workload.net.parameters(), 1e-3)?;
    let mut step = || -> Result<f64> {
        let start = Instant::now();
        workload.step(&mut optimizer)?;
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
