//! Low-rank adaptation.

use tapegrad_autograd::no_grad;
use tapegrad_tensor::{DType, Result, Tensor, ensure, options};

use super::plain_constructor;
use crate::build::param_dtype;
use crate::module::reported;
use crate::{Apply, Dropout, Forward, Linear, Module, build_with, new_param};

options! {
    /// The options of [`Lora`].
    LoraOptions {
        /// The adapter's output is scaled by `alpha / rank`. By default that is 1.
        alpha: Option<f64>,
        /// The dropout on the adapter's input.
        dropout: f64 = 0.0,
    }
}

/// A frozen layer plus a trained low-rank correction, which starts as zero.
///
/// The layer's parameters keep their names, so a checkpoint of the plain layer still loads with `strict(false)`. The
/// adapter's parameters are `lora_A.weight` and `lora_B.weight`.
///
/// The adapter of an f16 or bf16 layer is f32, and [`Module::to`] leaves it so, since its small updates would be
/// rounded away. The output has the same dtype as the frozen layer's output.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let base = nn::Linear::new(16, 16)?;
/// let x = Tensor::randn([2, 16])?;
/// let before = base.forward(&x)?;
/// let adapted = nn::Lora::new(base, 4)?;
/// assert!(adapted.forward(&x)?.allclose(before)?);
/// assert_eq!(adapted.parameter_tree()?.keys(), ["lora_A", "lora_B"]); // Only these are trained.
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
pub struct Lora<L = Linear> {
    /// The frozen layer.
    #[module(flatten)]
    pub base: L,
    /// The projection from the input's features down to the rank.
    #[module(rename = "lora_A", full_precision)]
    pub down: Linear,
    /// The projection from the rank up to the output's features.
    #[module(rename = "lora_B", full_precision)]
    pub up: Linear,
    dropout: Dropout,
    scale: f64,
}

impl Lora {
    plain_constructor! {
        /// Freezes a linear layer, and adds an adapter on its device.
        (base: Linear, rank: usize)
    }

    /// [`new`](Self::new) with options.
    #[track_caller]
    pub fn new_with(base: Linear, rank: usize, options: impl FnOnce(LoraOptions) -> LoraOptions) -> Result<Self> {
        let weight = base.weight.tensor()?;
        let [outputs, inputs] = weight.dims()?;
        build_with(
            |o| o.device(weight.device()).dtype(weight.dtype()),
            || Self::around_with(base, inputs, outputs, rank, options),
        )
    }

    /// Adds the correction to a copy of the weight, and returns a plain layer that computes the same function.
    #[track_caller]
    pub fn merge(&self) -> Result<Linear> {
        let merged = self.base.copy()?;
        let corrected = self.corrected(&merged.weight.tensor()?)?;
        merged.weight.update(|weight| weight.assign(corrected))?;
        merged.unfreeze();
        Ok(merged)
    }
}

impl<L: Module> Lora<L> {
    /// Freezes any layer from `in_features` to `out_features`, such as a quantized one, and adds an adapter.
    #[track_caller]
    pub fn around(base: L, in_features: usize, out_features: usize, rank: usize) -> Result<Self> {
        Self::around_with(base, in_features, out_features, rank, |o| o)
    }

    /// [`around`](Self::around) with options.
    #[track_caller]
    pub fn around_with(
        base: L,
        in_features: usize,
        out_features: usize,
        rank: usize,
        options: impl FnOnce(LoraOptions) -> LoraOptions,
    ) -> Result<Self> {
        ensure!(rank > 0, Argument, "Lora", "the rank must be at least 1");
        let options = options(Default::default());
        let dtype = param_dtype().promote(DType::F32);
        // A checkpoint of the base will not hold the adapter, so it is initialised whatever the caller's setting.
        let down =
            build_with(|o| o.dtype(dtype).init(true), || Linear::new_with(in_features, rank, |o| o.bias(false)))?;
        let up = build_with(|o| o.dtype(dtype), || new_param([out_features, rank], Tensor::zero_))?;
        let up = Linear::from_params(up, None);
        let dropout = Dropout::new(options.dropout)?;
        let scale = options.alpha.map_or(1.0, |alpha| alpha / rank as f64);
        base.freeze();
        Ok(Self { base, down, up, dropout, scale })
    }

    /// The factor of the adapter's output, `alpha / rank`.
    pub fn scale(&self) -> f64 {
        self.scale
    }

    /// The probability with which the adapter's input is dropped in training.
    pub fn dropout(&self) -> f64 {
        self.dropout.p
    }

    /// The frozen `weight` with what the adapter adds to it.
    #[track_caller]
    pub(super) fn corrected(&self, weight: &Tensor) -> Result<Tensor> {
        no_grad(|| weight.add(self.up.weight.tensor()?.matmul(&self.down.weight)?.mul(self.scale)?)?.to(weight.dtype()))
    }
}

impl<L: Forward> Forward for Lora<L> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = reported(&self.base, self.base.forward(x))?;
        let x = x.apply(&self.dropout)?.to(self.down.weight.tensor()?.dtype())?;
        let correction = x.apply(&self.down)?.mul(self.scale)?.apply(&self.up)?;
        reported(self, y.add(correction)?.to(y.dtype()))
    }
}
