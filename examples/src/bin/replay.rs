//! Runs the pretrained models on given batches, for `scripts/compare_pretrained.py`.

#[allow(dead_code, reason = "sampling is not compared")]
#[path = "gpt/model.rs"]
mod gpt;
#[path = "resnet/model.rs"]
mod resnet;

use std::path::PathBuf;

use clap::Parser;
use tapegrad::io;
use tapegrad::prelude::*;

/// Writes the logits and the fine-tuning losses that scripts/compare_pretrained.py compares with PyTorch's.
#[derive(Parser)]
struct Arguments {
    /// The folder of a GPT-2
    gpt: String,
    /// The folder of a ResNet-18
    resnet: String,
    /// Holds `tokens`, `images` and `labels`, each a stack of batches, the first weights of `adapters`, and `resnet_lr`
    inputs: PathBuf,
    /// The file to write
    results: PathBuf,
    /// cpu, cuda or cuda:N
    #[arg(long, default_value = "cpu")]
    device: Device,
}

fn main() -> Result<()> {
    let Arguments { gpt, resnet, inputs, results, device } = Arguments::parse();
    let inputs = io::load(inputs)?.to(&device)?;
    let (tokens, images, labels) = (inputs.leaf("tokens")?, inputs.leaf("images")?, inputs.leaf("labels")?);

    let mut gpt = gpt::Gpt::pretrained(&gpt)?.to(&device)?;
    let first = tokens.select(0, 0)?;
    let logits = no_grad(|| gpt.forward(&first))?;
    let mut caches = vec![nn::KvCache::new(); gpt.config.n_layer];
    let cached = no_grad(|| {
        let _ = gpt.next_logits(&first.slice(1, ..-1)?, &mut caches)?;
        gpt.next_logits(&first.slice(1, -1..)?, &mut caches)
    })?;
    gpt.add_adapters(8)?;
    gpt.load_state_dict_with(&inputs.subtree("adapters")?, |o| o.strict(false))?;
    let optimizer = optim::AdamW::new(gpt.parameters(), 1e-3)?;
    let losses = train(optimizer, tokens.size(0)?, |step| gpt.loss(&tokens.select(0, step)?))?;
    let gpt = tree! { logits: logits, cached_logits: cached, losses: losses };

    let resnet = resnet::ResNet::pretrained(&resnet)?.to(images)?;
    resnet.eval();
    let logits = no_grad(|| resnet.forward(&images.select(0, 0)?))?;
    resnet.train();
    let optimizer = optim::SGD::new_with(resnet.parameters(), inputs.leaf("resnet_lr")?.item()?, |o| o.momentum(0.9))?;
    let loss = |step| resnet.forward(&images.select(0, step)?)?.cross_entropy(labels.select(0, step)?);
    let losses = train(optimizer, images.size(0)?, loss)?;

    io::save(results, &tree! { gpt: gpt, resnet: { logits: logits, losses: losses } })
}

/// The loss before each step.
fn train(mut optimizer: impl Optimizer, steps: usize, loss: impl Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
    let mut losses = Vec::new();
    for step in 0..steps {
        let loss = loss(step)?;
        optimizer.step(&loss.backward()?)?;
        losses.push(loss.detach());
    }
    Tensor::stack(losses, 0)
}
