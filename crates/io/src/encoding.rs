//! How files store elements, and the dtypes that hold them without loss.

use std::io::Read;

use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result};

use crate::entry::{Entry, Unsupported};
use crate::float8::Float8;
use crate::input::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    /// One of our own dtypes.
    Plain(DType),
    /// Read as f32.
    Float8(Float8),
    /// Complex numbers with parts of f16 or bf16, read as complex64.
    HalfComplex(DType),
    /// Read as i64, if every value fits.
    U64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl Encoding {
    /// A dtype of the same size, in which the bytes are held until they are decoded.
    pub(crate) fn carrier(self) -> DType {
        match self {
            Self::Plain(dtype) => dtype,
            Self::Float8(_) => DType::U8,
            Self::HalfComplex(_) => DType::U32,
            Self::U64 => DType::I64,
        }
    }

    /// Reads elements in row-major order.
    pub(crate) fn read(self, input: &mut Input<impl Read>, shape: &[usize], order: ByteOrder) -> Result<Entry<Array>> {
        let mut stored = input.array(self.carrier(), shape)?;
        if order == ByteOrder::Big {
            let number = if let Self::HalfComplex(part) = self { part } else { self.carrier().to_real() };
            stored.bytes_mut().chunks_exact_mut(number.size()).for_each(<[u8]>::reverse);
        }
        self.decode(stored)
    }

    /// Turns a row-major array of the [carrier](Self::carrier) into the values that it stands for.
    pub(crate) fn decode(self, stored: Array) -> Result<Entry<Array>> {
        Ok(match self {
            Self::Plain(_) => Ok(stored),
            Self::Float8(format) => {
                let table = format.table();
                let mut wide = Array::empty(DType::F32, stored.shape())?;
                for (value, &byte) in wide.data_mut::<f32>().iter_mut().zip(stored.bytes()) {
                    *value = table[usize::from(byte)];
                }
                Ok(wide)
            }
            Self::HalfComplex(part) => {
                let layout = Layout::contiguous(&[2 * stored.numel()]);
                let parts = Array { buffer: stored.buffer, dtype: part, layout }.cast(DType::F32)?;
                Ok(Array { buffer: parts.buffer, dtype: DType::Complex64, layout: stored.layout })
            }
            Self::U64 => match stored.data::<u64>()[..stored.numel()].iter().find(|&&value| value > i64::MAX as u64) {
                Some(value) => Err(Unsupported(format!("its u64 value {value} does not fit i64"))),
                None => Ok(stored),
            },
        })
    }
}
