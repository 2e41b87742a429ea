//! Adds an op to tapegrad, checks its derivatives, and trains through it.

use clap::Parser;
use tapegrad::prelude::*;
use tapegrad_examples::{Plot, Setup, progress, save_plots};

/// Defines Lambert's W function as an op, checks its derivatives, and fits y = a W(b x) to noisy points.
#[derive(Parser)]
struct Arguments {
    /// Training steps
    #[arg(long, default_value_t = 500)]
    steps: usize,
    #[command(flatten)]
    setup: Setup,
}

/// The `w` for which `w exp(w) = x`, where `x` is not negative, by Newton's method.
fn solve(x: f64) -> f64 {
    (0..20).fold(x.ln_1p(), |w, _| w - (w - x * (-w).exp()) / (1.0 + w))
}

/// The forward pass is not recorded, so it may be any Rust code.
fn forward([x]: &[Tensor; 1]) -> Result<[Tensor; 1]> {
    let values: Vec<f64> = x.to_vec()?.into_iter().map(solve).collect();
    Ok([Tensor::from_slice(&values, x.shape())?.to(x)?])
}

fn main() -> Result<()> {
    let Arguments { steps, setup } = Arguments::parse();
    let out = setup.start("custom_op")?;
    let device = &setup.device;

    // Differentiating `w exp(w) = x` gives `dw/dx = exp(-w) / (1 + w)`, with no need to go back through the iterations.
    // As that is written in tensor ops, the op has higher derivatives too.
    let lambert_w = CustomOp::new("lambert_w", forward, |[g], _, [w]| Ok([g.mul(w.neg()?.exp()?)?.div(w.add(1)?)?]));
    let probe = Tensor::new([0.1, 1.0, 7.5])?.to(device)?;
    gradcheck(|[x]| lambert_w.call([x]), [&probe])?;
    gradgradcheck(|[x]| lambert_w.call([x]), [&probe])?;
    println!("the first and second derivatives agree with finite differences");

    let mistaken = CustomOp::new("mistaken", forward, |[g], _, [w]| Ok([g.div(w.add(1)?)?]));
    if let Err(error) = gradcheck(|[x]| mistaken.call([x]), [&probe]) {
        println!("a wrong derivative is caught: {}", error.message());
    }

    let x = Tensor::linspace(0.0, 4.0, 60)?.to(device)?;
    let curve = |factors: &Tensor| {
        let [a, b] = factors.unbind_array(0)?;
        let [w] = lambert_w.call([x.mul(b)?])?;
        w.mul(a)
    };
    let truth = Tensor::new([2.0, 3.0])?.to(&x)?;
    let y = curve(&truth)?.add(x.randn_like()?.mul(0.01)?)?;
    // Learning the logarithms keeps both factors positive.
    let logarithms = Param::new(truth.zeros_like()?)?;
    let mut optimizer = optim::Adam::new([&logarithms], 0.1)?;
    for _ in progress("fitting", steps).wrap_iter(0..steps) {
        optimizer.step(&curve(&logarithms.tensor()?.exp()?)?.mse_loss(&y)?.backward()?)?;
    }

    let found = logarithms.tensor()?.detach().exp()?;
    let points = |y: &Tensor| -> Result<_> { Ok(x.to_vec()?.into_iter().zip(y.to_vec()?)) };
    let chart = Plot::new("a W(b x)", "x").dots("data", points(&y)?).line("fit", points(&curve(&found)?)?);
    save_plots(out.join("fit.svg"), &[chart])?;
    println!("wrote {}", out.join("fit.svg").display());
    println!("a and b are {:.3?}, and were found to be {:.3?}", truth.to_vec::<f32>()?, found.to_vec::<f32>()?);
    println!("largest relative error {:.4}", found.div(truth)?.sub(1)?.abs()?.amax(..)?.item::<f64>()?);
    Ok(())
}
