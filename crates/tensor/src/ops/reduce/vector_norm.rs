//! The norms of vectors. Where one has no derivative, as at zero, its gradient is zero.

use super::aggregate::require_inexact;
use super::scaling::{as_divisor, balancing_scale, least_accurate_sum, scaled, try_unscaled};
use crate::args::Axes;
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::ops::in_place::in_place;
use crate::primitive::Primitive;
use crate::{AsTensor, DType, Dim, Dims, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::norm_with`].
    NormOptions {
        /// The order: any number, where 0 counts what is not zero, and an infinity takes an extreme magnitude.
        #[doc(alias("ord"))]
        p: f64 = 2.0,
        /// The dtype that the input is converted to first.
        dtype: Option<DType>,
    }

    /// The options of [`Tensor::dist_with`].
    DistOptions {
        /// The order of the norm.
        p: f64 = 2.0,
    }
}

/// `|x|²`, which unlike `abs` is smooth at zero.
#[track_caller]
pub(crate) fn squared_magnitude(x: &Tensor) -> Result<Tensor> {
    x.mul(x.conj()?)?.to(x.dtype().to_real())
}

/// The sum of `|x|²` over `axes`. A CPU multiplies rows by themselves, which stores no squares.
#[track_caller]
fn sum_of_squares(x: &Tensor, axes: Axes) -> Result<Tensor> {
    /// Shorter rows would not fill a vector, so their squares are stored.
    const LONG: usize = 16;

    let are_trailing = (1..x.dim()).all(|dim| axes.contains(dim) || !axes.contains(dim - 1));
    let has_long_rows = axes.count(x.shape()) >= LONG && are_trailing && x.is_contiguous();
    if !has_long_rows || x.is_complex() || !x.device().is_cpu() {
        return squared_magnitude(x)?.sum(axes);
    }
    let rows = x.merged_last(axes)?.unsqueeze(-2)?;
    let products = apply("norm", Primitive::Matmul { transposed: [false, true] }, [rows.clone(), rows])?;
    products.reshaped("norm", axes.reduced(x.shape()))
}

/// `x` to a power, for `x >= 0`, with a zero gradient at zero where `pow` may have an infinite one.
#[track_caller]
pub(crate) fn guarded_pow(x: &Tensor, exponent: f64) -> Result<Tensor> {
    let is_zero = x.eq(0)?;
    let base = x.masked_fill(&is_zero, 1)?;
    if exponent == 0.5 { base.sqrt()? } else { base.pow(exponent)? }.masked_fill(is_zero, 0f64.powf(exponent))
}

#[track_caller]
fn euclidean_norm(x: &Tensor, axes: Axes) -> Result<Tensor> {
    if let Some(squares) = try_unscaled(x, least_accurate_sum(x.dtype().to_real()), || sum_of_squares(x, axes))? {
        // Only where there were no values to check can one be zero.
        return if x.is_empty() || x.device().is_meta() { guarded_pow(&squares, 0.5) } else { squares.sqrt() };
    }
    let scale = balancing_scale(x, axes)?;
    let norm = guarded_pow(&sum_of_squares(&scaled(x, &scale)?, axes)?, 0.5)?;
    norm.div(scale.reshape(norm.shape())?)
}

/// The norm of any finite order but zero.
#[track_caller]
fn general_norm(magnitudes: &Tensor, p: f64, axes: Axes) -> Result<Tensor> {
    let sum_of_powers = |x: &Tensor| guarded_pow(x, p)?.sum(axes);
    // Powers up to the first are no further from 1 than their bases.
    if p.abs() <= 1.0 || magnitudes.is_empty() {
        return guarded_pow(&sum_of_powers(magnitudes)?, 1.0 / p);
    }
    // In units of the element that has the largest power, every power is at most 1.
    let detached = magnitudes.detach();
    let unit = as_divisor(&if p > 0.0 { detached.amax(axes.kept())? } else { detached.amin(axes.kept())? })?;
    let norm = guarded_pow(&sum_of_powers(&magnitudes.div(&unit)?)?, 1.0 / p)?;
    norm.mul(unit.reshape(norm.shape())?)
}

/// # Vector norms
impl Tensor {
    /// The Euclidean norm over `dims`, taken together as one vector.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::new([3.0f32, -4.0])?;
    /// assert_eq!(x.norm(..)?.item::<f32>()?, 5.0);
    /// assert_eq!(x.norm_with(0, |o| o.p(f64::INFINITY))?.item::<f32>()?, 4.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("vector_norm"))]
    #[track_caller]
    pub fn norm(&self, dims: impl Dims) -> Result<Tensor> {
        self.norm_with(dims, |o| o)
    }

    /// [`norm`](Self::norm) of any order: `sum(|x|^p)^(1/p)`. This is also PyTorch's `linalg.vector_norm`.
    #[track_caller]
    pub fn norm_with(&self, dims: impl Dims, options: impl FnOnce(NormOptions) -> NormOptions) -> Result<Tensor> {
        self.p_norm(dims.to_axes("norm", self.dim())?, options(Default::default()))
    }

    #[track_caller]
    fn p_norm(&self, axes: Axes, NormOptions { p, dtype }: NormOptions) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [self]) {
            return scope.cast(self)?.p_norm(axes, NormOptions { p, dtype });
        }
        let own = require_inexact("norm", self.dtype())?;
        let shape = self.shape();
        let dtype = require_inexact("norm", dtype.unwrap_or(own))?;
        ensure!(own.can_cast(dtype), DType, "norm", "a norm of {own} numbers cannot be taken in {dtype}");
        let has_identity = (0.0..f64::INFINITY).contains(&p);
        ensure!(
            has_identity || axes.count(shape) > 0,
            Shape,
            "norm",
            "order {p} needs elements, but {shape:?} has none"
        );
        let x = self.to(dtype)?.widened()?;
        match p {
            0.0 => x.abs()?.sign()?.masked_fill(x.isnan()?, 1)?.sum(axes)?,
            1.0 => x.abs()?.sum(axes)?,
            2.0 => euclidean_norm(&x, axes)?,
            f64::INFINITY => x.abs()?.amax(axes)?,
            f64::NEG_INFINITY => x.abs()?.amin(axes)?,
            _ => general_norm(&x.abs()?, p, axes)?,
        }
        .to(dtype.to_real())
    }

    /// The Euclidean norm of `self - other`.
    #[track_caller]
    pub fn dist(&self, other: impl AsTensor) -> Result<Tensor> {
        self.dist_with(other, |o| o)
    }

    /// [`dist`](Self::dist) in a norm of any order.
    #[track_caller]
    pub fn dist_with(&self, other: impl AsTensor, options: impl FnOnce(DistOptions) -> DistOptions) -> Result<Tensor> {
        self.sub(other)?.norm_with(.., |o| o.p(options(Default::default()).p))
    }

    /// Scales down each slice of `dim` whose norm of order `p` exceeds `maxnorm`.
    #[track_caller]
    pub fn renorm(&self, p: f64, dim: impl Dim, maxnorm: f64) -> Result<Tensor> {
        if let Some(scope) = Scope::enter(Policy::FULL_ON_CUDA, [self]) {
            return scope.cast(self)?.renorm(p, dim, maxnorm);
        }
        let op = "renorm";
        let shape = self.shape();
        ensure!(shape.len() >= 2, Shape, op, "expected at least 2 dimensions, but the shape is {shape:?}");
        ensure!(p > 0.0 && maxnorm >= 0.0, Argument, op, "p must be positive and maxnorm not negative: {p}, {maxnorm}");
        let dim = dim.resolve(op, shape.len())?;
        let x = self.widened()?;
        let norms = x.norm_with(Axes::of((0..shape.len()).filter(|&other| other != dim)).kept(), |o| o.p(p))?;
        let exceeds = norms.gt(maxnorm)?;
        // The 1e-7 in the divisor is PyTorch's.
        let scale = exceeds.where_cond(maxnorm, norms.ones_like()?)?.div(exceeds.where_cond(norms.add(1e-7)?, 1)?)?;
        x.mul(scale)?.to(self.dtype())
    }
}

in_place! {
    renorm_ = renorm(p: f64, dim: impl Dim, maxnorm: f64);
}
