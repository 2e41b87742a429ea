//! The models, data and losses that are timed.

use tapegrad::nn::{Conv2d, Flatten, Lambda, LayerNorm, Linear, MaxPool2d, ReLU, Sequential, sequential};
use tapegrad::prelude::*;

type Build = fn(&Device) -> Result<Workload>;

pub(crate) const STEPS: [(&str, Build); 9] = [
    ("tiny", tiny),
    ("mlp", mlp),
    ("cnn", cnn),
    ("resnet", resnet),
    ("unet", unet),
    ("gpt", gpt),
    ("lstm", lstm),
    ("patches", patches),
    ("gp", gp),
];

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

fn cnn(device: &Device) -> Result<Workload> {
    let stage = |from, to| -> Result<_> {
        Ok(sequential![Conv2d::new_with(from, to, 3, |o| o.padding(1))?, ReLU::new(), MaxPool2d::new(2)])
    };
    let head = sequential![Flatten::new(), Linear::new(3136, 128)?, ReLU::new(), Linear::new(128, 10)?];
    let net = sequential![stage(1, 32)?, stage(32, 64)?, head];
    Ok(Workload { net, input: randn([64, 1, 28, 28], device)?, loss: classes(64, 10, device)? })
}

fn conv_norm(from: usize, to: usize, kernel: usize, stride: usize) -> Result<Sequential> {
    let conv = Conv2d::new_with(from, to, kernel, |o| o.stride(stride).padding(kernel / 2).bias(false))?;
    Ok(sequential![conv, nn::BatchNorm2d::new(to)?])
}

#[derive(Module)]
struct Residual {
    body: Sequential,
    skip: Option<Sequential>,
}

impl Residual {
    fn new(from: usize, to: usize) -> Result<Self> {
        let stride = to / from;
        Ok(Self {
            body: sequential![conv_norm(from, to, 3, stride)?, ReLU::new(), conv_norm(to, to, 3, 1)?],
            skip: (stride > 1).then(|| conv_norm(from, to, 1, stride)).transpose()?,
        })
    }
}

impl Forward for Residual {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.body)? + x.apply(&self.skip)?).relu()
    }
}

/// ResNet-18 with the 3 by 3 stem that is used for 32 by 32 images.
fn resnet(device: &Device) -> Result<Workload> {
    let mut net = sequential![conv_norm(3, 64, 3, 1)?, ReLU::new()];
    for pair in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2) {
        net.push(Residual::new(pair[0], pair[1])?);
    }
    net.push(sequential![nn::AdaptiveAvgPool2d::new(1), Flatten::new(), Linear::new(512, 10)?]);
    Ok(Workload { net, input: randn([16, 3, 32, 32], device)?, loss: classes(16, 10, device)? })
}

#[derive(Module)]
struct UNet {
    down: [Sequential; 3],
    up: [Sequential; 2],
    head: Conv2d,
}

impl Forward for UNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let join = |coarse: Tensor, fine, mode| {
            Tensor::cat([coarse.interpolate(|o| o.scale_factor(2.0).mode(mode))?, fine], 1)
        };
        let a = x.apply(&self.down[0])?;
        let b = a.avg_pool2d(2)?.apply(&self.down[1])?;
        let c = b.avg_pool2d(2)?.apply(&self.down[2])?;
        let b = join(c, b, InterpolateMode::Bilinear)?.apply(&self.up[0])?;
        let a = join(b, a, InterpolateMode::Bicubic)?.apply(&self.up[1])?;
        a.apply(&self.head)
    }
}

fn unet(device: &Device) -> Result<Workload> {
    let block = |from, to| -> Result<_> {
        Ok(sequential![Conv2d::new_with(from, to, 3, |o| o.padding(1))?, nn::GroupNorm::new(4, to)?, nn::SiLU::new()])
    };
    let net = UNet {
        down: [block(3, 16)?, block(16, 32)?, block(32, 64)?],
        up: [block(96, 32)?, block(48, 16)?],
        head: Conv2d::new(16, 3, 1)?,
    };
    let (input, target) = (randn([8, 3, 64, 64], device)?, randn([8, 3, 64, 64], device)?);
    Ok(Workload { net: sequential![net], input, loss: Loss::Values(target) })
}

#[derive(Module)]
struct Block {
    heads: usize,
    qkv: Sequential,
    out: Linear,
    mlp: Sequential,
}

impl Block {
    fn new(width: usize, heads: usize) -> Result<Self> {
        let (widen, narrow) = (Linear::new(width, 4 * width)?, Linear::new(4 * width, width)?);
        Ok(Self {
            heads,
            qkv: sequential![LayerNorm::new(width)?, Linear::new(width, 3 * width)?],
            out: Linear::new(width, width)?,
            mlp: sequential![LayerNorm::new(width)?, widen, nn::GELU::new(), narrow],
        })
    }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [q, k, v] =
            x.apply(&self.qkv)?.unflatten(2, (3, self.heads, -1))?.permute([2, 0, 3, 1, 4])?.unbind_array(0)?;
        let mixed = q.scaled_dot_product_attention_with(k, v, |o| o.is_causal(true))?;
        let x = mixed.transpose(1, 2)?.flatten(2, -1)?.apply(&self.out)? + x;
        Ok(x.apply(&self.mlp)? + x)
    }
}

#[derive(Module)]
struct Embeddings {
    tokens: nn::Embedding,
    positions: Param,
}

impl Forward for Embeddings {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ids.apply(&self.tokens)?.add(&self.positions)
    }
}

fn gpt(device: &Device) -> Result<Workload> {
    let embeddings =
        Embeddings { tokens: nn::Embedding::new(256, 256)?, positions: Param::new(randn([128, 256], device)?)? };
    let blocks = (0..4).map(|_| Block::new(256, 4)).collect::<Result<Vec<_>>>()?;
    let net = sequential![embeddings, blocks, LayerNorm::new(256)?, Linear::new(256, 256)?];
    Ok(Workload { net, input: Tensor::randint(0, 256, [8, 128])?.to(device)?, loss: classes(1024, 256, device)? })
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
