//! Distributions over the whole numbers from 0. Their samples have the dtype of their parameters.

use tapegrad_tensor::{AsTensor, DType, Result, Tensor};

use super::Distribution;
use super::arguments::Domain::{self, Count, NonNegative, Positive, UnitInterval};
use super::arguments::{observed, open_uniform, parameters, per_sample};
use super::distribution::own_methods;
use super::gamma::log_gamma_rsample;
use super::odds::{log_prob_of_trials, with_odds};

with_odds! {
    /// Bernoulli distributions: 1 if a trial succeeds, and otherwise 0. `log_prob` also takes the values in between, for
    /// which it is minus the cross-entropy.
    Bernoulli;
    /// Geometric distributions: the number of failures before the first success.
    Geometric;
    /// Binomial distributions: the number of successes in `total_count` trials.
    Binomial {
        /// The numbers of trials.
        total_count: Count
    };
    /// Negative binomial distributions: the number of successes before `total_count` failures.
    NegativeBinomial {
        /// The numbers of failures, which need not be whole.
        total_count: Positive
    };
}

/// `log(n!)`.
#[track_caller]
pub(super) fn log_factorial(n: &Tensor) -> Result<Tensor> {
    n.add(1)?.lgamma()
}

/// The logarithm of the number of orders in which these `successes` and `failures` can come.
#[track_caller]
fn log_orders(successes: &Tensor, failures: &Tensor) -> Result<Tensor> {
    log_factorial(&successes.add(failures)?)?.sub(log_factorial(successes)?)?.sub(log_factorial(failures)?)
}

impl Distribution for Bernoulli {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.probs, UnitInterval)?.to(&self.probs)?;
        log_prob_of_trials(&self.logits, &x, &x.rsub(1)?)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        per_sample(count, &self.probs.detach())?.bernoulli()
    }

    fn entropy(&self) -> Result<Tensor> {
        log_prob_of_trials(&self.logits, &self.probs, &self.probs.rsub(1)?)?.neg()
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.probs.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        self.probs.mul(self.probs.rsub(1)?)
    }
}

impl Geometric {
    /// The logarithms of the odds, which are exact even where they were given as a probability near 0, or as 1.
    #[track_caller]
    pub(super) fn exact_logits(&self) -> Result<Tensor> {
        let is_small = self.probs.lt(0.5)?.logical_and(self.probs.gt(0)?)?;
        let logits = is_small.where_cond(is_small.where_cond(&self.probs, 0.5)?.logit()?, &self.logits)?;
        // A large logit has a probability of 1 too, but was not clamped below it.
        let is_certain = self.probs.eq(1)?.logical_and(self.logits.sigmoid()?.lt(1)?)?;
        logits.masked_fill(is_certain, f64::INFINITY)
    }
}

impl Distribution for Geometric {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let failures = observed("log_prob", value, &self.probs, Count)?;
        log_prob_of_trials(&self.exact_logits()?, &failures.new_ones(())?, &failures)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        let probs = self.probs.detach();
        Positive.check("sample", "the probability of success", &probs)?;
        let log_failure = probs.to(DType::F64)?.neg()?.log1p()?;
        open_uniform(count, &probs)?.log()?.div(log_failure)?.floor()?.to(probs.dtype())
    }

    fn entropy(&self) -> Result<Tensor> {
        log_prob_of_trials(&self.exact_logits()?, &self.probs.new_ones(())?, &self.mean()?)?.neg()
    }

    fn mean(&self) -> Result<Tensor> {
        self.probs.reciprocal()?.sub(1)
    }

    fn variance(&self) -> Result<Tensor> {
        self.mean()?.div(&self.probs)
    }
}

impl Distribution for Binomial {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let successes = observed("log_prob", value, &self.probs, Count)?;
        let failures = self.total_count.sub(&successes)?;
        NonNegative.check("log_prob", "total_count minus the value", &failures)?;
        log_prob_of_trials(&self.logits, &successes, &failures)?.add(log_orders(&successes, &failures)?)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        per_sample(count, &self.total_count.detach())?.binomial(self.probs.detach())
    }

    /// It adds up all outcomes, so its cost grows with the largest `total_count`.
    fn entropy(&self) -> Result<Tensor> {
        if self.probs.numel() == 0 {
            return self.probs.zeros_like();
        }
        let most = self.total_count.amax(..)?.item::<f64>()?;
        let mut shape = vec![1; self.probs.dim() + 1];
        shape[0] = most as usize + 1;
        let outcomes = Tensor::arange_with(shape[0], |o| o.like(&self.probs))?.reshape(shape)?;
        let log_probs = self.log_prob(outcomes.minimum(self.total_count.detach())?)?;
        let is_void = outcomes.gt(&self.total_count)?.logical_or(log_probs.isneginf()?)?;
        let log_probs = log_probs.masked_fill(is_void, 0)?;
        log_probs.exp()?.mul(log_probs)?.sum(0)?.neg()
    }

    fn mean(&self) -> Result<Tensor> {
        self.total_count.mul(&self.probs)
    }

    fn variance(&self) -> Result<Tensor> {
        self.mean()?.mul(self.probs.rsub(1)?)
    }
}

impl Distribution for NegativeBinomial {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        // The last trial is always a failure.
        let successes = observed("log_prob", value, &self.probs, Count)?;
        let failures = &self.total_count;
        let orders = successes.add(failures)?.lgamma()?.sub(log_factorial(&successes)?)?.sub(failures.lgamma()?)?;
        log_prob_of_trials(&self.logits, &successes, failures)?.add(orders)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        // It is a Poisson distribution whose rate is a gamma draw.
        let log_rates = log_gamma_rsample(count, &self.total_count.detach())?.add(self.logits.detach())?;
        log_rates.exp()?.poisson()?.to(self.probs.dtype())
    }

    fn mean(&self) -> Result<Tensor> {
        self.total_count.mul(self.logits.exp()?)
    }

    fn variance(&self) -> Result<Tensor> {
        self.mean()?.div(self.logits.neg()?.sigmoid()?)
    }
}

/// Poisson distributions: the number of events in a period, if they happen at a steady rate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poisson {
    /// The means.
    pub rate: Tensor,
}

impl Poisson {
    /// One distribution for each `rate`, which must not be negative.
    #[track_caller]
    pub fn new(rate: impl AsTensor) -> Result<Self> {
        let [rate] = parameters("Poisson", [("rate", rate.to_tensor()?, NonNegative)])?;
        Ok(Self { rate })
    }
}

own_methods!(Poisson);

impl Distribution for Poisson {
    fn batch_shape(&self) -> Vec<usize> {
        self.rate.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.rate, Count)?;
        x.xlogy(&self.rate)?.sub(&self.rate)?.sub(log_factorial(&x)?)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        per_sample(count, &self.rate.detach())?.poisson()
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        observed("cdf", value, &self.rate, Count)?.detach().add(1)?.igammac(&self.rate)
    }

    fn mean(&self) -> Result<Tensor> {
        Ok(self.rate.clone())
    }

    fn variance(&self) -> Result<Tensor> {
        Ok(self.rate.clone())
    }
}
