//! The models, data and losses that are timed.

mod text;
mod vision;

use std::path::Path;

use tapegrad::nn::{Lambda, Linear, ReLU, Sequential, sequential};
use tapegrad::prelude::*;

type Build = fn(&Device) -> Result<Workload>;

pub(crate) const STEPS: [(&str, Build); 12] = [
    ("tiny", tiny),
    ("mlp", mlp),
    ("cnn", vision::cnn),
    ("resnet", vision::resnet),
    ("unet", vision::unet),
    ("gpt", text::gpt),
    ("lstm", lstm),
    ("patches", patches),
    ("gp", gp),
    ("mobile", vision::mobile),
    ("encoder", text::encoder),
    ("decoder", text::decoder),
];

pub(crate) const LARGE_STEPS: [(&str, Build); 2] = [("gpt2", text::gpt2), ("resnet50", vision::resnet50)];

pub(crate) struct Workload {
    pub net: Sequential,
    input: Tensor,
    loss: Loss,
}

enum Loss {
    Classes(Tensor),
    Values(Tensor),
    /// The network's output is the loss.
    Output,
}

impl Workload {
    /// Trains once, and returns the loss.
    pub(crate) fn step(&self, optimizer: &mut impl Optimizer) -> Result<f64> {
        let loss = match &self.loss {
            Loss::Classes(labels) => self.net.forward(&self.input)?.flatten(0, -2)?.cross_entropy(labels)?,
            Loss::Values(target) => self.net.forward(&self.input)?.mse_loss(target)?,
            Loss::Output => self.net.forward(&self.input)?,
        };
        optimizer.step(&loss.backward()?)?;
        loss.item()
    }

    /// Runs the network on one sample, and returns the sum of its outputs. `gp` has no samples, and takes all its data.
    pub(crate) fn infer(&self) -> Result<f64> {
        let input = if matches!(self.loss, Loss::Output) { self.input.clone() } else { self.input.narrow(0, 0, 1)? };
        no_grad(|| self.net.forward(&input)?.sum(..)?.item())
    }

    /// Writes the network with a dynamic batch, and a case of another size to check it by. `gp` is left out: ONNX has
    /// no `cholesky`.
    pub(crate) fn export(&self, folder: &Path) -> Result<()> {
        if matches!(self.loss, Loss::Output) {
            return Ok(());
        }
        self.net.eval();
        std::fs::create_dir_all(folder)?;
        let x = self.input.index_select(0, Tensor::arange(5)?.remainder(self.input.size(0)?)?)?;
        let forward = |inputs: &[Tensor]| Ok([("y", self.net.forward(&inputs[0])?)]);
        tapegrad::onnx::export_with(folder.join("model.onnx"), [("x", x.narrow(0, 0, 1)?)], forward, |o| {
            o.dynamic("batch", [("x", 0)])
        })?;
        tapegrad::io::save(folder.join("case.safetensors"), &tree! { y: self.net.forward(&x)?, x: x })
    }

    /// The same with `factor` times the batch, or `None` if it has no batch.
    pub(crate) fn enlarged(self, factor: usize) -> Result<Option<Self>> {
        let repeat = |x: &Tensor| Tensor::cat(vec![x; factor], 0);
        let loss = match &self.loss {
            Loss::Classes(labels) => Loss::Classes(repeat(labels)?),
            Loss::Values(target) => Loss::Values(repeat(target)?),
            Loss::Output => return Ok(None),
        };
        Ok(Some(Self { input: repeat(&self.input)?, loss, net: self.net }))
    }
}

fn randn(shape: impl tapegrad::Shape, device: &Device) -> Result<Tensor> {
    Tensor::randn(shape)?.to(device)
}

fn classes(count: usize, classes: usize, device: &Device) -> Result<Loss> {
    Ok(Loss::Classes(Tensor::arange(count)?.mul(7)?.remainder(classes)?.to(device)?))
}

/// The overhead of each op: there is almost no arithmetic.
fn tiny(device: &Device) -> Result<Workload> {
    let net =
        sequential![Linear::new(16, 32)?, nn::Tanh::new(), Linear::new(32, 32)?, nn::Tanh::new(), Linear::new(32, 1)?];
    Ok(Workload { net, input: randn([16, 16], device)?, loss: Loss::Values(randn([16, 1], device)?) })
}

fn mlp(device: &Device) -> Result<Workload> {
    let net =
        sequential![Linear::new(784, 512)?, ReLU::new(), Linear::new(512, 512)?, ReLU::new(), Linear::new(512, 10)?];
    Ok(Workload { net, input: randn([128, 784], device)?, loss: classes(128, 10, device)? })
}

#[derive(Module)]
struct LastOutput(nn::LSTM);

impl Forward for LastOutput {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.output.at(s![.., -1])
    }
}

fn lstm(device: &Device) -> Result<Workload> {
    let net = sequential![LastOutput(nn::LSTM::new_with(64, 128, |o| o.batch_first(true))?), Linear::new(128, 10)?];
    Ok(Workload { net, input: randn([32, 64, 64], device)?, loss: classes(32, 10, device)? })
}

/// Overlapping windows of a time series: the backward pass of `unfold`.
fn patches(device: &Device) -> Result<Workload> {
    let net = sequential![
        nn::Conv1d::new_with(8, 8, 5, |o| o.padding(2))?,
        Lambda::new(|x| x.unfold(2, 32, 8)),
        Linear::new(32, 64)?,
        Lambda::new(|x| x.gelu()?.mean([1, 2])),
        Linear::new(64, 1)?,
    ];
    Ok(Workload { net, input: randn([32, 8, 1024], device)?, loss: Loss::Values(randn([32, 1], device)?) })
}

#[derive(Module)]
struct GaussianProcess {
    log_scale: Param,
    log_noise: Param,
    #[module(skip)]
    y: Tensor,
    #[module(skip)]
    eye: Tensor,
}

impl Forward for GaussianProcess {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let z = x * self.log_scale.tensor()?.exp()?;
        let square = z.square()?.sum(1)?;
        let kernel = (z.matmul(z.t()?)? - 0.5 * square.unsqueeze(1)? - 0.5 * &square).exp()?;
        let factor = (kernel + self.log_noise.tensor()?.exp()? * &self.eye).cholesky()?;
        let white = factor.solve_triangular(&self.y, false)?;
        Ok(0.5 * white.square()?.sum(..)? + factor.diagonal()?.log()?.sum(..)?)
    }
}

/// A marginal likelihood in f64: the backward passes of `cholesky` and of the triangular solve.
fn gp(device: &Device) -> Result<Workload> {
    let double = |x: Tensor| x.to(DType::F64)?.to(device);
    let net = GaussianProcess {
        log_scale: Param::new(double(Tensor::zeros(8)?)?)?,
        log_noise: Param::new(double(Tensor::zeros(())?)?)?,
        y: double(Tensor::randn([512, 1])?)?,
        eye: double(Tensor::eye(512)?)?,
    };
    Ok(Workload { net: sequential![net], input: double(Tensor::randn([512, 8])?)?, loss: Loss::Output })
}
