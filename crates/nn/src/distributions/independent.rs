//! Taking dimensions of a batch as one event.

use std::sync::Arc;

use tapegrad_tensor::{Result, Tensor, ensure};

use super::Distribution;
use super::arguments::sum_last;
use super::distribution::own_methods;

/// A distribution whose events are the last dimensions of another's batch, so that `log_prob` and `entropy` add those
/// up.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let posterior = Independent::new(Normal::new(Tensor::zeros([32, 8])?, 1)?, 1)?;
/// assert_eq!(posterior.log_prob(posterior.rsample(())?)?.shape(), [32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Independent {
    /// The distribution of the parts.
    pub base_dist: Arc<dyn Distribution>,
    /// How many dimensions of its batch belong to an event.
    pub reinterpreted_batch_ndims: usize,
}

impl Independent {
    /// Takes the last `reinterpreted_batch_ndims` dimensions of the batch of `base` as one event.
    #[track_caller]
    pub fn new(base: impl Distribution, reinterpreted_batch_ndims: usize) -> Result<Self> {
        let batch = base.batch_shape();
        ensure!(
            reinterpreted_batch_ndims <= batch.len(),
            Shape,
            "Independent",
            "the batch {batch:?} has fewer than {reinterpreted_batch_ndims} dimensions"
        );
        Ok(Self { base_dist: Arc::new(base), reinterpreted_batch_ndims })
    }

    fn batch_dims(&self) -> usize {
        self.base_dist.batch_shape().len() - self.reinterpreted_batch_ndims
    }
}

own_methods!(Independent);

impl Distribution for Independent {
    fn batch_shape(&self) -> Vec<usize> {
        self.base_dist.batch_shape()[..self.batch_dims()].to_vec()
    }

    fn event_shape(&self) -> Vec<usize> {
        [&self.base_dist.batch_shape()[self.batch_dims()..], &self.base_dist.event_shape()].concat()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        sum_last(self.base_dist.log_prob(value)?, self.reinterpreted_batch_ndims)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        self.base_dist.sample(count)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.base_dist.rsample(count)
    }

    fn rsample_with_log_prob(&self, count: &[usize]) -> Result<(Tensor, Tensor)> {
        let (sample, log_prob) = self.base_dist.rsample_with_log_prob(count)?;
        Ok((sample, sum_last(log_prob, self.reinterpreted_batch_ndims)?))
    }

    fn entropy(&self) -> Result<Tensor> {
        sum_last(self.base_dist.entropy()?, self.reinterpreted_batch_ndims)
    }

    fn mean(&self) -> Result<Tensor> {
        self.base_dist.mean()
    }

    fn variance(&self) -> Result<Tensor> {
        self.base_dist.variance()
    }
}
