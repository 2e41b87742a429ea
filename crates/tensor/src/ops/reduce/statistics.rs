//! Variance, covariance and correlation.

use tapegrad_core::ops::elementwise::Op;

use super::aggregate::require_inexact;
use super::scaling::{balancing_scale, least_accurate_sum, scaled, try_unscaled};
use super::vector_norm::{guarded_pow, squared_magnitude};
use crate::args::{Axes, OptionalTensor};
use crate::autocast::{Policy, Scope};
use crate::ops::elementwise::promotion::{elementwise, inexact};
use crate::ops::index::gather::cropped;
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
        /// Whether each row is a variable. Otherwise each column is.
        rowvar: bool = true,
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

/// # Variance and covariance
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
        variance(self, dims.to_axes("var", self.dim())?, options(Default::default()))?.to(self.dtype().to_real())
    }

    /// The square root of [`var`](Self::var). Where it is zero, so is its gradient.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([1.0f32, 3.0, 5.0])?.std(..)?.item::<f32>()?, 2.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn std(&self, dims: impl Dims) -> Result<Tensor> {
        self.std_with(dims, |o| o)
    }

    /// [`std`](Self::std) with another divisor.
    #[track_caller]
    pub fn std_with(&self, dims: impl Dims, options: impl FnOnce(VarOptions) -> VarOptions) -> Result<Tensor> {
        deviation(self, dims.to_axes("std", self.dim())?, options(Default::default()))?.to(self.dtype().to_real())
    }

    /// Both [`var`](Self::var) and [`mean`](Self::mean).
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let moments = Tensor::new([1.0f32, 3.0, 5.0])?.var_mean(..)?;
    /// assert_eq!(moments.var.item::<f32>()?, 4.0);
    /// assert_eq!(moments.mean.item::<f32>()?, 3.0);
    /// # Ok::<(), Error>(())
    /// ```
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
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[1.0f32, 2.0, 3.0], [6.0, 4.0, 2.0]])?.cov()?;
    /// assert!(y.allclose_with(Tensor::new([[1.0, -2.0], [-2.0, 4.0]])?, |o| o.atol(1e-4))?);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn cov(&self) -> Result<Tensor> {
        self.cov_with(|o| o)
    }

    /// [`cov`](Self::cov) with weights, another divisor, or the variables in the columns.
    #[track_caller]
    pub fn cov_with(&self, options: impl FnOnce(CovOptions) -> CovOptions) -> Result<Tensor> {
        let (cov, dtype) = covariance("cov", self, options(Default::default()))?;
        cov.squeeze(..)?.to(dtype)
    }

    /// Pearson's correlation coefficients of the variables in the rows, as in [`cov`](Self::cov).
    #[track_caller]
    pub fn corrcoef(&self) -> Result<Tensor> {
        // The coefficients do not depend on the units of the variables, so those are chosen to keep products in range.
        let is_scalable =
            matches!(self.dtype().to_real(), DType::F32 | DType::F64) && self.dim() > 0 && !self.is_empty();
        let x =
            if is_scalable { scaled(self, &balancing_scale(self, Axes::of([self.dim() - 1]))?)? } else { self.clone() };
        let (cov, dtype) = covariance("corrcoef", &x, Default::default())?;
        if cov.numel() == 1 {
            return cov.div(&cov)?.squeeze(..)?.to(dtype);
        }
        let std = cov.diagonal()?.to(cov.dtype().to_real())?.sqrt()?;
        let ratio = cov.div(std.unsqueeze(1)?)?.div(std)?;
        // Rounding can take a coefficient past 1.
        ratio.view_dtype(ratio.dtype().to_real())?.clamp(-1, 1)?.view_dtype(ratio.dtype())?.to(dtype)
    }
}

/// The variance, in f32 at least.
#[track_caller]
fn variance(x: &Tensor, axes: Axes, VarOptions { correction }: VarOptions) -> Result<Tensor> {
    require_inexact("var", x.dtype())?;
    let x = x.widened()?;
    if let Some(variance) = try_unscaled(&x, 0.0, || unscaled_variance("var", &x, axes, correction))? {
        return Ok(variance);
    }
    // At this scale the sums overflow only if the result does. A smaller one would make gradients overflow on their
    // way.
    let least_scale = 0.5 / axes.count(x.shape()).next_power_of_two() as f64;
    // Small values are left as they are: where their squares underflow, so does the result.
    let scale = balancing_scale(&x, axes)?.clamp(least_scale, 1)?;
    let variance = unscaled_variance("var", &scaled(&x, &scale)?, axes, correction)?;
    variance.div(scale.square()?.reshape(variance.shape())?)
}

/// The standard deviation, in f32 at least.
#[track_caller]
fn deviation(x: &Tensor, axes: Axes, VarOptions { correction }: VarOptions) -> Result<Tensor> {
    require_inexact("std", x.dtype())?;
    let x = x.widened()?;
    let least = least_accurate_sum(x.dtype().to_real());
    if let Some(variance) = try_unscaled(&x, least, || unscaled_variance("std", &x, axes, correction))? {
        return guarded_pow(&variance, 0.5);
    }
    let scale = balancing_scale(&x, axes)?;
    let deviation = guarded_pow(&unscaled_variance("std", &scaled(&x, &scale)?, axes, correction)?, 0.5)?;
    deviation.div(scale.reshape(deviation.shape())?)
}

/// The variance of values whose squares neither overflow nor underflow.
#[track_caller]
fn unscaled_variance(op: &'static str, x: &Tensor, axes: Axes, correction: f64) -> Result<Tensor> {
    if x.is_empty() {
        // Without samples the result is a constant, whose tangent is zero even if it is NaN.
        return x.square()?.sum(axes)?.real()?.add(0.0 / (-correction).max(0.0));
    }
    // Measured from one of the samples, equal samples give exactly zero, and a large mean costs no precision.
    let x = x.sub(cropped(op, &x.detach(), &axes.kept().reduced(x.shape()), None)?)?;
    let mean = x.mean(axes.kept())?;
    let count = axes.count(x.shape());
    let squares = if x.is_complex() {
        squared_magnitude(&x.sub(mean)?)?.sum(axes)?
    } else {
        // For a constant c, Σ(x - mean)² is Σ(x - c)² - n (mean - c)², and c needs no gradient as large as `x`.
        let squares_around = |x: Tensor, c: &Tensor| elementwise(Op::SquaredError, [x, c.detach()])?.sum(axes);
        let mut squares = squares_around(x, &mean)?;
        // With c at the mean, the last term is zero and only carries higher derivatives. An overflow must not make
        // it NaN.
        if mean.trace.as_ref().is_some_and(|trace| trace.is_tracked()) {
            let finite = mean.isfinite()?.where_cond(&mean, 0)?;
            squares.sub_(squares_around(finite.clone(), &finite)?.mul(count)?)?;
        }
        squares
    };
    squares.div((count as f64 - correction).max(0.0))
}

/// A matrix, in f32 at least, and the dtype of the result.
#[track_caller]
fn covariance(op: &'static str, x: &Tensor, options: CovOptions) -> Result<(Tensor, DType)> {
    if let Some(scope) = Scope::enter(Policy::WIDEST, [x]) {
        return covariance(op, &scope.cast(x)?, options);
    }
    ensure!(x.dim() <= 2, Shape, op, "expected at most 2 dimensions, but the shape is {:?}", x.shape());
    ensure!(x.dtype() != DType::Bool, DType, op, "it is not defined for bool");
    let x = match x.dim() {
        0 | 1 => x.reshape((1, x.numel()))?,
        _ if options.rowvar => x.clone(),
        _ => x.t()?,
    };
    let count = x.shape()[1];
    let frequency = observation_weights("fweights", options.fweights.get()?, DType::is_integer, count)?;
    let importance = observation_weights("aweights", options.aweights.get()?, DType::is_floating_point, count)?;
    let dtype = inexact(importance.as_ref().map_or(x.dtype(), Tensor::dtype).promote(x.dtype()));
    let x = x.to(dtype)?.widened()?;

    // As in PyTorch, the divisor has the precision of `aweights`.
    let importance = importance.unwrap_or(x.new_ones(count)?.to(x.dtype().to_real())?).widened()?;
    let weights = importance.mul(frequency.unwrap_or(importance.new_ones(())?))?;
    let total = weights.sum(..)?;
    ensure!(
        count == 0 || total.device().is_meta() || total.item::<f64>()? != 0.0,
        Argument,
        op,
        "the weights sum to zero"
    );
    let divisor = total.sub(weights.mul(importance)?.sum(..)?.mul(options.correction)?.div(&total)?)?.relu()?;
    let centred = x.sub(x.mul(&weights)?.sum(Keep(1))?.div(&total)?)?;
    Ok((centred.matmul(centred.mul(weights)?.adjoint()?)?.div(divisor)?, dtype))
}

/// The given weights as a vector of `count`.
#[track_caller]
fn observation_weights(
    name: &str,
    given: Option<Tensor>,
    accepts: fn(DType) -> bool,
    count: usize,
) -> Result<Option<Tensor>> {
    let Some(given) = given else { return Ok(None) };
    let shape = given.shape();
    ensure!(shape.len() <= 1 && given.numel() == count, Shape, "cov", "{count} observations, but {name} is {shape:?}");
    ensure!(accepts(given.dtype()), DType, "cov", "{name} cannot be {}", given.dtype());
    ensure!(
        given.device().is_meta() || !given.lt(0)?.any(..)?.item::<bool>()?,
        Argument,
        "cov",
        "{name} must not be negative"
    );
    given.reshape(count).map(Some)
}
