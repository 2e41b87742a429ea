//! The gamma distribution, and those over numbers that are built from its draws.

use std::f64::consts::PI;

use tapegrad_autograd::CustomOp;
use tapegrad_tensor::seam::core::ops::elementwise::Op;
use tapegrad_tensor::seam::{elementwise, log_gamma_draws};
use tapegrad_tensor::{AsTensor, DType, Result, Tensor, finfo};

use super::Distribution;
use super::arguments::Domain::{NonNegative, Positive, Real};
use super::arguments::{heavy_tailed_moment, observed, parameters, per_sample};
use super::distribution::own_methods;

own_methods!(Gamma, InverseGamma, StudentT);

/// The logarithms of `count` gamma draws with rate 1 for each `concentration`, in f64. A draw itself can underflow
/// when the concentration is small.
///
/// A draw comes from rejection sampling, which has no derivative. So it is given the one that keeps its `cdf` fixed as
/// the concentration moves, which is called implicit reparametrisation.
#[track_caller]
pub(super) fn log_gamma_rsample(count: &[usize], concentration: &Tensor) -> Result<Tensor> {
    fn times_slope(factor: &Tensor, concentration: &Tensor, log_draw: &Tensor) -> Result<Tensor> {
        factor.mul(elementwise(Op::GammaLogSlope, [concentration.clone(), log_draw.clone()])?)
    }

    let concentration = per_sample(count, &concentration.to(DType::F64)?)?;
    let reparametrised = CustomOp::new(
        "rsample",
        |[_, log_draw]| Ok([log_draw.clone()]),
        |[g], [concentration, _], [log_draw]| Ok([Some(times_slope(g, concentration, log_draw)?), None]),
    )
    .with_jvp(|[tangent, _], [concentration, _], [log_draw]| Ok([times_slope(tangent, concentration, log_draw)?]));
    let [log_draw] = reparametrised.call([&concentration, &log_gamma_draws(&concentration)?])?;
    Ok(log_draw)
}

/// The exponential of `log_x` in the dtype of `parameter`, but never zero or infinite.
#[track_caller]
fn positive_exp(log_x: Tensor, parameter: &Tensor) -> Result<Tensor> {
    let limits = finfo(parameter.dtype())?;
    log_x.clamp_max(limits.max.ln())?.exp()?.clamp(limits.tiny, limits.max)?.to(parameter.dtype())
}

/// Gamma distributions, whose density is proportional to `x^(concentration - 1) * exp(-rate * x)`.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// manual_seed(0);
/// let concentration = Tensor::new(3.0f32)?.requires_grad()?;
/// let mean = Gamma::new(&concentration, 2)?.rsample([10_000])?.mean(..)?;
/// let [slope] = mean.grad([&concentration])?;
/// assert!((slope.item::<f32>()? - 0.5).abs() < 0.01);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gamma {
    /// The shapes, often called alpha.
    pub concentration: Tensor,
    /// The inverses of the scales, often called beta.
    pub rate: Tensor,
}

impl Gamma {
    /// One distribution for each element that the two positive parameters broadcast to.
    #[track_caller]
    pub fn new(concentration: impl AsTensor, rate: impl AsTensor) -> Result<Self> {
        let given = [("concentration", concentration.to_tensor()?, Positive), ("rate", rate.to_tensor()?, Positive)];
        let [concentration, rate] = parameters("Gamma", given)?;
        Ok(Self { concentration, rate })
    }

    /// Chi-squared distributions with `df` degrees of freedom.
    #[doc(alias("Chi2"))]
    #[track_caller]
    pub fn chi2(df: impl AsTensor) -> Result<Self> {
        let [df] = parameters("Gamma::chi2", [("df", df.to_tensor()?, Positive)])?;
        Self::new(df.div(2)?, 0.5)
    }

    /// The logarithm of the factor that makes the density integrate to 1.
    #[track_caller]
    pub(super) fn log_normaliser(&self) -> Result<Tensor> {
        self.concentration.mul(self.rate.log()?)?.sub(self.concentration.lgamma()?)
    }

    #[track_caller]
    fn log_rsample(&self, count: &[usize]) -> Result<Tensor> {
        log_gamma_rsample(count, &self.concentration)?.sub(self.rate.to(DType::F64)?.log()?)
    }
}

impl Distribution for Gamma {
    fn batch_shape(&self) -> Vec<usize> {
        self.rate.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.rate, NonNegative)?;
        self.concentration.sub(1)?.xlogy(&x)?.sub(x.mul(&self.rate)?)?.add(self.log_normaliser()?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        positive_exp(self.log_rsample(count)?, &self.rate)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        self.concentration.igamma(observed("cdf", value, &self.rate, NonNegative)?.mul(&self.rate)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        let a = &self.concentration;
        a.sub(self.rate.log()?)?.add(a.lgamma()?)?.addcmul(a.rsub(1)?, a.digamma()?)
    }

    fn mean(&self) -> Result<Tensor> {
        self.concentration.div(&self.rate)
    }

    fn variance(&self) -> Result<Tensor> {
        self.concentration.div(self.rate.square()?)
    }
}

/// Inverse gamma distributions: the reciprocals of gamma draws.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InverseGamma {
    /// The distribution of the reciprocal, which has the `concentration` and the `rate`.
    pub base_dist: Gamma,
}

impl InverseGamma {
    /// From the two positive parameters of the reciprocal's distribution.
    #[track_caller]
    pub fn new(concentration: impl AsTensor, rate: impl AsTensor) -> Result<Self> {
        Ok(Self { base_dist: Gamma::new(concentration, rate).map_err(|error| error.within("InverseGamma"))? })
    }
}

impl Distribution for InverseGamma {
    fn batch_shape(&self) -> Vec<usize> {
        self.base_dist.batch_shape()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let x = observed("log_prob", value, &self.base_dist.rate, Positive)?;
        self.base_dist.log_prob(x.reciprocal()?)?.sub(x.log()?.mul(2)?)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        positive_exp(self.base_dist.log_rsample(count)?.neg()?, &self.base_dist.rate)
    }

    fn cdf(&self, value: &Tensor) -> Result<Tensor> {
        let Gamma { concentration, rate } = &self.base_dist;
        concentration.igammac(rate.div(observed("cdf", value, rate, Positive)?)?)
    }

    fn entropy(&self) -> Result<Tensor> {
        let Gamma { concentration: a, rate } = &self.base_dist;
        a.add(rate.log()?)?.add(a.lgamma()?)?.sub(a.add(1)?.mul(a.digamma()?)?)
    }

    fn mean(&self) -> Result<Tensor> {
        let Gamma { concentration, rate } = &self.base_dist;
        heavy_tailed_moment(concentration, 1, |a| rate.div(a.sub(1)?))
    }

    fn variance(&self) -> Result<Tensor> {
        let Gamma { concentration, rate } = &self.base_dist;
        heavy_tailed_moment(concentration, 2, |a| rate.div(a.sub(1)?)?.square()?.div(a.sub(2)?))
    }
}

/// Student's t distributions, whose tails are heavier than a normal one's the fewer degrees of freedom they have.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StudentT {
    /// The degrees of freedom.
    pub df: Tensor,
    /// The centres.
    pub loc: Tensor,
    /// The scales.
    pub scale: Tensor,
}

impl StudentT {
    /// One distribution for each element that the parameters broadcast to. `df` and `scale` must be positive.
    #[track_caller]
    pub fn new(df: impl AsTensor, loc: impl AsTensor, scale: impl AsTensor) -> Result<Self> {
        let given = [
            ("df", df.to_tensor()?, Positive),
            ("loc", loc.to_tensor()?, Real),
            ("scale", scale.to_tensor()?, Positive),
        ];
        let [df, loc, scale] = parameters("StudentT", given)?;
        Ok(Self { df, loc, scale })
    }

    /// The exponent of the tails, `(df + 1) / 2`.
    #[track_caller]
    fn exponent(&self) -> Result<Tensor> {
        self.df.add(1)?.div(2)
    }

    /// Minus the `log_prob` of the centre.
    #[track_caller]
    fn log_normaliser(&self) -> Result<Tensor> {
        let log_gamma_ratio = self.df.div(2)?.lgamma()?.sub(self.exponent()?.lgamma()?)?;
        self.df.mul(PI)?.log()?.div(2)?.add(self.scale.log()?)?.add(log_gamma_ratio)
    }
}

impl Distribution for StudentT {
    fn batch_shape(&self) -> Vec<usize> {
        self.df.shape().to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        let z = observed("log_prob", value, &self.loc, Real)?.sub(&self.loc)?.div(&self.scale)?;
        z.square()?.div(&self.df)?.log1p()?.mul(self.exponent()?)?.add(self.log_normaliser()?)?.neg()
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let half_df = self.df.div(2)?;
        let log_precision = Gamma { concentration: half_df.clone(), rate: half_df }.log_rsample(count)?;
        let spread = positive_exp(log_precision.mul(-0.5)?, &self.df)?;
        spread.detach().randn_like()?.mul(spread)?.mul(&self.scale)?.add(&self.loc)
    }

    fn entropy(&self) -> Result<Tensor> {
        let exponent = self.exponent()?;
        exponent.digamma()?.sub(self.df.div(2)?.digamma()?)?.mul(exponent)?.add(self.log_normaliser()?)
    }

    fn mean(&self) -> Result<Tensor> {
        self.loc.masked_fill(self.df.le(1)?, f64::NAN)
    }

    fn variance(&self) -> Result<Tensor> {
        let variance = heavy_tailed_moment(&self.df, 2, |df| self.scale.square()?.mul(df)?.div(df.sub(2)?))?;
        variance.masked_fill(self.df.le(1)?, f64::NAN)
    }
}
