//! Matrices that are stored in blocks of small integers.

mod format;

pub use format::*;

use crate::family::{Holder, arrays};
use crate::signature::{exactly, gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

/// A product of activations `x` with the matrix `w` that some blocks hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Product {
    /// The format of the blocks.
    pub format: QFormat,
    /// Whether it is `x @ wᵀ`, and not `x @ w`.
    pub transposed: bool,
    /// Whether a kernel may round each run of 32 activations to 8 bits, where that is faster.
    pub may_round: bool,
}

/// The primitives of quantized matrices. The last dimension of `blocks` holds the bytes of a row.
#[derive(Clone, Copy, Debug, PartialEq, strum::VariantNames)]
pub enum QuantizedOp {
    /// `[blocks] -> [y]`: the values, as f32.
    Dequantize(QFormat),
    /// `[x, blocks] -> [y]`: the product of `x` with the matrix in the blocks.
    Matmul(Product),
}

/// The kernels of [`QuantizedOp`].
pub trait QuantizedKernels<M> {
    /// The values of `blocks`, as f32.
    fn dequantize(self, blocks: &Array<M>, format: QFormat) -> Result<Array<M>>;

    /// The product of `x` with the matrix that `blocks` holds.
    fn quantized_matmul(self, x: &Array<M>, blocks: &Array<M>, product: Product) -> Result<Array<M>>;
}

impl Family for QuantizedOp {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        match *self {
            Self::Dequantize(format) => gives([dequantized(format, single(inputs)?)?]),
            Self::Matmul(Product { format, transposed, .. }) => {
                let [x, blocks] = exactly(inputs)?;
                let [rows, columns] = dequantized(format, blocks)?.shape[..] else { return None };
                let [depth, width] = if transposed { [columns, rows] } else { [rows, columns] };
                require(x.dtype.is_floating_point() && x.shape.last() == Some(&depth))?;
                gives([x.with_last(1, &[width])?])
            }
        }
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        Ok(vec![match *self {
            Self::Dequantize(format) => backend.dequantize(inputs[0].array(), format)?,
            Self::Matmul(product) => {
                let [x, blocks] = arrays(inputs);
                backend.quantized_matmul(x, blocks, product)?
            }
        }])
    }
}

fn dequantized(format: QFormat, blocks: &Signature) -> Option<Signature> {
    let bytes = *blocks.shape.last()?;
    require(blocks.dtype == DType::U8 && bytes.is_multiple_of(format.block_bytes()))?;
    let values = (bytes / format.block_bytes()).checked_mul(format.block_len())?;
    blocks.with_dtype(DType::F32).with_last(1, &[values])
}
