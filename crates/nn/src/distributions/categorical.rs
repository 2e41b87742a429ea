//! Distributions over classes.

use tapegrad_tensor::seam::require;
use tapegrad_tensor::{AsTensor, DType, Keep, Result, Tensor, ensure, finfo};

use super::Distribution;
use super::arguments::Domain::{Count, NonNegative};
use super::arguments::{check_events, observed, per_sample};
use super::counts::log_factorial;
use super::distribution::own_methods;
use super::odds::clamped;

own_methods!(Categorical, OneHotCategorical, Multinomial);

/// Distributions over the classes in the last dimension. Their samples are class numbers, in i64.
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
    pub fn from_logits(logits: impl AsTensor) -> Result<Self> {
        let given = with_classes(logits.to_tensor()?)?;
        let logits = given.log_softmax(-1)?;
        let rule = "the logits must not hold NaN or +inf, nor rule out every class";
        require("Categorical", &given.detach(), logits.le(0)?, rule)?;
        Ok(Self { probs: given.softmax(-1)?, logits })
    }

    /// From weights that are not negative. They need not sum to 1.
    #[track_caller]
    pub fn from_probs(probs: impl AsTensor) -> Result<Self> {
        let given = with_classes(probs.to_tensor()?)?;
        let probs = given.div(given.sum(Keep(-1))?)?;
        let rule = "the weights must be finite, not negative and not all 0";
        require("Categorical", &given.detach(), probs.minimum(&given)?.ge(0)?, rule)?;
        Ok(Self { logits: clamped(&probs)?.log()?, probs })
    }

    /// The number of classes.
    pub(super) fn classes(&self) -> usize {
        self.probs.shape()[self.probs.dim() - 1]
    }

    /// The sum of the logits with these weights. A class that is ruled out adds nothing where its weight is 0.
    #[track_caller]
    fn weighted_logits(&self, weights: &Tensor) -> Result<Tensor> {
        let is_void = weights.eq(0)?.logical_and(self.logits.isneginf()?)?;
        is_void.where_cond(0, &self.logits)?.mul(weights)?.sum(-1)
    }
}

#[track_caller]
fn with_classes(scores: Tensor) -> Result<Tensor> {
    let shape = scores.shape();
    ensure!(shape.last().is_some_and(|&count| count > 0), Shape, "Categorical", "{shape:?} has no classes");
    Ok(scores)
}

impl Distribution for Categorical {
    fn batch_shape(&self) -> Vec<usize> {
        self.probs.shape()[..self.probs.dim() - 1].to_vec()
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        if value.is_floating_point() {
            Count.check("log_prob", "the value", value)?;
        }
        let classes = value.to((self.logits.device(), DType::I64))?.unsqueeze(-1)?;
        let both = Tensor::broadcast_tensors([&self.logits, &classes])?;
        both[0].gather(-1, both[1].narrow(-1, 0, 1)?)?.squeeze(-1)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        // The first of several exponential clocks to ring does so in proportion to its rate.
        let rates = per_sample(count, &self.probs.detach().to(self.probs.dtype().promote(DType::F32))?)?;
        // A draw of 0 would give an infinite time, which is that of a class that is ruled out. It is moved halfway to
        // the next draw that there can be.
        let draws = rates.rand_like()?.clamp_min(finfo(rates.dtype())?.eps / 4.0)?;
        // A weight of -0 must not give a time of -∞.
        let times = draws.log()?.neg()?.div(rates.abs()?)?;
        times.argmin(-1)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.weighted_logits(&self.probs)?.neg()
    }
}

/// [`Categorical`] distributions whose samples are one-hot vectors.
///
/// `rsample` gives the same vectors, with the gradient of the probabilities. That is the straight-through estimator,
/// which is biased.
#[doc(alias("OneHotCategoricalStraightThrough"))]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OneHotCategorical {
    /// The distribution of the position of the 1, which has the `logits` and the `probs`.
    pub categorical: Categorical,
}

impl OneHotCategorical {
    /// From scores on a logarithmic scale. Minus infinity rules a class out.
    #[track_caller]
    pub fn from_logits(logits: impl AsTensor) -> Result<Self> {
        Ok(Self { categorical: Categorical::from_logits(logits)? })
    }

    /// From weights that are not negative. They need not sum to 1.
    #[track_caller]
    pub fn from_probs(probs: impl AsTensor) -> Result<Self> {
        Ok(Self { categorical: Categorical::from_probs(probs)? })
    }

    fn as_multinomial(&self) -> Multinomial {
        Multinomial { total_count: 1, categorical: self.categorical.clone() }
    }
}

impl Distribution for OneHotCategorical {
    fn batch_shape(&self) -> Vec<usize> {
        self.categorical.batch_shape()
    }

    fn event_shape(&self) -> Vec<usize> {
        vec![self.categorical.classes()]
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        check_events(self, value)?;
        let one_hot = observed("log_prob", value, &self.categorical.probs, Count)?.detach();
        let ones = one_hot.sum(-1)?;
        require("log_prob", &ones, ones.eq(1)?, "the sum of each event must be 1")?;
        self.categorical.weighted_logits(&one_hot)
    }

    fn rsample(&self, count: &[usize]) -> Result<Tensor> {
        let probs = &self.categorical.probs;
        self.as_multinomial().sample(count)?.add(probs.sub(probs.detach())?)
    }

    fn entropy(&self) -> Result<Tensor> {
        self.categorical.entropy()
    }

    fn mean(&self) -> Result<Tensor> {
        self.as_multinomial().mean()
    }

    fn variance(&self) -> Result<Tensor> {
        self.as_multinomial().variance()
    }
}

/// Multinomial distributions: how often each class comes up in `total_count` draws.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Multinomial {
    /// The number of draws. As in PyTorch, `log_prob` also takes counts that add up to less.
    pub total_count: usize,
    /// The distribution of one draw, which has the `logits` and the `probs`.
    pub categorical: Categorical,
}

impl Multinomial {
    /// From scores on a logarithmic scale. Minus infinity rules a class out.
    #[track_caller]
    pub fn from_logits(total_count: usize, logits: impl AsTensor) -> Result<Self> {
        Ok(Self { total_count, categorical: Categorical::from_logits(logits)? })
    }

    /// From weights that are not negative. They need not sum to 1.
    #[track_caller]
    pub fn from_probs(total_count: usize, probs: impl AsTensor) -> Result<Self> {
        Ok(Self { total_count, categorical: Categorical::from_probs(probs)? })
    }
}

impl Distribution for Multinomial {
    fn batch_shape(&self) -> Vec<usize> {
        self.categorical.batch_shape()
    }

    fn event_shape(&self) -> Vec<usize> {
        vec![self.categorical.classes()]
    }

    fn log_prob(&self, value: &Tensor) -> Result<Tensor> {
        check_events(self, value)?;
        let counts = observed("log_prob", value, &self.categorical.probs, Count)?;
        let total = counts.sum(-1)?;
        NonNegative.check("log_prob", "total_count minus the sum of an event", &total.rsub(self.total_count)?)?;
        let log_orders = log_factorial(&total)?.sub(log_factorial(&counts)?.sum(-1)?)?;
        self.categorical.weighted_logits(&counts)?.add(log_orders)
    }

    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        let probs = per_sample(count, &self.categorical.probs.detach())?;
        let none = Tensor::zeros_with(probs.shape(), |o| o.device(probs.device()).dtype(DType::I64))?;
        if self.total_count == 0 || probs.numel() == 0 {
            return none.to(probs.dtype());
        }
        let rows = probs.reshape((-1, self.categorical.classes()))?;
        let draws = rows.multinomial_with(self.total_count, |o| o.replacement(true))?;
        none.view_as(&rows)?.scatter_add(1, &draws, draws.ones_like()?)?.view_as(&probs)?.to(probs.dtype())
    }

    fn mean(&self) -> Result<Tensor> {
        self.categorical.probs.mul(self.total_count)
    }

    fn variance(&self) -> Result<Tensor> {
        self.mean()?.mul(self.categorical.probs.rsub(1)?)
    }
}
