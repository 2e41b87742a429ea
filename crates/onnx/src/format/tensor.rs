//! Tensors and dtypes as the format stores them.

use std::io::Read;

use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result, Tensor};

use super::external::Folder;
use super::{proto, refuse, require};

/// The most dimensions of a tensor.
const MOST_DIMS: usize = 64;

/// The format's name for each type, by its number, and our dtype if there is one.
const TYPES: [(&str, Option<DType>); 17] = [
    ("undefined", None),
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", Some(DType::U16)),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", None),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", Some(DType::U32)),
    ("uint64", None),
    ("complex64", Some(DType::Complex64)),
    ("complex128", Some(DType::Complex128)),
    ("bfloat16", Some(DType::BF16)),
];

pub(crate) fn dtype_of(code: i64) -> Result<DType> {
    match usize::try_from(code).ok().and_then(|code| TYPES.get(code)) {
        Some((_, Some(dtype))) => Ok(*dtype),
        Some((name, None)) => refuse!("tapegrad has no dtype for ONNX's {name}"),
        None => {
            refuse!("tapegrad has no dtype for ONNX's type {code}, which is narrower than 8 bits or an 8-bit float")
        }
    }
}

pub(crate) fn code_of(dtype: DType) -> i32 {
    TYPES.iter().position(|(_, own)| *own == Some(dtype)).expect("the format has every dtype") as i32
}

/// The tensor that a message describes, on the CPU. Nothing is allocated before its values are known to exist.
pub(crate) fn decode(stored: &proto::Tensor, folder: &mut Folder) -> Result<Tensor> {
    let dtype = dtype_of(stored.data_type.into())?;
    require!(stored.dims.len() <= MOST_DIMS, "it has {} dimensions, and the limit is {MOST_DIMS}", stored.dims.len());
    let shape: Option<Vec<usize>> = stored.dims.iter().map(|&size| size.try_into().ok()).collect();
    let len = shape.as_ref().and_then(|shape| Layout::count(shape).ok()?.checked_mul(dtype.size()));
    let Some((shape, len)) = shape.zip(len) else { refuse!("the shape {:?} is impossible", stored.dims) };

    let fill = |source: &mut dyn Read| -> Result<Tensor> {
        let mut array = Array::empty(dtype, &shape)?;
        source.read_exact(array.bytes_mut())?;
        if dtype == DType::Bool {
            array.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(array.into())
    };
    if stored.data_location == proto::Tensor::EXTERNAL {
        return fill(&mut folder.open(&stored.external_data, len)?);
    }
    let listed;
    let mut bytes = match &stored.raw_data {
        Some(raw) => &raw[..],
        None => {
            listed = listed_bytes(stored, dtype);
            &listed[..]
        }
    };
    require!(bytes.len() == len, "its shape {shape:?} needs {len} bytes, but it has {}", bytes.len());
    fill(&mut bytes)
}

/// The bytes of values that are listed as numbers. A narrow type lies in the low bits of a wider one.
fn listed_bytes(stored: &proto::Tensor, dtype: DType) -> Vec<u8> {
    let size = dtype.size();
    match dtype.to_real() {
        DType::F32 => stored.float_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::F64 => stored.double_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::I64 => stored.int64_data.iter().flat_map(|value| value.to_le_bytes()).collect(),
        DType::U32 => stored.uint64_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
        _ => stored.int32_data.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect(),
    }
}

/// The message for a tensor, without its values.
pub(crate) fn describe(name: &str, tensor: &Tensor) -> proto::Tensor {
    let dims = tensor.shape().iter().map(|&size| size as i64).collect();
    proto::Tensor { name: name.into(), dims, data_type: code_of(tensor.dtype()), ..Default::default() }
}

/// The elements in row-major order.
pub(crate) fn row_major(tensor: &Tensor) -> Result<Array> {
    Ok(host_array("export", tensor)?.contiguous()?)
}
