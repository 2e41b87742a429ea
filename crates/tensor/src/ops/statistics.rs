//! Variance, covariance and correlation.

use super::gather::cropped;
use super::promotion::inexact;
use super::reduce::require_inexact;
use super::vector_norm::{guarded_pow, squared_magnitude};
use crate::seam::{Axes, OptionalTensor};
use crate::{DType, Dims, Keep, Result, Tensor, ensure, options};

options! {
    /// The options of the variance and the standard deviation.
    VarOptions {
        /// What is subtracted from the count in the divisor.
        correction: f64 = 1.0,
    }

    /// The options of [`Tensor::cov_with`].
    CovOptions {
        /// What is subtracted from the count in the divisor.
        correction: f64 = 1.0,
        /// How often each observation occurred, as integers.
        fweights: OptionalTensor,
        /// The importance of each observation, as floats.
        aweights: OptionalTensor,
    }
}

/// The result of [`Tensor::var_mean`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VarMean {
    /// The variance.
    pub var: Tensor,
    /// The mean.
    pub mean: Tensor,
}

/// The result of [`Tensor::std_mean`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StdMean {
    /// The standard deviation.
    pub std: Tensor,
    /// The mean.
    pub mean: Tensor,
}

impl Tensor {
    /// The sample variance over `dims`, which divides by one less than the count.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([1.0f32, 3.0])?;
    /// assert_eq!(x.var(..)?.item::<f32>()?, 2.0);
    /// assert_eq!(x.std_with(0, |o| o.correction(0))?.item::<f32>()?, 1.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("var_dim"))]
    #[track_caller]
    pub fn var(&self, dims: impl Dims) -> Result<Tensor> {
        self.var_with(dims, |o| o)
    }

    /// [`var`](Self::var) with another divisor.
    #[doc(alias("var_correction"))]
    #[track_caller]
    pub fn var_with(&self, dims: impl Dims, options: impl FnOnce(VarOptions) -> VarOptions) -> Result<Tensor> {
        variance("var", self, dims.to_axes("var", self.dim())?, options(Default::default()))?.to(self.dtype().to_real())
    }

    /// The square root of [`var`](Self::var). Where it is zero, so is its gradient.
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Tensor> {
        self.std_with(dims, |o| o)
    }

    /// [`std`](Self::std) with another divisor.
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, options: impl FnOnce(VarOptions) -> VarOptions) -> Result<Tensor> {
        let var = variance("std", self, dims.to_axes("std", self.dim())?, options(Default::default()))?;
        guarded_pow(&var, 0.5)?.to(self.dtype().to_real())
    }

    /// Both [`var`](Self::var) and [`mean`](Self::mean).
    #[doc(alias("var_mean_dim"))]
    #[track_caller]
    pub fn var_mean(&self, dims: impl Dims) -> Result<VarMean> {
        self.var_mean_with(dims, |o| o)
    }

    /// [`var_mean`](Self::var_mean) with another divisor.
    #[doc(alias("var_mean_correction"))]
    #[track_caller]
    pub fn var_mean_with(&self, dims: impl Dims, options: impl FnOnce(VarOptions) -> VarOptions) -> Result<VarMean> {
        let axes = dims.to_axes("var_mean", self.dim())?;
        Ok(VarMean { var: self.var_with(axes, options)?, mean: self.mean(axes)? })
    }

    /// Both [`std`](Self::std) and [`mean`](Self::mean).
    #[track_caller]
    pub fn std_mean(&self, dims: impl Dims) -> Result<StdMean> {
        self.std_mean_with(dims, |o| o)
    }

    /// [`std_mean`](Self::std_mean) with another divisor.
    #[track_caller]
    pub fn std_mean_with(&self, dims: impl Dims, options: impl FnOnce(VarOptions) -> VarOptions) -> Result<StdMean> {
        let axes = dims.to_axes("std_mean", self.dim())?;
        Ok(StdMean { std: self.std_with(axes, options)?, mean: self.mean(axes)? })
    }

    /// The covariance matrix of the variables in the rows, whose observations are the columns. One variable, which
    /// may be a vector, gives a zero-dim tensor.
    #[track_caller]
    pub fn cov(&self) -> Result<Tensor> {
        self.cov_with(|o| o)
    }

    /// [`cov`](Self::cov) with weights or another divisor.
    #[track_caller]
    pub fn cov_with(&self, options: impl FnOnce(CovOptions) -> CovOptions) -> Result<Tensor> {
        covariance("cov", self, options(Default::default()))?.squeeze(..)?.to(inexact(self.dtype()))
    }

    /// Pearson's correlation coefficients of the variables in the rows, as in [`cov`](Self::cov).
    #[track_caller]
    pub fn corrcoef(&self) -> Result<Tensor> {
        let cov = covariance("corrcoef", self, Default::default())?;
        if cov.numel() == 1 {
            return cov.div(&cov)?.squeeze(..)?.to(inexact(self.dtype()));
        }
        let std = cov.reshape(cov.numel())?.slice(0, crate::Index::from(..).step(cov.shape()[0] + 1))?;
        let std = std.to(cov.dtype().to_real())?.sqrt()?;
        let ratio = cov.div(std.unsqueeze(1)?)?.div(std)?;
        // Rounding can take a coefficient past 1.
        let parts = ratio.view_dtype(ratio.dtype().to_real())?;
        let parts = parts.masked_fill(parts.gt(1)?, 1)?.masked_fill(parts.lt(-1)?, -1)?;
        parts.view_dtype(ratio.dtype())?.to(inexact(self.dtype()))
    }
}

/// In f32 at least.
#[track_caller]
fn variance(op: &'static str, x: &Tensor, axes: Axes, VarOptions { correction }: VarOptions) -> Result<Tensor> {
    require_inexact(op, x.dtype())?;
    let mut x = x.widened()?;
    if !x.is_empty() {
        // Measured from one of the samples, equal samples give exactly zero, and a large mean costs no precision.
        x = x.sub(cropped(op, &x.detach(), &axes.kept().reduced(x.shape()), None)?)?;
    }
    let squares = squared_magnitude(&x.sub(x.mean(axes.kept())?)?)?.sum(axes)?;
    squares.div((axes.count(x.shape()) as f64 - correction).max(0.0))
}

/// A matrix, in f32 at least.
#[track_caller]
fn covariance(op: &'static str, x: &Tensor, options: CovOptions) -> Result<Tensor> {
    ensure!(x.dim() <= 2, Shape, op, "expected at most 2 dimensions, but the shape is {:?}", x.shape());
    ensure!(x.dtype() != DType::Bool, DType, op, "it is not defined for bool");
    let x = if x.dim() < 2 { x.reshape((1, x.numel()))? } else { x.clone() }.to(inexact(x.dtype()))?.widened()?;
    let ones = Tensor::ones_with(x.shape()[1], |o| o.like(&x).dtype(x.dtype().to_real()))?;
    let frequency = observation_weights("fweights", options.fweights.get()?, DType::is_integer, &ones)?;
    let importance = observation_weights("aweights", options.aweights.get()?, DType::is_floating_point, &ones)?;
    let weights = frequency.mul(&importance)?;
    let total = weights.sum(..)?;
    ensure!(ones.is_empty() || total.item::<f64>()? != 0.0, Argument, op, "the weights sum to zero");
    let share = if ones.is_empty() { total.ones_like()? } else { weights.mul(importance)?.sum(..)?.div(&total)? };
    let centred = x.sub(x.mul(&weights)?.sum(Keep(1))?.div(&total)?)?;
    centred.matmul(centred.mul(weights)?.adjoint()?)?.div(total.sub(share.mul(options.correction)?)?.relu()?)
}

/// The given weights in the form of `ones`, or else those.
#[track_caller]
fn observation_weights(name: &str, given: Option<Tensor>, accepts: fn(DType) -> bool, ones: &Tensor) -> Result<Tensor> {
    let Some(given) = given else { return Ok(ones.clone()) };
    let (count, shape) = (ones.numel(), given.shape());
    ensure!(shape.len() <= 1 && given.numel() == count, Shape, "cov", "{count} observations, but {name} is {shape:?}");
    ensure!(accepts(given.dtype()), DType, "cov", "{name} cannot be {}", given.dtype());
    ensure!(!given.lt(0)?.any(..)?.item::<bool>()?, Argument, "cov", "{name} must not be negative");
    given.reshape(count)?.to(ones)
}
