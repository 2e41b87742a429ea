//! Measures the transforms. `transforms.py` does the same for `per-sample` in PyTorch.
//!
//! - `per-sample`: the milliseconds for one gradient per sample of a small CNN at batch 64, through `vmap`.
//! - `plain`, `checkpointed`: the MiB by which a 12-layer transformer's backward pass raises the peak, on Linux.

use std::time::Instant;

use tapegrad::autograd::checkpoint;
use tapegrad::autograd::func::{grad, vmap};
use tapegrad::prelude::*;

fn main() -> Result<()> {
    manual_seed(0);
    match std::env::args().nth(1).as_deref() {
        Some("per-sample") => per_sample(),
        Some("plain") => transformer(false),
        Some("checkpointed") => transformer(true),
        _ => Err(std::io::Error::other("expected per-sample, plain or checkpointed").into()),
    }
}

fn per_sample() -> Result<()> {
    let net = nn::sequential![
        nn::Conv2d::new_with(1, 16, 3, |o| o.padding(1))?,
        nn::ReLU::new(),
        nn::MaxPool2d::new(2),
        nn::Conv2d::new_with(16, 32, 3, |o| o.padding(1))?,
        nn::ReLU::new(),
        nn::MaxPool2d::new(2),
        nn::Flatten::new(),
        nn::Linear::new(1568, 10)?,
    ];
    let (params, batch) =
        (net.parameter_tree()?, (Tensor::randn([64, 1, 1, 28, 28])?, Tensor::randint(0, 10, [64, 1])?));
    let loss = |x: &Tensor, label: &Tensor| net.forward(x)?.cross_entropy(label);
    let mapped = || vmap(|(x, label)| grad(|params| net.functional_call(params, |_| loss(x, label)), &params), &batch);

    let samples = batch.0.unbind(0)?.into_iter().zip(batch.1.unbind(0)?);
    let looped = samples.map(|(x, label)| Ok(net.named_gradients(&loss(&x, &label)?.backward()?)));
    let difference = mapped()?.sub(Tree::stack(looped.collect::<Result<Vec<_>>>()?, 0)?)?.abs()?.max_all()?;
    let mut times = Vec::new();
    for _ in 0..41 {
        let start = Instant::now();
        drop(mapped()?);
        times.push(start.elapsed());
    }
    times.sort();
    println!("{:.2} ms, within {:.1e} of a loop", 1e3 * times[20].as_secs_f64(), difference.item::<f32>()?);
    Ok(())
}

fn transformer(checkpointed: bool) -> Result<()> {
    let block = |_| nn::TransformerEncoderLayer::new_with(256, 4, |o| o.dim_feedforward(1024).batch_first(true));
    let blocks = (0..12).map(block).collect::<Result<Vec<_>>>()?;
    let mut x = Tensor::randn([8, 128, 256])?;
    let before = peak_mib()?;
    for block in &blocks {
        x = if checkpointed { checkpoint(|x| block.forward(x), &x)? } else { block.forward(&x)? };
    }
    let gradients = x.sin()?.mean(..)?.backward()?;
    let grown = peak_mib()? - before;
    println!("{grown:.0} MiB, gradient norm {:.6}", blocks.named_gradients(&gradients).norm_all()?.item::<f32>()?);
    Ok(())
}

fn peak_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.split_whitespace().skip_while(|&word| word != "VmHWM:").find_map(|word| word.parse::<f64>().ok());
    Ok(kib.ok_or_else(|| std::io::Error::other("the system does not report peak memory"))? / 1024.0)
}
