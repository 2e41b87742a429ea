//! Medians, quantiles and modes.

use super::aggregate::require_candidates;
use super::sort::ranked;
use crate::args::Axes;
use crate::autocast::{Policy, Scope};
use crate::{Along, AsTensor, DType, Dims, Keep, Result, Selected, Tensor, bail, ensure, options};

/// The value of a quantile that falls between two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileMethod {
    /// On the line between them.
    Linear,
    /// The smaller.
    Lower,
    /// The larger.
    Higher,
    /// The nearer, or halfway the one of even rank.
    Nearest,
    /// Their mean.
    Midpoint,
}

options! {
    /// The options of [`Tensor::quantile_with`] and [`Tensor::nanquantile_with`].
    QuantileOptions {
        /// What lies between two elements.
        interpolation: QuantileMethod = QuantileMethod::Linear,
    }
}

/// # Medians, quantiles and modes
impl Tensor {
    /// The middle element, or the lower of two, or NaN if there is one. It takes linear time. Of equal elements the
    /// first is chosen along a dimension; over `..` they share the gradient.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([4.0f32, 1.0, 3.0, 2.0])?;
    /// assert_eq!(x.median(..)?.item::<f32>()?, 2.0);
    /// assert_eq!(x.quantile(0.5, ..)?.item::<f32>()?, 2.5);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn median<D: Along>(&self, dim: D) -> Result<D::Output> {
        let (values, indices) =
            select_median("median", self, dim.to_axes("median", self.dim())?, false, D::HAS_INDICES)?;
        Ok(D::output(values, indices))
    }

    /// The [`median`](Self::median) of the elements that are not NaN.
    #[track_caller]
    pub fn nanmedian<D: Along>(&self, dim: D) -> Result<D::Output> {
        let (values, indices) =
            select_median("nanmedian", self, dim.to_axes("nanmedian", self.dim())?, true, D::HAS_INDICES)?;
        Ok(D::output(values, indices))
    }

    /// The commonest element over `dims`, or the smallest of several, and its last position.
    #[track_caller]
    pub fn mode(&self, dims: impl Dims) -> Result<Selected> {
        let axes = dims.to_axes("mode", self.dim())?;
        require_candidates("mode", self, axes)?;
        let rows = self.merged_last(axes)?;
        let Selected { values: sorted, indices: order } = rows.detach().sort(-1)?;
        let ends = sorted.searchsorted_with(&sorted, |o| o.right(true))?;
        let longest = ends.sub(sorted.searchsorted(&sorted)?)?.argmax(Keep(-1))?;
        Selected::reduced(self, axes, &rows, order.gather(-1, ends.gather(-1, longest)?.sub(1)?)?)
    }

    /// The value below which a fraction `q` of the elements over `dims` lie, or NaN if any element is NaN. A vector of
    /// fractions adds a first dimension.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([0.0f32, 10.0, 20.0])?;
    /// assert_eq!(x.quantile(Tensor::new([0.25f32, 0.5])?, ..)?.to_vec::<f32>()?, [5.0, 10.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl AsTensor, dims: impl Dims) -> Result<Tensor> {
        self.quantile_with(q, dims, |o| o)
    }

    /// [`quantile`](Self::quantile) with another interpolation.
    #[track_caller]
    pub fn quantile_with(
        &self,
        q: impl AsTensor,
        dims: impl Dims,
        options: impl FnOnce(QuantileOptions) -> QuantileOptions,
    ) -> Result<Tensor> {
        let axes = dims.to_axes("quantile", self.dim())?;
        quantiles("quantile", self, &q.to_tensor()?, axes, false, options(Default::default()).interpolation)
    }

    /// The [`quantile`](Self::quantile) of the elements that are not NaN.
    #[track_caller]
    pub fn nanquantile(&self, q: impl AsTensor, dims: impl Dims) -> Result<Tensor> {
        self.nanquantile_with(q, dims, |o| o)
    }

    /// [`nanquantile`](Self::nanquantile) with another interpolation.
    #[track_caller]
    pub fn nanquantile_with(
        &self,
        q: impl AsTensor,
        dims: impl Dims,
        options: impl FnOnce(QuantileOptions) -> QuantileOptions,
    ) -> Result<Tensor> {
        let axes = dims.to_axes("nanquantile", self.dim())?;
        quantiles("nanquantile", self, &q.to_tensor()?, axes, true, options(Default::default()).interpolation)
    }
}

#[track_caller]
fn select_median(
    op: &'static str,
    x: &Tensor,
    axes: Axes,
    skip_nan: bool,
    indexed: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    if x.is_empty() && x.is_floating_point() && !indexed {
        return Ok((x.mean(axes)?, None));
    }
    require_candidates(op, x, axes)?;
    let rows = x.merged_last(axes)?;
    let rank = (axes.count(x.shape()) - 1) / 2;
    let mut keys = rows.detach();
    let is_nan = rows.isnan()?;
    if skip_nan && x.is_floating_point() {
        // With the right number of NaNs sent to the low end, the median of the rest has the same rank in every row.
        let own_rank = rows.eq(&rows)?.sum(Keep(-1))?.sub(1)?.floor_divide(2)?;
        keys = keys.masked_fill(is_nan.cumsum(-1)?.add(own_rank)?.le(rank)?.mul(&is_nan)?, f64::NEG_INFINITY)?;
    }
    let is_median = rows.eq(keys.gather(-1, ranked(op, &keys, keys.dim() - 1, false, rank..rank + 1)?)?)?;
    let chosen = match skip_nan {
        true => is_median.any(Keep(-1))?.where_cond(&is_median, is_nan)?,
        false => is_nan.any(Keep(-1))?.where_cond(&is_nan, is_median)?,
    };
    if !indexed && x.is_floating_point() {
        return Ok((chosen.where_cond(rows, f64::NEG_INFINITY)?.amax(-1)?.reshape(axes.reduced(x.shape()))?, None));
    }
    let Selected { values, indices } = Selected::reduced(x, axes, &rows, chosen.argmax(Keep(-1))?)?;
    Ok((values, Some(indices)))
}

#[track_caller]
fn quantiles(
    op: &'static str,
    x: &Tensor,
    q: &Tensor,
    axes: Axes,
    skip_nan: bool,
    method: QuantileMethod,
) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::FULL_ON_CPU, [x]) {
        return quantiles(op, &scope.cast(x)?, &scope.cast(q)?, axes, skip_nan, method);
    }
    ensure!(x.is_floating_point(), DType, op, "expected a floating-point tensor, but it is {}", x.dtype());
    ensure!(q.dim() <= 1, Shape, op, "q must be a number or a vector, but its shape is {:?}", q.shape());
    require_candidates(op, x, axes)?;
    // Under `vmap` the values cannot be read. An invalid one is then caught as an index out of range.
    let readable = q
        .to_vec::<f64>()
        .or_else(|error| if error.kind() == crate::ErrorKind::Autograd { Ok(Vec::new()) } else { Err(error) });
    if let Some(invalid) = readable?.into_iter().find(|q| !(0.0..=1.0).contains(q)) {
        bail!(Argument, op, "q must be from 0 to 1, but is {invalid}");
    }
    let sorted = x.merged_last(axes)?.sort(-1)?.values;
    let size = axes.count(x.shape());
    // Ranks round as PyTorch's do in f32, for as long as that can count the elements.
    let dtype = if x.dtype() == DType::F64 || size > 1 << f32::MANTISSA_DIGITS { DType::F64 } else { DType::F32 };
    let numbers = sorted.eq(&sorted)?.sum(Keep(-1))?;
    let mut ranks = numbers.sub(1)?.relu()?.to(dtype)?.mul(q.to((x.device(), dtype))?.reshape(q.numel())?)?;
    if !skip_nan {
        ranks = ranks.masked_fill(numbers.lt(size)?, size - 1)?;
    }
    let below = ranks.detach().floor()?;
    let above = ranks.detach().ceil()?;
    let values = match method {
        QuantileMethod::Lower => at_ranks(&sorted, &below)?,
        QuantileMethod::Higher => at_ranks(&sorted, &above)?,
        QuantileMethod::Nearest => at_ranks(&sorted, &ranks.round()?)?,
        QuantileMethod::Midpoint => at_ranks(&sorted, &below)?.lerp(at_ranks(&sorted, &above)?, 0.5)?,
        QuantileMethod::Linear => {
            at_ranks(&sorted, &below)?.lerp(at_ranks(&sorted, &above)?, ranks.sub(&below)?.to(x.dtype())?)?
        }
    };
    let by_fraction = values.merged_last(Axes::of(0..values.dim() - 1))?;
    by_fraction.reshape([q.shape(), &axes.reduced(x.shape())].concat())
}

#[track_caller]
fn at_ranks(sorted: &Tensor, ranks: &Tensor) -> Result<Tensor> {
    sorted.gather(-1, ranks.to(DType::I64)?)
}
