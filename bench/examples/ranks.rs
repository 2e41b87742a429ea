//! Times a transformer's training step on several ranks, and saves a checkpoint of it. `bench/ranks.py` runs it.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use tapegrad::Checkpoint;
use tapegrad::distributed::{DataParallel, FullySharded, World};
use tapegrad::prelude::*;

const VOCABULARY: usize = 16_384;
const CONTEXT: usize = 128;
const HEAD_WIDTH: usize = 64;
/// The first steps learn the order of the weights, and how long to keep freed memory.
const WARM_UP: usize = 4;

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Replicated,
    Sharded,
}

/// Prints the number of parameters, the median milliseconds of a step, and the last loss.
#[derive(Parser)]
struct Arguments {
    mode: Mode,
    width: usize,
    layers: usize,
    /// The sequences of each rank.
    batch: usize,
    steps: usize,
    /// Save a checkpoint here at the end.
    #[arg(long)]
    checkpoint: Option<PathBuf>,
}

fn model(&Arguments { width, layers, .. }: &Arguments) -> Result<nn::Sequential> {
    let heads = width / HEAD_WIDTH;
    let layer = |_| {
        nn::TransformerEncoderLayer::new_with(width, heads, |o| {
            o.dim_feedforward(4 * width).dropout(0.0).batch_first(true)
        })
    };
    let layers = (0..layers).map(layer).collect::<Result<Vec<_>>>()?;
    Ok(nn::sequential![nn::Embedding::new(VOCABULARY, width)?, layers, nn::Linear::new(width, VOCABULARY)?])
}

type Backward = Box<dyn Fn(&Tensor) -> Result<Gradients>>;

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let world = World::init()?;
    manual_seed(0);
    let (net, backward): (_, Backward) = match arguments.mode {
        Mode::Replicated => {
            let net = model(&arguments)?;
            let parallel = DataParallel::new(&world, &net)?;
            (net, Box::new(move |loss| parallel.backward(loss, 1)))
        }
        Mode::Sharded => {
            let (net, parallel) = FullySharded::build(&world, || model(&arguments))?;
            (net, Box::new(move |loss| parallel.backward(loss, 1)))
        }
    };
    let mut optimizer = optim::AdamW::new(net.parameters(), 1e-4)?;
    let tokens = Tensor::randint(0, VOCABULARY, [arguments.batch, CONTEXT])?;
    let mut times = Vec::new();
    let mut last_loss = 0.0;
    for _ in 0..WARM_UP + arguments.steps {
        let start = Instant::now();
        let loss = net.forward(&tokens)?.flatten(0, 1)?.cross_entropy(tokens.ravel()?)?;
        optimizer.step(&backward(&loss)?)?;
        last_loss = loss.item::<f64>()?;
        times.push(start.elapsed());
    }
    if let Some(path) = &arguments.checkpoint {
        Checkpoint::new().world(&world).module("model", &net).optimizer("optimizer", &mut optimizer).save(path)?;
    }
    times[WARM_UP..].sort();
    if world.rank() == 0 {
        let count: usize = net.state_dict()?.leaves().map(Tensor::numel).sum();
        println!("{count} {:.1} {last_loss:.4}", times[WARM_UP + arguments.steps / 2].as_secs_f64() * 1e3);
    }
    Ok(())
}
