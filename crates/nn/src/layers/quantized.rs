//! A linear layer whose weights take a few bits each.

use tapegrad_autograd::Param;
use tapegrad_tensor::{QFormat, QTensor, Result, Tensor};

use crate::module::finished;
use crate::{Forward, Linear, Module};

/// A [`Linear`] layer with constant, quantized weights. Gradients flow to its input and to its bias.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let dense = nn::Linear::new(64, 8)?;
/// let small = nn::QuantizedLinear::new(&dense, QFormat::Q8_0)?;
/// let x = Tensor::randn([3, 64])?;
/// assert!(small.forward(&x)?.allclose_with(dense.forward(&x)?, |o| o.atol(0.05))?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub struct QuantizedLinear {
    /// `[out_features, in_features]`.
    pub weight: QTensor,
    /// `[out_features]`.
    pub bias: Option<Param>,
}

impl QuantizedLinear {
    /// Rounds the weights of `layer` to a `format`. The two layers share the bias.
    #[track_caller]
    pub fn new(layer: &Linear, format: QFormat) -> Result<Self> {
        Ok(Self::from_params(QTensor::quantize(&layer.weight, format)?, layer.bias.clone()))
    }

    /// A layer over weights that are already quantized, such as those of a GGUF file.
    pub fn from_params(weight: QTensor, bias: Option<Param>) -> Self {
        Self { weight, bias }
    }

    /// A layer with the same weights as floats, and with the same bias.
    #[track_caller]
    pub fn dequantize(&self) -> Result<Linear> {
        Ok(Linear::from_params(Param::new(self.weight.dequantize()?)?, self.bias.clone()))
    }
}

impl Forward for QuantizedLinear {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.weight.matmul_t(x).and_then(|y| match &self.bias {
            Some(bias) => y.add(bias)?.to(x.dtype()),
            None => Ok(y),
        });
        finished(self, y)
    }
}
