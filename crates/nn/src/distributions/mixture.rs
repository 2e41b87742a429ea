//! Mixtures of distributions.

use std::sync::Arc;

use tapegrad_tensor::{Keep, Result, Tensor, ensure};

use super::arguments::check_events;
use super::distribution::own_methods;
use super::{Categorical, Distribution};

/// Mixtures whose components are the last dimension of another distribution's batch. A mixture has no `rsample`,
/// because the choice of a component has no derivative.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// // Five Gaussians in the plane.
/// let components = Independent::new(Normal::new(Tensor::randn([5, 2])?, 0.1)?, 1)?;
/// let prior = MixtureSameFamily::new(Categorical::from_logits(Tensor::zeros([5])?)?, components)?;
/// assert_eq!(prior.log_prob(Tensor::zeros([32, 2])?)?.shape(), [32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MixtureSameFamily {
    /// The weights of the components.
    pub mixture_distribution: Categorical,
    /// The components.
    pub component_distribution: Arc<dyn Distribution>,
}

impl MixtureSameFamily {
    /// `weights` has one class for each component. Its batch must broadcast to the rest of that of `components`.
    #[track_caller]
    pub fn new(weights: Categorical, components: impl Distribution) -> Result<Self> {
        let shape = components.batch_shape();
        let given = weights.probs.shape();
        ensure!(
            shape.last() == given.last() && weights.probs.broadcast_to(&shape[..]).is_ok(),
            Shape,
            "MixtureSameFamily",
            "the weights have shape {given:?}, but the batch of components has {shape:?}"
        );
        Ok(Self { mixture_distribution: weights, component_distribution: Arc::new(components) })
    }

    /// The dimension that counts the components in one of their samples.
    fn component_dim(&self) -> i64 {
        -1 - self.event_shape().len() as i64
    }

    /// `x` with a dimension of size 1 for each of an event's.
    #[track_caller]
    fn per_event(&self, x: &Tensor) -> Result<Tensor> {
        x.reshape([x.shape(), &vec![1; self.event_shape().len()]].concat())
    }

    /// The weighted mean over the components, whose dimension is kept.
    #[track_caller]
    fn average(&self, x: &Tensor) -> Result<Tensor> {
        x.mul(self.per_event(&self.mixture_distribution.probs)?)?.sum(Keep(self.component_dim()))
    }
}

own_methods!(MixtureSameFamily);

impl Distribution for MixtureSameFamily {
    fn batch_shape(&self) -> Vec<usize> {
        let mut shape = self.component_distribution.batch_shape();
        shape.pop();
        shape
    }

    fn event_shape(&self) -> Vec<usize> {
        self.component_distribution.event_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        check_events(self, value)?;
        let value = if value.dim() == 0 { value.clone() } else { value.unsqueeze(self.component_dim())? };
        // Small weights have been clamped for their logarithms, and so may add up to more than 1.
        let log_weights = self.mixture_distribution.logits.log_softmax(-1)?;
        self.component_distribution.log_prob(&value)?.add(log_weights)?.logsumexp(-1)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        // Each member of the batch makes a choice of its own, even if all have the same weights.
        let shape = self.component_distribution.batch_shape();
        let weights = Categorical::from_probs(self.mixture_distribution.probs.detach().broadcast_to(shape)?)?;
        let choices = self.per_event(&weights.sample(count)?.unsqueeze(-1)?)?;
        let dim = self.component_dim();
        self.component_distribution.sample(count)?.take_along_dim(choices, dim)?.squeeze(dim)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        let value = if value.dim() == 0 { value.clone() } else { value.unsqueeze(-1)? };
        self.component_distribution.cdf(&value)?.mul(&self.mixture_distribution.probs)?.sum(-1)
    }

    fn mean(&self) -> Result<Tensor> {
        self.average(&self.component_distribution.mean()?)?.squeeze(self.component_dim())
    }

    fn variance(&self) -> Result<Tensor> {
        let means = self.component_distribution.mean()?;
        let between = means.sub(self.average(&means)?)?.square()?;
        self.average(&between.add(self.component_distribution.variance()?)?)?.squeeze(self.component_dim())
    }
}
