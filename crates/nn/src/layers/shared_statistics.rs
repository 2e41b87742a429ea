//! Batch norm with statistics from elsewhere. It serves `SyncBatchNorm`, and is no part of the public API.

use std::fmt;
use std::sync::Arc;

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor};

/// The statistics of each channel of a batch.
#[doc(hidden)]
pub struct BatchStatistics {
    pub mean: Tensor,
    /// It is the biased one.
    pub variance: Tensor,
    /// How many values of each channel there are.
    pub count: usize,
}

type Function = dyn Fn(&Tensor) -> Result<BatchStatistics> + Send + Sync;

/// Gives the statistics of a batch of which an input `[N, C, ..]` is a part.
#[doc(hidden)]
#[derive(Clone)]
pub struct StatisticsSource(pub(super) Arc<Function>);

impl StatisticsSource {
    pub fn new(function: impl Fn(&Tensor) -> Result<BatchStatistics> + Send + Sync + 'static) -> Self {
        Self(Arc::new(function))
    }
}

impl fmt::Debug for StatisticsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatisticsSource").finish_non_exhaustive()
    }
}

impl BatchStatistics {
    /// Unlike the op `batch_norm`, it passes gradients on to the statistics.
    pub(super) fn normalise(
        &self,
        x: &Tensor,
        weight: &Option<Param>,
        bias: &Option<Param>,
        eps: f64,
    ) -> Result<Tensor> {
        let shape = [vec![self.mean.numel()], vec![1; x.dim() - 2]].concat();
        let mut scale = self.variance.add(eps)?.rsqrt()?;
        if let Some(weight) = weight {
            scale = scale.mul(weight)?;
        }
        let mut y = x.sub(self.mean.reshape(&shape[..])?)?.mul(scale.reshape(&shape[..])?)?;
        if let Some(bias) = bias {
            y = y.add(bias.tensor()?.reshape(shape)?)?;
        }
        y.to(x.dtype())
    }
}
