//! Times a chain of ten element-wise ops on 16 million values, eagerly and under `compile`, and then 1,000 small
//! training steps that each have a new sequence length. `bench/chain.py` is PyTorch's side of the first.

use std::time::Instant;

use tapegrad::prelude::*;

fn chain(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    x.mul(y)?.add(1.0)?.relu()?.mul(0.5)?.sub(x)?.abs()?.add(y)?.square()?.neg()?.maximum(x)
}

fn milliseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(1e3 * start.elapsed().as_secs_f64())
}

fn best(rounds: usize, work: impl Fn() -> Result<()>) -> Result<f64> {
    (0..rounds).try_fold(f64::INFINITY, |best, _| Ok(best.min(milliseconds(&work)?)))
}

fn main() -> Result<()> {
    let [x, y] = [Tensor::randn(16_000_000)?, Tensor::randn(16_000_000)?];
    let eager = best(10, || chain(&x, &y).map(drop))?;
    let compiled = best(10, || compile(|| chain(&x, &y)).map(drop))?;
    println!("chain: {eager:.1} ms eagerly, and {compiled:.1} ms compiled");
    drop([x, y]);

    let layer = nn::TransformerEncoderLayer::new_with(64, 2, |o| o.dim_feedforward(256).batch_first(true))?;
    let mut optimizer = optim::AdamW::new(layer.parameters(), 1e-4)?;
    let [mut eager, mut compiled] = [0.0; 2];
    for length in 1..=1000 {
        let x = Tensor::randn([1, length, 64])?;
        let mut step = || optimizer.step(&layer.forward(&x)?.square()?.mean(..)?.backward()?);
        // Whichever goes second finds its memory warm, so they take turns.
        for is_compiled in [length % 2 == 0, length % 2 == 1] {
            if is_compiled {
                compiled += milliseconds(|| compile(&mut step))?
            } else {
                eager += milliseconds(&mut step)?
            }
        }
    }
    println!("new lengths: {eager:.0} ms eagerly, and {compiled:.0} ms compiled");
    Ok(())
}
