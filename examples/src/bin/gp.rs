//! Fits a Gaussian process to noisy samples of a curve, by the marginal likelihood, and plots its posterior.

use std::f64::consts::TAU;

use clap::Parser;
use tapegrad::prelude::*;
use tapegrad_examples::{Plot, Setup, progress, save_plots};

/// The standard deviation of the noise in the samples, which the fit should recover.
const NOISE: f64 = 0.15;

/// Fits a Gaussian process to noisy samples of a curve, and plots its posterior.
#[derive(Parser)]
struct Arguments {
    /// How many samples to fit.
    #[arg(long, default_value_t = 80, value_parser = clap::value_parser!(u32).range(1..))]
    points: u32,
    /// How many optimizer steps to take.
    #[arg(long, default_value_t = 150)]
    steps: usize,
    /// The learning rate.
    #[arg(long, default_value_t = 0.1)]
    lr: f64,
    #[command(flatten)]
    setup: Setup,
}

/// A process with a squared-exponential kernel. Its parameters are logarithms, which keeps them positive.
#[derive(Module)]
struct Process {
    log_length: Param,
    log_signal: Param,
    log_noise: Param,
}

impl Process {
    fn new() -> Result<Self> {
        let zero = || Param::new(Tensor::new(0.0f64)?);
        Ok(Self { log_length: zero()?, log_signal: zero()?, log_noise: zero()? })
    }

    /// The prior covariance between the curve's values at `a` and at `b`.
    fn kernel(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let distance = (a.unsqueeze(1)? - b) / self.log_length.tensor()?.exp()?;
        (2.0 * self.log_signal.tensor()? - 0.5 * distance.square()?).exp()
    }

    /// The Cholesky factor of the covariance of the samples at `x`.
    fn factor(&self, x: &Tensor) -> Result<Tensor> {
        let noise = (2.0 * self.log_noise.tensor()?).exp()? * Tensor::eye_with(x.numel(), |o| o.like(x))?;
        (self.kernel(x, x)? + noise).cholesky()
    }

    /// The negative log marginal likelihood, per sample.
    fn loss(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let factor = self.factor(x)?;
        let white = whiten(&y.unsqueeze(1)?, &factor)?;
        Ok(0.5 * white.square()?.mean(..)? + factor.diagonal()?.log()?.mean(..)? + 0.5 * TAU.ln())
    }

    /// The mean and the standard deviation of the curve at `grid`, given the samples.
    fn posterior(&self, x: &Tensor, y: &Tensor, grid: &Tensor) -> Result<(Tensor, Tensor)> {
        let factor = self.factor(x)?;
        let cross = whiten(&self.kernel(x, grid)?, &factor)?;
        let variance = (2.0 * self.log_signal.tensor()?).exp()? - cross.square()?.sum(0)?;
        Ok(((cross * whiten(&y.unsqueeze(1)?, &factor)?).sum(0)?, variance.relu()?.sqrt()?))
    }
}

/// `factor⁻¹ columns`.
fn whiten(columns: &Tensor, factor: &Tensor) -> Result<Tensor> {
    columns.triangular_solve_with(factor, |o| o.upper(false))
}

fn curve(x: &Tensor) -> Result<Tensor> {
    Ok((2.0 * x).sin()? + 0.3 * x)
}

fn points(x: &Tensor, y: &Tensor) -> Result<Vec<(f64, f64)>> {
    Ok(x.to_vec()?.into_iter().zip(y.to_vec()?).collect())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let out = arguments.setup.start("gp")?;
    let device = &arguments.setup.device;
    let x = Tensor::rand_with(arguments.points, |o| o.dtype(DType::F64).device(device))? * 8.0 - 4.0;
    let y = curve(&x)? + NOISE * x.randn_like()?;

    let process = Process::new()?.to(device)?;
    let mut optimizer = optim::Adam::new(process.parameters(), arguments.lr)?;
    let bar = progress("fitting", arguments.steps);
    let mut losses = Vec::new();
    for step in 0..arguments.steps {
        let loss = process.loss(&x, &y)?;
        optimizer.step(&loss.backward()?)?;
        losses.push((step as f64, loss.item()?));
        bar.inc(1);
    }
    bar.finish_and_clear();

    let grid = Tensor::linspace_with(-5.0, 5.0, 201, |o| o.like(&x))?;
    let (mean, deviation) = no_grad(|| process.posterior(&x, &y, &grid))?;
    let error = (&mean - curve(&grid)?).masked_select(grid.abs()?.le(4)?)?.square()?.mean(..)?.sqrt()?;
    let fitted = |log: &Param| log.tensor()?.exp()?.item::<f64>();
    println!("length scale {:.3}", fitted(&process.log_length)?);
    println!("noise {:.3} (true: {NOISE})", fitted(&process.log_noise)?);

    let centre = points(&grid, &mean)?;
    let band = centre.iter().zip(deviation.to_vec::<f64>()?).map(|(&(x, y), d)| (x, y - 2.0 * d, y + 2.0 * d));
    let posterior = Plot::new("Posterior", "x")
        .band("two standard deviations", band)
        .line("mean", centre)
        .line("true curve", points(&grid, &curve(&grid)?)?)
        .dots("samples", points(&x, &y)?);
    let plot = out.join("posterior.svg");
    save_plots(&plot, &[posterior, Plot::new("Negative log likelihood", "step").line("per sample", losses)])?;
    println!("wrote {}", plot.display());
    println!("among the samples, root mean square error {:.3}", error.item::<f64>()?);
    Ok(())
}
