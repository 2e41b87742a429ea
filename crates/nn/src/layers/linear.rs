//! Affine layers.

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor, options};

use super::plain_constructor;
use crate::build::uniform_param;
use crate::{Forward, Module};

options! {
    /// The options of [`Linear`] and [`Bilinear`].
    LinearOptions {
        /// Whether there is a bias.
        bias: bool = true,
    }
}

/// `x @ weight.T + bias`, over the last dimension.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// `[out_features, in_features]`.
    pub weight: Param,
    /// `[out_features]`.
    pub bias: Option<Param>,
}

impl Linear {
    plain_constructor! {
        /// A layer with a bias.
        (in_features: usize, out_features: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        in_features: usize,
        out_features: usize,
        options: impl FnOnce(LinearOptions) -> LinearOptions,
    ) -> Result<Self> {
        let weight = uniform_param([out_features, in_features], in_features)?;
        let bias = options(Default::default()).bias.then(|| uniform_param(out_features, in_features)).transpose()?;
        Ok(Self { weight, bias })
    }

    /// A layer over existing parameters, such as an output layer tied to an embedding.
    pub fn from_params(weight: Param, bias: Option<Param>) -> Self {
        Self { weight, bias }
    }
}

impl Forward for Linear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear_with(&self.weight, |o| o.bias(&self.bias))
    }
}

/// One bilinear form of two inputs for each output feature.
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct Bilinear {
    /// `[out_features, in1_features, in2_features]`.
    pub weight: Param,
    /// `[out_features]`.
    pub bias: Option<Param>,
}

impl Bilinear {
    plain_constructor! {
        /// A layer with a bias.
        (in1_features: usize, in2_features: usize, out_features: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(
        in1_features: usize,
        in2_features: usize,
        out_features: usize,
        options: impl FnOnce(LinearOptions) -> LinearOptions,
    ) -> Result<Self> {
        let weight = uniform_param([out_features, in1_features, in2_features], in1_features)?;
        let bias = options(Default::default()).bias.then(|| uniform_param(out_features, in1_features)).transpose()?;
        Ok(Self { weight, bias })
    }

    /// Applies the forms to inputs that differ only in their last dimension.
    #[track_caller]
    pub fn forward(&self, x1: &Tensor, x2: &Tensor) -> Result<Tensor> {
        x1.bilinear_with(x2, &self.weight, |o| o.bias(&self.bias))
    }
}
