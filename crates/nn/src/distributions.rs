//! Batches of probability distributions, as in `torch.distributions`. Samples come from the thread's generator.

use std::f64::consts::TAU;

use tapegrad_tensor::seam::epsilon;
use tapegrad_tensor::{AsTensor, DType, Keep, Result, Shape, Tensor, bail, ensure};

/// `count`, the shape of the samples of each distribution, in front of the batch's shape.
#[track_caller]
fn extended(count: impl Shape, batch: &[usize]) -> Result<Vec<usize>> {
    Ok([&count.to_sizes("sample")?[..], batch].concat())
}

/// Checks a parameter's domain, which NaN is never in. Values that are not at hand, under `vmap` or on a GPU, are
/// not waited for.
#[track_caller]
fn require(name: &'static str, holds: Tensor, what: &str) -> Result<()> {
    if holds.device().is_cpu() && holds.all(..)?.item::<bool>().is_ok_and(|holds| !holds) {
        bail!(Argument, name, "{what}");
    }
    Ok(())
}

/// Normal distributions.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let policy = Normal::new(Tensor::zeros([3])?, 0.5)?;
/// let actions = policy.rsample([10])?;
/// assert_eq!(policy.log_prob(&actions)?.shape(), [10, 3]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Normal {
    /// The means.
    pub loc: Tensor,
    /// The standard deviations.
    pub scale: Tensor,
}

impl Normal {
    /// One distribution for each element that the means and the positive standard deviations broadcast to.
    #[track_caller]
    pub fn new(loc: impl AsTensor, scale: impl AsTensor) -> Result<Self> {
        let loc = loc.to_tensor()?;
        let scale = scale.to_tensor()?;
        // The quotient has the shape, dtype and device that both should have. Adding a tensor makes two numbers f32.
        let model = loc.detach().div(scale.detach())?.add(Tensor::new(false)?)?;
        let loc = loc.to(&model)?.broadcast_to(model.shape())?;
        let scale = scale.to(&model)?.broadcast_to(model.shape())?;
        require("Normal", scale.gt(0)?, "every scale must be positive")?;
        Ok(Self { loc, scale })
    }

    /// Samples of shape `count` from each distribution; `()` gives one. No gradient flows through them.
    #[track_caller]
    pub fn sample(&self, count: impl Shape) -> Result<Tensor> {
        Ok(self.rsample(count)?.detach())
    }

    /// [`sample`](Self::sample) as `loc + scale * noise`, so that gradients reach the parameters.
    #[track_caller]
    pub fn rsample(&self, count: impl Shape) -> Result<Tensor> {
        let noise = self.loc.broadcast_to(extended(count, self.loc.shape())?)?.randn_like()?;
        noise.mul(&self.scale)?.add(&self.loc)
    }

    /// The logarithm of the density.
    #[track_caller]
    pub fn log_prob(&self, value: impl AsTensor) -> Result<Tensor> {
        let distance = self.loc.sub(value)?.div(&self.scale)?;
        distance.square()?.add(TAU.ln())?.mul(-0.5)?.sub(self.scale.log()?)
    }

    /// The entropy of each distribution.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        self.scale.log()?.add(0.5 + 0.5 * TAU.ln())
    }
}

/// Probabilities moved off 0 and 1, as in PyTorch, so that their logarithms are finite.
fn clamped(probs: &Tensor) -> Result<Tensor> {
    let eps = epsilon(probs.dtype());
    probs.clamp(eps, 1.0 - eps)
}

/// Distributions over the classes in the last dimension.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// let policy = Categorical::from_probs(&Tensor::new([[0.0f32, 1.0], [0.5, 0.5]])?)?;
/// let actions = policy.sample(())?;
/// assert_eq!(actions.at(s![0])?.item::<i64>()?, 1);
/// assert!(policy.log_prob(&actions)?.at(s![1])?.exp()?.allclose(0.5)?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Categorical {
    /// The logarithms of the probabilities.
    pub logits: Tensor,
    /// The probabilities.
    pub probs: Tensor,
}

impl Categorical {
    /// From scores on a logarithmic scale. Minus infinity rules a class out.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Self> {
        Self::check(logits)?;
        let logits = logits.log_softmax(-1)?;
        require("Categorical", logits.le(0)?, "the logits hold NaN or +inf, or rule out every class")?;
        Ok(Self { probs: logits.exp()?, logits })
    }

    /// From weights that are not negative. They need not sum to 1.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Result<Self> {
        Self::check(probs)?;
        let scaled = probs.div(probs.sum(Keep(-1))?)?;
        require(
            "Categorical",
            scaled.minimum(probs)?.ge(0)?,
            "the weights must be finite, not negative and not all 0",
        )?;
        Ok(Self { logits: clamped(&scaled)?.log()?, probs: scaled })
    }

    #[track_caller]
    fn check(classes: &Tensor) -> Result<()> {
        let shape = classes.shape();
        ensure!(shape.last().is_some_and(|&count| count > 0), Shape, "Categorical", "{shape:?} has no classes");
        Ok(())
    }

    /// Class numbers, of shape `count` from each distribution; `()` gives one.
    #[track_caller]
    pub fn sample(&self, count: impl Shape) -> Result<Tensor> {
        // The first of several exponential clocks to ring does so in proportion to its rate.
        let rates = self.probs.detach().to(self.probs.dtype().promote(DType::F32))?;
        let rates = rates.broadcast_to(extended(count, rates.shape())?)?;
        // A draw of 0 would give an infinite time, which is that of a class that is ruled out. It is moved halfway to
        // the next draw that there can be.
        let draws = rates.rand_like()?.clamp_min(epsilon(rates.dtype()) / 4.0)?;
        // A weight of -0 must not give a time of -∞.
        let times = draws.log()?.neg()?.div(rates.abs()?)?;
        times.argmin(-1)
    }

    /// The logarithm of the probability of each class number.
    #[track_caller]
    pub fn log_prob(&self, value: impl AsTensor) -> Result<Tensor> {
        let classes = value.to_tensor()?.to((self.logits.device(), DType::I64))?.unsqueeze(-1)?;
        let both = Tensor::broadcast_tensors([&self.logits, &classes])?;
        both[0].gather(-1, both[1].narrow(-1, 0, 1)?)?.squeeze(-1)
    }

    /// The entropy of each distribution.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        self.logits.masked_fill(self.logits.isneginf()?, 0)?.mul(&self.probs)?.sum(-1)?.neg()
    }
}

/// Distributions over 0 and 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bernoulli {
    /// The logarithms of the odds of 1.
    pub logits: Tensor,
    /// The probabilities of 1.
    pub probs: Tensor,
}

impl Bernoulli {
    /// From the logarithms of the odds.
    #[track_caller]
    pub fn from_logits(logits: &Tensor) -> Result<Self> {
        require("Bernoulli", logits.eq(logits)?, "the logits hold NaN")?;
        Ok(Self { probs: logits.sigmoid()?, logits: logits.clone() })
    }

    /// From probabilities.
    #[track_caller]
    pub fn from_probs(probs: &Tensor) -> Result<Self> {
        require("Bernoulli", probs.ge(0)?.logical_and(probs.le(1)?)?, "every probability must be from 0 to 1")?;
        Ok(Self { logits: clamped(probs)?.logit()?, probs: probs.clone() })
    }

    /// Zeros and ones in the parameters' dtype, of shape `count` from each distribution; `()` gives one.
    #[track_caller]
    pub fn sample(&self, count: impl Shape) -> Result<Tensor> {
        self.probs.detach().broadcast_to(extended(count, self.probs.shape())?)?.bernoulli()
    }

    /// The logarithm of the probability of each 0 or 1.
    #[track_caller]
    pub fn log_prob(&self, value: impl AsTensor) -> Result<Tensor> {
        let value = value.to_tensor()?.to(&self.logits)?;
        // An outcome that is ruled out adds nothing where it does not occur, although its logarithm is -∞.
        let term = |share: Tensor, logits: Tensor| {
            let is_void = share.eq(0)?.logical_and(logits.isneginf()?)?;
            is_void.where_cond(0, logits)?.logsigmoid()?.mul(share)
        };
        term(value.rsub(1)?, self.logits.neg()?)?.add(term(value, self.logits.clone())?)
    }

    /// The entropy of each distribution.
    #[track_caller]
    pub fn entropy(&self) -> Result<Tensor> {
        self.log_prob(&self.probs)?.neg()
    }
}
