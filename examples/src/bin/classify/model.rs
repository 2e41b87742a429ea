//! The network: two convolutions and two linear layers.

use tapegrad::prelude::*;

#[derive(Module)]
pub(crate) struct Net {
    mean: Buffer,
    std: Buffer,
    blocks: [Block; 2],
    hidden: nn::Linear,
    dropout: nn::Dropout,
    head: nn::Linear,
}

#[derive(Module)]
struct Block {
    conv: nn::Conv2d,
    #[module(skip)]
    pool: [usize; 2],
    norm: nn::BatchNorm2d,
}

impl Net {
    pub(crate) fn new([channels, height, width]: [usize; 3], classes: usize) -> Result<Self> {
        // A side is halved only while that leaves enough of it.
        let halving = |size: [usize; 2], least| size.map(|side| if side >= least { 2 } else { 1 });
        let first = halving([height, width], 16);
        let second = halving([height / first[0], width / first[1]], 8);
        let features = 32 * (height / first[0] / second[0]) * (width / first[1] / second[1]);
        Ok(Self {
            mean: Buffer::new(Tensor::zeros([channels, height, width])?),
            std: Buffer::new(Tensor::ones([channels, height, width])?),
            blocks: [Block::new(channels, 16, first)?, Block::new(16, 32, second)?],
            hidden: nn::Linear::new(features, 128)?,
            dropout: nn::Dropout::new(0.2)?,
            head: nn::Linear::new(128, classes)?,
        })
    }

    /// Makes the network standardise its input as these samples need: pictures as a whole, and tables by column.
    pub(crate) fn fit_scale(&self, samples: &Tensor) -> Result<()> {
        let dims = if samples.size(2)? == 1 { vec![0] } else { vec![0, 1, 2, 3] };
        let samples = samples.to(DType::F32)?;
        let mean = samples.mean(&dims[..])?;
        let std = samples.std(&dims[..])?;
        self.mean.update(|own| own.set(s![..], &mean))?;
        self.std.update(|own| own.set(s![..], std.add(std.eq(0)?)?))
    }
}

impl Forward for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = x.sub(&self.mean)?.div(&self.std)?.apply(&self.blocks[0])?.apply(&self.blocks[1])?;
        x.flatten(1, -1)?.apply(&self.hidden)?.relu()?.apply(&self.dropout)?.apply(&self.head)
    }
}

impl Block {
    fn new(inputs: usize, outputs: usize, pool: [usize; 2]) -> Result<Self> {
        let conv = nn::Conv2d::new_with(inputs, outputs, 3, |o| o.padding(1).bias(false))?;
        Ok(Self { conv, pool, norm: nn::BatchNorm2d::new(outputs)? })
    }
}

impl Forward for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        // Pooling first leaves the other two a quarter of the work.
        x.apply(&self.conv)?.max_pool2d(self.pool)?.apply(&self.norm)?.relu()
    }
}
