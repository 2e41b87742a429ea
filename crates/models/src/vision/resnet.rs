//! ResNet, with basic or with bottleneck blocks.

use serde_json::json;

use crate::blocks::{Activation, stack};
use crate::loading::{Config, Names};
use crate::prelude::*;

pub(super) const NAMES: Names =
    Names { body: "resnet.", renames: &[("classifier.", "classifier.1.")], head: &["classifier."], ..Names::PLAIN };

#[derive(Deserialize)]
struct Settings {
    num_channels: usize,
    embedding_size: usize,
    hidden_sizes: Vec<usize>,
    depths: Vec<usize>,
    layer_type: LayerType,
    hidden_act: Activation,
    downsample_in_first_stage: bool,
    downsample_in_bottleneck: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    Basic,
    Bottleneck,
}

#[derive(Module)]
pub(super) struct ResNet {
    #[module(rename = "embedder.embedder")]
    stem: Convolution,
    #[module(rename = "encoder.stages")]
    stages: Vec<Stage>,
    activation: Activation,
}

#[derive(Module)]
struct Stage {
    layers: Vec<Block>,
}

impl ResNet {
    /// The network, and the number of its features.
    pub(super) fn new(config: &Config) -> Result<(Self, usize)> {
        let defaults = json!({"num_channels": 3, "hidden_act": "relu", "downsample_in_first_stage": false, "downsample_in_bottleneck": false});
        let settings: Settings = config.with_defaults(defaults)?.parse()?;
        let mut width = settings.embedding_size;
        let stem = Convolution::new(settings.num_channels, width, 7, 2)?;
        let stages = stack(settings.depths.len().min(settings.hidden_sizes.len()), |stage| {
            let layers = stack(settings.depths[stage], |block| {
                let stride = if block == 0 && (stage > 0 || settings.downsample_in_first_stage) { 2 } else { 1 };
                Block::new(&settings, std::mem::replace(&mut width, settings.hidden_sizes[stage]), width, stride)
            })?;
            Ok(Stage { layers })
        })?;
        Ok((Self { stem, stages, activation: settings.hidden_act }, width))
    }

    pub(super) fn first_norm(&self) -> &Option<Param> {
        &self.stem.normalization.weight
    }
}

impl Forward for ResNet {
    fn forward(&self, pixels: &Tensor) -> Result<Tensor> {
        let mut x =
            pixels.apply(&self.stem)?.apply(&self.activation)?.max_pool2d_with(3, |o| o.stride(2).padding(1))?;
        for stage in &self.stages {
            x = x.apply(&stage.layers)?;
        }
        x.mean([2, 3])
    }
}

#[derive(Module)]
struct Block {
    /// Gives the input the output's shape, where they differ.
    shortcut: Option<Convolution>,
    layer: Vec<Convolution>,
    activation: Activation,
}

impl Block {
    fn new(settings: &Settings, from: usize, to: usize, stride: usize) -> Result<Self> {
        let narrow = to / 4;
        let [first, second] = if settings.downsample_in_bottleneck { [stride, 1] } else { [1, stride] };
        let shapes = match settings.layer_type {
            LayerType::Basic => vec![[from, to, 3, stride], [to, to, 3, 1]],
            LayerType::Bottleneck => vec![[from, narrow, 1, first], [narrow, narrow, 3, second], [narrow, to, 1, 1]],
        };
        Ok(Self {
            shortcut: (from != to || stride > 1).then(|| Convolution::new(from, to, 1, stride)).transpose()?,
            layer: shapes
                .into_iter()
                .map(|[from, to, size, stride]| Convolution::new(from, to, size, stride))
                .collect::<Result<_>>()?,
            activation: settings.hidden_act,
        })
    }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut change = x.apply(&self.layer[0])?;
        for layer in &self.layer[1..] {
            change = change.apply(&self.activation)?.apply(layer)?;
        }
        change.add(x.apply(&self.shortcut)?)?.apply(&self.activation)
    }
}

/// A convolution and its batch norm.
#[derive(Module)]
struct Convolution {
    convolution: nn::Conv2d,
    normalization: nn::BatchNorm2d,
}

impl Convolution {
    fn new(from: usize, to: usize, size: usize, stride: usize) -> Result<Self> {
        Ok(Self {
            convolution: nn::Conv2d::new_with(from, to, size, |o| o.stride(stride).padding(size / 2).bias(false))?,
            normalization: nn::BatchNorm2d::new(to)?,
        })
    }
}

impl Forward for Convolution {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.convolution)?.apply(&self.normalization)
    }
}
