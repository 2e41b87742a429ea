//! Distributions over probabilities.

use tapegrad_tensor::seam::require;
use tapegrad_tensor::{AsTensor, DType, Keep, Result, Tensor, ensure, finfo};

use super::Distribution;
use super::arguments::Domain::{NonNegative, Positive, UnitInterval};
use super::arguments::{check_events, observed, parameters};
use super::distribution::own_methods;
use super::gamma::log_gamma_rsample;

own_methods!(Dirichlet, Beta);

/// Probabilities in `dtype`, moved to the nearest numbers between 0 and 1 so that their density is finite.
#[track_caller]
pub(super) fn interior(probabilities: &Tensor, dtype: DType) -> Result<Tensor> {
    let limits = finfo(dtype)?;
    probabilities.clamp(limits.tiny, 1.0 - limits.eps / 2.0)?.to(dtype)
}

/// [`interior`] for vectors that sum to 1. In f16, many of the smallest normal number would add up to more than
/// rounding.
#[track_caller]
pub(super) fn simplex_interior(probabilities: &Tensor, dtype: DType) -> Result<Tensor> {
    let limits = finfo(dtype)?;
    let least = (limits.eps / probabilities.size(-1)? as f64).clamp(limits.tiny * limits.eps, limits.tiny);
    probabilities.clamp(least, 1.0 - limits.eps / 2.0)?.to(dtype)
}

/// `value` as the argument of a `log_prob` over vectors of probabilities that sum to 1.
#[track_caller]
pub(super) fn on_simplex(distribution: &dyn Distribution, value: &Tensor, parameter: &Tensor) -> Result<Tensor> {
    /// A sum may be this many roundings from 1, which is about PyTorch's 1e-6 in f32.
    const ROUNDINGS: f64 = 16.0;

    check_events(distribution, value)?;
    let x = observed("log_prob", value, parameter, NonNegative)?;
    let eps = finfo(if value.is_floating_point() { value.dtype() } else { DType::F32 })?.eps;
    let total = x.detach().sum(-1)?;
    let is_one = total.sub(1)?.abs()?.le(ROUNDINGS * eps.max(f32::EPSILON.into()))?;
    require("log_prob", &total, is_one, "the sum of each event must be 1")?;
    Ok(x)
}

/// Dirichlet distributions over vectors of probabilities that sum to 1.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let topics = Dirichlet::new(Tensor::full([5], 0.1)?)?.rsample([3])?;
/// assert!(topics.sum(-1)?.allclose(1)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dirichlet {
    /// The weights of the classes in the last dimension, often called alpha.
    pub concentration: Tensor,
}

impl Dirichlet {
    /// One distribution for each vector of positive weights in the last dimension.
    #[track_caller]
    pub fn new(concentration: impl AsTensor) -> Result<Self> {
        let [concentration] = parameters("Dirichlet", [("concentration", concentration.to_tensor()?, Positive)])?;
        let shape = concentration.shape();
        ensure!(shape.last().is_some_and(|&count| count > 0), Shape, "Dirichlet", "{shape:?} has no classes");
        Ok(Self { concentration })
    }

    /// The logarithm of the multivariate beta function, by which the density is divided.
    #[track_caller]
    pub(super) fn log_beta(&self) -> Result<Tensor> {
        self.concentration.lgamma()?.sum(-1)?.sub(self.concentration.sum(-1)?.lgamma()?)
    }

    /// The mean of the logarithm of each probability.
    #[track_caller]
    pub(super) fn mean_log(&self) -> Result<Tensor> {
        self.concentration.digamma()?.sub(self.concentration.sum(Keep(-1))?.digamma()?)
    }
}

impl Distribution for Dirichlet {
    fn batch_shape(&self) -> Vec<usize> {
        self.concentration.shape()[..self.concentration.dim() - 1].to_vec()
    }

    fn event_shape(&self) -> Vec<usize> {
        self.concentration.shape()[self.concentration.dim() - 1..].to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = on_simplex(self, value, &self.concentration)?;
        self.concentration.sub(1)?.xlogy(x)?.sum(-1)?.sub(self.log_beta()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        simplex_interior(&log_gamma_rsample(count, &self.concentration)?.softmax(-1)?, self.concentration.dtype())
    }

    fn entropy(&self) -> Result<Tensor> {
        self.log_beta()?.sub(self.concentration.sub(1)?.mul(self.mean_log()?)?.sum(-1)?)
    }

    fn mean(&self) -> Result<Tensor> {
        self.concentration.div(self.concentration.sum(Keep(-1))?)
    }

    fn variance(&self) -> Result<Tensor> {
        let total = self.concentration.sum(Keep(-1))?;
        self.mean()?.mul(total.sub(&self.concentration)?.div(&total)?)?.div(total.add(1)?)
    }
}

/// Beta distributions over the numbers from 0 to 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Beta {
    /// The weights of 1, often called alpha.
    pub concentration1: Tensor,
    /// The weights of 0, often called beta.
    pub concentration0: Tensor,
}

impl Beta {
    /// One distribution for each element that the two positive weights broadcast to.
    #[track_caller]
    pub fn new(concentration1: impl AsTensor, concentration0: impl AsTensor) -> Result<Self> {
        let given = [
            ("concentration1", concentration1.to_tensor()?, Positive),
            ("concentration0", concentration0.to_tensor()?, Positive),
        ];
        let [concentration1, concentration0] = parameters("Beta", given)?;
        Ok(Self { concentration1, concentration0 })
    }

    /// The distribution of `[x, 1 - x]`.
    #[track_caller]
    pub(super) fn as_dirichlet(&self) -> Result<Dirichlet> {
        Ok(Dirichlet { concentration: Tensor::stack([&self.concentration1, &self.concentration0], -1)? })
    }
}

impl Distribution for Beta {
    fn batch_shape(&self) -> Vec<usize> {
        self.concentration1.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.concentration1, UnitInterval)?;
        let from_ones = self.concentration1.sub(1)?.xlogy(&x)?;
        let from_zeros = self.concentration0.sub(1)?.xlog1py(x.neg()?)?;
        from_ones.add(from_zeros)?.sub(self.as_dirichlet()?.log_beta()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        self.as_dirichlet()?.rsample(count)?.select(-1, 0)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.as_dirichlet()?.entropy()
    }

    fn mean(&self) -> Result<Tensor> {
        self.as_dirichlet()?.mean()?.select(-1, 0)
    }

    fn variance(&self) -> Result<Tensor> {
        self.as_dirichlet()?.variance()?.select(-1, 0)
    }
}
