//! The convolutional networks.

use tapegrad::nn::{Conv2d, Flatten, Linear, MaxPool2d, ReLU, Sequential, sequential};
use tapegrad::prelude::*;

use super::{Loss, Workload, classes, randn};

pub(super) fn cnn(device: &Device) -> Result<Workload> {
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

    /// Narrows to `width` channels, and widens to four times as many.
    fn bottleneck(from: usize, width: usize, stride: usize) -> Result<Self> {
        let to = 4 * width;
        let narrow = sequential![conv_norm(from, width, 1, 1)?, ReLU::new(), conv_norm(width, width, 3, stride)?];
        Ok(Self {
            body: sequential![narrow, ReLU::new(), conv_norm(width, to, 1, 1)?],
            skip: (from != to).then(|| conv_norm(from, to, 1, stride)).transpose()?,
        })
    }
}

impl Forward for Residual {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.body)? + x.apply(&self.skip)?).relu()
    }
}

/// ResNet-18 with the 3 by 3 stem that is used for 32 by 32 images.
pub(super) fn resnet(device: &Device) -> Result<Workload> {
    let mut net = sequential![conv_norm(3, 64, 3, 1)?, ReLU::new()];
    for pair in [64, 64, 64, 128, 128, 256, 256, 512, 512].windows(2) {
        net.push(Residual::new(pair[0], pair[1])?);
    }
    net.push(sequential![nn::AdaptiveAvgPool2d::new(1), Flatten::new(), Linear::new(512, 10)?]);
    Ok(Workload { net, input: randn([16, 3, 32, 32], device)?, loss: classes(16, 10, device)? })
}

/// ResNet-50 on a batch of ImageNet's size.
pub(super) fn resnet50(device: &Device) -> Result<Workload> {
    let pool = MaxPool2d::new_with(3, |o| o.stride(2).padding(1));
    let mut net = sequential![conv_norm(3, 64, 7, 2)?, ReLU::new(), pool];
    let mut channels = 64;
    for (width, count, first_stride) in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)] {
        for block in 0..count {
            net.push(Residual::bottleneck(channels, width, if block == 0 { first_stride } else { 1 })?);
            channels = 4 * width;
        }
    }
    net.push(sequential![nn::AdaptiveAvgPool2d::new(1), Flatten::new(), Linear::new(channels, 1000)?]);
    Ok(Workload { net, input: randn([128, 3, 224, 224], device)?, loss: classes(128, 1000, device)? })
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

pub(super) fn unet(device: &Device) -> Result<Workload> {
    let block = |from, to| -> Result<_> {
        Ok(sequential![Conv2d::new_with(from, to, 3, |o| o.padding(1))?, nn::GroupNorm::new(4, to)?, nn::SiLU::new()])
    };
    let net = UNet {
        down: [block(3, 16)?, block(16, 32)?, block(32, 64)?],
        up: [block(96, 32)?, block(48, 16)?],
        head: Conv2d::new(16, 3, 1)?,
    };
    let input = randn([8, 3, 64, 64], device)?;
    let target = randn([8, 3, 64, 64], device)?;
    Ok(Workload { net: sequential![net], input, loss: Loss::Values(target) })
}

/// Inverted residuals: depthwise and 1 by 1 convolutions, bound by memory.
pub(super) fn mobile(device: &Device) -> Result<Workload> {
    let mut net = sequential![conv_norm(3, 16, 3, 2)?, nn::Hardswish::new()];
    let plan = [(16, 32, 3, 2), (32, 32, 3, 1), (32, 48, 5, 2), (48, 48, 5, 1), (48, 96, 3, 2), (96, 96, 5, 1)];
    for (from, to, kernel, stride) in plan {
        let wide = 3 * from;
        let body = sequential![
            conv_norm(from, wide, 1, 1)?,
            nn::Hardswish::new(),
            Conv2d::new_with(wide, wide, kernel, |o| o.stride(stride).padding(kernel / 2).groups(wide).bias(false))?,
            nn::BatchNorm2d::new(wide)?,
            nn::ReLU6::new(),
            conv_norm(wide, to, 1, 1)?,
        ];
        if from == to { net.push(Skip(body)) } else { net.push(body) }
    }
    net.push(sequential![nn::AdaptiveAvgPool2d::new(1), Flatten::new(), Linear::new(96, 10)?]);
    Ok(Workload { net, input: randn([8, 3, 160, 160], device)?, loss: classes(8, 10, device)? })
}

#[derive(Module)]
struct Skip(Sequential);

impl Forward for Skip {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.apply(&self.0)? + x)
    }
}
