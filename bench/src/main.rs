//! Times training steps, and prints each one's name and median milliseconds.
//!
//! A step is forward, loss, backward, one AdamW update and reading the loss back. Data is made once, beforehand.

mod estimate;
mod steps;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum, value_parser};
use tapegrad::prelude::*;
use tapegrad_cpu::{simd, threads};

use estimate::Estimator;
use steps::{LARGE_STEPS, STEPS, Workload};

/// Times training steps, and prints each one's name and median milliseconds.
#[derive(Parser)]
struct Arguments {
    /// The steps to time. The default is all but `gpt2` and `resnet50`, which are sized for a GPU.
    #[arg(value_parser = PossibleValuesParser::new(STEPS.iter().chain(&LARGE_STEPS).map(|(name, _)| name)))]
    names: Vec<String>,
    /// Where to run them, such as `cuda:0`.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The dtype of products: bf16 and f16 run the forward pass and the loss under autocast.
    #[arg(long, default_value = "f32")]
    dtype: Precision,
    /// How long to time each for.
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// The fewest steps to time.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// Time one sample's forward pass instead, in eval mode.
    #[arg(long)]
    infer: bool,
    /// Run each step under `compile`.
    #[arg(long)]
    compile: bool,
    /// Print how many times as fast a step is under `compile` instead. The two take turns, so noise hits both alike.
    #[arg(long, conflicts_with = "compile")]
    compile_gain: bool,
    /// Make the batch this many times as large.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    batch_factor: u8,
    /// Print the time of each op in one step instead.
    #[arg(long)]
    profile: bool,
    /// Print the estimated gain on so many imagined cores instead, and the ops that limit it.
    #[arg(long, value_name = "CORES", value_delimiter = ',', conflicts_with = "device")]
    estimate: Vec<usize>,
    /// Write each model to a subfolder of this one instead, as ONNX, with five samples and their outputs.
    #[arg(long, value_name = "FOLDER")]
    export: Option<PathBuf>,
    /// Print the GFLOP/s of nothing but f32 multiply-adds on all threads instead.
    #[arg(long)]
    peak: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Precision {
    F32,
    Tf32,
    Bf16,
    F16,
}

impl Precision {
    fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        }
    }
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
    let estimator = (!arguments.estimate.is_empty()).then(Estimator::start).transpose()?;
    device.set_tf32(arguments.dtype == Precision::Tf32);
    let is_named = |name: &str| names.iter().any(|asked| asked == name);
    let small = STEPS.iter().filter(|(name, _)| names.is_empty() || is_named(name));
    for (name, build) in small.chain(LARGE_STEPS.iter().filter(|(name, _)| is_named(name))) {
        manual_seed(0);
        let workload = nn::build_with(|o| o.device(device), || build(device))?;
        let workload = match arguments.batch_factor {
            1 => Some(workload),
            factor => workload.enlarged(factor.into())?,
        };
        let Some(workload) = workload else { continue };
        if let Some(folder) = &arguments.export {
            workload.export(&folder.join(name))?;
            continue;
        }
        let step = &mut warmed_step(&workload, arguments)?;
        if let Some(estimator) = &estimator {
            print_estimates(name, estimator, &arguments.estimate, step)?;
        } else if arguments.compile_gain {
            println!("{name} {:.2}", compile_gain(step, arguments)?);
        } else if arguments.profile {
            let (outcome, profile) = tapegrad::profile(step);
            outcome?;
            println!("{name}\n{profile}\n");
        } else {
            println!("{name} {:.4}", 1e3 * median_seconds(step, arguments)?);
        }
    }
    Ok(())
}

/// The step that the arguments ask for, which has run three times.
fn warmed_step(workload: &Workload, arguments: &Arguments) -> Result<impl FnMut() -> Result<f64>> {
    let mut optimizer = optim::AdamW::new(workload.net.parameters(), 1e-3)?;
    if arguments.infer {
        workload.net.eval();
    }
    // The backward pass and the optimizer are not affected by autocast.
    let mut eager = move || {
        autocast(arguments.dtype.dtype(), || {
            if arguments.infer { workload.infer() } else { workload.step(&mut optimizer) }
        })
    };
    let mut step = move || if arguments.compile { compile(&mut eager) } else { eager() };
    for _ in 0..3 {
        step()?;
    }
    Ok(step)
}

fn print_estimates(
    name: &str,
    estimator: &Estimator,
    cores: &[usize],
    step: &mut dyn FnMut() -> Result<f64>,
) -> Result<()> {
    const OPS_SHOWN: usize = 4;

    let alone = estimator.estimate(1, step)?.time;
    println!("{name}: {alone:.2?} on one core, and {:.2?} for a hand-over", estimator.hand_over);
    for &cores in cores {
        let estimate = estimator.estimate(cores, step)?;
        let share = |(op, loss): &(String, f64)| format!("{op} {:.0}%", 100.0 * loss);
        let limits: Vec<_> = estimate.losses.iter().take(OPS_SHOWN).map(share).collect();
        let gain = alone.div_duration_f64(estimate.time);
        println!("    an estimated gain of {gain:.1} on {cores} cores; lost in {}", limits.join(", "));
    }
    Ok(())
}

/// The best of several short runs.
fn peak_flops() -> f64 {
    let run = |_| {
        let start = Instant::now();
        let operations = AtomicUsize::new(0);
        threads::for_each(threads::count(), |_| _ = operations.fetch_add(simd::saturate(5_000_000), Ordering::Relaxed));
        operations.into_inner() as f64 / start.elapsed().as_secs_f64()
    };
    (0..30).map(run).fold(0.0, f64::max)
}

fn median_seconds(step: &mut dyn FnMut() -> Result<f64>, &Arguments { seconds, steps, .. }: &Arguments) -> Result<f64> {
    let mut times = Vec::new();
    let mut total = 0.0;
    while times.len() < steps as usize || total < seconds {
        let start = Instant::now();
        step()?;
        times.push(start.elapsed().as_secs_f64());
        total += times[times.len() - 1];
    }
    Ok(median(times))
}

/// The median, over pairs of steps, of the eager one's time over the compiled one's.
fn compile_gain(step: &mut dyn FnMut() -> Result<f64>, &Arguments { seconds, steps, .. }: &Arguments) -> Result<f64> {
    let began = Instant::now();
    let mut gains = Vec::new();
    while gains.len() < steps as usize || began.elapsed().as_secs_f64() < seconds {
        let start = Instant::now();
        step()?;
        let eager = start.elapsed();
        compile(&mut *step)?;
        gains.push(eager.div_duration_f64(start.elapsed() - eager));
    }
    Ok(median(gains))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
