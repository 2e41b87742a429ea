//! Distributions over the positive numbers whose `cdf` has an inverse in closed form.

use std::f64::consts::{EULER_GAMMA, FRAC_1_SQRT_2, FRAC_2_PI, LN_2, SQRT_2};

use tapegrad_tensor::{AsTensor, Result, Tensor};

use super::arguments::Domain::{NonNegative, Positive, Real};
use super::arguments::{by_inversion, heavy_tailed_moment, observed, parameters, probability};
use super::distribution::own_methods;
use super::{Cauchy, Distribution, Normal};

own_methods!(Exponential, Weibull, Pareto, LogNormal, HalfNormal, HalfCauchy);

/// `1 - exp(-x)`: the `cdf` of the exponential distribution with rate 1.
#[track_caller]
fn exponential_cdf(x: Tensor) -> Result<Tensor> {
    x.neg()?.expm1()?.neg()
}

/// The inverse of [`exponential_cdf`].
#[track_caller]
fn exponential_icdf(probability: Tensor) -> Result<Tensor> {
    probability.neg()?.log1p()?.neg()
}

/// Exponential distributions: the waiting times between events that happen at a steady rate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exponential {
    /// The inverses of the means.
    pub rate: Tensor,
}

impl Exponential {
    /// One distribution for each positive `rate`.
    #[track_caller]
    pub fn new(rate: impl AsTensor) -> Result<Self> {
        let [rate] = parameters("Exponential", [("rate", rate.to_tensor()?, Positive)])?;
        Ok(Self { rate })
    }
}

impl Distribution for Exponential {
    fn batch_shape(&self) -> Vec<usize> {
        self.rate.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.rate.log()?.sub(observed("log_prob", value, &self.rate, NonNegative)?.mul(&self.rate)?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.rate)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_cdf(observed("cdf", value, &self.rate, NonNegative)?.mul(&self.rate)?)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_icdf(probability(value, &self.rate)?)?.div(&self.rate)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.rate.log()?.rsub(1)
    }

    fn mean(&self) -> Result<Tensor> {
        self.rate.reciprocal()
    }

    fn variance(&self) -> Result<Tensor> {
        self.rate.pow(-2)
    }
}

/// Weibull distributions, for which `(x / scale)^concentration` is exponential.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Weibull {
    /// The scales.
    pub scale: Tensor,
    /// The shapes, often called k.
    pub concentration: Tensor,
}

impl Weibull {
    /// One distribution for each element that the two positive parameters broadcast to.
    #[track_caller]
    pub fn new(scale: impl AsTensor, concentration: impl AsTensor) -> Result<Self> {
        let given = [("scale", scale.to_tensor()?, Positive), ("concentration", concentration.to_tensor()?, Positive)];
        let [scale, concentration] = parameters("Weibull", given)?;
        Ok(Self { scale, concentration })
    }

    /// The mean of `x` to the power `order`.
    #[track_caller]
    fn moment(&self, order: i32) -> Result<Tensor> {
        self.concentration.reciprocal()?.mul(order)?.add(1)?.lgamma()?.exp()?.mul(self.scale.pow(order)?)
    }
}

impl Distribution for Weibull {
    fn batch_shape(&self) -> Vec<usize> {
        self.scale.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let k = &self.concentration;
        let z = observed("log_prob", value, k, NonNegative)?.div(&self.scale)?;
        k.div(&self.scale)?.log()?.add(k.sub(1)?.xlogy(&z)?)?.sub(z.pow(k)?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.scale)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_cdf(observed("cdf", value, &self.scale, NonNegative)?.div(&self.scale)?.pow(&self.concentration)?)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_icdf(probability(value, &self.scale)?)?.pow(self.concentration.reciprocal()?)?.mul(&self.scale)
    }

    fn entropy(&self) -> Result<Tensor> {
        let k = &self.concentration;
        k.reciprocal()?.rsub(1)?.mul(EULER_GAMMA)?.add(self.scale.div(k)?.log()?)?.add(1)
    }

    fn mean(&self) -> Result<Tensor> {
        self.moment(1)
    }

    fn variance(&self) -> Result<Tensor> {
        self.moment(2)?.sub(self.moment(1)?.square()?)
    }
}

/// Pareto distributions, whose tail falls off as `(scale / x)^alpha`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pareto {
    /// The least values.
    pub scale: Tensor,
    /// The exponents of the tails.
    pub alpha: Tensor,
}

impl Pareto {
    /// One distribution for each element that the two positive parameters broadcast to.
    #[track_caller]
    pub fn new(scale: impl AsTensor, alpha: impl AsTensor) -> Result<Self> {
        let given = [("scale", scale.to_tensor()?, Positive), ("alpha", alpha.to_tensor()?, Positive)];
        let [scale, alpha] = parameters("Pareto", given)?;
        Ok(Self { scale, alpha })
    }

    /// `log(value / scale)`, which is exponential with rate `alpha`.
    #[track_caller]
    fn log_ratio(&self, op: &'static str, value: &Tensor) -> Result<Tensor> {
        let x = observed(op, value, &self.scale, Real)?;
        NonNegative.check(op, "the value minus the scale", &x.sub(&self.scale)?)?;
        x.div(&self.scale)?.log()
    }
}

impl Distribution for Pareto {
    fn batch_shape(&self) -> Vec<usize> {
        self.scale.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.alpha.div(&self.scale)?.log()?.sub(self.log_ratio("log_prob", value)?.mul(self.alpha.add(1)?)?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        by_inversion(self, count, &self.scale)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_cdf(self.log_ratio("cdf", value)?.mul(&self.alpha)?)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        exponential_icdf(probability(value, &self.scale)?)?.div(&self.alpha)?.exp()?.mul(&self.scale)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.scale.div(&self.alpha)?.log()?.add(self.alpha.reciprocal()?)?.add(1)
    }

    fn mean(&self) -> Result<Tensor> {
        heavy_tailed_moment(&self.alpha, 1, |alpha| alpha.mul(&self.scale)?.div(alpha.sub(1)?))
    }

    fn variance(&self) -> Result<Tensor> {
        heavy_tailed_moment(&self.alpha, 2, |alpha| {
            self.scale.div(alpha.sub(1)?)?.square()?.mul(alpha)?.div(alpha.sub(2)?)
        })
    }
}

/// Log-normal distributions: the exponentials of normal draws.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogNormal {
    /// The distribution of the logarithm, which has the `loc` and the `scale`.
    pub base_dist: Normal,
}

impl LogNormal {
    /// From the mean and the positive standard deviation of the logarithm.
    #[track_caller]
    pub fn new(loc: impl AsTensor, scale: impl AsTensor) -> Result<Self> {
        Ok(Self { base_dist: Normal::new(loc, scale).map_err(|error| error.within("LogNormal"))? })
    }
}

impl Distribution for LogNormal {
    fn batch_shape(&self) -> Vec<usize> {
        self.base_dist.batch_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let log_x = observed("log_prob", value, &self.base_dist.loc, Positive)?.log()?;
        self.base_dist.log_prob(&log_x)?.sub(log_x)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.base_dist.rsample(count)?.exp()
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.base_dist.cdf(observed("cdf", value, &self.base_dist.loc, NonNegative)?.log()?)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        self.base_dist.icdf(value)?.exp()
    }

    fn entropy(&self) -> Result<Tensor> {
        self.base_dist.entropy()?.add(&self.base_dist.loc)
    }

    fn mean(&self) -> Result<Tensor> {
        self.base_dist.variance()?.div(2)?.add(&self.base_dist.loc)?.exp()
    }

    fn variance(&self) -> Result<Tensor> {
        self.base_dist.variance()?.expm1()?.mul(self.mean()?.square()?)
    }
}

/// Half-normal distributions: the absolute values of normal draws around zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HalfNormal {
    /// The distribution before the sign is dropped, which has the `scale`.
    pub base_dist: Normal,
}

impl HalfNormal {
    /// One distribution for each positive `scale`.
    #[track_caller]
    pub fn new(scale: impl AsTensor) -> Result<Self> {
        Ok(Self { base_dist: Normal::new(0, scale).map_err(|error| error.within("HalfNormal"))? })
    }
}

impl Distribution for HalfNormal {
    fn batch_shape(&self) -> Vec<usize> {
        self.base_dist.batch_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.base_dist.log_prob(observed("log_prob", value, &self.base_dist.scale, NonNegative)?)?.add(LN_2)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.base_dist.rsample(count)?.abs()
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        let scale = &self.base_dist.scale;
        observed("cdf", value, scale, NonNegative)?.div(scale)?.mul(FRAC_1_SQRT_2)?.erf()
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        let scale = &self.base_dist.scale;
        probability(value, scale)?.erfinv()?.mul(SQRT_2)?.mul(scale)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.base_dist.entropy()?.sub(LN_2)
    }

    fn mean(&self) -> Result<Tensor> {
        self.base_dist.scale.mul(FRAC_2_PI.sqrt())
    }

    fn variance(&self) -> Result<Tensor> {
        self.base_dist.variance()?.mul(1.0 - FRAC_2_PI)
    }
}

/// Half-Cauchy distributions: the absolute values of Cauchy draws around zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HalfCauchy {
    /// The distribution before the sign is dropped, which has the `scale`.
    pub base_dist: Cauchy,
}

impl HalfCauchy {
    /// One distribution for each positive `scale`.
    #[track_caller]
    pub fn new(scale: impl AsTensor) -> Result<Self> {
        Ok(Self { base_dist: Cauchy::new(0, scale).map_err(|error| error.within("HalfCauchy"))? })
    }
}

impl Distribution for HalfCauchy {
    fn batch_shape(&self) -> Vec<usize> {
        self.base_dist.batch_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        self.base_dist.log_prob(observed("log_prob", value, &self.base_dist.scale, NonNegative)?)?.add(LN_2)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.base_dist.rsample(count)?.abs()
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        let scale = &self.base_dist.scale;
        observed("cdf", value, scale, NonNegative)?.div(scale)?.atan()?.mul(FRAC_2_PI)
    }

    fn icdf(&self, value: &Tensor) -> Result<Tensor> {
        self.base_dist.icdf(probability(value, &self.base_dist.scale)?.add(1)?.div(2)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.base_dist.entropy()?.sub(LN_2)
    }

    fn mean(&self) -> Result<Tensor> {
        self.base_dist.scale.full_like(f64::INFINITY)
    }

    fn variance(&self) -> Result<Tensor> {
        self.base_dist.variance()
    }
}
