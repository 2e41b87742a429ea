//! Batch norm over the samples of all ranks.

use tapegrad_nn::{
    BatchNorm1d, BatchNorm2d, BatchNorm3d, BatchNormOptions, BatchStatistics, Forward, Module, StatisticsSource,
};
use tapegrad_tensor::{DType, Keep, Result, Tensor};

use super::World;

/// A batch norm of `[N, C, ..]` whose statistics in training are those of all ranks' samples together.
///
/// All ranks must then run its forward and backward passes. In evaluation it exchanges nothing.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*, tapegrad_train::distributed::*};
/// let world = World::init()?;
/// let mut net = nn::sequential![nn::Conv2d::new(3, 8, 3)?, nn::BatchNorm2d::new(8)?];
/// SyncBatchNorm::convert(&world, &mut net)?;
/// assert_eq!(net.forward(&Tensor::randn([2, 3, 5, 5])?)?.shape(), [2, 8, 3, 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct SyncBatchNorm {
    /// Its parameters and running statistics.
    #[module(flatten)]
    pub norm: BatchNorm1d,
}

impl SyncBatchNorm {
    /// A layer for inputs of `num_features` channels.
    #[track_caller]
    pub fn new(world: &World, num_features: usize) -> Result<Self> {
        Self::new_with(world, num_features, |o| o)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        world: &World,
        num_features: usize,
        options: impl FnOnce(BatchNormOptions) -> BatchNormOptions,
    ) -> Result<Self> {
        let mut norm = BatchNorm1d::new_with(num_features, options)?;
        norm.set_statistics_source(source(world));
        Ok(Self { norm })
    }

    /// Makes every batch norm in `module` act as one of these. They keep their types, parameters and statistics.
    #[doc(alias("convert_sync_batchnorm"))]
    pub fn convert(world: &World, module: &mut (impl Module + 'static)) -> Result<()> {
        macro_rules! convert_all {
            ($($type:ty),*) => {$(
                module.for_each_submodule(|_, norm: &mut $type| {
                    norm.set_statistics_source(source(world));
                    Ok(())
                })?;
            )*};
        }
        convert_all!(BatchNorm1d, BatchNorm2d, BatchNorm3d);
        Ok(())
    }
}

impl Forward for SyncBatchNorm {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if x.dim() <= 3 { self.norm.forward(x) } else { self.norm.forward(&x.flatten(2, -1)?)?.reshape(x.shape()) }
    }
}

fn source(world: &World) -> Option<StatisticsSource> {
    let world = world.clone();
    (world.size() > 1).then(|| StatisticsSource::new(move |x| statistics(&world, x)))
}

/// Each rank sums around its own mean, and those sums are then shifted to the common one. Sums of plain squares would
/// lose their digits where the mean is large.
fn statistics(world: &World, x: &Tensor) -> Result<BatchStatistics> {
    const OP: &str = "SyncBatchNorm";

    let dims = Vec::from_iter((0..x.dim()).filter(|&dim| dim != 1));
    let own_count: usize = dims.iter().map(|&dim| x.shape()[dim]).product();
    let counts = world.meet(OP, "the sizes of the batches", own_count as u64)?;
    let count = counts.iter().sum::<u64>() as usize;

    let x = x.to(x.dtype().promote(DType::F32))?;
    let own_mean = x.sum(Keep(&dims[..]))?.div(own_count.max(1))?;
    let own_squares = x.sub(&own_mean)?.square()?.sum(Keep(&dims[..]))?;
    let all = world.gather(OP, &Tensor::cat([own_mean, own_squares], 0)?.flatten(1, -1)?.unsqueeze(0)?)?;
    let [means, squares] = all.unbind_array(1)?;

    let shares = Tensor::new(Vec::from_iter(counts.iter().map(|&own| own as f64 / count as f64)))?;
    let shares = shares.to(&all)?.unsqueeze(1)?;
    let mean = means.mul(&shares)?.sum(0)?;
    let variance = squares.sum(0)?.div(count)?.add(means.sub(&mean)?.square()?.mul(&shares)?.sum(0)?)?;
    Ok(BatchStatistics { mean, variance, count })
}
