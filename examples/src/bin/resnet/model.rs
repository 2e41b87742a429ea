//! ResNet-18, with the parameter names of timm's and torchvision's checkpoints.

use tapegrad::io;
use tapegrad::prelude::*;
use tapegrad_examples::model_file;

#[derive(Module)]
pub(crate) struct ResNet {
    conv1: nn::Conv2d,
    bn1: nn::BatchNorm2d,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    pub(crate) fc: nn::Linear,
}

impl ResNet {
    pub(crate) const FEATURES: usize = 512;

    fn new(classes: usize) -> Result<Self> {
        let stage = |from, to, stride| -> Result<_> { Ok(vec![Block::new(from, to, stride)?, Block::new(to, to, 1)?]) };
        Ok(Self {
            conv1: conv(3, 64, 7, 2)?,
            bn1: nn::BatchNorm2d::new(64)?,
            layer1: stage(64, 64, 1)?,
            layer2: stage(64, 128, 2)?,
            layer3: stage(128, 256, 2)?,
            layer4: stage(256, Self::FEATURES, 2)?,
            fc: nn::Linear::new(Self::FEATURES, classes)?,
        })
    }

    /// Loads a model from a folder, or by its name on Hugging Face.
    pub(crate) fn pretrained(name: &str) -> Result<Self> {
        let state = io::load(model_file(name, "model.safetensors")?)?;
        let classes = state.leaf("fc.weight")?.size(0)?;
        let model = nn::build_with(|o| o.init(false), || Self::new(classes))?;
        model.load_state_dict(&state)?;
        Ok(model)
    }
}

impl Forward for ResNet {
    fn forward(&self, images: &Tensor) -> Result<Tensor> {
        let x = images.apply(&self.conv1)?.apply(&self.bn1)?.relu()?.max_pool2d_with(3, |o| o.stride(2).padding(1))?;
        let x = x.apply(&self.layer1)?.apply(&self.layer2)?.apply(&self.layer3)?.apply(&self.layer4)?;
        x.mean([2, 3])?.apply(&self.fc)
    }
}

fn conv(from: usize, to: usize, size: usize, stride: usize) -> Result<nn::Conv2d> {
    nn::Conv2d::new_with(from, to, size, |o| o.stride(stride).padding(size / 2).bias(false))
}

#[derive(Module)]
struct Block {
    conv1: nn::Conv2d,
    bn1: nn::BatchNorm2d,
    conv2: nn::Conv2d,
    bn2: nn::BatchNorm2d,
    /// Gives the shortcut the output's shape, where that differs from the input's.
    downsample: Option<nn::Sequential>,
}

impl Block {
    fn new(from: usize, to: usize, stride: usize) -> Result<Self> {
        let shortcut = || -> Result<_> { Ok(nn::sequential![conv(from, to, 1, stride)?, nn::BatchNorm2d::new(to)?]) };
        Ok(Self {
            conv1: conv(from, to, 3, stride)?,
            bn1: nn::BatchNorm2d::new(to)?,
            conv2: conv(to, to, 3, 1)?,
            bn2: nn::BatchNorm2d::new(to)?,
            downsample: (from != to || stride > 1).then(shortcut).transpose()?,
        })
    }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let change = x.apply(&self.conv1)?.apply(&self.bn1)?.relu()?.apply(&self.conv2)?.apply(&self.bn2)?;
        change.add(x.apply(&self.downsample)?)?.relu()
    }
}
