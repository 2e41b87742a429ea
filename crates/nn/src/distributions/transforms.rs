//! Invertible functions that know how they change a density.

use std::f64::consts::LN_2;
use std::fmt::Debug;

use tapegrad_tensor::seam::require;
use tapegrad_tensor::{AsTensor, Result, Tensor, broadcast_shapes, ensure, finfo};

use super::arguments::Domain::{NonNegative, Positive, Real, UnitInterval};
use super::relaxed::log_sigmoid_slope;
use super::simplex::interior;

/// An invertible function, for a [`TransformedDistribution`](super::TransformedDistribution). Implement it for a layer
/// of a normalising flow.
pub trait Transform: Debug + Send + Sync + 'static {
    /// The function's value.
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor>;

    /// The `x` whose value is `y`. A `y` that the function cannot give is an error.
    #[track_caller]
    fn inverse(&self, y: &Tensor) -> Result<Tensor>;

    /// The logarithm of the absolute determinant of the Jacobian at `x`, whose value is `y`. It has the shape of `x`
    /// without the last [`event_dim`](Self::event_dim) dimensions.
    #[track_caller]
    fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Result<Tensor>;

    /// How many of the last dimensions it takes together. It is 0 for an element-wise function.
    fn event_dim(&self) -> usize {
        0
    }

    /// The shape of the value for an `x` of this shape.
    #[track_caller]
    fn forward_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        Ok(shape.to_vec())
    }

    /// Where an element-wise function falls, as booleans. `None` means that it rises everywhere. Only `cdf` and `icdf`
    /// ask.
    #[track_caller]
    fn falls(&self) -> Result<Option<Tensor>> {
        Ok(None)
    }
}

/// `exp(x)`.
#[derive(Clone, Copy, Debug)]
pub struct ExpTransform;

impl Transform for ExpTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.exp()
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        Positive.check("ExpTransform", "the value", y)?;
        y.log()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }
}

/// `sigmoid(x)`. Its inverse takes 0 and 1, to which it can be rounded, for the nearest numbers between them.
#[derive(Clone, Copy, Debug)]
pub struct SigmoidTransform;

impl Transform for SigmoidTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.sigmoid()
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        UnitInterval.check("SigmoidTransform", "the value", y)?;
        interior(y, y.dtype())?.logit()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        log_sigmoid_slope(x)
    }
}

/// `tanh(x)`. Its inverse takes -1 and 1, to which it can be rounded, for the nearest numbers between them.
#[derive(Clone, Copy, Debug)]
pub struct TanhTransform;

impl Transform for TanhTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.tanh()
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        require("TanhTransform", &y.detach(), y.abs()?.le(1)?, "the value must be from -1 to 1")?;
        let largest = 1.0 - finfo(y.dtype())?.eps / 2.0;
        y.clamp(-largest, largest)?.atanh()
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        // tanh(x) is 2 sigmoid(2x) - 1.
        log_sigmoid_slope(&x.mul(2)?)?.add(2.0 * LN_2)
    }
}

/// `log(1 + exp(x))`.
#[derive(Clone, Copy, Debug)]
pub struct SoftplusTransform;

impl Transform for SoftplusTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.softplus()
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        Positive.check("SoftplusTransform", "the value", y)?;
        y.neg()?.expm1()?.neg()?.log()?.add(y)
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        x.logsigmoid()
    }
}

/// `loc + scale * x`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AffineTransform {
    /// What is added.
    pub loc: Tensor,
    /// The factor.
    pub scale: Tensor,
}

impl AffineTransform {
    /// `loc` and `scale` broadcast with each other and with `x`. No scale may be 0.
    #[track_caller]
    pub fn new(loc: impl AsTensor, scale: impl AsTensor) -> Result<Self> {
        // Numbers stay numbers, so that they take the precision of `x`.
        let loc = loc.to_tensor()?;
        let scale = scale.to_tensor()?;
        Real.check("AffineTransform", "loc", &loc)?;
        Positive.check("AffineTransform", "the size of scale", &scale.abs()?)?;
        Ok(Self { loc, scale })
    }
}

impl Transform for AffineTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.mul(&self.scale)?.add(&self.loc)
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        y.sub(&self.loc)?.div(&self.scale)
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        x.zeros_like()?.add(self.scale.abs()?.log()?)
    }

    fn forward_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        broadcast_shapes([shape, self.loc.shape(), self.scale.shape()])
    }

    fn falls(&self) -> Result<Option<Tensor>> {
        self.scale.lt(0).map(Some)
    }
}

/// `x` to a power, for positive `x`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PowerTransform {
    /// The exponent.
    pub exponent: Tensor,
}

impl PowerTransform {
    /// `exponent` broadcasts with `x`, and must not be 0.
    #[track_caller]
    pub fn new(exponent: impl AsTensor) -> Result<Self> {
        let exponent = exponent.to_tensor()?;
        Positive.check("PowerTransform", "the size of the exponent", &exponent.abs()?)?;
        Ok(Self { exponent })
    }
}

impl Transform for PowerTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        NonNegative.check("PowerTransform", "the base", x)?;
        x.pow(&self.exponent)
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        Positive.check("PowerTransform", "the value", y)?;
        y.pow(self.exponent.to(y)?.reciprocal()?)
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        y.div(x)?.mul(&self.exponent)?.abs()?.log()
    }

    fn forward_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        broadcast_shapes([shape, self.exponent.shape()])
    }

    fn falls(&self) -> Result<Option<Tensor>> {
        self.exponent.lt(0).map(Some)
    }
}

/// Maps `n` real numbers to `n + 1` probabilities that sum to 1. Each number says what share of the remaining stick is
/// broken off, and all zeros give equal probabilities.
#[doc(alias("LogisticNormal"))]
#[derive(Clone, Copy, Debug)]
pub struct StickBreakingTransform;

impl StickBreakingTransform {
    /// The logarithm of how many pieces come after each that `x` breaks off.
    #[track_caller]
    fn log_later_pieces(x: &Tensor) -> Result<Tensor> {
        let count = x.size(-1)?;
        Tensor::arange_with(count, |o| o.like(x))?.rsub(count)?.log()
    }

    /// The logarithms of the pieces, which stay finite where a piece is too small for its dtype.
    #[track_caller]
    fn log_pieces(x: &Tensor) -> Result<Tensor> {
        let logits = x.sub(Self::log_later_pieces(x)?)?;
        let log_share = logits.logsigmoid()?.pad([0, 1])?;
        let log_remaining = logits.neg()?.logsigmoid()?.cumsum(-1)?.pad([1, 0])?;
        log_share.add(log_remaining)
    }
}

impl Transform for StickBreakingTransform {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Self::log_pieces(x)?.exp()
    }

    fn inverse(&self, y: &Tensor) -> Result<Tensor> {
        Positive.check("StickBreakingTransform", "the value", y)?;
        let count = y.size(-1)?.saturating_sub(1);
        let pieces = y.narrow(-1, 0, count)?;
        let rest = y.flip(-1)?.cumsum(-1)?.flip(-1)?.narrow(-1, 1, count)?;
        pieces.div(rest)?.log()?.add(Self::log_later_pieces(&pieces)?)
    }

    fn log_abs_det_jacobian(&self, x: &Tensor, _: &Tensor) -> Result<Tensor> {
        Self::log_pieces(x)?.sum(-1)
    }

    fn event_dim(&self) -> usize {
        1
    }

    fn forward_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        ensure!(!shape.is_empty(), Shape, "StickBreakingTransform", "it needs vectors, and not single numbers");
        let mut longer = shape.to_vec();
        longer[shape.len() - 1] += 1;
        Ok(longer)
    }
}
