//! The uniform distribution.

use tapegrad_tensor::{AsTensor, Result, Tensor};

use super::Distribution;
use super::arguments::Domain::{Positive, Real};
use super::arguments::{observed, parameters, per_sample, probability};
use super::distribution::own_methods;

/// Uniform distributions over `[low, high)`. Outside that range `log_prob` is minus infinity, and not an error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Uniform {
    /// The least value.
    pub low: Tensor,
    /// The bound that all values are below.
    pub high: Tensor,
}

impl Uniform {
    /// One distribution for each element that `low` and the greater `high` broadcast to.
    #[track_caller]
    pub fn new(low: impl AsTensor, high: impl AsTensor) -> Result<Self> {
        let [low, high] = parameters("Uniform", [("low", low.to_tensor()?, Real), ("high", high.to_tensor()?, Real)])?;
        let uniform = Self { low, high };
        Positive.check("Uniform", "high - low", &uniform.width()?)?;
        Ok(uniform)
    }

    #[track_caller]
    pub(super) fn width(&self) -> Result<Tensor> {
        self.high.sub(&self.low)
    }
}

own_methods!(Uniform);

impl Distribution for Uniform {
    fn batch_shape(&self) -> Vec<usize> {
        self.low.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.low, Real)?;
        let is_inside = x.ge(&self.low)?.logical_and(x.lt(&self.high)?)?;
        is_inside.where_cond(self.width()?.log()?.neg()?, f64::NEG_INFINITY)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let x = per_sample(count, &self.low.detach())?.rand_like()?.mul(self.width()?)?.add(&self.low)?;
        // A draw that is rounded up to `high` wraps around.
        x.lt(&self.high)?.where_cond(&x, &self.low)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        observed("cdf", value, &self.low, Real)?.sub(&self.low)?.div(self.width()?)?.clamp(0, 1)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        probability(value, &self.low)?.mul(self.width()?)?.add(&self.low)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.width()?.log()
    }

    fn mean(&self) -> Result<Tensor> {
        self.low.add(&self.high)?.div(2)
    }

    fn variance(&self) -> Result<Tensor> {
        self.width()?.square()?.div(12)
    }
}
