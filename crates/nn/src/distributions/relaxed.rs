//! Continuous stand-ins for discrete distributions, whose samples have gradients. They are also called Concrete or
//! Gumbel-softmax distributions.

use tapegrad_tensor::{AsTensor, Result, Tensor};

use super::arguments::Domain::{self, Positive, UnitInterval};
use super::arguments::{observed, open_uniform, parameters};
use super::counts::log_factorial;
use super::distribution::own_methods;
use super::odds::with_odds;
use super::simplex::{interior, on_simplex, simplex_interior};
use super::{Categorical, Distribution};

with_odds! {
    /// Distributions between 0 and 1 that become [`Bernoulli`](super::Bernoulli) ones as the temperature falls to 0.
    RelaxedBernoulli {
        /// The temperatures.
        temperature: Positive
    };
}

impl Distribution for RelaxedBernoulli {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.probs, UnitInterval)?;
        let logit = interior(&x, x.dtype())?.logit()?;
        let noise = logit.mul(&self.temperature)?.sub(&self.logits)?;
        log_sigmoid_slope(&noise)?.add(self.temperature.log()?)?.sub(log_sigmoid_slope(&logit)?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let noise = open_uniform(count, &self.probs)?.logit()?;
        interior(&noise.add(&self.logits)?.div(&self.temperature)?.sigmoid()?, self.probs.dtype())
    }
}

/// The logarithm of the sigmoid's derivative, which is also the density of the logistic distribution.
#[track_caller]
pub(super) fn log_sigmoid_slope(x: &Tensor) -> Result<Tensor> {
    x.logsigmoid()?.add(x.neg()?.logsigmoid()?)
}

/// Distributions over vectors of probabilities that become [`OneHotCategorical`](super::OneHotCategorical) ones as
/// the temperature falls to 0.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RelaxedOneHotCategorical {
    /// The temperature of each member of the batch.
    pub temperature: Tensor,
    /// The distribution of the largest element's position, which has the `logits` and the `probs`.
    pub categorical: Categorical,
}

impl RelaxedOneHotCategorical {
    /// From a positive temperature and scores on a logarithmic scale.
    #[track_caller]
    pub fn from_logits(temperature: impl AsTensor, logits: impl AsTensor) -> Result<Self> {
        Self::new(temperature.to_tensor()?, Categorical::from_logits(logits)?)
    }

    /// From a positive temperature and weights that are not negative.
    #[track_caller]
    pub fn from_probs(temperature: impl AsTensor, probs: impl AsTensor) -> Result<Self> {
        Self::new(temperature.to_tensor()?, Categorical::from_probs(probs)?)
    }

    #[track_caller]
    fn new(temperature: Tensor, categorical: Categorical) -> Result<Self> {
        let temperature = temperature.to(&categorical.probs)?.broadcast_to(categorical.batch_shape())?;
        Positive.check("RelaxedOneHotCategorical", "temperature", &temperature)?;
        Ok(Self { temperature, categorical })
    }
}

own_methods!(RelaxedOneHotCategorical);

impl Distribution for RelaxedOneHotCategorical {
    fn batch_shape(&self) -> Vec<usize> {
        self.categorical.batch_shape()
    }

    fn event_shape(&self) -> Vec<usize> {
        vec![self.categorical.classes()]
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let logits = &self.categorical.logits;
        let x = on_simplex(self, value, logits)?;
        let log_x = simplex_interior(&x, x.dtype())?.log()?;
        let freedoms = logits.new_full((), self.categorical.classes() - 1)?;
        let log_factor = self.temperature.log()?.mul(&freedoms)?.add(log_factorial(&freedoms)?)?;
        let scores = logits.sub(log_x.mul(self.temperature.unsqueeze(-1)?)?)?;
        scores.log_softmax(-1)?.sub(log_x)?.sum(-1)?.add(log_factor)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let logits = &self.categorical.logits;
        let gumbel = open_uniform(count, logits)?.log()?.neg()?.log()?.neg()?;
        simplex_interior(&gumbel.add(logits)?.div(self.temperature.unsqueeze(-1)?)?.softmax(-1)?, logits.dtype())
    }
}
