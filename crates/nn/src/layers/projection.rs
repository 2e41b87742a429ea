//! A linear layer that can be quantized or adapted after its model is built.

use tapegrad_autograd::Param;
use tapegrad_tensor::{DType, Device, QTensor, Result, Tensor, bail};

use crate::module::reported;
use crate::utils::base_dtype;
use crate::{Forward, Linear, Lora, LoraOptions, Module, QuantizedLinear, build_with};

/// A linear layer in any of its forms. Give a field this type in place of [`Linear`], and
/// [`quantize`](crate::utils::quantize) and [`add_lora`](crate::utils::add_lora) can change it. Its parameters have the
/// names of a `Linear`'s.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let mut layer = nn::Projection::from(nn::Linear::new(32, 8)?);
/// layer.add_lora(2, |o| o.alpha(4.0))?;
/// assert_eq!(layer.parameter_tree()?.keys(), ["lora_A", "lora_B"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Module)]
#[non_exhaustive]
pub enum Projection {
    /// Its weights are floats.
    Dense(Linear),
    /// Its weights are quantized.
    Quantized(QuantizedLinear),
    /// It is one of the others, with a low-rank adapter.
    Adapted(Box<Lora<Projection>>),
}

impl From<Linear> for Projection {
    fn from(layer: Linear) -> Self {
        Self::Dense(layer)
    }
}

impl From<QuantizedLinear> for Projection {
    fn from(layer: QuantizedLinear) -> Self {
        Self::Quantized(layer)
    }
}

impl Projection {
    /// How many features it gives.
    #[track_caller]
    pub fn out_features(&self) -> Result<usize> {
        Ok(self.describe()?.0[0])
    }

    /// Where its weights are.
    #[track_caller]
    pub fn device(&self) -> Result<Device> {
        Ok(self.describe()?.1)
    }

    /// The rows `ids` of its weights, which makes it an embedding table. So an embedding and the output layer that is
    /// tied to it can be quantized together. The row `padding_idx` gets no gradient.
    #[track_caller]
    pub fn lookup(&self, ids: &Tensor, padding_idx: Option<i64>) -> Result<Tensor> {
        let rows = match self {
            Self::Dense(layer) => ids.embedding_with(&layer.weight, |o| o.padding_idx(padding_idx)),
            Self::Quantized(layer) => {
                QTensor::from_blocks(ids.embedding(layer.weight.blocks())?, layer.weight.format())?.dequantize()
            }
            Self::Adapted(_) => bail!(Argument, "lookup", "an adapter on an embedding table is not implemented"),
        };
        reported(self, rows)
    }

    /// Freezes it, and adds a low-rank adapter. It must not have one yet.
    #[track_caller]
    pub fn add_lora(&mut self, rank: usize, options: impl FnOnce(LoraOptions) -> LoraOptions) -> Result<()> {
        if let Self::Adapted(_) = self {
            bail!(Argument, "add_lora", "the layer already has an adapter: merge that one first");
        }
        let ([outputs, inputs], device, dtype) = self.describe()?;
        let adapt = || Lora::around_with(self.share(), inputs, outputs, rank, options);
        *self = Self::Adapted(Box::new(build_with(|o| o.device(device).dtype(dtype), adapt)?));
        Ok(())
    }

    /// Adds the adapter's correction, if there is one, to a copy of the weights. Quantized weights become floats, since
    /// rounding them again would lose most of a small correction. They take the dtype of the bias, or else f32.
    #[track_caller]
    pub fn merge_lora(&mut self) -> Result<()> {
        self.merge_lora_as(base_dtype(self)?)
    }

    /// [`merge_lora`](Self::merge_lora), where quantized weights become `dtype`.
    #[track_caller]
    pub(crate) fn merge_lora_as(&mut self, dtype: DType) -> Result<()> {
        let Self::Adapted(lora) = self else { return Ok(()) };
        let mut base = lora.base.share();
        base.merge_lora_as(dtype)?;
        let (merged, bias) = match base {
            Self::Dense(layer) => (lora.corrected(&layer.weight.tensor()?)?, layer.bias),
            Self::Quantized(layer) => (lora.corrected(&layer.weight.dequantize()?)?.to(dtype)?, layer.bias),
            Self::Adapted(_) => unreachable!("it was just merged"),
        };
        *self = Linear::from_params(Param::new(merged)?, bias).into();
        Ok(())
    }

    /// The shape, the device and the dtype of its weights' values.
    #[track_caller]
    fn describe(&self) -> Result<([usize; 2], Device, DType)> {
        match self {
            Self::Dense(layer) => layer.weight.tensor().and_then(|w| Ok((w.dims()?, w.device(), w.dtype()))),
            Self::Quantized(QuantizedLinear { weight, .. }) => match *weight.shape() {
                [outputs, inputs] => Ok(([outputs, inputs], weight.device(), DType::F32)),
                _ => bail!(Shape, "Projection", "its weights are {weight:?}, which is not a matrix"),
            },
            Self::Adapted(lora) => lora.base.describe(),
        }
    }
}

impl Forward for Projection {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = match self {
            Self::Dense(layer) => layer.forward(x),
            Self::Quantized(layer) => layer.forward(x),
            Self::Adapted(layer) => layer.forward(x),
        };
        reported(self, y)
    }
}
