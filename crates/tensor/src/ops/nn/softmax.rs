//! Softmax and its relatives.

use crate::autocast::Policy;
use crate::call::apply;
use crate::primitive::{Outputs, SoftmaxOp, list};
use crate::{DType, Dim, Keep, Result, Tensor, options};

options! {
    /// The options of [`Tensor::softmax_with`], [`Tensor::log_softmax_with`] and [`Tensor::softmin_with`].
    SoftmaxOptions {
        /// The dtype that the input is converted to first, and that the result has.
        dtype: Option<DType>,
    }
}

/// # Softmax
impl Tensor {
    /// `exp(x) / Σ exp(x)` along `dim`, without overflow. A line that is all `-inf` gives NaN.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let logits = Tensor::new([1000.0f32, 1000.0, f32::NEG_INFINITY])?;
    /// assert_eq!(logits.softmax(-1)?.to_vec::<f32>()?, [0.5, 0.5, 0.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn softmax(&self, dim: impl Dim) -> Result<Tensor> {
        self.softmax_with(dim, |o| o)
    }

    /// [`softmax`](Self::softmax) in a given dtype.
    #[track_caller]
    pub fn softmax_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(SoftmaxOptions) -> SoftmaxOptions,
    ) -> Result<Tensor> {
        options(Default::default()).convert(self)?.softmax_as("softmax", dim.to_i64(), false)
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that underflows.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// assert_eq!(Tensor::new([0.0f32, -1000.0])?.log_softmax(0)?.to_vec::<f32>()?, [0.0, -1000.0]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn log_softmax(&self, dim: impl Dim) -> Result<Tensor> {
        self.log_softmax_with(dim, |o| o)
    }

    /// [`log_softmax`](Self::log_softmax) in a given dtype.
    #[track_caller]
    pub fn log_softmax_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(SoftmaxOptions) -> SoftmaxOptions,
    ) -> Result<Tensor> {
        options(Default::default()).convert(self)?.softmax_as("log_softmax", dim.to_i64(), true)
    }

    /// The [`softmax`](Self::softmax) of `-x`.
    #[track_caller]
    pub fn softmin(&self, dim: impl Dim) -> Result<Tensor> {
        self.softmin_with(dim, |o| o)
    }

    /// [`softmin`](Self::softmin) in a given dtype.
    #[track_caller]
    pub fn softmin_with(
        &self,
        dim: impl Dim,
        options: impl FnOnce(SoftmaxOptions) -> SoftmaxOptions,
    ) -> Result<Tensor> {
        options(Default::default()).convert(self)?.neg()?.softmax_as("softmin", dim.to_i64(), false)
    }

    #[track_caller]
    pub(crate) fn softmax_as(&self, op: &'static str, dim: i64, log: bool) -> Result<Tensor> {
        let dim = dim.resolve(op, self.dim())?;
        self.floating(op)?;
        match self.shape() {
            [] => self.unsqueeze(0)?.softmax_as(op, 0, log)?.reshape(()),
            // Unlike a clone, this has a second derivative.
            _ if self.is_empty() => self.exp(),
            _ => apply(op, SoftmaxOp::Forward { dim, log }, [self.clone()]),
        }
    }
}

impl SoftmaxOptions {
    #[track_caller]
    fn convert(self, x: &Tensor) -> Result<Tensor> {
        match self.dtype {
            Some(dtype) => x.to(dtype),
            None => x.autocast_for(Policy::FULL_ON_CUDA),
        }
    }
}

/// The composite forms of [`SoftmaxOp`].
pub(crate) fn composite(op: &SoftmaxOp, inputs: &[Tensor]) -> Result<Outputs> {
    Ok(match (op, inputs) {
        (&SoftmaxOp::Forward { dim, log }, [x]) => list(forward(x, dim, log)?),
        (&SoftmaxOp::Backward { dim, log }, [grad, output]) => list(backward(grad, output, dim, log)?),
        _ => unreachable!("{op:?} has other inputs"),
    })
}

pub(super) fn forward(x: &Tensor, dim: usize, log: bool) -> Result<[Tensor; 1]> {
    let shifted = x.widened()?.sub(x.detach().amax(Keep(dim))?)?;
    let powers = shifted.exp()?;
    let sum = powers.sum(Keep(dim))?;
    Ok([if log { shifted.sub(sum.log()?)? } else { powers.div(sum)? }.to(x.dtype())?])
}

pub(super) fn backward(grad: &Tensor, output: &Tensor, dim: usize, log: bool) -> Result<[Tensor; 1]> {
    let g = grad.widened()?;
    let y = output.widened()?;
    let dx = if log { g.sub(y.exp()?.mul(g.sum(Keep(dim))?)?)? } else { y.mul(g.sub(g.mul(&y)?.sum(Keep(dim))?)?)? };
    Ok([dx.to(output.dtype())?])
}
