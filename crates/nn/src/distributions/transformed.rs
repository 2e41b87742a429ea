//! The distribution of an invertible function of a draw.

use std::sync::Arc;

use tapegrad_tensor::{DType, Result, Tensor, ensure};

use super::arguments::{check_events, sum_last};
use super::distribution::own_methods;
use super::{Distribution, Transform};

/// The distribution of `transform(x)`, where `x` is drawn from another distribution.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// // A policy whose actions lie between -2 and 2.
/// let normal = Independent::new(Normal::new(Tensor::zeros([32, 4])?, 1)?, 1)?;
/// let policy = TransformedDistribution::new(normal, TanhTransform)?.then(AffineTransform::new(0, 2)?)?;
/// let (actions, log_probs) = policy.rsample_with_log_prob(())?;
/// assert!(actions.abs()?.amax(..)?.item::<f32>()? <= 2.0);
/// assert_eq!(log_probs.shape(), [32]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TransformedDistribution {
    /// The distribution of `x`.
    pub base_dist: Arc<dyn Distribution>,
    /// The function.
    pub transform: Arc<dyn Transform>,
    batch_shape: Vec<usize>,
    event_shape: Vec<usize>,
}

impl TransformedDistribution {
    /// The parameters of `transform` may add dimensions in front of the shape of `base`, but may not widen one of it.
    #[track_caller]
    pub fn new(base: impl Distribution, transform: impl Transform) -> Result<Self> {
        Self::of(Arc::new(base), Arc::new(transform))
    }

    /// This distribution after one more transform.
    #[doc(alias("ComposeTransform"))]
    #[track_caller]
    pub fn then(self, transform: impl Transform) -> Result<Self> {
        Self::new(self, transform)
    }

    #[track_caller]
    fn of(base_dist: Arc<dyn Distribution>, transform: Arc<dyn Transform>) -> Result<Self> {
        let base_shape = [base_dist.batch_shape(), base_dist.event_shape()].concat();
        let mut shape = transform.forward_shape(&base_shape)?;
        let mut sizes = base_shape.iter().rev().zip(shape.iter().rev()).skip(transform.event_dim());
        ensure!(
            base_shape.len() >= transform.event_dim() && sizes.all(|(before, after)| before == after),
            Shape,
            "TransformedDistribution",
            "the transform turns the shape {base_shape:?} into {shape:?}; give the base distribution the whole shape"
        );
        let event_dims = base_dist.event_shape().len().max(transform.event_dim());
        let event_shape = shape.split_off(shape.len() - event_dims);
        Ok(Self { base_dist, transform, batch_shape: shape, event_shape })
    }

    /// How many draws of the base make `count` samples. Each dimension that the transform adds needs its own.
    fn base_count(&self, count: &[usize]) -> Vec<usize> {
        let base_dims = self.base_dist.batch_shape().len() + self.base_dist.event_shape().len();
        let added = self.batch_shape.len() + self.event_shape.len() - base_dims;
        [count, &self.batch_shape[..added]].concat()
    }

    /// The `log_prob` of `y`, from that of the `x` that it came from.
    #[track_caller]
    fn changed_log_prob(&self, base_log_prob: Tensor, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let event_dims = self.event_shape.len();
        let stretch = sum_last(self.transform.log_abs_det_jacobian(x, y)?, event_dims - self.transform.event_dim())?;
        sum_last(base_log_prob, event_dims - self.base_dist.event_shape().len())?.sub(stretch)
    }

    /// `1 - probability` where the transform falls.
    #[track_caller]
    fn mirrored(&self, op: &'static str, probability: &Tensor) -> Result<Tensor> {
        ensure!(self.event_shape.is_empty(), Shape, op, "it is not defined for events of shape {:?}", self.event_shape);
        match self.transform.falls()? {
            Some(falls) => falls.where_cond(probability.rsub(1)?, probability),
            None => Ok(probability.clone()),
        }
    }
}

/// Whole numbers as floats, which a transform's inverse expects.
#[track_caller]
fn as_floats(value: &Tensor) -> Result<Tensor> {
    if value.is_floating_point() { Ok(value.clone()) } else { value.to(DType::F32) }
}

own_methods!(TransformedDistribution);

impl Distribution for TransformedDistribution {
    fn batch_shape(&self) -> Vec<usize> {
        self.batch_shape.clone()
    }

    fn event_shape(&self) -> Vec<usize> {
        self.event_shape.clone()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        check_events(self, value)?;
        let y = as_floats(value)?;
        let x = self.transform.inverse(&y)?;
        self.changed_log_prob(self.base_dist.log_prob(&x)?, &x, &y)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        Ok(self.transform.forward(&self.base_dist.sample(&self.base_count(count))?)?.detach())
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.transform.forward(&self.base_dist.rsample(&self.base_count(count))?)
    }

    fn rsample_with_log_prob(&self, count: &[usize]) -> Result<(Tensor, Tensor)> {
        let (x, base_log_prob) = self.base_dist.rsample_with_log_prob(&self.base_count(count))?;
        let y = self.transform.forward(&x)?;
        let log_prob = self.changed_log_prob(base_log_prob, &x, &y)?;
        Ok((y, log_prob))
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.mirrored("cdf", &self.base_dist.cdf(&self.transform.inverse(&as_floats(value)?)?)?)
    }

    fn icdf(&self, probability: &Tensor) -> Result<Tensor> {
        self.transform.forward(&self.base_dist.icdf(&self.mirrored("icdf", probability)?)?)
    }
}
