//! Weights stored in a few bits each.

use std::fmt;
use std::sync::{Arc, PoisonError, RwLock};

use tapegrad_core::ops::quantized::Product;
pub use tapegrad_core::ops::quantized::{ParseQFormatError, QFormat};
use tapegrad_core::{Layout, Sizes};
use tapegrad_cpu::quantized;

use crate::call::{apply, host_array};
use crate::modes::Modes;
use crate::primitive::QuantizedOp;
use crate::{AsTensor, DType, Device, Error, Result, Tensor, bail, ensure};

/// A constant tensor stored in one of GGML's block formats, such as a weight matrix from a GGUF file.
///
/// Its last dimension is a whole number of [blocks](QFormat::block_len). Cloning is cheap, and gives an
/// independent value. As a field of a module it is saved, loaded, counted and moved with that module.
///
/// ```
/// # use tapegrad_tensor::*;
/// let weight = QTensor::quantize(Tensor::ones([10, 64])?, QFormat::Q4_0)?;
/// let y = weight.matmul_t(Tensor::ones([3, 64])?)?;
/// assert_eq!((y.shape(), y.to_vec::<f32>()?[0]), (&[3, 10][..], 64.0));
/// # Ok::<(), Error>(())
/// ```
pub struct QTensor {
    /// Behind a lock, since a module is loaded and moved through a shared reference.
    blocks: Arc<RwLock<Tensor>>,
    format: QFormat,
    shape: Sizes,
}

impl QTensor {
    /// The nearest values that `format` can hold, on the device of `tensor`. No gradient flows back to it.
    ///
    /// NaN, infinities and values too large for a block's `f16` scale are errors in the block formats.
    #[track_caller]
    pub fn quantize(tensor: impl AsTensor, format: QFormat) -> Result<QTensor> {
        Self::from_values(&tensor.to_tensor()?, format)
    }

    #[track_caller]
    fn from_values(x: &Tensor, format: QFormat) -> Result<QTensor> {
        let op = "quantize";
        let shape = x.shape();
        let len = format.block_len();
        ensure!(x.is_floating_point(), DType, op, "expected a floating-point tensor, but it is {}", x.dtype());
        let fits = shape.last().is_some_and(|last| last.is_multiple_of(len));
        ensure!(
            fits,
            Shape,
            op,
            "{format} needs a last dimension that is a multiple of {len}, but the shape is {shape:?}"
        );
        if x.is_only_a_shape() {
            let mut bytes = Sizes::from_slice(shape);
            bytes[shape.len() - 1] = shape[shape.len() - 1] / len * format.block_bytes();
            return Self::from_blocks(Tensor::zeros_with(bytes, |o| o.dtype(DType::U8).device(x.device()))?, format);
        }
        match quantized::quantize(&host_array(op, x)?, format) {
            Ok(blocks) => Self::from_blocks(Tensor::from(blocks).to(x.device())?, format),
            Err(error) => Err(Error::from(error).blame(op, std::panic::Location::caller())),
        }
    }

    /// Wraps bytes that are already in GGML's layout: a `u8` tensor whose last dimension holds one row's blocks.
    #[track_caller]
    pub fn from_blocks(blocks: impl AsTensor, format: QFormat) -> Result<QTensor> {
        let op = "from_blocks";
        let blocks = blocks.to_tensor()?;
        let size = format.block_bytes();
        ensure!(blocks.dtype() == DType::U8, DType, op, "expected u8, but the blocks are {}", blocks.dtype());
        let mut shape = Sizes::from_slice(blocks.shape());
        match shape.last_mut() {
            Some(last) if last.is_multiple_of(size) => *last = (*last / size).saturating_mul(format.block_len()),
            _ => bail!(Shape, op, "a {format} block has {size} bytes, but the shape is {:?}", blocks.shape()),
        }
        Layout::count(&shape)?;
        Ok(Self { blocks: Arc::new(blocks.contiguous()?.into()), format, shape })
    }

    /// The bytes, as [`from_blocks`](Self::from_blocks) takes them.
    pub fn blocks(&self) -> Tensor {
        self.blocks.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// How the values are stored.
    #[doc(alias("ggml_dtype"))]
    pub fn format(&self) -> QFormat {
        self.format
    }

    /// The size of each dimension, in values.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    #[doc(alias("rank"))]
    pub fn dim(&self) -> usize {
        self.shape.len()
    }

    /// Where the blocks live.
    pub fn device(&self) -> Device {
        self.blocks().device()
    }

    /// The same blocks on another device.
    #[track_caller]
    pub fn to(&self, device: &Device) -> Result<QTensor> {
        Ok(Self { blocks: Arc::new(self.blocks().to(device)?.into()), ..self.share_blocks() })
    }

    /// The stored values, as `f32`.
    #[track_caller]
    pub fn dequantize(&self) -> Result<Tensor> {
        apply("dequantize", QuantizedOp::Dequantize(self.format), [self.blocks()])
    }

    /// `x @ selfᵀ`, as in a linear layer: `[.., k]` and `[n, k]` give `[.., n]`, in the dtype of `x`.
    ///
    /// Blocks are decoded as they are used and `x` is not rounded, so the result is the product with the
    /// [dequantized](Self::dequantize) matrix without that matrix being made. Gradients flow to `x`.
    #[track_caller]
    pub fn matmul_t(&self, x: impl AsTensor) -> Result<Tensor> {
        let op = "matmul_t";
        let x = x.to_tensor()?;
        let shape = self.shape();
        ensure!(x.is_floating_point(), DType, op, "expected floating-point activations, but they are {}", x.dtype());
        let fits = shape.len() == 2 && x.shape().last() == shape.last();
        ensure!(
            fits,
            Shape,
            op,
            "cannot multiply {:?} by the transpose of {shape:?}: they must be [.., k] and [n, k]",
            x.shape()
        );
        let may_round = Modes::read(|modes| modes.rounds_activations);
        let product = Product { format: self.format, transposed: true, may_round };
        apply(op, QuantizedOp::Matmul(product), [x, self.blocks()])
    }
}

/// Runs `body`, in which [`QTensor::matmul_t`] may round its activations to 8 bits if `allowed`, as llama.cpp does.
///
/// Each run of 32 activations is then off by at most 1/254 of its largest value. The CPU rounds them where it has
/// instructions that then make the product faster. Gradients and GPUs are not affected.
///
/// ```
/// # use tapegrad_tensor::*;
/// let weight = QTensor::quantize(Tensor::randn([16, 64])?, QFormat::Q4_0)?;
/// let x = Tensor::randn([1, 64])?;
/// let rounded = round_activations(true, || weight.matmul_t(&x))?;
/// assert!(rounded.sub(weight.matmul_t(&x)?)?.abs()?.amax(..)?.item::<f32>()? < 0.5);
/// # Ok::<(), Error>(())
/// ```
pub fn round_activations<R>(allowed: bool, body: impl FnOnce() -> R) -> R {
    Modes::changed(|modes| modes.rounds_activations = allowed, body)
}

/// What a module needs of a quantized field. It is no part of the public API.
#[doc(hidden)]
impl QTensor {
    /// Another handle on these blocks, which sees [`replace_blocks`](Self::replace_blocks).
    pub fn share_blocks(&self) -> Self {
        Self { blocks: Arc::clone(&self.blocks), format: self.format, shape: self.shape.clone() }
    }

    /// A number that the handles on these blocks have, and no other living handle.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.blocks).addr()
    }

    /// Puts other bytes of the same shape in place of the blocks.
    #[track_caller]
    pub fn replace_blocks(&self, blocks: Tensor) -> Result<()> {
        let other = Self::from_blocks(blocks, self.format)?;
        ensure!(other.shape == self.shape, Shape, "replace_blocks", "{other:?} cannot stand for {self:?}");
        *self.blocks.write().unwrap_or_else(PoisonError::into_inner) = other.blocks();
        Ok(())
    }
}

impl Clone for QTensor {
    fn clone(&self) -> Self {
        Self { blocks: Arc::new(self.blocks().into()), ..self.share_blocks() }
    }
}

impl fmt::Debug for QTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QTensor({}, {:?}, {})", self.format, self.shape, self.device())
    }
}

impl From<ParseQFormatError> for crate::Error {
    #[track_caller]
    fn from(error: ParseQFormatError) -> Self {
        Self::new(crate::ErrorKind::Argument, "", error)
    }
}
