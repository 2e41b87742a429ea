//! What all distributions can be asked.

use std::any::{Any, type_name};
use std::fmt::Debug;

use tapegrad_tensor::{Error, ErrorKind, Result, Tensor};

use crate::forward::without_paths;

/// A batch of probability distributions of one family.
///
/// A sample has the shape `count`, then [`batch_shape`](Self::batch_shape), then [`event_shape`](Self::event_shape).
/// A distribution of your own needs only `batch_shape` and `log_prob`. A method that it leaves out is an error.
///
/// ```
/// # use {tapegrad_nn::distributions::*, tapegrad_tensor::*};
/// /// Estimates the entropy from samples, which works where there is no formula.
/// fn sampled_entropy(distribution: &dyn Distribution) -> Result<f32> {
///     distribution.log_prob(&distribution.sample(&[10_000])?)?.mean(0)?.neg()?.item()
/// }
///
/// manual_seed(0);
/// assert!((sampled_entropy(&Exponential::new(1)?)? - 1.0).abs() < 0.05);
/// # Ok::<(), Error>(())
/// ```
pub trait Distribution: Any + Debug + Send + Sync {
    /// The shape of the batch, whose members are independent and each have their own parameters.
    fn batch_shape(&self) -> Vec<usize>;

    /// The shape of one draw from one member of the batch. It is empty for a distribution over numbers.
    fn event_shape(&self) -> Vec<usize> {
        Vec::new()
    }

    /// The logarithm of the density or the probability of each event in `value`, which broadcasts with the batch.
    /// A value that the distribution cannot take is an error.
    #[track_caller]
    fn log_prob(&self, value: &Tensor) -> Result<Tensor>;

    /// Samples of shape `count` from each member of the batch. No gradient flows through them.
    #[track_caller]
    fn sample(&self, count: &[usize]) -> Result<Tensor> {
        Ok(self.rsample(count)?.detach())
    }

    /// [`sample`](Self::sample) as a differentiable function of the parameters.
    #[track_caller]
    fn rsample(&self, _count: &[usize]) -> Result<Tensor> {
        Err(lacks(self, "rsample"))
    }

    /// [`rsample`](Self::rsample) together with the [`log_prob`](Self::log_prob) of the samples. For a transformed
    /// distribution this is exact even where a sample is rounded to the end of its range, as a saturated `tanh` is.
    #[doc(alias("cache_size"))]
    #[track_caller]
    fn rsample_with_log_prob(&self, count: &[usize]) -> Result<(Tensor, Tensor)> {
        let sample = self.rsample(count)?;
        let log_prob = self.log_prob(&sample)?;
        Ok((sample, log_prob))
    }

    /// The probability of a draw that is at most `value`.
    #[track_caller]
    fn cdf(&self, _value: &Tensor) -> Result<Tensor> {
        Err(lacks(self, "cdf"))
    }

    /// The value whose [`cdf`](Self::cdf) is `probability`.
    #[track_caller]
    fn icdf(&self, _probability: &Tensor) -> Result<Tensor> {
        Err(lacks(self, "icdf"))
    }

    /// The entropy of each member of the batch.
    #[track_caller]
    fn entropy(&self) -> Result<Tensor> {
        Err(lacks(self, "entropy"))
    }

    /// The mean of each element of a draw. It is NaN or infinite where the distribution has none.
    #[track_caller]
    fn mean(&self) -> Result<Tensor> {
        Err(lacks(self, "mean"))
    }

    /// The variance of each element of a draw. It is NaN or infinite where the distribution has none.
    #[track_caller]
    fn variance(&self) -> Result<Tensor> {
        Err(lacks(self, "variance"))
    }

    /// The square root of the [`variance`](Self::variance).
    #[track_caller]
    fn stddev(&self) -> Result<Tensor> {
        self.variance()?.sqrt()
    }

    /// The name of the family, for messages.
    fn name(&self) -> String {
        without_paths(type_name::<Self>())
    }
}

#[track_caller]
fn lacks(distribution: &(impl Distribution + ?Sized), method: &'static str) -> Error {
    Error::new(ErrorKind::Argument, method, format_args!("{} does not have this method", distribution.name()))
}

/// Gives distributions the methods of [`Distribution`] as their own, with the flexible arguments of an op.
macro_rules! own_methods {
    ($($family:ty),*) => {$(
        const _: () = {
            use tapegrad_tensor::{AsTensor, Result, Shape, Tensor};
            use $crate::distributions::Distribution;

            impl $family {
                /// The shape of the batch, whose members each have their own parameters.
                pub fn batch_shape(&self) -> Vec<usize> {
                    Distribution::batch_shape(self)
                }

                /// The shape of one draw from one member of the batch.
                pub fn event_shape(&self) -> Vec<usize> {
                    Distribution::event_shape(self)
                }

                /// Samples of shape `count` from each member of the batch; `()` gives one. They have no gradient.
                #[track_caller]
                pub fn sample(&self, count: impl Shape) -> Result<Tensor> {
                    Distribution::sample(self, &count.to_sizes("sample")?)
                }

                /// [`sample`](Self::sample) as a differentiable function of the parameters, if the family has one.
                #[track_caller]
                pub fn rsample(&self, count: impl Shape) -> Result<Tensor> {
                    Distribution::rsample(self, &count.to_sizes("rsample")?)
                }

                /// [`rsample`](Self::rsample) together with the [`log_prob`](Self::log_prob) of the samples.
                #[track_caller]
                pub fn rsample_with_log_prob(&self, count: impl Shape) -> Result<(Tensor, Tensor)> {
                    Distribution::rsample_with_log_prob(self, &count.to_sizes("rsample_with_log_prob")?)
                }

                /// The logarithm of the density or the probability of each event in `value`.
                #[track_caller]
                pub fn log_prob(&self, value: impl AsTensor) -> Result<Tensor> {
                    Distribution::log_prob(self, &value.to_tensor()?)
                }

                /// The probability of a draw that is at most `value`, if the family has a formula for it.
                #[track_caller]
                pub fn cdf(&self, value: impl AsTensor) -> Result<Tensor> {
                    Distribution::cdf(self, &value.to_tensor()?)
                }

                /// The inverse of [`cdf`](Self::cdf), if the family has a formula for it.
                #[track_caller]
                pub fn icdf(&self, probability: impl AsTensor) -> Result<Tensor> {
                    Distribution::icdf(self, &probability.to_tensor()?)
                }

                /// The entropy of each member of the batch, if the family has a formula for it.
                #[track_caller]
                pub fn entropy(&self) -> Result<Tensor> {
                    Distribution::entropy(self)
                }

                /// The mean of each element of a draw, if the family has a formula for it.
                #[track_caller]
                pub fn mean(&self) -> Result<Tensor> {
                    Distribution::mean(self)
                }

                /// The variance of each element of a draw, if the family has a formula for it.
                #[track_caller]
                pub fn variance(&self) -> Result<Tensor> {
                    Distribution::variance(self)
                }

                /// The square root of the [`variance`](Self::variance).
                #[track_caller]
                pub fn stddev(&self) -> Result<Tensor> {
                    Distribution::stddev(self)
                }
            }
        };
    )*};
}

pub(super) use own_methods;
