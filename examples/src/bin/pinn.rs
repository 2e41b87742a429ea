//! Solves a differential equation with a physics-informed network.

use clap::Parser;
use tapegrad::prelude::*;
use tapegrad_examples::{Plot, Setup, progress, save_plots};

const DAMPING: f64 = 1.5;
const FREQUENCY: f64 = 12.0;

/// Solves the damped oscillator u'' + 2 d u' + w² u = 0, with u(0) = 1 and u'(0) = 0, from the equation alone.
#[derive(Parser)]
struct Arguments {
    /// Steps of L-BFGS, each of up to 20 moves
    #[arg(long, default_value_t = 40)]
    steps: usize,
    #[command(flatten)]
    setup: Setup,
}

/// From times `[N, 1]` between 0 and 1 to positions.
#[derive(Module)]
struct Solution(nn::Sequential);

impl Forward for Solution {
    fn forward(&self, t: &Tensor) -> Result<Tensor> {
        // The factor and its slope are 0 at the start, so both initial conditions hold whatever the network gives.
        let factor = t.mul(FREQUENCY)?.tanh()?.square()?;
        t.sub(0.5)?.mul(FREQUENCY)?.apply(&self.0)?.mul(factor)?.add(1)
    }
}

/// The derivative of each `u` by its own `t`. It stays on the tape, to be differentiated again.
fn derivative(u: &Tensor, t: &Tensor) -> Result<Tensor> {
    let [slope] = u.sum(..)?.grad_with([t], |o| o.create_graph(true))?;
    Ok(slope)
}

/// The mean square of the equation's left side, in units of w².
fn residual(solution: &Solution, times: &Tensor) -> Result<Tensor> {
    let t = times.requires_grad()?;
    let u = solution.forward(&t)?;
    let speed = derivative(&u, &t)?;
    let acceleration = derivative(&speed, &t)?;
    acceleration.add(speed.mul(2.0 * DAMPING)?)?.div(FREQUENCY.powi(2))?.add(u)?.square()?.mean(..)
}

fn exact(t: f64) -> f64 {
    let w = (FREQUENCY.powi(2) - DAMPING.powi(2)).sqrt();
    (-DAMPING * t).exp() * ((w * t).cos() + DAMPING / w * (w * t).sin())
}

fn main() -> Result<()> {
    let Arguments { steps, setup } = Arguments::parse();
    let out = setup.start("pinn")?;
    // A line search compares losses that differ in their last digits, so everything is in double precision.
    let times = |count: usize| {
        Tensor::linspace_with(0.0, 1.0, count, |o| o.dtype(DType::F64).device(&setup.device))?.unsqueeze(1)
    };
    let linear = nn::Linear::new;
    let tanh = nn::Tanh::new;
    let net = nn::sequential![linear(1, 24)?, tanh(), linear(24, 24)?, tanh(), linear(24, 1)?];
    let solution = Solution(net).to((setup.device.clone(), DType::F64))?;

    let mut optimizer = optim::LBFGS::new_with(solution.parameters(), 1.0, |o| {
        o.line_search_fn(optim::LineSearch::StrongWolfe).history_size(50).tolerance_change(1e-14)
    })?;
    let points = times(64)?;
    let mut curve = Vec::new();
    for step in progress("solving", steps).wrap_iter(0..steps) {
        let loss = optimizer.step(|| residual(&solution, &points))?;
        curve.push((step as f64, loss.item::<f64>()?.log10()));
    }

    let t = times(100)?;
    let u = solution.forward(&t)?.to_vec::<f64>()?;
    let t = t.to_vec::<f64>()?;
    let truth: Vec<f64> = t.iter().copied().map(exact).collect();
    let error = Tensor::new(&u[..])?.sub(Tensor::new(&truth[..])?)?.abs()?.amax(..)?.item::<f64>()?;
    let chart =
        Plot::new("u(t)", "t").line("exact", t.iter().copied().zip(truth)).dots("network", t.into_iter().zip(u));
    save_plots(out.join("solution.svg"), &[Plot::new("Residual", "step").line("log10", curve), chart])?;
    println!("wrote {}", out.join("solution.svg").display());
    println!("largest error {error:.6}");
    Ok(())
}
