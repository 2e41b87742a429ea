//! Affine layers.

use tapegrad_autograd::Param;
use tapegrad_tensor::{Result, Tensor, options};

use super::plain_constructor;
use crate::build::uniform_param;
use crate::module::finished;
use crate::{Forward, Module};

options! {
    /// The options of [`Linear`] and [`Bilinear`].
    LinearOptions {
        /// Whether there is a bias.
        bias: bool = true,
    }
}

/// A fully connected layer, which computes `x @ weight.T + bias` over the last dimension.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::Linear::new(4, 2)?;
/// let x = Tensor::randn([5, 3, 4])?;
/// assert_eq!(layer.forward(&x)?.shape(), [5, 3, 2]);
/// assert_eq!(layer.weight.tensor()?.shape(), [2, 4]);
/// # Ok::<(), Error>(())
/// ```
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
        finished(self, x.linear_with(&self.weight, |o| o.bias(&self.bias)))
    }
}

/// A layer with two inputs, which computes `x1ᵀ A x2 + bias` with one matrix `A` for each output feature.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let layer = nn::Bilinear::new(4, 3, 2)?;
/// assert_eq!(layer.forward(&Tensor::randn([5, 4])?, &Tensor::randn([5, 3])?)?.shape(), [5, 2]);
/// # Ok::<(), Error>(())
/// ```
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
        finished(self, x1.bilinear_with(x2, &self.weight, |o| o.bias(&self.bias)))
    }
}
